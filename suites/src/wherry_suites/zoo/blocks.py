"""The layers that the transformers share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import wherry as wy
from wherry import nn
from wherry.nn import functional as F
from wherry_distributed import SplitInputs, SplitOutputs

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
    first_feature = 0  # under tensor parallelism, of those that this rank has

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


def layer_splits(key_heads: int, gated: bool = False) -> dict[str, Any]:
    """Under tensor parallelism a rank takes some key heads, with their queries, and some inner features."""
    outputs = dict.fromkeys(["query", "key", "value"], key_heads) | dict.fromkeys(["up", *["gate"] * gated])
    return {f"layers.*.{name}": SplitOutputs(blocks, lora_up=0) for name, blocks in outputs.items()} | {
        "layers.*.output": SplitInputs(key_heads, lora_down=1),
        "layers.*.down": SplitInputs(lora_down=1),
    }


def attend(queries: wy.Tensor, keys: wy.Tensor, values: wy.Tensor, *offsets: Any, first: int, **options: Any) -> Any:
    """Packed attention, to [tokens, features]. `first` is the number of the first query feature among all ranks'."""
    if not (first and options["dropout_p"]):
        return F.packed_attention(queries, keys, values, *offsets, **options).flatten(1)
    # A head's dropout depends on its number, so empty heads take the places of those that earlier ranks have.
    heads, size = queries.shape[1:]
    padded = (F.pad(x, (0, 0, first // size * x.shape[1] // heads, 0)) for x in (queries, keys, values))
    return F.packed_attention(*padded, *offsets, **options)[:, -heads:].flatten(1)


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
