"""Writing into a tensor. Under autograd every in-place op comes down to `write`."""

from __future__ import annotations

from typing import Any

from .. import _native
from .._modes import no_grad
from .._native import Layout
from .._op import Op, Operand, op
from .._plans import Library, Plan, composed, kernel
from .._shapes import describe, expands_to, may_overlap
from .._tensor import Tensor, method
from .copies import allocate, zeros_beside
from .views import detach, restride


def require_writable(name: str, target: Layout) -> None:
    if may_overlap(target):
        raise RuntimeError(f"{name}: several elements of the target share one address; clone() it first")


@method
@op(mutates=["input"])
def copy_(input: Layout, src: Operand, non_blocking: bool = False) -> Plan:
    if not expands_to(src.shape, input.shape):
        raise RuntimeError(f"copy_: the source must broadcast to the target, got {describe(src, input)}")
    require_writable("copy_", input)
    if src.device != input.device and (src.device or src.ndim):
        from ..cuda._transfers import copy_across

        return Library(copy_across, [input], across=True)
    return kernel("copy", [0], _native.loop_nest([src, input]), pointwise=True)


@op()
def overwrite(base: Layout, source: Operand, window: Any, shift: int, layout: Any) -> None:
    """The history of a base after a view of it, given as in `restride`, was written."""


def _in_order_of(base: Layout, grad: Tensor) -> Any:
    return allocate(base.shape, base.dtype, base.strides, base.device).copy_(grad)


@overwrite.plain
def _(base: Tensor, source: Any, window: Layout, shift: int, layout: Layout) -> Any:
    result = _in_order_of(layout, base)
    restride(result, window, shift).copy_(source)
    return result


@overwrite.derivative("base")
def _(grad: Tensor, base_layout: Layout, window: Layout, shift: int) -> Any:
    if window.numel == base_layout.numel:
        return zeros_beside(grad, grad.shape)
    return overwrite(grad, 0, window, shift, base_layout)


@overwrite.derivative("source")
def _(grad: Tensor, base_layout: Layout, window: Layout, shift: int) -> Any:
    if window is base_layout:
        return grad
    return restride(grad if grad._layout is base_layout else _in_order_of(base_layout, grad), window, shift)


def write(name: str, target: Tensor, source: Any, *, from_target: bool = False) -> Tensor:
    """Copies `source` into `target` and rewrites the history of its base. `from_target`: it was computed from it."""
    base = target if target._base is None or (target.is_leaf and target.requires_grad) else target._base
    if base.is_leaf and base.requires_grad:
        kind = "a leaf" if base is target else "a view of a leaf"
        raise RuntimeError(f"{name}: {kind} that requires grad cannot be modified in place, except under no_grad()")
    if base is not target and not target._tracked:
        raise RuntimeError(f"{name}: this view was made under no_grad(), so a write through it cannot be recorded")
    if base.dtype is not target.dtype:
        raise RuntimeError(f"{name}: a write through a view in another dtype cannot be recorded")
    require_writable(name, base._layout)
    with no_grad():
        copy_(target, source)
    # If all of the base is replaced by a function of itself, its old history is reached through the source.
    previous = detach(base) if from_target and target.numel() == base.numel() else base
    shift = target.storage_offset() - base.storage_offset() if target.numel() else 0
    _native.attach(overwrite, (previous, source, target._layout, shift, base._layout), base)
    return target


@copy_.recorded
def _(input: Tensor, src: Any, non_blocking: bool) -> Tensor:
    return write("copy_", input, src)


def record_as(in_place: Op, functional: Op) -> None:
    """Differentiates an in-place op as its functional form followed by a write."""
    keeps_input = functional.parameters[0].name in functional.reads

    @in_place.recorded
    def _(input: Tensor, *rest: Any) -> Tensor:
        old = input.clone() if keeps_input or any(other is input for other in rest) else input
        result = functional(old, *(old if other is input else other for other in rest))
        return write(in_place.__name__, input, result, from_target=True)


def on_a_copy(in_place: Op, name: str) -> Op:
    """Declares the functional form of an in-place op. It is given the derivatives, which then serve both."""

    def run(input: Tensor, *rest: Any) -> Tensor:
        return in_place(allocate(input.shape, input.dtype, None, input._layout.device).copy_(input), *rest)

    def rule(input: Layout, *rest: Any) -> Plan:
        return composed(run, Layout(input.shape, input.dtype))

    functional = Op(name, rule, [parameter._replace(mutated=False) for parameter in in_place.parameters])
    record_as(in_place, functional)
    return functional


@method
def fill_(input: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill_: the value must be a number or a 0-d tensor, got {value.ndim} dimensions")
    return copy_(input, value)


@method
def zero_(input: Tensor) -> Tensor:
    return copy_(input, 0)
