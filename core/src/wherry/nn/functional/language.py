"""The fused pieces of language models."""

from __future__ import annotations

import math
from typing import Any

from ..._dtypes import dtype as DType
from ..._dtypes import float32, float64
from ..._formulas import activations
from ..._modes import autocast_dtype, is_grad_enabled
from ..._native import Layout
from ..._ops.joins import cat
from ..._ops.low_rank import low_rank_linear
from ..._ops.products import _gradient, linear, precision_of
from ..._ops.rotary import rotary
from ..._ops.softmax import cross_entropy_backward_, cross_entropy_rows
from ..._shapes import describe
from ..._tensor import Tensor
from ...autograd._engine import pull_back
from ...autograd.function import Function

__all__ = ["linear_cross_entropy", "low_rank_linear", "rotary_embedding", "swiglu"]


def rotary_embedding(input: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turns each head of [tokens, heads, size] by angles [tokens, size / 2], pairing its halves as Llama does."""
    if is_grad_enabled() and (cos.requires_grad or sin.requires_grad):
        raise RuntimeError("rotary_embedding: cos and sin get no gradient; detach them")
    return rotary(input, cos, sin, 1)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up` in one pass."""
    return activations.swiglu(gate, up)


def _logits_at_once(input: Tensor) -> int:
    """Each chunk reads the whole weight, so it needs some hundred rows to repay that."""
    return 1 << (28 if input.is_cuda else 25)


def _summed_loss(input: Tensor, weight: Tensor, target: Tensor, ignore_index: int, precision: DType) -> Any:
    return cross_entropy_rows(linear(input, weight, precision=precision), target, ignore_index, 0.0)[0].sum()


def _spare_classes(weight: Tensor) -> int:
    """A GPU's tensor cores want each row of logits to start at a multiple of 16 bytes."""
    return -len(weight) % 8 if weight.is_cuda else 0


def _with_spare_classes(weight: Tensor, precision: DType) -> tuple[Tensor, Tensor | None]:
    """The weight, and a bias that gives those classes no chance."""
    count, spare = len(weight), _spare_classes(weight)
    if not spare:
        return weight, None
    padded = weight.new_empty((count + spare, weight.shape[1]), dtype=precision)
    bias = padded.new_zeros(count + spare)
    padded[:count], padded[count:], bias[count:] = weight, 0, -math.inf
    return padded, bias


class _ChunkedLoss(Function):
    """Takes the gradients while a chunk's logits are at hand, so none are kept or computed again."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, weight: Tensor, target: Tensor, ignore_index: int, precision: DType, rows: int
    ) -> Any:
        losses, for_input, for_weight = [], [], None
        head, bias = _with_spare_classes(weight, precision)
        for chunk, classes in zip(input.split(rows), target.split(rows), strict=True):
            logits = linear(chunk, head, bias, precision=precision)
            loss, normalisers = cross_entropy_rows(logits, classes, ignore_index, 0.0)
            losses.append(loss)
            if any(ctx.needs_input_grad):
                cross_entropy_backward_(loss.new_ones(loss.shape), logits, classes, normalisers, ignore_index, 0.0)
            if ctx.needs_input_grad[0]:
                for_input.append(_gradient(logits, head, chunk._layout, precision, None))
            if ctx.needs_input_grad[1]:
                for_weight = _gradient(logits.t(), chunk, Layout(head.shape, float32), precision, for_weight)
            del logits
        for_weight = for_weight if for_weight is None else for_weight[: len(weight)]
        ctx.save_for_backward(input, weight, target)
        ctx.options, ctx.gradients = (ignore_index, precision), (cat(for_input) if for_input else None, for_weight)
        return cat(losses).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        input, weight, target = ctx.saved_tensors
        gradients, ctx.gradients = ctx.gradients, None  # they are scaled in place, so they serve one pass
        if gradients is None or is_grad_enabled():
            gradients = pull_back(lambda x, w: _summed_loss(x, w, target, *ctx.options), (input, weight), grad)
        else:
            gradients = [gradient if gradient is None else gradient.mul_(grad) for gradient in gradients]
        return *gradients, None, None, None, None


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    reduction: str = "mean",
    ignore_index: int = -100,
    precision: DType | None = None,
    chunk_size: int | None = None,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight), target)` in float32, taken `chunk_size` rows at a time."""
    if reduction not in ("mean", "sum"):
        raise ValueError(f"linear_cross_entropy: the reduction must be 'mean' or 'sum', got {reduction!r}")
    if input.ndim != 2 or target.shape != input.shape[:1]:
        raise ValueError(
            f"linear_cross_entropy: needs [rows, features] and [rows], got {describe(input._layout, target._layout)}"
        )
    if input.dtype is not float64:
        precision = precision or autocast_dtype(input.is_cuda)
    precision = precision_of("linear_cross_entropy", precision, input._layout, linear_weight._layout)
    chunks = -(-len(input) // (chunk_size or max(_logits_at_once(input) // len(linear_weight), 1)))
    if (chunks <= 1 and not (chunks and _spare_classes(linear_weight))) or precision is float64:
        total = _summed_loss(input, linear_weight, target, ignore_index, precision)
    else:
        total = _ChunkedLoss.apply(input, linear_weight, target, ignore_index, precision, -(-len(input) // chunks))
    return total if reduction == "sum" else total / (target != ignore_index).sum()
