"""Layer norm and RMS norm over the last dimension, alone or fused with the dropout and residual before them."""

from __future__ import annotations

import math
from typing import Any

from .._dtypes import compute_dtype, float32, float64, promote_types
from .._dtypes import dtype as DType
from .._modes import is_grad_enabled
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, real, staged
from .._shapes import describe, require_forms
from .._tensor import Tensor
from ..autograd._engine import pull_back
from .random import check_randomness, dropout

_MAX_SLABS = 64  # partial sums of the weight's gradient
_WIDEST_ON_GPU = 1 << 14  # a row stays in the registers of one block


def _rule(
    input: Layout,
    weight: Layout | None,
    bias: Layout | None,
    residual: Layout | None,
    seed: Layout | None,
    streams: Layout | None,
    p: float,
    eps: float,
    centred: bool,
) -> Plan | None:
    name = "layer_norm" if centred else "rms_norm"
    if not input.ndim or not input.dtype.is_floating_point:
        raise RuntimeError(f"{name}: needs a floating tensor with a dimension, got {describe(input)} of {input.dtype}")
    rows, width = math.prod(input.shape[:-1]), input.shape[-1]
    for part in (weight, bias):
        if part and part.shape != (width,):
            raise RuntimeError(f"{name}: weight and bias must match the input's last size, got {describe(part, input)}")
    if residual and residual.shape != input.shape:
        raise RuntimeError(f"{name}: the residual must have the input's shape, got {describe(residual, input)}")
    check_randomness(name, seed, streams, rows, p)
    output = Layout(input.shape, promote_types(input.dtype, (residual or input).dtype))
    if output.dtype is float64 or (input.device and width > _WIDEST_ON_GPU):
        return None
    return kernel(
        "norm",
        [output, output if residual else None, Layout((rows, 2), float32)],
        [rows, width, real(p), centred, real(eps)],
        inputs=[staged(operand) for operand in (input, weight, bias, residual, seed, streams)],
    )


# One rule and kernel. They differ in what backward needs: `add_norm` keeps the sum, and so not its two terms.
norm = op(name="norm", outputs=("out", "total", "statistics"))(_rule)
add_norm = op(name="add_norm", outputs=("out", "total", "statistics"), differentiable=2)(_rule)


def _normalise(input: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, centred: bool) -> Any:
    result = input.to(compute_dtype(input.dtype))
    if centred:
        result = result - result.mean(-1, True)
    result = result * (result.square().mean(-1, True) + eps).rsqrt()
    result = result if weight is None else result * weight
    return (result if bias is None else result + bias).to(input.dtype)


@norm.plain
@add_norm.plain
def _(
    input: Tensor, weight: Any, bias: Any, residual: Any, seed: Any, streams: Any, p: float, eps: float, centred: bool
) -> Any:
    if residual is None:
        return _normalise(input, weight, bias, eps, centred), None, None
    total = residual + (input if seed is None else dropout(input, seed, streams, p))
    return _normalise(total, weight, bias, eps, centred), total, None


@op(outputs=("input", "residual", "weight", "bias"), differentiable=0)
def norm_backward(
    grad: Layout,
    grad_total: Layout | None,
    total: Layout,
    weight: Layout | None,
    statistics: Layout,
    seed: Layout | None,
    streams: Layout | None,
    p: float,
    centred: bool,
    input_dtype: DType,
    residual_dtype: DType | None,
    affine: bool,
) -> Plan:
    """On the CPU the gradients of weight and bias come as partial sums, which the engine adds up. A GPU gives them
    whole, and only if `affine`."""
    rows, width = math.prod(total.shape[:-1]), total.shape[-1]
    alike = [(operand, total.shape) for operand in (grad, grad_total, total)]
    require_forms("norm_backward", *alike, (weight, (width,)), (statistics, Layout((rows, 2), float32)))
    check_randomness("norm_backward", seed, streams, rows, p)
    slab = max(32, -(-rows // _MAX_SLABS))
    partial: Layout | None = Layout((-(-rows // slab), width), float32)
    if grad.device:
        partial = Layout((width,), float32) if affine else None
    return kernel(
        "norm_backward",
        [
            Layout(total.shape, input_dtype),
            Layout(total.shape, residual_dtype) if residual_dtype else None,
            partial,
            partial,
        ],
        [rows, width, real(p), centred, slab],
        inputs=[staged(operand) for operand in (grad, grad_total, total, weight, statistics, seed, streams)],
    )


def _plain_backward(grad: Tensor, total: Tensor, weight: Tensor | None, eps: float, centred: bool) -> Any:
    return *pull_back(lambda x, w: _normalise(x, w, None, eps, centred), (total, weight), grad), grad


@norm.derivative("input", "weight", "bias")
def _(grad: Tensor, input: Tensor, weight: Any, statistics: Tensor, eps: float, centred: bool, needs: Any) -> Any:
    if is_grad_enabled():
        return _plain_backward(grad, input, weight, eps, centred)
    for_input, _, *rest = norm_backward(
        grad, None, input, weight, statistics, None, None, 0.0, centred, input.dtype, None, any(needs[1:])
    )
    return for_input, *rest


@add_norm.derivative("input", "residual", "weight", "bias")
def _(
    grads: Any, total: Tensor, weight: Any, statistics: Tensor, seed: Any, streams: Any, p: float, eps: float,
    centred: bool, input_layout: Layout, residual_layout: Layout, needs: Any,
) -> Any:  # fmt: skip
    grad, extra, _ = grads
    if grad is not None and not is_grad_enabled():
        dtypes = input_layout.dtype, residual_layout.dtype
        return norm_backward(grad, extra, total, weight, statistics, seed, streams, p, centred, *dtypes, any(needs[2:]))
    for_total, *rest = (0, None, None) if grad is None else _plain_backward(grad, total, weight, eps, centred)
    for_total = for_total if extra is None else for_total + extra
    return for_total if seed is None else dropout(for_total, seed, streams, p), for_total, *rest
