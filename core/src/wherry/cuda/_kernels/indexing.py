"""Lookups, gathers and scatters."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from .._program import LOWERINGS, Program, blocks, lowers, type_name
from .elementwise import THREADS, Nest, word_type


def _on_slices(program: Program, kernel: str, width: int, settings: Sequence[Any], *arguments: Any) -> None:
    (outer, length, inner), count = settings[:3], program.operands[1].layout.numel
    threads = outer * count * blocks(inner, width)
    slices = program.gpu.faults, threads, count, length, inner
    program.launch("indexing", kernel, blocks(threads, THREADS), THREADS, slices, *program.operands[:2], *arguments)


@lowers("take")
def _(program: Program, settings: Sequence[Any]) -> None:
    output = program.operands[2]
    width = 16 // output.dtype.itemsize
    _on_slices(program, f"take<{word_type(output.dtype)}, {width}>", width, settings, output)


@lowers("add_at")
def _(program: Program, settings: Sequence[Any]) -> None:
    table, _, values = program.operands[:3]
    _on_slices(program, f"add_at<{table.type}, {type_name(settings[4].type)}>", 1, settings, values.any(), settings[3])


def _move_elements(move: str, program: Program, settings: Sequence[Any]) -> None:
    count, wraps = settings[:2]
    nest = Nest.read(settings[2 + 2 * count :], count + 2)
    table, *indices, other = zip(program.operands, map(nest.padded, nest.strides), strict=False)
    choosers = [(index, *settings[2 + 2 * which : 4 + 2 * which]) for which, index in enumerate(indices)]
    element, threads = table[0].type if move == "kAdd" else word_type(table[0].dtype), math.prod(nest.sizes)
    program.launch(
        "indexing",
        f"move_elements<Move::{move}, {element}, {nest.rank}, {count}>",
        blocks(threads, THREADS),
        THREADS,
        *(program.gpu.faults, threads, wraps, nest.padded(nest.sizes, 1), table, other, choosers),
    )


for _name, _move in {"gather": "kGather", "scatter": "kScatter", "scatter_add": "kAdd"}.items():
    LOWERINGS[_name] = functools.partial(_move_elements, _move)
