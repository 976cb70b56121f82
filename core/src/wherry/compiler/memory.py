"""Blocks of memory with lifetimes, laid out in one arena."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._native import Layout

ALIGNMENT = 64


def bytes_of(layout: Layout) -> int:
    return layout.span * layout.dtype.itemsize


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False, slots=True)
class Block:
    """A slot is (kind, number), for memory that the caller or a constant brings. Any other block is in the arena."""

    size: int
    slot: tuple[str, int] | None = None
    writable: bool = True
    holder: Any = None  # the node whose value it has now
    offset: int = 0
    first: int = -1  # steps
    last: int = -1


class Window(NamedTuple):
    block: Block
    start: int  # in bytes
    layout: Layout


def lay_out(blocks: Iterable[Block]) -> int:
    """Gives each block an offset, in the smallest gap that is free for its lifetime. Returns the size of the arena."""
    events = [
        (time, is_end, block) for block in blocks for is_end, time in enumerate((block.first, block.last)) if block.size
    ]
    gaps: list[tuple[int, int]] = []  # start and end, in order
    size = 0
    for _, is_end, block in sorted(events, key=lambda event: event[:2]):
        length = aligned(block.size)
        if is_end:
            start, end = block.offset, block.offset + length
            place = bisect.bisect(gaps, (start, end))
            if place < len(gaps) and gaps[place][0] == end:
                end = gaps.pop(place)[1]
            if place and gaps[place - 1][1] == start:
                start = gaps.pop(place := place - 1)[0]
            gaps.insert(place, (start, end))
            continue
        fitting = [(end - start, place) for place, (start, end) in enumerate(gaps) if end - start >= length]
        if fitting:
            block.offset, end = gaps[place := min(fitting)[1]]
            gaps[place : place + 1] = [(block.offset + length, end)] if end > block.offset + length else []
        else:
            block.offset = gaps.pop()[0] if gaps and gaps[-1][1] == size else size
            size = block.offset + length
    return size
