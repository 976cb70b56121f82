"""Which part of a whole parameter a rank holds. Every strategy leaves it a box, which is all that checkpoints know."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import wherry as wy
from wherry import Tensor

from .collectives import all_reduce
from .group import Group, world


@dataclass(frozen=True)
class Placement:
    shape: tuple[int, ...]  # of the whole
    start: tuple[int, ...]  # of the box in it; a single number counts as a vector of one
    ways: int = 1  # into how many boxes the whole is cut
    holders: int = 1  # how many ranks hold one of them
    group: Group | None = None  # the ranks that the model is spread over

    def box(self, shape: Sequence[int]) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(self.start, shape or (1,), strict=True))

    def gradient_norm(self, parameters: Iterable[Tensor], norm_type: float) -> Tensor:
        """What `clip_grad_norm_` asks a parameter that is only a part."""
        return gradient_norm(parameters, norm_type, self.group)


def placement_of(tensor: Tensor) -> Placement:
    return vars(tensor).get("placement") or Placement(tuple(tensor.shape), (0,) * max(tensor.ndim, 1))


def place(parameter: Tensor, **changes: Any) -> None:
    vars(parameter)["placement"] = replace(placement_of(parameter), **changes)


def with_rows(tensor: Tensor) -> Tensor:
    return tensor.detach() if tensor.ndim else tensor.detach()[None]


def cut(parameter: Tensor, dim: int, start: int, end: int, ways: int) -> None:
    """Leaves a parameter only this range of a dimension.

    It stays the same object, so an optimizer may have it already.
    """
    before = placement_of(parameter)
    moved = tuple(first + start * (axis == dim) for axis, first in enumerate(before.start))
    place(parameter, start=moved, ways=before.ways * ways)
    parameter.grad = None
    parameter.data = with_rows(parameter).narrow(dim, start, end - start).clone()


@wy.no_grad()
def gradient_norm(
    parameters: Iterable[Tensor], norm_type: float = 2.0, group: Group | None = None, device: Any = "cpu"
) -> Tensor:
    """Of the whole model, with each element counted once. `device` is for a rank that has none of the parameters."""
    by_copies: dict[int, list[Tensor]] = {}
    for parameter in parameters:
        placement, device = placement_of(parameter), parameter.device
        group = group or placement.group
        if parameter.grad is not None and parameter.numel():
            by_copies.setdefault(placement.holders // placement.ways, []).append(parameter.grad)
    total = wy.zeros((), device=device)
    for copies, gradients in by_copies.items():
        norm = wy.nn.utils.get_total_norm(gradients, norm_type).float()
        total = wy.maximum(total, norm) if norm_type == math.inf else total + norm**norm_type / copies
    if norm_type == math.inf:
        return all_reduce(total, "max", group or world())
    return all_reduce(total, "sum", group or world()) ** (1 / norm_type)
