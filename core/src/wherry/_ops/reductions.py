"""Reductions over any set of dimensions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _dtypes
from .._dtypes import compute_dtype
from .._dtypes import dtype as DType
from .._formulas import catalogue
from .._native import Layout
from .._op import op
from .._plans import Plan, composed, copying, kernel, loop
from .._shapes import Dims, Shape, describe, expands_to, memory_order, ordered, wrap_dims
from .._tensor import Tensor, function, public
from .complex_numbers import complex
from .copies import filled, move
from .joins import pad_with
from .optimizers import total_norm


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
        return composed(lambda *_: filled(empty, output.shape, result, None, input.device), output)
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


def total_dtype(input: DType, dtype: DType | None) -> DType:
    return dtype or (input if input.category >= _dtypes.FLOATING else _dtypes.int64)


@public
@op()
def sum(input: Layout, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Plan | None:
    if (dtype or input.dtype).is_complex:
        return None
    return _plan("sum", "add", input, dim, keepdim, total_dtype(input.dtype, dtype), empty=0)


@sum.plain
def _(input: Tensor, dim: Dims, keepdim: bool, dtype: DType | None) -> Any:
    input = input.to(dtype=dtype)
    return complex(sum(input.real, dim, keepdim), sum(input.imag, dim, keepdim))


sum.derive(input=lambda grad, input_layout, dim: spread(grad, input_layout, dim).expand(input_layout.shape))


def conform(grad: Tensor, layout: Layout) -> Any:
    """Sums a gradient over what its tensor was broadcast along, and gives it that tensor's dtype and device."""
    shape, given = layout.shape, grad.shape
    if grad._layout.device != layout.device:
        return move(conform(grad, layout.on(grad._layout.device)), layout.device, False)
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


@public
@op()
def prod(input: Layout, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None) -> Plan:
    return _plan("prod", "mul", input, dim, keepdim, total_dtype(input.dtype, dtype), empty=1)


@prod.derivative("input")
def _(grad: Tensor, input: Tensor, dim: int | None) -> Any:
    """The product of the others is that of those before times that of those after, which holds for zeros too."""
    lines = input.reshape(-1) if dim is None or not input.ndim else input.movedim(dim, -1)

    def before(values: Tensor) -> Any:
        return pad_with(values, 1, (1, -1)).cumprod(-1)

    others = before(lines) * before(lines.flip(-1)).flip(-1) if input.numel() else lines
    return spread(grad, input._layout, dim) * (
        others.view(input.shape) if dim is None or not input.ndim else others.movedim(-1, dim)
    )


def _require_floating(name: str, dtype: DType) -> None:
    if dtype.category < _dtypes.FLOATING:
        raise RuntimeError(f"{name}: needs a floating dtype, got {dtype}")


@public
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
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
) -> Tensor:
    _require_floating("var", input.dtype)
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    lost = correction if correction is not None else unbiased is not False
    wide = input if input.dtype.itemsize >= 4 else input.float()
    total = sum(wide, dim, True)
    count = input.numel() // (total.numel() or 1)
    centred = catalogue.multiply_add.op(wide, total, -1 / (count or 1))
    result = sum((centred.abs() if input.dtype.is_complex else centred).square(), dim, keepdim) / max(count - lost, 0)
    return result if wide is input else result.to(input.dtype)


@public
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    return root(var(input, dim, unbiased, keepdim, correction=correction))


def root(squares: Tensor, power: float = 2) -> Any:
    """A root whose gradient at 0 is 0, as that of a norm or a deviation is taken to be."""
    if not squares.requires_grad:
        return squares ** (1 / power)
    zero = squares == 0
    return (squares.masked_fill(zero, 1) ** (1 / power)).masked_fill(zero, 0)


@public
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return amax(input.bool(), dim, keepdim) if input.numel() else sum(input.bool(), dim, keepdim) > 0


@public
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return amin(input.bool(), dim, keepdim) if input.numel() else sum(input.bool(), dim, keepdim) == 0


@public
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    dtype = input.dtype if input.dtype.is_floating_point else _dtypes.float32
    wide = input.to(compute_dtype(dtype))
    if not input.numel():
        return sum(wide, dim, keepdim).log().to(dtype)
    top = amax(wide.detach(), dim, True)
    top = top.masked_fill(top.isinf(), 0)
    total = sum((wide - top).exp(), dim, keepdim)
    return (total.log() + top.reshape(total.shape)).to(dtype)


def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    if ord == 2 and dim is None and x.dtype is _dtypes.float32 and not (keepdim or dtype or x.requires_grad):
        return total_norm([x])
    _require_floating("norm", x.dtype)
    dtype = _dtypes.real_of(dtype or x.dtype)
    sizes = (x if ord == 2 and not x.dtype.is_complex else x.abs()).to(compute_dtype(dtype))
    if abs(ord) == math.inf:
        return (amax if ord > 0 else amin)(sizes, dim, keepdim).to(dtype)
    if ord in (0, 1):
        return sum(sizes if ord else sizes != 0, dim, keepdim).to(dtype)
    return root(sum(sizes**ord, dim, keepdim), ord).to(dtype)


@public
def norm(
    input: Tensor, p: float | str | None = "fro", dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f"norm: p must be a number or 'fro', got {p!r}; see linalg.matrix_norm")
    return vector_norm(input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype)


@public
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return vector_norm(input - other, p)


@function
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


@public
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    return sum(input != 0, dim)


@public
def nansum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    return sum(input.masked_fill(input.isnan(), 0), dim, keepdim, dtype=dtype)


@public
def nanmean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return nansum(input, dim, keepdim) / sum(~input.isnan(), dim, keepdim)


def _with_mean(spread_of: Callable[..., Tensor], name: str) -> None:
    def call(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        return spread_of(input, dim, unbiased, keepdim, correction=correction), mean(input, dim, keepdim)

    function(call, name)


_with_mean(var, "var_mean")
_with_mean(std, "std_mean")
