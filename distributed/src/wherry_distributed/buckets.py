"""Collectives on many dense tensors at once. Large ones go in place, and small ones are packed."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from itertools import accumulate

import wherry as wy
from wherry import Tensor

from .group import Group
from .transport.interface import Bounds, Transport, even_bounds, flat
from .work import Work

_PACKED = 1 << 19  # bytes, below which a copy costs less than a call

Move = Callable[[Transport, str, Tensor, Bounds], None]


def row_bounds(tensor: Tensor, parts: int) -> list[int]:
    """Of an even split along the first dimension, in elements."""
    rows = len(tensor) if tensor.ndim else 1
    return [row * (tensor.numel() // max(rows, 1)) for row in even_bounds(rows, parts)]


def _start(what: str, tensors: Sequence[Tensor], parts: int, group: Group, move: Move) -> Work:
    if not tensors:
        return Work()
    digest = zlib.crc32(repr([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors]).encode())
    call = f"{what} ({len(tensors)} tensors, {sum(x.numel() for x in tensors):,} elements, digest {digest:08x})"
    moved: list[tuple[Tensor, Bounds]] = []
    small: dict[wy.dtype, list[tuple[Tensor, Bounds]]] = {}
    for tensor in tensors:
        members = small.setdefault(tensor.dtype, []) if tensor.nbytes < _PACKED else moved
        members.append((flat(tensor), row_bounds(tensor, parts)))
    packs: list[tuple[Tensor, list[Tensor]]] = []
    for members in small.values():
        by_rank = [[memory[bounds[r] : bounds[r + 1]] for memory, bounds in members] for r in range(parts)]
        pieces = [piece for own in by_rank for piece in own]
        packs.append((wy.cat(pieces), pieces))
        moved.append((packs[-1][0], list(accumulate((sum(map(len, own)) for own in by_rank), initial=0))))

    def job(transport: Transport) -> None:
        for memory, bounds in moved:
            move(transport, call, memory, bounds)

    def unpack(_: None) -> None:
        for packed, pieces in packs:
            for piece, result in zip(pieces, packed.split(list(map(len, pieces))), strict=True):
                piece.copy_(result)

    # Shards are exchanged in step. Within a host that is copying, which a second thread can do only by taking the
    # computation's core, and only while the other ranks' threads have theirs.
    at_once = parts > 1 and group.is_on_one_host and not tensors[0].is_cuda
    return group.run(job, tensors[0], background=not at_once).then(unpack)


def average(what: str, tensors: Sequence[Tensor], group: Group) -> Work:
    return _start(what, tensors, 1, group, lambda transport, call, x, _: transport.all_reduce(call, x, "mean"))


def average_rows(what: str, tensors: Sequence[Tensor], group: Group) -> Work:
    """Each rank gets the mean of its own rows."""
    return _start(what, tensors, group.size, group, lambda transport, *job: transport.reduce_parts(*job, "mean"))


def gather_rows(what: str, tensors: Sequence[Tensor], group: Group) -> Work:
    return _start(what, tensors, group.size, group, lambda transport, *job: transport.gather_parts(*job))
