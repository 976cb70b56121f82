"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._dtypes import compute_dtype, finfo
from ..._ops.norms import add_norm, norm
from ..._tensor import Tensor
from .activations import dropout_seed

__all__ = ["add_layer_norm", "layer_norm", "rms_norm"]


def _over_last(
    name: str, input: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    shape = tuple(shape)
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(f"{name}: the input's shape must end with {shape}, got {tuple(input.shape)}")
    operands = [input, weight, bias]
    if len(shape) > 1:
        operands = [x if x is None else x.flatten(-len(shape)) for x in operands]
    result = norm(*operands, None, None, None, 0.0, eps, name == "layer_norm")[0]
    return result if len(shape) == 1 else result.view(input.shape)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    return _over_last("layer_norm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Any:
    eps = finfo(compute_dtype(input.dtype)).eps if eps is None else eps
    return _over_last("rms_norm", input, normalized_shape, weight, None, eps)


def add_layer_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    dropout_p: float = 0.0,
    streams: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The layer norm, over the last dimension, of `residual + dropout(input)`, and that sum, in one pass."""
    normalised, total, _ = add_norm(
        input, weight, bias, residual, dropout_seed(dropout_p), streams, dropout_p, eps, True
    )
    return normalised, total
