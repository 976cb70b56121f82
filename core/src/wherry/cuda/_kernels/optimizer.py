"""Kernels over whole lists of tensors: a launch for each few hundred that have the same dtypes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ..._dtypes import float32
from ..._native import Layout
from .._program import Buffer, Program, blocks, lowers

_THREADS, _CHUNK, _LISTED = 256, 4096, 256  # as in optimizer.cuh
_UPDATE_FLOATS = 12

Row = Sequence[Buffer]


def _groups(rows: Sequence[Row], columns: int) -> Iterator[tuple[str, Sequence[Row]]]:
    by_types = defaultdict(list)
    for row in rows:
        by_types[", ".join(buffer.type for buffer in row[:columns])].append(row)
    for types, alike in by_types.items():
        for start in range(0, len(alike), _LISTED):
            yield types, alike[start : start + _LISTED]


def _listed(rows: Sequence[Row]) -> tuple[int, list[Any]]:
    """The number of chunks, and List in optimizer.cuh."""
    chunks, words = 0, list[Any]([len(rows)])
    for row in rows:
        words += chunks, row[0].layout.numel, *row
        chunks += blocks(row[0].layout.numel, _CHUNK)
    return chunks, words + [0] * ((_LISTED - len(rows)) * (2 + len(rows[0])))


@lowers("convert_all")
def _(program: Program, settings: Sequence[Any]) -> None:
    count = program.inputs
    for types, rows in _groups([program.operands[index::count] for index in range(count)], 2):
        chunks, listed = _listed(rows)
        program.launch("optimizer", f"convert_all<{types}>", chunks, _THREADS, listed)


@lowers("total_norm")
def _(program: Program, settings: Sequence[Any]) -> None:
    *tensors, output = program.operands
    sums = program.scratch(Layout((sum(blocks(tensor.layout.numel, _CHUNK) for tensor in tensors),), float32))
    done = 0
    for type, rows in _groups([[tensor] for tensor in tensors], 1):
        chunks, listed = _listed(rows)
        program.launch("optimizer", f"sum_squares<{type}>", chunks, _THREADS, sums.viewed(shift=done), listed)
        done += chunks
    program.launch("optimizer", "root_of_sum<float>", 1, 1024 if done > 1024 else 32, sums, done, output)


@lowers("adam")
def _(program: Program, settings: Sequence[Any]) -> None:
    count, decoupled = settings
    numbers = [number.any() for number in program.operands[5 * count :]]
    for types, rows in _groups([program.operands[index : 5 * count : count] for index in range(count)], 4):
        updates = program.scratch(Layout((len(rows), _UPDATE_FLOATS), float32))
        steps = _listed([row[4:] for row in rows])[1]
        program.launch("optimizer", "begin_adam<float>", 1, _LISTED, updates, numbers, decoupled, steps)
        chunks, listed = _listed([row[:4] for row in rows])
        program.launch("optimizer", f"adam<{types}>", chunks, _THREADS, updates, listed)
