"""Which parts of an input decided a score. `score` maps a batch of inputs to one number for each."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import wherry as wy
from wherry import nn

from .surgery import tap

Score = Callable[[wy.Tensor], wy.Tensor]

_POINTS = 8  # of the quadrature on one stretch of the path
_MOST_STRETCHES = 256


class Attribution(NamedTuple):
    values: wy.Tensor  # of the input's shape
    change: float  # of the score, from the baseline to the input


def _scores(score: Score, inputs: wy.Tensor) -> list[float]:
    with wy.no_grad():
        return score(inputs).tolist()


def integrated_gradients(score: Score, input: wy.Tensor, baseline: wy.Tensor, tolerance: float = 0.01) -> Attribution:
    """Values that add up to the score's change along the straight path from the baseline, within `tolerance`.

    The true change over any stretch of the path is known, so the stretch whose quadrature misses it most is halved.
    """
    nodes, weights = np.polynomial.legendre.leggauss(_POINTS)
    step = (input - baseline).detach()

    def along(numbers: object) -> wy.Tensor:
        return step.new_tensor(numbers).view(-1, *[1] * step.ndim)

    def stretch(
        start: float, end: float, before: float, after: float
    ) -> tuple[float, float, float, float, float, wy.Tensor]:
        points = (baseline.detach() + along(start + (nodes + 1) / 2 * (end - start)) * step).requires_grad_()
        with wy.enable_grad():
            [slopes] = wy.autograd.grad(score(points).sum(), points)
        values = (slopes * along(weights / 2 * (end - start))).sum(0) * step
        return -abs(values.sum().item() - (after - before)), start, end, before, after, values

    first, last = _scores(score, wy.stack([baseline, input]))
    stretches = [stretch(0, 1, first, last)]
    while len(stretches) < _MOST_STRETCHES and -sum(own[0] for own in stretches) > tolerance * abs(last - first):
        _, start, end, before, after, _ = heapq.heappop(stretches)
        [between] = _scores(score, baseline + along([middle := (start + end) / 2]) * step)
        heapq.heappush(stretches, stretch(start, middle, before, between))
        heapq.heappush(stretches, stretch(middle, end, between, after))
    return Attribution(wy.stack([own[-1] for own in stretches]).sum(0), last - first)


def occlusion(score: Score, input: wy.Tensor, baseline: wy.Tensor, parts: wy.Tensor) -> wy.Tensor:
    """How far the score falls when each part in turn is the baseline's. `parts` numbers each element's."""
    [whole], numbers = _scores(score, input[None]), wy.arange(int(parts.amax()) + 1, device=parts.device)
    hidden = (wy.where(parts == some.view(-1, *[1] * input.ndim), baseline, input) for some in numbers.split(_POINTS))
    return whole - input.new_tensor(list(itertools.chain.from_iterable(_scores(score, batch) for batch in hidden)))


def grad_cam(score: Score, input: wy.Tensor, model: nn.Module, layer: str) -> wy.Tensor:
    """The [rows, columns] of a layer's feature maps, weighted by their mean gradients, where that is positive."""
    with wy.enable_grad(), tap(model, layer, lambda output: output.detach().requires_grad_()) as outputs:
        total = score(input[None]).sum()
        [maps] = outputs.values()
        [slopes] = wy.autograd.grad(total, maps)
    return (maps.detach() * slopes.mean((2, 3), True)).sum(1)[0].relu()
