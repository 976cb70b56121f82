"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ..._creation import tensor
from ..._modes import no_grad
from ..._nested import listed
from ..._ops.joins import stack
from ..._ops.optimizers import total_norm
from ..._tensor import Tensor

Tensors = Tensor | Iterable[Tensor]


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [parameter.grad for parameter in listed(parameters) if parameter.grad is not None]


@no_grad()
def get_total_norm(tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False) -> Any:
    """The norm of all elements together."""
    tensors, norm_type = listed(tensors), float(norm_type)
    if not tensors:
        return tensor(0.0)
    if norm_type == 2:
        norm = total_norm(tensors)
    elif norm_type == math.inf:
        norm = stack([x.abs().amax() for x in tensors]).amax()
    else:
        norm = stack([(x.abs() ** norm_type).sum() for x in tensors]).sum() ** (1 / norm_type)
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(f"the total norm of the gradients is {norm.item()}, so they cannot be clipped")
    return norm


def clipping_scale(norm: Tensor, max_norm: float) -> Any:
    """What brings gradients of this norm down to `max_norm`. It is NaN if the norm is not finite."""
    return (max_norm / (norm + 1e-6)).clamp_max(1.0) + norm * 0


@no_grad()
def clip_grad_norm_(
    parameters: Tensors, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Any:
    parameters = listed(parameters)
    gradients = _gradients(parameters)
    # A parameter with a placement is a part of a model that several ranks hold, and the norm is that of the whole.
    placement = vars(parameters[0]).get("placement") if parameters else None
    parts = [placement.gradient_norm(parameters, float(norm_type))] if placement else gradients
    norm = get_total_norm(parts, norm_type, error_if_nonfinite)
    scale = clipping_scale(norm, max_norm)
    for gradient in gradients:
        gradient.mul_(scale)
    return norm


@no_grad()
def clip_grad_value_(parameters: Tensors, clip_value: float) -> None:
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)
