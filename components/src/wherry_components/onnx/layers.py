"""Convolution, pooling, normalisation and dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import wherry as wy
from wherry import Tensor
from wherry.nn import functional as F

from .registry import OPERATORS, Known, Unsupported, operator, require

Sizes = Sequence[int]


class _Window:
    """A sliding window's attributes. ONNX may pad the two ends of a dimension differently."""

    def __init__(self, x: Tensor, taps: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str) -> None:
        self.dims = dims = x.ndim - 2
        if dims not in (1, 2):
            raise Unsupported(f"images of {dims} dimensions are not supported")
        require(auto_pad=(auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
        self.strides, self.dilations = strides or [1] * dims, dilations or [1] * dims
        self.before, self.after = list(pads[:dims] or [0] * dims), list(pads[dims:] or [0] * dims)
        for dim in range(dims) if auto_pad.startswith("SAME") else ():
            size, stride = x.shape[2 + dim], self.strides[dim]
            total = max(0, (math.ceil(size / stride) - 1) * stride + (taps[dim] - 1) * self.dilations[dim] + 1 - size)
            self.before[dim] = (total + (auto_pad == "SAME_LOWER")) // 2
            self.after[dim] = total - self.before[dim]
        self.is_plain = self.before == self.after and all(2 * a <= b for a, b in zip(self.before, taps, strict=True))

    @property
    def widths(self) -> list[int]:
        """As `F.pad` takes them."""
        return [width for pair in zip(self.before[::-1], self.after[::-1], strict=True) for width in pair]

    def function(self, name: str) -> Any:
        return getattr(F, f"{name}{self.dims}d")

    def padded(self, x: Tensor, value: float = 0) -> tuple[Tensor, Sizes]:
        """The input, and the padding that is left to the layer."""
        if self.is_plain:
            return x, self.before
        return F.pad(x, self.widths, value=value), [0] * self.dims


@operator
def Conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, auto_pad: str = "NOTSET", dilations: Sizes = (),
    group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Tensor:  # fmt: skip
    window = _Window(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    x, padding = window.padded(x)
    return window.function("conv")(x, weight, bias, window.strides, padding, window.dilations, group)


@operator
def ConvTranspose(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, auto_pad: str = "NOTSET", dilations: Sizes = (),
    group: int = 1, kernel_shape: Sizes = (), output_padding: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Tensor:  # fmt: skip
    require(auto_pad=(auto_pad, "NOTSET", "VALID"))
    window = _Window(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    whole = window.function("conv_transpose")(
        x, weight, bias, window.strides, 0, output_padding or 0, group, window.dilations
    )
    return F.pad(whole, [-width for width in window.widths])


@operator
def MaxPool(
    x: Tensor, *, outputs: int, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0,
    dilations: Sizes = (), pads: Sizes = (), storage_order: int = 0, strides: Sizes = (),
) -> Tensor:  # fmt: skip
    window = _Window(x, kernel_shape, strides, dilations, pads, auto_pad)
    require(outputs=(outputs, 1), ceil_mode=(ceil_mode, 0, int(window.is_plain)))
    wide, padding = window.padded(x if x.is_floating_point() else x.double(), -math.inf)
    pool = window.function("max_pool")
    return pool(wide, kernel_shape, window.strides, padding, window.dilations, ceil_mode=bool(ceil_mode)).to(x.dtype)


@operator
def AveragePool(
    x: Tensor, *, kernel_shape: Sizes, auto_pad: str = "NOTSET", ceil_mode: int = 0, count_include_pad: int = 0,
    dilations: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Tensor:  # fmt: skip
    window = _Window(x, kernel_shape, strides, dilations, pads, auto_pad)
    require(dilations=(max(window.dilations), 1), ceil_mode=(ceil_mode, 0, int(window.is_plain)))

    def pool(x: Tensor) -> Any:
        x, padding = window.padded(x)
        return window.function("avg_pool")(x, kernel_shape, window.strides, padding, bool(ceil_mode))

    return pool(x) if count_include_pad else pool(x) / pool(wy.ones_like(x[:1, :1]))


OPERATORS |= {
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), True),
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: F.instance_norm(
        x, weight=scale, bias=bias, eps=epsilon
    ),
}


@operator
def BatchNormalization(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, outputs: int, epsilon: float = 1e-5,
    momentum: float = 0.9, training_mode: int = 0,
) -> Tensor:  # fmt: skip
    require(training_mode=(training_mode, 0), outputs=(outputs, 1))
    return F.batch_norm(x, mean.detach(), variance.detach(), scale, bias, eps=epsilon)


@operator
def GroupNormalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    scale, bias = (part.repeat_interleave(x.size(1) // len(part)) for part in (scale, bias))  # once one for each group
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@operator
def LayerNormalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, outputs: int, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:  # fmt: skip
    shape, dims = x.shape[axis:], list(range(axis % x.ndim, x.ndim))
    result = F.layer_norm(x, shape, scale.expand(shape), None if bias is None else bias.expand(shape), epsilon)
    if outputs == 1:
        return result
    return result, x.float().mean(dims, True), (x.float().var(dims, False, True) + epsilon).rsqrt()


@operator
def RMSNormalization(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return F.rms_norm(x, x.shape[axis:], scale.expand(x.shape[axis:]), epsilon).to(scale.dtype)


@operator
def Dropout(x: Tensor, ratio: Known = None, training_mode: Known = False, *, seed: int = 0) -> Any:
    require(training_mode=(bool(training_mode), False))
    return x, wy.ones_like(x, dtype=wy.bool)
