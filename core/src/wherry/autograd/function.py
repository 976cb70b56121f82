"""A differentiable function whose backward its user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .. import _native
from .._modes import is_grad_enabled, no_grad
from .._op import Layouts, Opaque, op
from .._tensor import Tensor


@op(name="Function", differentiable=1 << 30)
def _call(ctx: Opaque, tensors: Layouts) -> None:
    """Only ever attached to results that are already computed."""


def _root(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


class FunctionCtx:
    """What `forward` leaves for `backward`."""

    def __init__(self, function: type[Function], arguments: tuple[Any, ...]) -> None:
        self._function = function
        self._places = [place for place, argument in enumerate(arguments) if isinstance(argument, Tensor)]
        self.needs_input_grad = tuple(
            isinstance(x, Tensor) and x.requires_grad and is_grad_enabled() for x in arguments
        )
        self._saved: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self._saved = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self._materialize = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if [x is not None and x._version for x in self._saved] != self._versions:
            raise RuntimeError(
                f"backward: a tensor that {self._function.__name__} saved has since been modified in place"
            )
        if not (is_grad_enabled() and self._saved_outputs):
            return self._saved
        # A saved output is kept without its history, or it would keep itself alive. A higher derivative needs it back.
        outputs: list[Any] = [None] * len(self._layouts)
        saved = list(self._saved)
        for place, index in self._saved_outputs.items():
            outputs[index] = saved[place] = outputs[index] if outputs[index] is not None else saved[place].detach()
        _native.attach(_call, (self, self._inputs), tuple(outputs))
        return tuple(saved)

    def _record(self, inputs: list[Tensor], results: tuple[Any, ...]) -> tuple[Any, ...]:
        dirty, constant, roots = ({id(x) for x in group} for group in (self._dirty, self._constant, map(_root, inputs)))
        outputs = []
        for result in results:
            if id(result) in dirty and (result._base is not None or (result.is_leaf and result.requires_grad)):
                raise RuntimeError(
                    f"{self._function.__name__}: a view, or a leaf that requires grad, cannot be marked dirty"
                )
            if isinstance(result, Tensor) and id(result) not in dirty:
                # A write to an output that shared an input's memory would change that input behind the tape's back.
                result = result.detach().clone() if id(_root(result)) in roots else result.detach()
            outputs.append(result)
        tracked = tuple(
            x if isinstance(x, Tensor) and id(r) not in constant else None
            for x, r in zip(outputs, results, strict=True)
        )
        self._layouts = [x._layout if isinstance(x, Tensor) else None for x in outputs]
        self._versions = [x is not None and x._version for x in self._saved]
        made = {
            id(r): index for index, r in enumerate(results) if tracked[index] is not None and id(_root(r)) not in roots
        }
        self._saved_outputs = {place: made[id(x)] for place, x in enumerate(self._saved) if id(x) in made}
        self._inputs = inputs if self._saved_outputs else []
        self._saved = tuple(x.detach() if id(x) in dirty else x for x in self._saved)
        self._dirty = self._constant = ()
        _native.attach(_call, (self, inputs), tracked)
        return tuple(outputs)


@_call.derivative("tensors")
def _(ctx: FunctionCtx, grads: tuple[Any, ...]) -> Any:
    from .._ops.copies import filled

    grads += (None,) * (len(ctx._layouts) - len(grads))
    if ctx._materialize:
        grads = tuple(
            filled(0, x.shape, x.dtype, None, x.device) if grad is None and x else grad
            for grad, x in zip(grads, ctx._layouts, strict=True)
        )
    results = ctx._function.backward(ctx, *grads)
    results, count = results if isinstance(results, tuple) else (results,), len(ctx.needs_input_grad)
    if len(results) < count or any(extra is not None for extra in results[count:]):
        raise RuntimeError(
            f"{ctx._function.__name__}.backward must return {count} gradients, "
            f"one for each argument, got {len(results)}"
        )
    return [results[place] for place in ctx._places]


class Function:
    """Subclasses give static `forward(ctx, ...)` and `backward(ctx, ...)`, or `forward(...)` with `setup_context`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    setup_context: Callable[..., None] | None = None

    @classmethod
    def apply(cls, *arguments: Any, **keywords: Any) -> Any:
        if cls.setup_context is not None:
            bound = inspect.signature(cls.forward).bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = bound.args
        elif keywords:
            raise TypeError(f"{cls.__name__}.apply takes no keyword arguments")
        ctx = FunctionCtx(cls, arguments)
        with no_grad():
            result = cls.forward(ctx, *arguments) if cls.setup_context is None else cls.forward(*arguments)
            if cls.setup_context is not None:
                cls.setup_context(ctx, arguments, result)
        if not any(ctx.needs_input_grad):
            return result
        outputs = ctx._record(
            [arguments[place] for place in ctx._places], result if isinstance(result, tuple) else (result,)
        )
        return outputs if isinstance(result, tuple) else outputs[0]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a backward that cannot itself be differentiated, so that asking for that is an error."""

    @functools.wraps(backward)
    def checked(ctx: FunctionCtx, *grads: Any) -> Any:
        if is_grad_enabled():
            raise RuntimeError(
                f"{ctx._function.__name__} can be differentiated only once, so not with create_graph=True"
            )
        return backward(ctx, *grads)

    return checked
