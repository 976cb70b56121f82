"""What each back end does. Tensors are dense, and count as their elements in the order of memory."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

from wherry import Tensor

Bounds = Sequence[int]  # rank r's part of a tensor is the elements from bounds[r] to bounds[r + 1]

OPS = ("sum", "mean", "max", "min", "product")


class Transport(Protocol):
    """`call` describes what the program asked for. Unless it is the same on all ranks, they all raise."""

    def all_reduce(self, call: str, tensor: Tensor, op: str) -> None: ...

    def reduce_parts(self, call: str, tensor: Tensor, bounds: Bounds, op: str) -> None:
        """Afterwards each rank's own part is reduced over all ranks."""

    def gather_parts(self, call: str, tensor: Tensor, bounds: Bounds) -> None:
        """Afterwards every rank has every rank's own part."""

    def all_to_all(self, call: str, source: Tensor, sent: Bounds, target: Tensor, received: Bounds) -> None: ...

    def send(self, what: str, tensor: Tensor, peer: int) -> None: ...

    def receive(self, what: str, tensor: Tensor, peer: int) -> None: ...


def even_bounds(count: int, parts: int) -> list[int]:
    """The parts differ by at most one, and the first are the larger."""
    return [part * (count // parts) + min(part, count % parts) for part in range(parts + 1)]


def sizes_of(bounds: Bounds) -> list[int]:
    return [end - start for start, end in pairwise(bounds)]


def flat(tensor: Tensor) -> Tensor:
    """A dense tensor's memory."""
    return tensor.detach().as_strided((tensor.numel(),), (1,), tensor.storage_offset())
