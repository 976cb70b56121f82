"""Shows a module's backward hooks the gradients that enter and leave one call of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._tensor import Tensor
from ..autograd.function import Function


class _Tap(Function):
    """Passes its tensors on, and their gradients through a function."""

    @staticmethod
    def forward(ctx: Any, see: Callable[..., Any], *tensors: Tensor) -> Any:
        ctx.see = see
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, *ctx.see(grads)


def _tapped(values: tuple[Any, ...], see: Callable[[tuple[Any, ...]], Any]) -> tuple[Any, ...]:
    """`see` gets one gradient for each value, None where there is none."""
    places = [place for place, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    count = len(values)

    def see_all(grads: tuple[Tensor, ...]) -> list[Any]:
        seen = see(tuple(map(dict(zip(places, grads, strict=True)).get, range(count))))
        return [seen[place] for place in places]

    replaced = dict(zip(places, _Tap.apply(see_all, *(values[place] for place in places)), strict=True))
    return tuple(replaced.get(place, value) for place, value in enumerate(values))


class BackwardWatch:
    def __init__(self, module: Any, hooks: list[Callable[..., Any]]) -> None:
        self._module, self._hooks = module, hooks
        self._output_grads: tuple[Any, ...] = ()

    def _report(self, input_grads: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in self._hooks:
            input_grads = hook(self._module, input_grads, self._output_grads) or input_grads
        self._output_grads = ()
        return input_grads

    def inputs(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        self._needs = [isinstance(argument, Tensor) and argument.requires_grad for argument in arguments]
        return _tapped(arguments, self._report)

    def outputs(self, output: Any) -> Any:
        def see(grads: tuple[Any, ...]) -> tuple[Any, ...]:
            self._output_grads = grads
            if not any(self._needs):
                self._report((None,) * len(self._needs))
            return grads

        return _tapped(output, see) if type(output) is tuple else _tapped((output,), see)[0]
