"""Rotary position embedding: feature i of each head's first half turns with feature i of its second half."""

from __future__ import annotations

from typing import Any

from .._dtypes import compute_dtype, float32, float64
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, staged
from .._shapes import describe
from .._tensor import Tensor
from .joins import cat


@op()
def rotary(
    input: Layout,  # [tokens, heads, size]
    cos: Layout,  # [tokens, size / 2]; these two get no gradient
    sin: Layout,
    sign: int,  # of the angles: 1, or -1 to turn back
) -> Plan | None:
    if input.ndim != 3 or input.shape[2] % 2 or not input.dtype.is_floating_point:
        raise RuntimeError(
            f"rotary_embedding: needs a floating [tokens, heads, even size], got {describe(input)} of {input.dtype}"
        )
    if not cos.shape == sin.shape == (input.shape[0], input.shape[2] // 2):
        raise RuntimeError(f"rotary_embedding: cos and sin must be [tokens, size / 2], got {describe(input, cos, sin)}")
    if input.dtype is float64:
        return None
    inputs = [staged(input), staged(cos, float32), staged(sin, float32)]
    return kernel("rotary", [Layout(input.shape, input.dtype)], [*input.shape, sign], inputs=inputs)


@rotary.plain
def _(input: Tensor, cos: Tensor, sin: Tensor, sign: int) -> Any:
    first, second = input.to(compute_dtype(input.dtype)).chunk(2, -1)
    cos, sin = cos[:, None], sin[:, None] * sign
    return cat([first * cos - second * sin, second * cos + first * sin], -1).to(input.dtype)


rotary.derive(input=lambda grad, cos, sin, sign: rotary(grad, cos, sin, -sign))
