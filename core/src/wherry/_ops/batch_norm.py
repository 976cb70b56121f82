"""Batch norm over every dimension but the channels."""

from __future__ import annotations

from typing import Any

from .._dtypes import compute_dtype, float32, float64
from .._modes import is_grad_enabled
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, real, staged, staged_as
from .._shapes import channels_last, describe
from .._tensor import Tensor
from ..autograd._engine import pull_back


def _settings(input: Layout, eps: float, training: bool) -> list[int]:
    return [input.numel // input.shape[1], input.shape[1], real(eps), training]


@op(outputs=("out", "used_mean", "used_variance"))
def batch_norm(
    input: Layout, weight: Layout | None, bias: Layout | None, mean: Layout | None, variance: Layout | None, eps: float
) -> Plan | None:
    """Without `mean` and `variance` it takes the batch's own. It also returns the two that it used."""
    if input.ndim < 2 or not input.dtype.is_floating_point:
        raise RuntimeError(
            f"batch_norm: needs a floating [batch, channels, ...], got {describe(input)} of {input.dtype}"
        )
    for part in (weight, bias, mean, variance):
        if part and part.shape != input.shape[1:2]:
            raise RuntimeError(f"batch_norm: needs one value for each channel, got {describe(part, input)}")
    if input.dtype is float64 or not input.numel:
        return None
    output, statistic = channels_last(input.shape, input.dtype), Layout(input.shape[1:2], float32)
    inputs = [staged_as(input, output), *(staged(part, float32) for part in (weight, bias, mean, variance))]
    return kernel("batch_norm", [output, statistic, statistic], _settings(input, eps, not mean), inputs=inputs)


@batch_norm.plain
def _plain(input: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, eps: float) -> Any:
    result = input.to(compute_dtype(input.dtype)).movedim(1, -1)
    if mean is None:
        dims = tuple(range(input.ndim - 1))
        mean, variance = result.mean(dims), result.var(dims, correction=0)
    result = (result - mean) * (variance + eps).rsqrt()
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).movedim(-1, 1).to(input.dtype), mean.detach(), variance.detach()


@op(outputs=("input", "weight", "bias"), differentiable=0)
def batch_norm_backward(
    grad: Layout, input: Layout, weight: Layout | None, mean: Layout, variance: Layout, eps: float, training: bool
) -> Plan:
    output = channels_last(input.shape, input.dtype)
    inputs = [staged_as(grad, output), staged_as(input, output), staged(weight, float32)]
    return kernel("batch_norm_backward", [output, mean, mean], _settings(input, eps, training), inputs=inputs)


@batch_norm.derivative("input", "weight", "bias")
def _(
    grad: Tensor, input: Tensor, weight: Any, mean_layout: Any, used_mean: Tensor, used_variance: Tensor, eps: float
) -> Any:
    if not is_grad_enabled():
        return batch_norm_backward(grad, input, weight, used_mean, used_variance, eps, not mean_layout)
    mean, variance = (used_mean, used_variance) if mean_layout else (None, None)
    return *pull_back(lambda x, w: _plain(x, w, None, mean, variance, eps)[0], (input, weight), grad), grad.movedim(
        1, -1
    )
