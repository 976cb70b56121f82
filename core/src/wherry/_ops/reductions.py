"""Reductions over any set of dimensions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _dtypes
from .._dtypes import compute_dtype
from .._dtypes import dtype as DType
from .._formulas import catalogue
from .._native import Layout
from .._op import op
from .._plans import Plan, copying, kernel, library, loop
from .._shapes import Dims, Shape, describe, expands_to, memory_order, ordered, wrap_dim, wrap_dims
from .._tensor import Tensor, public


def reduced_dims(name: str, dim: Dims, ndim: int) -> tuple[int, ...]:
    return wrap_dims(name, None if dim in ((), []) else dim, ndim)


def reduced_shape(shape: Shape, dims: tuple[int, ...], keepdim: bool) -> Shape:
    return tuple(1 if d in dims else size for d, size in enumerate(shape) if keepdim or d not in dims)


def _count(input: Layout, dim: Dims, name: str) -> int:
    return math.prod(input.shape[d] for d in reduced_dims(name, dim, input.ndim))


def _plan(
    name: str, formula: str, input: Layout, dim: Dims, keepdim: bool, result: DType, empty: int | None = None
) -> Plan:
    """`empty` is the result of reducing nothing, if there is one."""
    dims = reduced_dims(name, dim, input.ndim)
    shape, length = input.shape, _count(input, dim, name)
    if length == 0:
        if empty is None:
            raise IndexError(f"{name}: cannot reduce a dimension of size 0, got {describe(input)}")
        output = Layout(reduced_shape(shape, dims, keepdim), result)
        return library(lambda *_: np.full(output.shape, empty), output)
    # The kernel wants the reduced dimensions side by side in memory.
    order = memory_order(input)
    walked = [d for d in order if shape[d] != 1]
    places = [place for place, d in enumerate(walked) if d in dims]
    stage = None
    if input.dense and (not places or places[-1] - places[0] < len(places)):
        inner = math.prod(shape[d] for d in walked[places[-1] + 1 if places else 0 :])
    else:
        reduced, kept = [d for d in order if d in dims], [d for d in order if d not in dims]
        innermost_kept = bool(walked) and walked[-1] not in dims
        order = reduced + kept if innermost_kept else kept + reduced
        inner = math.prod(shape[d] for d in kept) if innermost_kept else 1
        stage = copying(input, ordered(shape, input.dtype, order))
    remaining = [d for d in range(input.ndim) if keepdim or d not in dims]
    output = ordered(reduced_shape(shape, dims, keepdim), result, [remaining.index(d) for d in order if d in remaining])
    compute = compute_dtype(result)
    settings = [loop(formula, compute), loop(formula, compute, "fold"), compute.code]
    return kernel("reduce", [output], [*settings, output.numel // (inner or 1), length, inner], inputs=[stage])


def spread(reduced: Tensor, input: Layout, dim: Dims) -> Any:
    """A reduction's result or gradient, shaped to broadcast against its input."""
    return reduced.reshape(reduced_shape(input.shape, reduced_dims("reduce", dim, input.ndim), keepdim=True))


def _total_dtype(input: DType, dtype: DType | None) -> DType:
    return dtype or (input if input.is_floating_point else _dtypes.int64)


@public
@op()
def sum(input: Layout, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Plan:
    return _plan("sum", "add", input, dim, keepdim, _total_dtype(input.dtype, dtype), empty=0)


sum.derive(input=lambda grad, input_layout, dim: spread(grad, input_layout, dim).expand(input_layout.shape))


def conform(grad: Tensor, layout: Layout) -> Any:
    """Sums a gradient over what its tensor was broadcast along, and casts it to that tensor's dtype."""
    shape, given = layout.shape, grad.shape
    if given == shape:
        return grad.to(layout.dtype)
    if not expands_to(shape, given):
        raise RuntimeError(f"backward: a gradient must fit its tensor, got {describe(grad._layout, layout)}")
    extra = len(given) - len(shape)
    dims = [dim for dim in range(len(given)) if dim < extra or shape[dim - extra] != given[dim]]
    total = sum(grad, dims, dtype=layout.dtype)
    return total if len(dims) == extra else total.reshape(shape)


def _extreme(name: str, formula: str) -> Any:
    def rule(input: Layout, dim: Dims = (), keepdim: bool = False) -> Plan:
        return _plan(name, formula, input, dim, keepdim, input.dtype)

    def derivative(grad: Tensor, input: Tensor, dim: Dims, out: Tensor) -> Any:
        winners = (input == spread(out, input._layout, dim)) | input.isnan()
        return spread(grad, input._layout, dim) / sum(winners, dim, True) * winners

    declared = op(name=name)(rule)
    declared.derive(input=derivative)
    return public(declared)


amax = _extreme("amax", "maximum")
amin = _extreme("amin", "minimum")


def _position(name: str, find: Callable[..., Any]) -> Any:
    def rule(input: Layout, dim: int | None = None, keepdim: bool = False) -> Plan:
        dims = reduced_dims(name, dim, input.ndim)
        if _count(input, dim, name) == 0:
            raise IndexError(f"{name}: cannot reduce a dimension of size 0, got {describe(input)}")
        output = Layout(reduced_shape(input.shape, dims, keepdim), _dtypes.int64)
        return library(lambda array, dim, _: find(array, dim if array.ndim else None), output)

    return public(op(name=name, differentiable=0)(rule))


argmax = _position("argmax", np.argmax)
argmin = _position("argmin", np.argmin)


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _extreme_with_indices(name: str, whole: Any, position: Any, pairwise: Any) -> Any:
    def call(input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
        if dim is None:
            return whole(input)
        if isinstance(dim, Tensor):
            return pairwise(input, dim)
        indices = position(input, dim, True)
        values = input.gather(dim, indices)
        return (
            ValuesAndIndices(values, indices)
            if keepdim
            else ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim))
        )

    call.__name__ = name
    return public(call)


max = _extreme_with_indices("max", amax, argmax, catalogue.maximum)
min = _extreme_with_indices("min", amin, argmin, catalogue.minimum)


def _require_floating(name: str, dtype: DType) -> None:
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: needs a floating dtype, got {dtype}")


@public
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Any:
    dtype = dtype or input.dtype
    _require_floating("mean", dtype)
    total = sum(input, dim, keepdim, dtype=compute_dtype(dtype))
    result = total / (input.numel() // (total.numel() or 1))
    return result if result.dtype is dtype else result.to(dtype)


@public
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    _require_floating("var", input.dtype)
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    lost = correction if correction is not None else unbiased is not False
    wide = input.to(compute_dtype(input.dtype))
    squares = sum((wide - mean(wide, dim, True)).square(), dim, keepdim)
    return (squares / builtins.max(_count(input._layout, dim, "var") - lost, 0)).to(input.dtype)


@public
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    return root(var(input, dim, unbiased, keepdim, correction=correction))


def root(squares: Tensor, power: float = 2) -> Any:
    """A root whose gradient at 0 is 0, as that of a norm or a deviation is taken to be."""
    if not squares.requires_grad:
        return squares ** (1 / power)
    zero = squares == 0
    return (squares.masked_fill(zero, 1) ** (1 / power)).masked_fill(zero, 0)


@public
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    return amax(input.bool(), dim, keepdim) if input.numel() else sum(input.bool(), dim, keepdim) > 0


@public
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    return amin(input.bool(), dim, keepdim) if input.numel() else sum(input.bool(), dim, keepdim) == 0


@public
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Any:
    dtype = input.dtype if input.dtype.is_floating_point else _dtypes.float32
    wide = input.to(compute_dtype(dtype))
    if not input.numel():
        return sum(wide, dim, keepdim).log().to(dtype)
    top = amax(wide.detach(), dim, True)
    top = top.masked_fill(top.isinf(), 0)
    total = sum((wide - top).exp(), dim, keepdim)
    return (total.log() + top.reshape(total.shape)).to(dtype)


@op(name="cumsum")
def _cumsum(input: Layout, dim: int) -> Plan:
    wrap_dim("cumsum", dim, input.ndim)
    wide = np.float64 if input.dtype.is_floating_point else np.int64
    return library(lambda array, dim: np.cumsum(array, dim, wide), Layout(input.shape, input.dtype))


_cumsum.derive(input=lambda grad, dim: _cumsum(grad.flip(dim), dim).flip(dim))


@public
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Any:
    return _cumsum(input.to(_total_dtype(input.dtype, dtype)), dim)
