"""Normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._dtypes import compute_dtype, finfo
from ..._modes import no_grad
from ..._ops import batch_norm as fused
from ..._ops.norms import add_norm, norm
from ..._ops.views import broadcast_tensors
from ..._tensor import Tensor
from ...autograd.recomputing import recomputable
from .activations import dropout_seed

__all__ = [
    "add_layer_norm", "add_rms_norm", "batch_norm", "cosine_similarity", "group_norm", "instance_norm", "layer_norm",
    "normalize", "pairwise_distance", "rms_norm",
]  # fmt: skip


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
) -> Tensor:
    return _over_last("layer_norm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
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
        input, weight, bias, residual, dropout_seed(input, dropout_p), streams, dropout_p, eps, True
    )
    return normalised, total


def add_rms_norm(
    input: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    dropout_p: float = 0.0,
    streams: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `add_layer_norm`, with the RMS norm."""
    normalised, total, _ = add_norm(
        input, weight, None, residual, dropout_seed(input, dropout_p), streams, dropout_p, eps, False
    )
    return normalised, total


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    relu: bool = False,
    recompute: bool = False,
) -> Tensor:
    """In the same pass it can add a `residual` to the result, and then apply ReLU.

    With `recompute`, in training, backward computes the result again and the tape does not keep it.
    """
    normalise = fused.batch_norm_relu if relu else fused.batch_norm
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError("batch_norm: needs running_mean and running_var when it is not training")
        return normalise(input, weight, bias, running_mean, running_var, residual, eps, relu)[0]
    count = input.numel() // (input.size(1) or 1)
    if count == 1:
        raise ValueError(f"batch_norm: training needs more than one value for each channel, got {tuple(input.shape)}")
    result, mean, variance = normalise(input, weight, bias, None, None, residual, eps, relu)
    if count and running_mean is not None and running_var is not None:
        with no_grad():
            track = fused.track_in_ops if isinstance(momentum, Tensor) else fused.track_statistics_
            track(running_mean, running_var, mean, variance, momentum, count)
    if recompute:
        recomputable(result, lambda *x: normalise(*x, eps, relu)[0], input, weight, bias, mean, variance, residual)
    return result


def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    if input.ndim < 2 or num_groups < 1 or input.shape[1] % num_groups:
        raise RuntimeError(f"group_norm: {num_groups} groups must divide the channels of {tuple(input.shape)}")
    groups = input.reshape(len(input), num_groups, math.prod(input.shape[1:]) // num_groups)
    result = layer_norm(groups, groups.shape[2:], eps=eps).view(input.shape)
    by_channel = (input.shape[1], *(1,) * (input.ndim - 2))
    result = result if weight is None else result * weight.view(by_channel)
    return (result if bias is None else result + bias.view(by_channel)).to(input.dtype)


def instance_norm(
    input: Tensor, *, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    return group_norm(input, input.size(1), weight, bias, eps)


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    return input / input.norm(p, dim, True).clamp_min(eps)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    x1, x2 = broadcast_tensors(x1, x2)
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return (x1 - x2 + eps).norm(p, -1, keepdim)
