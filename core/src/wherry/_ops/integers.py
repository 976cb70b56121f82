"""A linear layer on integers: the weight is held as codes, and the input is rounded to 8 bits as it is read.

The weight lies in panels of 16 output features, the same on every processor, so the kernel needs no second copy:

    codes     [panels, words, 16, 4]   int8, or uint8 with two codes of 4 bits: a word's four, then the next word's
    factors   [panels, groups, 2, 16]  for each group of input features a scale, and then a term: with 8 bits the
                                       weights' total, and with 4 the weight that code 0 stands for
"""

from __future__ import annotations

import math
from typing import Any

from .._dtypes import bool as boolean
from .._dtypes import float32, int8, int32, uint8
from .._formulas.language import FORMULAS
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, loop, staged
from .._shapes import describe
from .._tensor import Tensor
from .joins import stack
from .products import linear, require_activation

PANEL = 16
PANELS_AT_ONCE = 4
STEP = 8  # input features; a group has a multiple of it
LARGEST_GROUP = 1 << 16  # whose products fit an int32


def round_activations(input: Any, groups: int, bits: int) -> Any:
    """What the kernel makes of its input for a weight of so many bits. Gradients pass straight through."""
    values = input.detach().float().unflatten(-1, (groups, input.shape[-1] // groups))
    low, high = values.amin(-1, True).clamp_max(0), values.amax(-1, True).clamp_min(0)
    scale, origin = (high.maximum(-low) / 127, 0) if bits == 4 else ((high - low) / 255, low)
    scale = scale.clamp_min(1e-30)
    return input - input.detach() + (((values - origin) * scale.reciprocal()).round() * scale + origin).flatten(-2)


def widened_rows(codes: Any, factors: Any) -> Any:
    """Codes [..., words, 4] and factors [..., groups, 2] to weights [..., features], with their padding."""
    nibbles = codes.dtype is uint8
    values = (stack([codes & 15, codes // 16], -2).flatten(-3) if nibbles else codes.flatten(-2)).float()
    values = values.unflatten(-1, (factors.shape[-2], values.shape[-1] // factors.shape[-2])) * factors[..., :1]
    return (values + factors[..., 1:] if nibbles else values).flatten(-2)


def widened(codes: Any, factors: Any, outputs: int, inputs: int) -> Any:
    return widened_rows(codes.transpose(1, 2), factors.permute(0, 3, 1, 2)).flatten(0, 1)[:outputs, :inputs]


def _count_panels(outputs: int) -> int:
    return -(-outputs // (PANEL * PANELS_AT_ONCE)) * PANELS_AT_ONCE


@op(outputs=("panels", "totals", "loads"), differentiable=0)
def integer_panels(codes: Layout, groups: int) -> Plan:
    """For rows of codes on the CPU: the panels; and with 8 bits each group's total, and each row's heaviest quad."""
    if codes.ndim != 2 or codes.dtype not in (int8, uint8) or codes.device or groups < 1:
        raise RuntimeError(f"integer_panels: needs a matrix of bytes on the CPU, got {describe(codes)}")
    rows, step = codes.shape[0], STEP // 2 if codes.dtype is uint8 else STEP
    panels = Layout((_count_panels(rows), -(-codes.shape[1] // step) * step // 4, PANEL, 4), codes.dtype)
    outputs = [panels, Layout((rows, groups), float32), Layout((rows,), int32)]
    return kernel("integer_panels", outputs, inputs=[staged(codes)])


@op()
def integer_linear(
    input: Layout,
    codes: Layout,
    factors: Layout,
    mild: Layout,
    bias: Layout | None,
    outputs: int,
    activation: str | None = None,
) -> Plan | None:
    """The result is float32. `mild` says that the codes suit the faster kernel on x86 without VNNI."""
    panels, nibbles = _count_panels(outputs), codes.dtype is uint8
    if not (
        codes.dtype in (int8, uint8)
        and (codes.shape[:1], codes.shape[2:]) == ((panels,), (PANEL, 4))
        and (factors.shape[:1], factors.shape[2:]) == ((panels,), (2, PANEL))
        and (mild.shape, mild.dtype) == ((), boolean)
        and outputs > 0
        and factors.shape[1]
        and (not bias or bias.shape == (outputs,))
    ):
        raise RuntimeError(f"integer_linear: this is no weight of {outputs} outputs: {describe(codes, factors)}")
    groups, depth = factors.shape[1], codes.shape[1] * (8 if nibbles else 4)
    fewest = depth if groups > 1 else max(depth - STEP + 1, 1)
    if depth % (groups * STEP) or depth > groups * LARGEST_GROUP:
        raise RuntimeError(f"integer_linear: {depth} features do not make {groups} groups of a multiple of {STEP}")
    if not (input.ndim and input.dtype.is_floating_point and fewest <= input.shape[-1] <= depth):
        raise RuntimeError(
            f"integer_linear: the input must be floats that fit the weight, got {describe(input, codes)}"
        )
    if activation:
        require_activation(activation)
    if input.device:
        return None
    settings = [math.prod(input.shape[:-1]), outputs, input.shape[-1], groups, depth // groups, nibbles]
    return kernel(
        "integer_linear",
        [Layout((*input.shape[:-1], outputs), float32)],
        [*settings, loop(activation, float32) if activation else 0],
        inputs=[staged(input), staged(codes), staged(factors, float32), None, staged(bias, float32)],
    )


@integer_linear.plain
def _(input: Tensor, codes: Tensor, factors: Tensor, mild: Tensor, bias: Any, outputs: int, activation: Any) -> Any:
    rounded = round_activations(input, factors.shape[1], 4 if codes.dtype is uint8 else 8)
    out = linear(rounded, widened(codes, factors, outputs, input.shape[-1]), bias, precision=float32)
    return FORMULAS[activation](out) if activation else out
