"""Batch norm over every dimension but the channels, alone or fused with the residual and the ReLU after it."""

from __future__ import annotations

from typing import Any

from .._dtypes import compute_dtype, float32, float64
from .._modes import is_grad_enabled
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, real, staged, staged_as
from .._shapes import channels_last, describe, require_forms
from .._tensor import Tensor
from ..autograd._engine import pull_back


def _settings(input: Layout, eps: float, training: bool, relu: bool) -> list[int]:
    return [input.numel // input.shape[1], input.shape[1], real(eps), training, relu]


def _rule(
    input: Layout,
    weight: Layout | None,
    bias: Layout | None,
    mean: Layout | None,
    variance: Layout | None,
    residual: Layout | None,
    eps: float,
    relu: bool,
) -> Plan | None:
    """relu(norm(input) + residual), in the input's dtype. Without `mean` and `variance` it takes the batch's own."""
    if input.ndim < 2 or not input.dtype.is_floating_point:
        raise RuntimeError(
            f"batch_norm: needs a floating [batch, channels, ...], got {describe(input)} of {input.dtype}"
        )
    for part in (weight, bias, mean, variance):
        if part and part.shape != input.shape[1:2]:
            raise RuntimeError(f"batch_norm: needs one value for each channel, got {describe(part, input)}")
    if residual and residual.shape != input.shape:
        raise RuntimeError(f"batch_norm: the residual must have the input's shape, got {describe(residual, input)}")
    if input.dtype is float64 or not input.numel:
        return None
    output, statistic = channels_last(input.shape, input.dtype), Layout(input.shape[1:2], float32)
    by_channel = [staged(part, float32) for part in (weight, bias, mean, variance)]
    return kernel(
        "batch_norm",
        [output, statistic, statistic],
        _settings(input, eps, not mean, relu),
        inputs=[staged_as(input, output), *by_channel, staged_as(residual, output)],
    )


# One rule and kernel. Only the one that is called with `relu` keeps its result, so the other's may be overwritten.
batch_norm = op(name="batch_norm", outputs=("out", "used_mean", "used_variance"))(_rule)
batch_norm_relu = op(name="batch_norm_relu", outputs=("out", "used_mean", "used_variance"))(_rule)


@batch_norm.plain
@batch_norm_relu.plain
def _plain(
    input: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, residual: Any, eps: float, relu: bool
) -> Any:
    result = input.to(compute_dtype(input.dtype)).movedim(1, -1)
    if mean is None:
        dims = tuple(range(input.ndim - 1))
        mean, variance = result.mean(dims), result.var(dims, correction=0)
    result = (result - mean) * (variance + eps).rsqrt()
    result = result if weight is None else result * weight
    result = (result if bias is None else result + bias).movedim(-1, 1)
    result = result if residual is None else result + residual
    return (result.relu() if relu else result).to(input.dtype), mean.detach(), variance.detach()


@op(outputs=("input", "weight", "bias", "residual"), differentiable=0)
def batch_norm_backward(
    grad: Layout,
    input: Layout,
    weight: Layout | None,
    mean: Layout,
    variance: Layout,
    rectified: Layout | None,  # the result, if it went through ReLU: the gradient counts as 0 where that is 0
    bias: Layout | None,  # unless `masked`, the kernel works out that result again, which is less to read
    eps: float,
    training: bool,
    masked: bool,  # whether a residual was added, whose gradient that is
) -> Plan:
    if not _rule(input, weight, bias, None, None, None, eps, False) or (masked and not rectified):
        raise RuntimeError("batch_norm_backward: its kernel does not take these operands")
    output, statistic = channels_last(input.shape, input.dtype), Layout(input.shape[1:2], float32)
    require_forms(
        "batch_norm_backward", (grad, input.shape), (mean, statistic), (variance, statistic), (rectified, output)
    )
    return kernel(
        "batch_norm_backward",
        [output, mean, mean, output if masked else None],
        _settings(input, eps, training, bool(rectified)),
        inputs=[
            staged_as(grad, output),
            staged_as(input, output),
            staged(weight, float32),
            None,
            None,
            None,
            staged(bias, float32),
        ],
    )


def _gradients(
    grad: Tensor, input: Tensor, weight: Any, mean: Tensor, variance: Tensor, rectified: Any, bias: Any, eps: float,
    training: bool, has_residual: bool,
) -> Any:  # fmt: skip
    if not is_grad_enabled():
        masked = has_residual and rectified is not None
        *own, for_residual = batch_norm_backward(
            grad, input, weight, mean, variance, rectified, bias, eps, training, masked
        )
        return *own, for_residual if masked else grad
    grad = grad if rectified is None else grad.masked_fill(rectified <= 0, 0)
    given: tuple[Any, Any] = (None, None) if training else (mean, variance)
    own = pull_back(lambda x, w: _plain(x, w, None, *given, None, eps, False)[0], (input, weight), grad)
    return *own, grad.movedim(1, -1), grad


@batch_norm.derivative("input", "weight", "bias", "residual")
def _(
    grad: Tensor, input: Tensor, weight: Any, mean_layout: Any, used_mean: Tensor, used_variance: Tensor, eps: float
) -> Any:
    return _gradients(grad, input, weight, used_mean, used_variance, None, None, eps, not mean_layout, False)


@batch_norm_relu.derivative("input", "weight", "bias", "residual")
def _(
    grad: Tensor, input: Tensor, weight: Any, mean_layout: Any, used_mean: Tensor, used_variance: Tensor, eps: float,
    out: Tensor, bias: Any, residual_layout: Any,
) -> Any:  # fmt: skip
    return _gradients(
        grad, input, weight, used_mean, used_variance, out, bias, eps, not mean_layout, bool(residual_layout)
    )


@op(mutates=["running_mean", "running_variance"], differentiable=0)
def track_statistics_(
    running_mean: Layout, running_variance: Layout, mean: Layout, variance: Layout, momentum: float, count: int
) -> Plan | None:
    """Moves the running statistics toward a batch's over `count` values, but not where those are NaN or infinite."""
    parts = running_mean, running_variance, mean, variance
    if any(part.shape != mean.shape for part in parts):
        raise RuntimeError(f"batch_norm: needs one value for each channel, got {describe(*parts)}")
    if any(part.dtype is not float32 or not part.contiguous for part in parts):
        return None
    return kernel("track_statistics", [0, 1], [mean.numel, real(momentum), real(count / (count - 1))])


@track_statistics_.plain
def track_in_ops(
    running_mean: Tensor, running_variance: Tensor, mean: Tensor, variance: Tensor, momentum: Any, count: int
) -> Any:
    for running, own in ((running_mean, mean), (running_variance, variance * (count / (count - 1)))):
        running.lerp_(own.where((mean + variance).isfinite(), running), momentum)
    return running_mean, running_variance
