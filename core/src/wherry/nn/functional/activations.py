"""Activations and dropout."""

from __future__ import annotations

from typing import Any

from ..._formulas import activations, catalogue
from ..._ops import products, random
from ..._ops.elementwise import OPERATORS
from ..._ops.softmax import log_softmax, softmax
from ..._shapes import memory_order
from ..._tensor import Tensor

__all__ = [
    "celu", "dropout", "dropout1d", "dropout2d", "elu", "gelu", "glu", "gumbel_softmax", "hardsigmoid", "hardswish",
    "hardtanh", "leaky_relu", "linear_activation", "log_softmax", "logsigmoid", "mish", "prelu", "relu", "relu6",
    "selu", "sigmoid", "silu", "softmax", "softmin", "softplus", "softsign", "tanh", "tanhshrink", "threshold",
]  # fmt: skip

sigmoid = activations.sigmoid.op
tanh = catalogue.tanh.op


def _apply(name: str, inplace: bool, *operands: Any) -> Tensor:
    result: Tensor = OPERATORS[name + "_" if inplace else name](*operands)
    return result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _apply("relu", inplace, input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _apply("silu", inplace, input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return _apply("mish", inplace, input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return _apply("hardsigmoid", inplace, input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _apply("hardswish", inplace, input)


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    return _apply("hardtanh", inplace, input, min_val, max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0, 6, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _apply("leaky_relu", inplace, input, negative_slope)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    slopes = weight.view(()) if weight.numel() == 1 else weight.view(input.size(1), *(1,) * (input.ndim - 2))
    return _apply("leaky_relu", False, input, slopes)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _apply("elu", inplace, input, alpha)


def _stored(input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    return input.copy_(result) if inplace else result


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _stored(input, elu(input / alpha) * alpha, inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return elu(input, 1.6732632423543772, inplace).mul_(1.0507009873554805)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return _stored(input, input.masked_fill(input <= threshold, value), inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    return _apply("softplus", False, input, beta, threshold)


def logsigmoid(input: Tensor) -> Tensor:
    return _apply("logsigmoid", False, input)


def softsign(input: Tensor) -> Tensor:
    return input / (1 + input.abs())


def tanhshrink(input: Tensor) -> Tensor:
    return input - input.tanh()


def softmin(input: Tensor, dim: int) -> Tensor:
    return softmax(-input, dim)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    if input.size(dim) % 2:
        raise RuntimeError(f"glu: dimension {dim} must have an even size, got {input.size(dim)}")
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    soft = softmax((logits - logits.new_empty(logits.shape).exponential_().log()) / tau, dim)
    return soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, True), 1) - soft.detach() + soft if hard else soft


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return _apply("gelu" if approximate == "none" else "gelu_tanh", False, input)


def linear_activation(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    """`linear`, then an activation such as "gelu", "gelu_tanh", "relu", "silu" or "tanh", in one pass."""
    return products.linear_activation(input, weight, bias, activation)


def dropout_seed(input: Tensor, p: float, training: bool = True) -> Any:
    """A fresh seed on the device of `input`, or None if nothing is to be dropped."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be between 0 and 1, got {p}")
    return random.next_seed(None, input._layout.device) if training and p else None


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, streams: Tensor | None = None
) -> Tensor:
    """`streams` gives each row, along all but the last dimension, an int64 that keys its mask in place of its index."""
    seed = dropout_seed(input, p, training)
    if seed is None:
        return input
    if streams is None and not input._layout.contiguous and input._layout.dense:  # keeps the order in memory
        order = memory_order(input._layout)
        return _stored(
            input, random.dropout(input.permute(order), seed, None, p).movedim(list(range(input.ndim)), order), inplace
        )
    return _stored(input, random.dropout(input, seed, streams, p), inplace)


def _drop_channels(spatial: int, input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    if dropout_seed(input, p, training) is None:
        return input
    mask = dropout(input.new_ones(input.shape[:-spatial]), p)[(..., *(None,) * spatial)]
    return input.mul_(mask) if inplace else input * mask


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return _drop_channels(1, input, p, training, inplace)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if input.ndim not in (3, 4):
        raise RuntimeError(f"dropout2d: needs [batch, channels, rows, columns], got {tuple(input.shape)}")
    return _drop_channels(input.ndim - 2, input, p, training, inplace)
