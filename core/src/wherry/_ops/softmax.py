"""Softmax, its logarithm, and cross-entropy."""

from __future__ import annotations

import math
from typing import Any

from .._dtypes import compute_dtype, float32, float64, int64
from .._dtypes import dtype as DType
from .._modes import is_grad_enabled
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, real, staged
from .._shapes import describe, require_forms, wrap_dim
from .._tensor import Tensor, public
from ..autograd._engine import pull_back


def _rows(input: Layout) -> list[int]:
    return [math.prod(input.shape[:-1]), input.shape[-1] if input.ndim else 1]


@op()
def softmax_rows(input: Layout, log: bool) -> Plan | None:
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"softmax: needs a floating dtype, got {input.dtype}")
    if input.dtype is float64 and input.numel:
        return None
    return kernel("softmax", [Layout(input.shape, input.dtype)], [*_rows(input), log], inputs=[staged(input)])


@softmax_rows.plain
def _(input: Tensor, log: bool) -> Any:
    shifted = input.to(compute_dtype(input.dtype)) - input.detach().amax(-1, True)
    logs = shifted - shifted.exp().sum(-1, True).log()
    return (logs if log else logs.exp()).to(input.dtype)


@op()
def softmax_backward(grad: Layout, out: Layout, log: bool) -> Plan:
    require_forms("softmax_backward", (grad, out.shape), (out, grad.shape))
    return kernel(
        "softmax_backward", [Layout(out.shape, out.dtype)], [*_rows(out), log], inputs=[staged(grad), staged(out)]
    )


@softmax_backward.plain
def _(grad: Tensor, out: Tensor, log: bool) -> Any:
    return grad - out.exp() * grad.sum(-1, True) if log else out * (grad - (grad * out).sum(-1, True))


softmax_rows.derive(input=softmax_backward)


def _along(name: str, input: Tensor, dim: int, dtype: DType | None, log: bool) -> Any:
    input = input if dtype is None else input.to(dtype)
    if dim == -1 or wrap_dim(name, dim, input.ndim) >= input.ndim - 1:
        return softmax_rows(input, log)
    return softmax_rows(input.transpose(dim, -1), log).transpose(dim, -1).contiguous()


@public
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _along("softmax", input, dim, dtype, False)


@public
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    return _along("log_softmax", input, dim, dtype, True)


@op(outputs=("out", "normalisers"))
def cross_entropy_rows(logits: Layout, target: Layout, ignore_index: int, smoothing: float) -> Plan | None:
    """One loss for each row, in float32 or wider, and 0 where the target is ignored."""
    if logits.ndim != 2 or target.shape != logits.shape[:1]:
        raise ValueError(f"cross_entropy: needs one target for each row of logits, got {describe(target, logits)}")
    if not logits.dtype.is_floating_point or target.dtype.is_floating_point:
        raise RuntimeError(
            f"cross_entropy: needs floating logits and integer classes, got {logits.dtype} and {target.dtype}"
        )
    if logits.dtype is float64:
        return None
    return kernel(
        "cross_entropy",
        [Layout(target.shape, float32), Layout((target.numel, 2), float32)],
        [*logits.shape, ignore_index, real(smoothing)],
        inputs=[staged(logits), staged(target, int64)],
    )


@cross_entropy_rows.plain
def _plain_cross_entropy(logits: Tensor, target: Tensor, ignore_index: int, smoothing: float) -> Any:
    logs, ignored = softmax_rows(logits.to(compute_dtype(logits.dtype)), True), target == ignore_index
    losses = -logs.gather(1, target.long().masked_fill(ignored, 0)[:, None])[:, 0]
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * logs.mean(1)
    return losses.masked_fill(ignored, 0), None


@op(differentiable=0)
def cross_entropy_backward(
    grad: Layout, logits: Layout, target: Layout, normalisers: Layout, ignore_index: int, smoothing: float
) -> Plan:
    cross_entropy_rows.rule(logits, target, ignore_index, smoothing)
    require_forms("cross_entropy_backward", (grad, target.shape), (normalisers, Layout((target.numel, 2), float32)))
    return kernel(
        "cross_entropy_backward",
        [Layout(logits.shape, logits.dtype)],
        [*logits.shape, ignore_index, real(smoothing)],
        inputs=[None if grad.dtype is float32 else staged(grad, float32), staged(logits), staged(target, int64)],
    )


@op(mutates=["logits"], differentiable=0)
def cross_entropy_backward_(
    grad: Layout, logits: Layout, target: Layout, normalisers: Layout, ignore_index: int, smoothing: float
) -> Plan:
    """Writes the gradient over the logits."""
    require_forms("cross_entropy_backward_", (logits, Layout(logits.shape, logits.dtype)))
    return cross_entropy_backward.rule(grad, logits, target, normalisers, ignore_index, smoothing)._replace(outputs=[1])


@cross_entropy_rows.derivative("logits")
def _(grad: Tensor, logits: Tensor, target: Tensor, normalisers: Tensor, ignore_index: int, smoothing: float) -> Any:
    if is_grad_enabled():
        return pull_back(lambda x: _plain_cross_entropy(x, target, ignore_index, smoothing)[0], (logits,), grad)[0]
    return cross_entropy_backward(grad, logits, target, normalisers, ignore_index, smoothing)
