"""Activation checkpointing: keep a function's inputs, and compute what is between them and its outputs again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from .._modes import enable_grad, is_grad_enabled, no_grad, tracing
from .._nested import tensors_in
from .._op import Layouts, Op, Opaque, op
from .._ops.random import generator_states, restore_generators
from .._tensor import Tensor


@op(name="checkpoint", differentiable=1 << 30)
def _segment(replay: Opaque, sources: Layouts) -> None:
    """Only ever attached to results that are already computed."""


@_segment.derivative("sources")
def _(replay: Any, grads: Any) -> Any:
    return replay(grads)


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return type(value)({key: _mapped(item, change) for key, item in value.items()})
    if isinstance(value, tuple | list):
        items = [_mapped(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError(  # it could hold a tensor, which would silently get no gradient
        f"checkpoint: the function must return tensors, alone or in tuples, lists and dicts, got {type(value).__name__}"
    )


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, which returns tensors, alone or in tuples, lists and dicts.

    Every tensor that it uses gets its gradient, be it an argument or a weight. That covers both of PyTorch's forms,
    between which `use_reentrant` chooses.
    """
    if not is_grad_enabled():
        return function(*args, **kwargs)
    sources: dict[int, Tensor] = {}  # what it reads that requires grad

    def note(op: Op, arguments: tuple[Any, ...]) -> Any:
        sources.update((id(tensor), tensor) for tensor in tensors_in(arguments) if tensor.requires_grad)
        return outer(op, arguments) if outer else op.apply(arguments)

    state, lower = generator_states() if preserve_rng_state else None, _native.autocast_dtype()
    outer = _native.swap_tracer(None)
    try:
        with no_grad(), tracing(note):
            result = _mapped(function(*args, **kwargs), lambda tensor: tensor.clone())
    finally:
        _native.swap_tracer(outer)
    inputs = list(sources.values())
    watched = [(tensor, tensor._version) for tensor in (*inputs, *tensors_in((args, kwargs)))]

    def replay(grads: Sequence[Tensor | None]) -> Any:
        if any(tensor._version != version for tensor, version in watched):
            raise RuntimeError("backward: an input of a checkpoint has since been modified by an in-place operation")
        higher, now, usual = is_grad_enabled(), generator_states(), _native.swap_autocast(lower)
        try:
            restore_generators(now if state is None else state)
            with enable_grad():
                outputs = list(tensors_in(function(*args, **kwargs)))
        finally:
            _native.swap_autocast(usual)
            if state is not None:
                restore_generators(now)
        pairs = [(x, grad) for x, grad in zip(outputs, grads, strict=True) if grad is not None and x.requires_grad]
        return _native.backward([x for x, _ in pairs], [grad for _, grad in pairs], inputs, higher, higher, True)

    _native.attach(_segment, (replay, inputs), tuple(tensors_in(result)))
    return result


def checkpoint_sequential(functions: Any, segments: int, input: Any, use_reentrant: bool | None = None) -> Any:
    """Runs modules in order, as `segments` runs of which all but the last are checkpoints."""
    steps = list(functions)
    size = len(steps) // segments

    def run(value: Any, part: list[Any]) -> Any:
        for step in part:
            value = step(value)
        return value

    for segment in range(segments - 1):
        input = checkpoint(run, input, steps[segment * size : (segment + 1) * size])
    return run(input, steps[(segments - 1) * size :])
