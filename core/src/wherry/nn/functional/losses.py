"""Losses. Under autocast they are float32."""

from __future__ import annotations

from typing import Any

from ..._dtypes import compute_dtype
from ..._formulas.activations import bernoulli_loss, huber, logistic_loss, logsigmoid
from ..._formulas.catalogue import squared_difference
from ..._modes import autocast_dtype
from ..._native import observer
from ..._ops.softmax import cross_entropy_rows
from ..._tensor import Tensor
from .normalisation import cosine_similarity, pairwise_distance

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_embedding_loss", "cross_entropy", "huber_loss",
    "kl_div", "l1_loss", "margin_ranking_loss", "mse_loss", "nll_loss", "smooth_l1_loss", "triplet_margin_loss",
]  # fmt: skip


def _finish(losses: Tensor, reduction: str, input: Tensor, weights: Tensor | None = None) -> Any:
    """A mean divides by the sum of `weights` if they are given."""
    if reduction == "mean":
        losses = losses.mean() if weights is None else losses.sum() / weights.sum()
    elif reduction == "sum":
        losses = losses.sum()
    elif reduction != "none":
        raise ValueError(f"the reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    narrowed = (
        input.dtype.itemsize < 4 and losses.dtype is compute_dtype(input.dtype) and not autocast_dtype(input.is_cuda)
    )
    return losses.to(input.dtype) if narrowed else losses


def _wide(input: Tensor) -> Any:
    return input.to(compute_dtype(input.dtype))


def _class_rows(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """[batch, classes, ...] as [items, classes], and the targets as [items]."""
    if not input.ndim or target.shape != input.shape[: min(input.ndim - 1, 1)] + input.shape[2:]:
        raise ValueError(
            f"{name}: needs one target for each row of the input, got {tuple(target.shape)} and {tuple(input.shape)}"
        )
    if input.ndim == 2:
        return input, target
    rows = input[None] if input.ndim == 1 else input.permute(0, *range(2, input.ndim), 1).flatten(0, -2)
    return rows, target.reshape(-1)


def _picked(logs: Tensor, classes: Tensor, weight: Tensor | None, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Each row's negative log-likelihood and its weight."""
    if weight is not None and weight.shape != logs.shape[1:]:
        raise RuntimeError(
            f"the weight must have one entry for each of {logs.shape[1]} classes, got {tuple(weight.shape)}"
        )
    ignored = classes == ignore_index
    classes = classes.masked_fill(ignored, 0)
    weights = ~ignored if weight is None else weight[classes].masked_fill(ignored, 0)
    return -logs.gather(1, classes[:, None])[:, 0].masked_fill(ignored, 0) * weights, weights


def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    losses, weights = _picked(*_class_rows("nll_loss", _wide(input), target), weight, ignore_index)
    return _finish(losses.view(target.shape), reduction, input, weights)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must be between 0 and 1, got {label_smoothing}")
    if target.dtype.is_floating_point and target.shape == input.shape:  # probabilities in place of classes
        dim = min(input.ndim - 1, 1)
        terms = _wide(input).log_softmax(dim) * (target * (1 - label_smoothing) + label_smoothing / input.shape[dim])
        terms = terms if weight is None else terms * weight.view(-1, *(1,) * (input.ndim - dim - 1))
        return _finish(-terms.sum(dim), reduction, input)

    logits, classes = _class_rows("cross_entropy", input, target)
    if weight is None:
        losses = cross_entropy_rows(logits, classes, ignore_index, label_smoothing)[0]
        weights = classes != ignore_index if reduction == "mean" else None
    else:
        logs = _wide(logits).log_softmax(1)
        losses, weights = _picked(logs, classes, weight, ignore_index)
        if label_smoothing:
            spread = (logs * weight).mean(1).masked_fill(classes == ignore_index, 0)
            losses = (1 - label_smoothing) * losses - label_smoothing * spread
    return _finish(losses if input.ndim == 2 else losses.view(target.shape), reduction, input, weights)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _finish(squared_difference(_wide(input), target), reduction, input)


def l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    return _finish((_wide(input) - target).abs(), reduction, input)


def huber_loss(input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    return _finish(huber(_wide(input) - target, delta), reduction, input)


def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    if not beta:
        return l1_loss(input, target, reduction=reduction)
    return _finish(huber(_wide(input) - target, beta) / beta, reduction, input)


def _require_same_shape(name: str, input: Tensor, target: Tensor) -> None:
    if input.shape != target.shape:
        raise ValueError(
            f"{name}: the target must have the input's shape, got {tuple(target.shape)} and {tuple(input.shape)}"
        )


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    _require_same_shape("binary_cross_entropy", input, target)
    if input.numel() and not observer() and not 0 <= input.detach().amin().item() <= input.detach().amax().item() <= 1:
        raise RuntimeError(
            "binary_cross_entropy: the input must be probabilities; for logits use binary_cross_entropy_with_logits"
        )
    losses = bernoulli_loss(_wide(input), target)
    return _finish(losses if weight is None else losses * weight, reduction, input)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    _require_same_shape("binary_cross_entropy_with_logits", input, target)
    losses = logistic_loss(_wide(input), target)
    if pos_weight is not None:
        losses = losses - (pos_weight - 1) * target * logsigmoid(_wide(input))
    return _finish(losses if weight is None else losses * weight, reduction, input)


def kl_div(input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    target = _wide(target)
    losses = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    if reduction == "batchmean":
        return _finish(losses / (len(input) if input.ndim else 1), "sum", input)
    return _finish(losses, reduction, input)


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    return _finish((margin - target * (_wide(input1) - input2)).clamp_min(0), reduction, input1)


def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    cosine = cosine_similarity(_wide(input1), _wide(input2), -1)
    return _finish((1 - cosine) * (target == 1) + (cosine - margin).clamp_min(0) * (target == -1), reduction, input1)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    near, far = (pairwise_distance(_wide(anchor), other, p, eps) for other in (positive, negative))
    far = far.minimum(pairwise_distance(_wide(positive), negative, p, eps)) if swap else far
    return _finish((margin + near - far).clamp_min(0), reduction, anchor)
