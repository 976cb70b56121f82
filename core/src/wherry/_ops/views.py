"""Ops that give the same memory another shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from .. import _native
from .._native import Layout
from .._op import op
from .._plans import Plan, staged, view
from .._shapes import Dims, Shape, broadcast, describe, may_overlap, sizes_of, view_strides, wrap_dim, wrap_dims
from .._tensor import Tensor, function, method, public
from .copies import zeros_beside


def _restore_shape(grad: Tensor, input_layout: Layout) -> Any:
    return reshape(grad, input_layout.shape)


def _picked(input: Layout, dims: Sequence[int]) -> Plan:
    return view(Layout([input.shape[dim] for dim in dims], input.dtype, [input.strides[dim] for dim in dims]))


@public
@op(differentiable=0)
def detach(input: Layout) -> Plan:
    """The same memory, without the history."""
    return view(input)


@op()
def restride(input: Layout, window: Any, shift: int) -> Plan:
    """Any view of the input's memory: `window` is its layout, and `shift` counts from the input's first element."""
    if may_overlap(input) or (window.numel and not 0 <= shift <= input.span - window.span):
        raise RuntimeError("as_strided: the view must lie within the input, whose elements must not overlap")
    return view(window, shift)


@restride.derivative("input")
def _(grad: Tensor, input_layout: Layout, window: Layout, shift: int) -> Any:
    if window.dtype is not input_layout.dtype:
        raise RuntimeError("backward: a view in another dtype was used after its base was written; take the view again")
    memory = zeros_beside(grad, (input_layout.span,))
    target = Layout(window.shape, grad.dtype, window.strides)
    if may_overlap(window):
        from .._creation import arange

        addresses = arange(input_layout.span, device=grad.device)
        addresses = restride(addresses, Layout(window.shape, addresses.dtype, window.strides), shift)
        memory = memory.index_add(0, addresses.reshape(-1), grad.reshape(-1))
    else:
        restride(memory, target, shift).copy_(grad)
    return restride(memory, input_layout, 0)


@public
def as_strided(input: Tensor, size: Shape, stride: Shape, storage_offset: int | None = None) -> Tensor:
    base = input if input._base is None or (input.is_leaf and input.requires_grad) else input._base
    offset = input.storage_offset() if storage_offset is None else storage_offset
    return restride(base, Layout(size, input.dtype, stride), offset - base.storage_offset())


def _infer_shape(name: str, input: Layout, shape: Shape) -> Shape:
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) == 1 and known > 0:
        inferred = tuple(input.numel // known if size == -1 else size for size in shape)
    else:
        inferred = shape
    if min(inferred, default=0) < 0 or math.prod(inferred) != input.numel:
        raise RuntimeError(f"{name}: the shape {shape} does not fit a tensor of shape {describe(input)}")
    return inferred


@function
@op()
def reshape(input: Layout, shape: Shape) -> Plan:
    """A view if the strides allow one, and otherwise a copy."""
    shape = _infer_shape("reshape", input, shape)
    strides = view_strides(input, shape)
    return view(Layout(shape, input.dtype, strides), after=staged(input) if strides is None else None)


@op(name="view")
def view_of(input: Layout, shape: Shape) -> Plan | None:
    shape = _infer_shape("view", input, shape)
    strides = view_strides(input, shape)
    return None if strides is None else view(Layout(shape, input.dtype, strides))


@view_of.plain
def _(input: Tensor, shape: Shape) -> Any:
    """Ops choose the memory order of their results, such as channels last, and that must not make a view fail.

    Where a copy stands in for the view, it raises as soon as the difference could show.
    """
    base = input if input._base is None else input._base
    if base.is_contiguous() or not base._layout.dense:
        raise RuntimeError(
            f"view: the strides {input.stride()} of {describe(input._layout)} allow no view {shape}; use reshape"
        )
    if input._storage_users == 2:  # the tensor and this call, so nothing can tell that it moves
        input.data = input.detach().contiguous()
        return view_of(input, shape)
    copy = reshape(input, shape)
    copy._stand_in_for(input)
    return copy


@public
@op()
def squeeze(input: Layout, dim: Dims = None) -> Plan:
    dims = wrap_dims("squeeze", dim, input.ndim)
    return _picked(input, [d for d, size in enumerate(input.shape) if size != 1 or d not in dims])


@public
@op()
def unsqueeze(input: Layout, dim: int) -> Plan:
    before = (slice(None),) * wrap_dim("unsqueeze", dim, input.ndim + 1)
    return view(*_native.basic_index(input, (*before, None)))


for _op in (reshape, view_of, squeeze, unsqueeze):
    _op.derive(input=_restore_shape)


@function
@op()
def permute(input: Layout, dims: Shape) -> Plan:
    if len(dims) != input.ndim:
        raise RuntimeError(f"permute: needs one entry for each dimension of {describe(input)}, got {dims}")
    return _picked(input, wrap_dims("permute", dims, input.ndim))


permute.derive(input=lambda grad, dims: permute(grad, sorted(range(len(dims)), key=lambda i: dims[i] % len(dims))))


@public
@op()
def transpose(input: Layout, dim0: int, dim1: int) -> Plan:
    first, second = wrap_dim("transpose", dim0, input.ndim), wrap_dim("transpose", dim1, input.ndim)
    return _picked(input, [{first: second, second: first}.get(dim, dim) for dim in range(input.ndim)])


transpose.derive(input=lambda grad, dim0, dim1: transpose(grad, dim0, dim1))


@op()
def expand(input: Layout, size: Shape) -> Plan:
    extra = len(size) - input.ndim
    kept = list(zip(input.shape, size[max(extra, 0) :], input.strides, strict=False))
    if extra < 0 or any(old != 1 and new not in (old, -1) for old, new, _ in kept):
        raise RuntimeError(f"expand: only sizes of 1 can grow, got {describe(input)} and {size}")
    shape = [*size[:extra], *(old if new == -1 else new for old, new, _ in kept)]
    strides = [0] * extra + [stride if new in (old, -1) else 0 for old, new, stride in kept]
    return view(Layout(shape, input.dtype, strides))


expand.derive(input=lambda grad: grad)  # the engine sums a gradient to its tensor's shape


@op()
def basic_index(input: Layout, key: Any) -> Plan:
    return view(*_native.basic_index(input, key))


@basic_index.derivative("input")
def _(grad: Tensor, input_layout: Layout, key: Any, into: Tensor | None) -> Any:
    if into is not None:
        into[key].add_(grad)
        return into
    result = zeros_beside(grad, input_layout.shape)
    result[key].copy_(grad)
    return result


@public
@op()
def diagonal(input: Layout, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Plan:
    rows, columns = wrap_dims("diagonal", (dim1, dim2), input.ndim)
    shape, strides = input.shape, input.strides
    kept = [dim for dim in range(input.ndim) if dim not in (rows, columns)]
    length = max(0, min(shape[rows] + min(offset, 0), shape[columns] - max(offset, 0)))
    layout = Layout(
        [*(shape[d] for d in kept), length],
        input.dtype,
        [*(strides[d] for d in kept), strides[rows] + strides[columns]],
    )
    return view(layout, offset * strides[columns] if offset > 0 else -offset * strides[rows])


@diagonal.derivative("input")
def _(grad: Tensor, input_layout: Layout, offset: int, dim1: int, dim2: int) -> Any:
    result = zeros_beside(grad, input_layout.shape)
    diagonal(result, offset, dim1, dim2).copy_(grad)
    return result


@method
@op()
def unfold(input: Layout, dimension: int, size: int, step: int) -> Plan:
    """Windows along a dimension, as a new last dimension."""
    dim = wrap_dim("unfold", dimension, input.ndim)
    if not input.ndim or step <= 0 or not 0 <= size <= input.shape[dim]:
        raise RuntimeError(
            f"unfold: needs a positive step and a size that fits, got {size} and {step} for {describe(input)}"
        )
    shape, strides = [*input.shape, size], [*input.strides, input.strides[dim]]
    shape[dim], strides[dim] = (shape[dim] - size) // step + 1, strides[dim] * step
    return view(Layout(shape, input.dtype, strides))


@unfold.derivative("input")
def _(grad: Tensor, input_layout: Layout, dimension: int, size: int, step: int) -> Any:
    from .._creation import arange

    dim = dimension % input_layout.ndim
    places = unfold(arange(input_layout.shape[dim], device=grad.device), 0, size, step).reshape(-1)
    return zeros_beside(grad, input_layout.shape).index_add(
        dim, places, flatten(movedim(grad, -1, dim + 1), dim, dim + 1)
    )


# Composites


def _variadic(target: Any, name: str, keyword: str) -> None:
    def call(input: Tensor, *sizes: Any, **named: Any) -> Tensor:
        return target(input, sizes_of(sizes)) if not named else target(input, *sizes, named.pop(keyword), **named)

    call.__name__ = name
    method(call)


_variadic(reshape, "reshape", "shape")
_variadic(view_of, "view", "size")
_variadic(permute, "permute", "dims")
_variadic(expand, "expand", "size")
public(expand, "broadcast_to")
public(transpose, "swapaxes")


@method
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view_of(input, other.shape)


@method
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


@method
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other.shape)


@public
def t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t: needs at most 2 dimensions, got {input.ndim}")
    return transpose(input, 0, -1)


Tensor.T = property(lambda self: permute(self, tuple(range(self.ndim))[::-1]))  # type: ignore[assignment]
Tensor.mT = property(lambda self: transpose(self, -2, -1))  # type: ignore[assignment]


@public
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = input.shape
    first, last = wrap_dim("flatten", start_dim, len(shape)), wrap_dim("flatten", end_dim, len(shape))
    if first > last:
        raise RuntimeError(f"flatten: start_dim cannot come after end_dim, got {start_dim} and {end_dim}")
    return reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@public
def unflatten(input: Tensor, dim: int, sizes: Shape) -> Tensor:
    dim = wrap_dim("unflatten", dim, input.ndim)
    sizes = _infer_shape("unflatten", Layout((input.shape[dim],), input.dtype), tuple(sizes))
    return view_of(input, (*input.shape[:dim], *sizes, *input.shape[dim + 1 :]))


def along(name: str, input: Tensor, dim: int, key: int | slice) -> Tensor:
    return input[(slice(None),) * wrap_dim(name, dim, input.ndim) + (key,)]


@public
def select(input: Tensor, dim: int, index: int) -> Tensor:
    return along("select", input, dim, index)


@public
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    size = input.size(dim)
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise RuntimeError(f"narrow: {length} elements from {start} do not fit in a dimension of {size}")
    return along("narrow", input, dim, slice(first, first + length))


@public
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    total, sizes = tensor.size(dim), split_size_or_sections
    if not isinstance(sizes, Sequence):
        if sizes < 0 or (sizes == 0 and total):
            raise RuntimeError(f"split: the size must be positive, got {sizes}")
        sizes = [min(sizes, total - start) for start in range(0, total or 1, sizes or 1)]
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise RuntimeError(f"split: the sizes must add up to {total}, got {list(sizes)}")
    return tuple(
        along("split", tensor, dim, slice(end - size, end)) for size, end in zip(sizes, accumulate(sizes), strict=True)
    )


@public
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    if chunks <= 0:
        raise RuntimeError(f"chunk: the number of chunks must be positive, got {chunks}")
    total = input.size(dim)
    return split(input, -(-total // chunks) if total else [0] * chunks, dim)


@public
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(select(input, dim, index) for index in range(input.size(dim)))


@public
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    moved = dict(zip(*(wrap_dims("movedim", dims, input.ndim) for dims in (destination, source)), strict=True))
    rest = (dim for dim in range(input.ndim) if dim not in moved.values())
    return permute(input, [moved[place] if place in moved else next(rest) for place in range(input.ndim)])


public(movedim, "moveaxis")
public(transpose, "swapdims")
public(lambda input: reshape(input, (-1,)).contiguous(), "ravel")
function(lambda input: input.numel(), "numel")
function(lambda input: input if input.ndim else input[None], "atleast_1d")
function(lambda input: input[(None,) * max(2 - input.ndim, 0)], "atleast_2d")


@public
def tensor_split(input: Tensor, indices_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    cuts = indices_or_sections
    if isinstance(cuts, int):
        size, longer = divmod(input.size(dim), cuts)
        cuts = [part * size + min(part, longer) for part in range(1, cuts)]
    return tuple(along("tensor_split", input, dim, slice(*ends)) for ends in pairwise([0, *cuts, None]))


@function
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast("broadcast_tensors", [tensor.shape for tensor in tensors])
    return tuple(expand(tensor, shape) for tensor in tensors)


@function
def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    axes = sizes_of(tensors)
    if indexing not in ("ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', got {indexing!r}")
    grids = broadcast_tensors(*(reshape(axis, (-1, *(1,) * (len(axes) - dim - 1))) for dim, axis in enumerate(axes)))
    return tuple(transpose(grid, 0, 1) for grid in grids) if indexing == "xy" and len(grids) > 1 else grids


def _rebinding(reshaping: Any) -> None:
    def in_place(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        old = input[...]
        if old.requires_grad and (input.is_leaf or input._base is not None):
            raise RuntimeError(f"{reshaping.__name__}_: is not offered for a leaf or a view that requires grad")
        input.data = reshaping(old.detach(), *arguments, **keywords)
        if old.requires_grad:
            _native.attach(reshape, (old, input.shape), input)
        return input

    method(in_place, f"{reshaping.__name__}_")


_rebinding(squeeze)
_rebinding(unsqueeze)
