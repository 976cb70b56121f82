"""Batch norm whose batch is that of all ranks."""

from __future__ import annotations

import math
from typing import Any

import wherry as wy
from wherry import Tensor, nn
from wherry.nn import functional as F
from wherry.nn.normalisation import _BatchNorm

from .collectives import reduced
from .group import Group, world


class SharedStatistics:
    """Takes the place of `F.batch_norm`. While `counts` is off, this rank's rows are left out of the statistics."""

    def __init__(self, group: Group) -> None:
        self._group, self.counts = group, True

    def __call__(
        self, input: Tensor, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None,
        training: bool = False, momentum: float = 0.1, eps: float = 1e-5, *, residual: Any = None, relu: bool = False,
        recompute: bool = False,
    ) -> Tensor:  # fmt: skip
        if not training:
            return F.batch_norm(
                input, running_mean, running_var, weight, bias, False, momentum, eps, residual=residual, relu=relu
            )
        values = (input if input.dtype is wy.float64 else input.float()).movedim(1, -1)
        dims, rows = tuple(range(input.ndim - 1)), math.prod(values.shape[:-1])
        totals = reduced(wy.cat([values.sum(dims), values.new_full((1,), rows)]) * self.counts, group=self._group)
        count = totals[-1].detach()
        mean = totals[:-1] / count
        centred = values - mean  # a second pass, since a difference of squares would lose a small variance
        variance = reduced((centred * centred).sum(dims) * self.counts, group=self._group) / count
        if running_mean is not None:
            with wy.no_grad():
                unbiased = variance * (count / (count - 1))
                for running, own in ((running_mean, mean), (running_var, unbiased)):
                    running.lerp_(own.to(running.dtype).where((mean + unbiased).isfinite(), running), momentum)
        scale = (variance + eps).rsqrt()
        result = centred * (scale if weight is None else scale * weight)
        result = (result if bias is None else result + bias).movedim(-1, 1)
        result = result if residual is None else result + residual
        return (result.relu() if relu else result).to(input.dtype)


def synchronize_batch_norm(model: nn.Module, group: Group | None = None) -> SharedStatistics:
    """Makes the model's batch norms give what one process would for all ranks' rows together."""
    statistics = SharedStatistics(group or world())
    for module in model.modules() if (group or world()).size > 1 else ():
        if isinstance(module, _BatchNorm):
            vars(module)["normalise"] = statistics
    return statistics
