"""Arithmetic on shapes and strides, for the ops' rules. It knows no device."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from ._dtypes import dtype
from ._native import Layout

Shape = tuple[int, ...]
Dims = int | Sequence[int] | None


def sizes_of(arguments: tuple[Any, ...]) -> Any:
    """Accepts both f(2, 3) and f((2, 3))."""
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments


def describe(*layouts: Layout) -> str:
    """Shapes for a message: "(3, 4) and (5, 6)"."""
    shapes = [str(tuple(layout.shape)) for layout in layouts]
    return shapes[0] if len(shapes) == 1 else f"{', '.join(shapes[:-1])} and {shapes[-1]}"


def require_forms(name: str, *pairs: tuple[Layout | None, Any]) -> None:
    """For an op that only derivatives call, or a cell file. Each operand that is given must be of the floating kinds
    that kernels read and have the shape beside it, or lie exactly as the layout beside it."""
    for operand, form in pairs:
        if operand is None:
            continue
        if isinstance(form, Layout):
            fits = (operand.shape, operand.dtype) == (form.shape, form.dtype) and lies_as(operand, form)
        else:
            fits = operand.shape == form and operand.dtype.is_floating_point
        if not fits:
            raise RuntimeError(f"{name}: an operand of {describe(operand)} and {operand.dtype} does not fit the others")


def wrap_dim(name: str, dim: int, ndim: int) -> int:
    """A dimension counted from the front. A 0-d tensor accepts 0 and -1."""
    limit = max(ndim, 1)
    if not -limit <= operator.index(dim) < limit:
        raise IndexError(f"{name}: the dimension must be in [{-limit}, {limit - 1}], got {dim}")
    return dim % limit


def wrap_dims(name: str, dims: Dims, ndim: int) -> tuple[int, ...]:
    """Distinct dimensions in the order given; None stands for all."""
    if dims is None:
        return tuple(range(ndim))
    wrapped = tuple(wrap_dim(name, dim, ndim) for dim in (dims if isinstance(dims, Sequence) else (dims,)))
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{name}: a dimension appears twice in {dims}")
    return wrapped if ndim else ()


def broadcast(name: str, shapes: Sequence[Sequence[int]]) -> Shape:
    result = tuple(shapes[0])
    for shape in shapes[1:]:
        if not shape or shape == result:
            continue
        extra = len(shape) - len(result)
        pairs = list(zip((1,) * extra + result, (1,) * -extra + tuple(shape), strict=True))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise RuntimeError(f"{name}: shapes must broadcast, got {' and '.join(str(tuple(s)) for s in shapes)}")
        result = tuple(b if a == 1 else a for a, b in pairs)
    return result


def expands_to(shape: Sequence[int], whole: Sequence[int]) -> bool:
    return len(shape) <= len(whole) and all(a in (1, b) for a, b in zip(shape[::-1], whole[::-1], strict=False))


def memory_order(layout: Layout) -> list[int]:
    """The dimensions from the outermost in memory to the innermost."""
    dims = list(range(layout.ndim))
    return dims if layout.contiguous else sorted(dims, key=layout.strides.__getitem__, reverse=True)


def ordered(shape: Sequence[int], type: dtype, order: Sequence[int]) -> Layout:
    """A dense layout whose dimensions lie in memory in this order."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return Layout(shape, type, strides)


def channels_last(shape: Sequence[int], type: dtype) -> Layout:
    """For [batch, channels, ...]."""
    return ordered(shape, type, [0, *range(2, len(shape)), 1])


def lies_as(layout: Layout, other: Layout) -> bool:
    """Whether two layouts of one shape put each element in the same place."""
    return all(a == b or size == 1 for size, a, b in zip(layout.shape, layout.strides, other.strides, strict=True))


def like(layout: Layout, type: dtype | None = None) -> Layout:
    """The layout for a result of the same shape: it keeps the memory order, and drops gaps and repeats."""
    if layout.contiguous or (not layout.dense and 0 in layout.strides):
        return Layout(layout.shape, type or layout.dtype)
    return ordered(layout.shape, type or layout.dtype, memory_order(layout))


def may_overlap(layout: Layout) -> bool:
    """Whether two elements may be at the same address."""
    if layout.dense:
        return False
    reach = 0
    for stride, size in sorted(zip(layout.strides, layout.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def view_strides(layout: Layout, shape: Sequence[int]) -> Sequence[int] | None:
    """The strides under which the same memory has another shape, if there are any."""
    if layout.contiguous:
        return Layout(shape, layout.dtype).strides
    runs: list[list[int]] = []  # [elements, stride] of each stretch that one stride walks
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size != 1:
            runs.append([size, stride])
    strides, left, stride = [], 1, 1
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return strides[::-1]


def split_at(shape: Sequence[int], dim: int) -> tuple[int, int, int]:
    """The elements before, along and after a dimension."""
    return math.prod(shape[:dim]), shape[dim] if shape else 1, math.prod(shape[dim + 1 :])
