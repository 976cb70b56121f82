"""Running sums, products and extremes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._creation import arange
from .._dtypes import dtype as DType
from .._native import Layout
from .._op import op
from .._plans import Plan, composed, library
from .._shapes import wrap_dim
from .._tensor import Tensor, public
from .ordering import ValuesAndIndices, plan_lines
from .reductions import total_dtype


@op()
def running_sum(input: Layout, dim: int) -> Plan:
    return plan_lines("scan", input, wrap_dim("cumsum", dim, input.ndim), None, 0, indices=False)


@op()
def running_product(input: Layout, dim: int) -> Plan:
    return plan_lines("scan", input, wrap_dim("cumprod", dim, input.ndim), None, 1, indices=False)


def _from_the_end(input: Tensor, dim: int) -> Any:
    return running_sum(input.flip(dim), dim).flip(dim)


running_sum.derive(input=lambda grad, dim: _from_the_end(grad, dim))


@running_product.derivative("input")
def _(grad: Tensor, input: Tensor, dim: int, out: Tensor) -> Any:
    """Before a line's first zero the product is divided; at it, it is taken without that zero; then all is 0."""
    zero = input == 0
    zeros_so_far = running_sum(zero, dim)
    first = zero & (zeros_so_far == 1)
    at_zero = _from_the_end(grad * running_product(input.masked_fill(first, 1), dim), dim)
    return at_zero.where(first, _from_the_end(grad * out, dim) / input.masked_fill(zero, 1))


def _offer(scan: Any, name: str) -> None:
    def call(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
        wanted = total_dtype(input.dtype, dtype)
        result = scan(input if dtype is None else input.to(dtype), dim)
        return result if result.dtype is wanted else result.to(wanted)

    public(call, name)


_offer(running_sum, "cumsum")
_offer(running_product, "cumprod")


def _extreme_by_doubling(input: Tensor, dim: int, largest: bool) -> Tensor:
    result, reach = input.clone(), 1
    lines = result.movedim(dim, 0)
    while reach < len(lines):
        (lines[reach:].maximum_ if largest else lines[reach:].minimum_)(lines[:-reach])
        reach *= 2
    return result


@op(differentiable=0)
def running_extreme(input: Layout, dim: int, largest: bool) -> Plan:
    wrap_dim("cummax", dim, input.ndim)
    if input.device:  # CuPy cannot accumulate these
        return composed(_extreme_by_doubling)
    return library(
        lambda array, dim, largest: (np.maximum if largest else np.minimum).accumulate(array, dim),
        Layout(input.shape, input.dtype),
    )


def _extremes_so_far(input: Tensor, dim: int, largest: bool) -> ValuesAndIndices:
    if not input.ndim:
        return ValuesAndIndices(*(x[0] for x in _extremes_so_far(input[None], dim, largest)))
    leads = (running_extreme(input, dim, largest) == input) | input.isnan()
    places = arange(input.size(dim), device=input.device)[(..., *(None,) * (input.ndim - 1 - dim % input.ndim))]
    indices = running_extreme(places * leads, dim, True)
    return ValuesAndIndices(input.gather(dim, indices), indices)


public(lambda input, dim: _extremes_so_far(input, dim, True), "cummax")
public(lambda input, dim: _extremes_so_far(input, dim, False), "cummin")
