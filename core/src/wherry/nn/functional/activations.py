"""Activations and dropout."""

from __future__ import annotations

from typing import Any

from ..._formulas import catalogue
from ..._ops import products, random
from ..._ops.elementwise import OPERATORS
from ..._ops.softmax import log_softmax, softmax
from ..._tensor import Tensor

__all__ = ["dropout", "gelu", "linear_activation", "log_softmax", "relu", "sigmoid", "silu", "softmax", "tanh"]

sigmoid = catalogue.sigmoid.op
tanh = catalogue.tanh.op


def _apply(name: str, inplace: bool, *operands: Any) -> Tensor:
    result: Tensor = OPERATORS[name + "_" if inplace else name](*operands)
    return result


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return _apply("relu", inplace, input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return _apply("silu", inplace, input)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return _apply("gelu" if approximate == "none" else "gelu_tanh", False, input)


def linear_activation(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Any:
    """`linear`, then an activation such as "gelu", "gelu_tanh", "relu", "silu" or "tanh", in one pass."""
    return products.linear_activation(input, weight, bias, activation)


def dropout_seed(p: float, training: bool = True) -> Any:
    """A fresh seed, or None if nothing is to be dropped."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must be between 0 and 1, got {p}")
    return random.next_seed() if training and p else None


def dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, *, streams: Tensor | None = None
) -> Any:
    """`streams` gives each row, along all but the last dimension, an int64 that keys its mask in place of its index."""
    seed = dropout_seed(p, training)
    if seed is None:
        return input
    result = random.dropout(input, seed, streams, p)
    return input.copy_(result) if inplace else result
