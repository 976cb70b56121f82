"""Ops that choose elements by their order: extremes with their indices, sorting, and ranks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._dtypes import int64
from .._formulas import catalogue
from .._native import Layout
from .._op import op
from .._plans import Plan, composed, kernel, library, staged_as, widened
from .._shapes import describe, like, memory_order, ordered, split_at, wrap_dim
from .._tensor import Tensor, public
from .gathers import add_by_index
from .reductions import amax, amin, spread


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def plan_lines(
    name: str, input: Layout, dim: int, count: int | None, option: int, *, indices: bool, drop: bool = False
) -> Plan:
    """A kernel of native/cpu/lines.cpp, in the input's memory order, with `count` results for each line."""
    wide = like(input, widened(input.dtype))
    order, shape = memory_order(wide), list(input.shape)
    settings = split_at([shape[d] for d in order], order.index(dim) if shape else 0)
    count = settings[1] if count is None else count
    if shape and drop:
        order = [d - (d > dim) for d in order if d != dim]
        del shape[dim]
    elif shape:
        shape[dim] = count
    outputs = [ordered(shape, dtype, order) for dtype in [wide.dtype, int64][: 1 + indices]]
    return kernel(name, outputs, [*settings, option, count], inputs=[staged_as(input, wide)])


@op(outputs=("values", "indices"))
def extreme(input: Layout, dim: int, keepdim: bool, largest: bool) -> Plan:
    name = "max" if largest else "min"
    dim = wrap_dim(name, dim, input.ndim)
    if input.ndim and not input.shape[dim]:
        raise IndexError(f"{name}: cannot reduce a dimension of size 0, got {describe(input)}")
    return plan_lines("extreme", input, dim, 1, largest, indices=True, drop=not keepdim)


extreme.derive(
    input=lambda grad, input_layout, dim, indices: add_by_index(
        spread(grad, input_layout, dim), input_layout, dim, spread(indices, input_layout, dim)
    )
)


@op(name="cuda.argsort", differentiable=0)
def _argsort(input: Layout, dim: int) -> Plan:
    return library(lambda array, dim: np.argsort(array, dim, "stable"), Layout(input.shape, int64))


def _sorted_by_library(input: Tensor, dim: int, count: int | None, descending: bool) -> Any:
    wide = input.to(widened(input.dtype))
    if not input.ndim or not input.numel():
        order = wide.new_zeros(input.shape, dtype=int64)
    elif descending:  # equal elements keep their order through two reversals
        order = input.shape[dim] - 1 - _argsort(wide.flip(dim), dim).flip(dim)
    else:
        order = _argsort(wide, dim)
    order = order if count is None or not input.ndim else order.narrow(dim, 0, count).clone()
    return wide.gather(dim, order), order


@op(outputs=("values", "indices"))
def first_in_order(input: Layout, dim: int, count: int | None, descending: bool) -> Plan:
    dim = wrap_dim("sort", dim, input.ndim)
    if count is not None and not 0 <= count <= (input.shape[dim] if input.ndim else 1):
        raise RuntimeError(f"topk: k must be within the size of dimension {dim}, got {count} for {describe(input)}")
    if input.device:
        return composed(_sorted_by_library)
    return plan_lines("sort", input, dim, count, descending, indices=True)


first_in_order.derive(input=lambda grad, input_layout, dim, indices: add_by_index(grad, input_layout, dim, indices))


def _narrowed(results: tuple[Tensor, Tensor], input: Tensor) -> ValuesAndIndices:
    values, indices = results
    return ValuesAndIndices(values if values.dtype is input.dtype else values.to(input.dtype), indices)


def _extremes(name: str, largest: bool, whole: Callable[..., Tensor], pairwise: Callable[..., Tensor]) -> None:
    def with_indices(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return whole(input)
        return (
            pairwise(input, dim) if isinstance(dim, Tensor) else _narrowed(extreme(input, dim, keepdim, largest), input)
        )

    def position(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        if dim is not None:
            return extreme(input, dim, keepdim, largest)[1]
        index = extreme(input.reshape(-1), 0, False, largest)[1]
        return index.view((1,) * input.ndim) if keepdim else index

    public(with_indices, name)
    public(position, f"arg{name}")


_extremes("max", True, amax, catalogue.maximum)
_extremes("min", False, amin, catalogue.minimum)


@public
def sort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> ValuesAndIndices:
    """It is always stable."""
    return _narrowed(first_in_order(input, dim, None, descending), input)


@public
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    return first_in_order(input, dim, None, descending)[1]


@public
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """It is always sorted, and of equal elements takes the first."""
    return _narrowed(first_in_order(input, dim, k, largest), input)


@public
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    if k < 1:
        raise RuntimeError(f"kthvalue: k counts from 1, got {k}")
    smallest = topk(input, k, dim, largest=False)
    if not input.ndim:
        return smallest
    return ValuesAndIndices(*(x.narrow(dim, k - 1, 1) if keepdim else x.select(dim, k - 1) for x in smallest))


@public
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower of two middle values, and NaN if there is any."""
    if dim is None:
        return median(input.reshape(-1), 0).values if input.numel() else input.new_full((), math.nan)
    middle = kthvalue(input, ((input.size(dim) if input.ndim else 1) + 1) // 2, dim, keepdim)
    top = _narrowed(extreme(input, dim, keepdim, True), input)
    return ValuesAndIndices(*(a.where(top.values.isnan(), b) for a, b in zip(top, middle, strict=True)))


@public
def quantile(input: Tensor, q: float | Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Interpolates linearly."""
    levels = q if isinstance(q, Tensor) else input.new_tensor(q)
    if not input.numel() or not input.is_floating_point() or not ((levels >= 0) & (levels <= 1)).all():
        raise RuntimeError("quantile: needs a floating tensor that is not empty, and q from 0 to 1")
    lines = sort(input.reshape(-1) if dim is None else input.movedim(dim, -1)).values.movedim(-1, 0)
    ranks = levels.double() * (len(lines) - 1)
    weights = (ranks - ranks.floor()).to(input.dtype)[(..., *(None,) * (lines.ndim - 1))]
    result = (
        lines[ranks.floor().long()].lerp(lines[ranks.ceil().long()], weights).masked_fill(lines[-1].isnan(), math.nan)
    )
    kept = spread(lines[0], input._layout, dim).shape if keepdim else lines.shape[1:]
    return result.reshape(*levels.shape, *kept) if levels.ndim or kept else result
