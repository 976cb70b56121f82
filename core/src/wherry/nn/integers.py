"""Layers whose weights are integers of 8 or 4 bits. `wherry_components.quantize_module` makes them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from .._creation import arange
from .._dtypes import int8, uint8
from .._ops.convolution import patches
from .._ops.integers import (
    LARGEST_GROUP,
    PANEL,
    STEP,
    integer_linear,
    integer_panels,
    round_activations,
    widened,
    widened_rows,
)
from .._ops.joins import stack
from .._tensor import Tensor
from . import functional as F
from .convolution import Conv2d
from .functional.images import _as_given, _as_images, _sliding
from .layers import Embedding, Linear
from .module import Module
from .parameter import Parameter

__all__ = [
    "QUAD_LIMIT", "STEP", "IntegerConv2d", "IntegerEmbedding", "IntegerLayer", "IntegerLinear", "IntegerMatrix",
    "as_matrix", "from_matrix", "integer_layer", "round_activations", "windows",
]  # fmt: skip

# Without VNNI, x86 is fastest when four products are added in 16 bits. That is exact if, in each such quad of a row's
# codes, the positive ones add up to no more than this, and likewise the negative ones. Of every eight codes, numbers
# 0, 1, 4 and 5 are one quad, and the rest another.
QUAD_LIMIT = 128


def as_matrix(weight: Tensor) -> Tensor:
    """A row for each output. A convolution's has the channels last."""
    return weight.movedim(1, -1).flatten(1)


def from_matrix(matrix: Tensor, shape: tuple[int, ...]) -> Tensor:
    return matrix.reshape(shape[0], *shape[2:], shape[1]).movedim(-1, 1)


@dataclass(frozen=True)
class IntegerMatrix:
    """`(codes * scales + offsets) * gains`. A row's features are cut into equal groups with a scale and offset each.

    A layer applies the gains to its input before it rounds that. So they can tame features that are always large.
    """

    codes: Tensor  # int8 [rows, features]; or with offsets uint8, each with two codes of 4 bits, the first one low
    scales: Tensor  # [rows, groups]
    offsets: Tensor | None = None
    gains: Tensor | None = None  # [features]

    def __post_init__(self) -> None:
        codes, scales, offsets = self.codes, self.scales, self.offsets
        if not (codes.ndim == scales.ndim == 2 and len(codes) == len(scales) and codes.numel() and scales.numel()):
            raise ValueError(f"codes {tuple(codes.shape)} and scales {tuple(scales.shape)} must have the same rows")
        if codes.dtype is not (int8 if offsets is None else uint8):
            raise ValueError("codes must be int8, or with offsets uint8")
        if offsets is not None and offsets.shape != scales.shape:
            raise ValueError(f"offsets {tuple(offsets.shape)} must match the scales {tuple(scales.shape)}")
        features, groups = self.shape[1], scales.shape[1]
        if self.gains is not None and self.gains.shape != (features,):
            raise ValueError(f"gains {tuple(self.gains.shape)} must be one for each of {features:,} features")
        if features > groups * LARGEST_GROUP or (groups > 1 and features % (groups * STEP)):
            raise ValueError(
                f"{features:,} features do not make {groups} groups of a multiple of {STEP}, up to {LARGEST_GROUP:,}"
            )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.codes.shape[1] * (1 if self.offsets is None else 2)

    def rows(self, start: int, end: int) -> IntegerMatrix:
        offsets = None if self.offsets is None else self.offsets[start:end]
        return IntegerMatrix(self.codes[start:end], self.scales[start:end], offsets, self.gains)

    def float(self) -> Tensor:
        codes = self.codes if self.offsets is None else stack([self.codes & 15, self.codes // 16], 2).flatten(1)
        values = codes.float().unflatten(1, (self.scales.shape[1], -1)) * self.scales[..., None]
        return _gained((values if self.offsets is None else values + self.offsets[..., None]).flatten(1), self.gains)


def _gained(values: Tensor, gains: Tensor | None) -> Tensor:
    return values if gains is None else values * gains


class IntegerLayer(Module):
    """It stands in for `layer`, whose bias it takes over. The buffers are as `_ops/integers.py` describes them."""

    codes: Tensor
    factors: Tensor
    mild: Tensor
    gains: Tensor | None
    bias: Parameter | None

    def __init__(self, layer: Any, matrix: IntegerMatrix) -> None:
        super().__init__()
        self.shape, self.training = tuple(layer.weight.shape), layer.training
        self.out_features, self.in_features = self.shape[0], math.prod(self.shape[1:])
        if matrix.shape != (self.out_features, self.in_features):
            raise ValueError(f"codes for {matrix.shape} do not fit a weight {self.shape}")
        scales, device = matrix.scales.float(), matrix.codes.device
        codes, totals, loads = integer_panels(matrix.codes.cpu(), scales.shape[1])
        terms = totals.to(device) * scales if matrix.offsets is None else matrix.offsets.float()
        factors = F.pad(stack([scales, terms]), (0, 0, 0, len(codes) * PANEL - len(scales)))
        self.register_buffer("codes", codes.to(device))
        self.register_buffer("factors", factors.unflatten(1, (-1, PANEL)).permute(1, 3, 0, 2).contiguous())
        self.register_buffer("mild", (loads.max() <= QUAD_LIMIT).to(device))
        self.register_buffer("gains", matrix.gains)
        self.register_parameter("bias", getattr(layer, "bias", None))

    @property
    def weight(self) -> Tensor:
        """What the codes stand for, as a new float32 tensor."""
        matrix = widened(self.codes, self.factors, self.out_features, self.in_features)
        return from_matrix(_gained(matrix, self.gains), self.shape)

    def multiply(self, input: Tensor, activation: str | None = None) -> Any:
        """`input @ weight.T + bias` in float32, with the input rounded to 8 bits."""
        if input.shape[-1:] != (self.in_features,):
            raise RuntimeError(f"linear: the input's last size must be {self.in_features}, got {tuple(input.shape)}")
        input = _gained(input, self.gains)
        return integer_linear(input, self.codes, self.factors, self.mild, self.bias, self.out_features, activation)

    def extra_repr(self) -> str:
        return f"shape={self.shape}, bits={4 if self.codes.dtype is uint8 else 8}, groups={self.factors.shape[1]}"


class IntegerLinear(IntegerLayer):
    forward = IntegerLayer.multiply


class IntegerEmbedding(IntegerLayer):
    _places: Tensor  # each row's panel, and its place there

    def __init__(self, layer: Embedding, matrix: IntegerMatrix) -> None:
        super().__init__(layer, matrix)
        rows = arange(self.out_features, device=self.codes.device)
        self.register_buffer("_places", stack([rows // PANEL, rows % PANEL], 1), persistent=False)

    def forward(self, input: Tensor) -> Any:
        panels, rows = F.embedding(input, self._places).unbind(-1)
        values = widened_rows(self.codes[panels, :, rows], self.factors[panels, :, :, rows])
        return _gained(values[..., : self.in_features], self.gains)


def windows(layer: Any, images: Tensor) -> Tensor:
    """What a convolution multiplies its matrix by: [batch, rows, columns, features]."""
    sliding = _sliding(2, layer.stride, layer.padding, layer.dilation)
    return patches(_as_images("conv", images, 2), layer.kernel_size, sliding).permute(0, 2, 3, 4, 5, 1).flatten(3)


class IntegerConv2d(IntegerLayer):
    def __init__(self, layer: Conv2d, matrix: IntegerMatrix) -> None:
        if not self.takes(layer):
            raise ValueError("an integer convolution needs one group, and padding by a number of zeros")
        super().__init__(layer, matrix)
        self.kernel_size, self.stride = layer.kernel_size, layer.stride
        self.padding, self.dilation = layer.padding, layer.dilation

    @staticmethod
    def takes(layer: Conv2d) -> bool:
        return layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)

    def forward(self, input: Tensor) -> Any:
        return _as_given(self.multiply(windows(self, input)).permute(0, 3, 1, 2), input, 2)


def integer_layer(layer: Module, matrix: IntegerMatrix) -> IntegerLayer:
    for kind, integer in ((Linear, IntegerLinear), (Embedding, IntegerEmbedding), (Conv2d, IntegerConv2d)):
        if isinstance(layer, kind):
            return integer(layer, matrix)  # type: ignore[arg-type]
    raise ValueError(f"a {type(layer).__name__} cannot take integer weights")
