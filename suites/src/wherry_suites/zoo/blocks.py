"""The layers that the transformers share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import wherry as wy
from wherry import nn
from wherry.nn import functional as F

ACTIVATIONS: dict[str, Callable[[wy.Tensor], wy.Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "tanh": F.tanh,
}


def precision_for(input: wy.Tensor, weight: wy.Tensor) -> wy.dtype | None:
    """Outside autocast, a weight that is kept in 16 bits is widened as it is read."""
    return None if weight.dtype is input.dtype or wy.is_autocast_enabled(input.device.type) else input.dtype


class Linear(nn.Linear):
    """It can take a LoRA adapter, keep a frozen weight in 16 bits, and apply an activation in the same pass."""

    lora_down: nn.Parameter | None = None  # [rank, inputs]
    lora_up: nn.Parameter  # [outputs, rank]
    lora_scale: float

    def forward(self, input: wy.Tensor, activation: str | None = None) -> Any:
        precision = precision_for(input, self.weight)
        if self.lora_down is not None:
            low = F.linear(input, self.lora_down)
            low = low if self.lora_scale == 1 else low * self.lora_scale
            output = F.low_rank_linear(input, self.weight, self.bias, low, self.lora_up, precision=precision)
        elif activation and not precision:
            return F.linear_activation(input, self.weight, self.bias, activation)
        else:
            output = F.linear(input, self.weight, self.bias, precision=precision)
        return ACTIVATIONS[activation](output) if activation else output


class ResidualNorm(nn.Module):
    """Adds a branch's result to the residual stream. Returns the layer or RMS norm of the sum, and the sum."""

    def __init__(self, width: int, eps: float, centred: bool) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(wy.ones(width))
        self.bias = nn.Parameter(wy.zeros(width)) if centred else None

    def forward(
        self, change: wy.Tensor, residual: wy.Tensor | None, dropout: float, streams: wy.Tensor | None
    ) -> tuple[wy.Tensor, wy.Tensor]:
        parts: Any = (self.weight, self.eps) if self.bias is None else (self.weight, self.bias, self.eps)
        if residual is None:
            return (F.rms_norm if self.bias is None else F.layer_norm)(change, self.weight.shape, *parts), change
        add_norm: Any = F.add_rms_norm if self.bias is None else F.add_layer_norm
        return add_norm(change, residual, *parts, dropout_p=dropout * self.training, streams=streams)
