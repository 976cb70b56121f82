"""Ops over whole lists of parameters or gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._dtypes import float32, float64
from .._native import Layout
from .._op import Layouts, Operand, op
from .._plans import Plan, kernel
from .._shapes import describe, lies_as
from .._tensor import Tensor
from .joins import stack


@op()
def total_norm(tensors: Layouts) -> Plan | None:
    """The 2-norm of all elements together."""
    if not all(tensor.dense and tensor.dtype is not float64 for tensor in tensors):
        return None
    return kernel("total_norm", [Layout((), float32)])


total_norm.plain(lambda tensors: stack([tensor.square().sum() for tensor in tensors]).sum().sqrt())


@op(mutates=["parameters", "means", "squares", "steps"], differentiable=0)
def adam_(
    parameters: Layouts,
    gradients: Layouts,
    means: Layouts,
    squares: Layouts,
    steps: Layouts,
    lr: Operand,
    beta1: Operand,
    beta2: Operand,
    eps: Operand,
    weight_decay: Operand,
    scale: Operand,
    decoupled: bool,
) -> Plan | None:
    """One step of Adam or AdamW on gradients times `scale`. A scale that is not finite changes nothing."""
    if any(number.numel != 1 for number in (lr, beta1, beta2, eps, weight_decay, scale, *steps)):
        raise RuntimeError("adam: each setting and step count must be one number")
    fused = all(step.dtype is float32 and step.device == parameters[0].device for step in steps)
    for parameter, *others, _ in zip(parameters, gradients, means, squares, steps, strict=True):
        if any(other.shape != parameter.shape for other in others):
            raise RuntimeError(
                f"adam: gradient and moments must have their parameter's shape, got {describe(parameter, *others)}"
            )
        fused &= all(x.dense and x.dtype is not float64 and lies_as(x, parameter) for x in (parameter, *others))
    return kernel("adam", [], [len(parameters), decoupled]) if fused else None


@adam_.plain
def _(
    parameters: Sequence[Tensor], gradients: Sequence[Tensor], means: Sequence[Tensor], squares: Sequence[Tensor],
    steps: Sequence[Tensor], lr: Any, beta1: Any, beta2: Any, eps: Any, weight_decay: Any, scale: Any, decoupled: bool,
) -> None:  # fmt: skip
    if not math.isfinite(scale):
        return
    for parameter, gradient, mean, square, step in zip(parameters, gradients, means, squares, steps, strict=True):
        count, gradient = float(step.add_(1)), gradient * scale
        if decoupled:
            parameter.mul_(1 - lr * weight_decay)
        else:
            gradient = gradient + weight_decay * parameter
        mean.lerp_(gradient, 1 - beta1)
        square.mul_(beta2).add_((1 - beta2) * gradient * gradient)
        parameter.sub_(lr / (1 - beta1**count) * mean / ((square / (1 - beta2**count)).sqrt() + eps))
