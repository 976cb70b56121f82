"""A linear layer with a low-rank update, whose second product adds into the first one's result."""

from __future__ import annotations

from typing import Any

from .._dtypes import dtype as DType
from .._dtypes import float64
from .._native import Layout
from .._op import op
from .._plans import Plan, composed
from .._shapes import describe
from .._tensor import Tensor
from .products import _gradient, _rows, add_product_, linear, lowered, precision_of


def _two_products(input: Tensor, weight: Tensor, bias: Any, low: Tensor, up: Tensor, precision: DType | None) -> Any:
    out = linear(input, weight, bias, precision=precision)
    return add_product_(low, up.t(), out, out.dtype)


@op()
def low_rank_linear(
    input: Layout, weight: Layout, bias: Layout | None, low: Layout, up: Layout, *, precision: DType | None = None
) -> Plan | None:
    """input @ weight.T + bias + low @ up.T. In LoRA, `low` is the input's scaled down-projection."""
    if weight.ndim != 2 or not low.ndim or up.shape != (weight.shape[0], low.shape[-1]):
        raise RuntimeError(f"low_rank_linear: `up` must be [outputs, rank], got {describe(weight, low, up)}")
    if low.shape[:-1] != input.shape[:-1]:
        raise RuntimeError(f"low_rank_linear: `low` must have the input's rows, got {describe(input, low)}")
    dtype = precision_of("low_rank_linear", precision, input, weight, bias, low, up)
    if dtype is float64 or not dtype.is_floating_point:
        return None
    return composed(_two_products, Layout((*input.shape[:-1], weight.shape[0]), dtype))


@low_rank_linear.plain
def _(input: Tensor, weight: Tensor, bias: Any, low: Tensor, up: Tensor, precision: DType | None) -> Any:
    return linear(input, weight, bias, precision=precision) + linear(low, up, precision=precision)


@low_rank_linear.autocast
def _(lower: DType, input: Tensor, weight: Tensor, bias: Any, low: Tensor, up: Tensor, precision: DType | None) -> Any:
    return low_rank_linear(input, weight, bias, low, up, precision=precision or lowered(lower, input, weight, low, up))


low_rank_linear.derive(
    input=lambda grad, weight, input_layout, into: _gradient(grad, weight, input_layout, grad.dtype, into),
    weight=lambda grad, input, weight_layout, into: _gradient(
        _rows(grad).t(), _rows(input), weight_layout, grad.dtype, into
    ),
    bias=lambda grad: grad,
    low=lambda grad, up, low_layout, into: _gradient(grad, up, low_layout, grad.dtype, into),
    up=lambda grad, low, up_layout, into: _gradient(_rows(grad).t(), _rows(low), up_layout, grad.dtype, into),
)
