"""Reductions, extremes and scans along the middle axis of [outer, length, inner]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._dtypes import dtype as DType
from ..._dtypes import float64, iinfo, int64
from ..._formulas.language import FORMULAS
from ..._native import Layout
from ..._shapes import like
from .._program import Buffer, Patched, Program, blocks, lowers, power_of_two, type_name
from .elementwise import WORTH_SPECIALISING, access, copied, functor

_LEAST_STEPS = 16  # of a thread, before a second pass is worth its launch


def _neutral(formula: str, compute: DType) -> Any:
    low, high = (-math.inf, math.inf) if compute.is_floating_point else (iinfo(compute).min, iinfo(compute).max)
    value = {"add": 0, "mul": 1, "maximum": low, "minimum": high}[formula]
    return Buffer(Patched.constant(value), Layout((), float64 if isinstance(value, float) else int64)).any()


def reduce(
    program: Program, formula: str, compute: DType, source: Buffer, target: Buffer, outer: int, length: int, inner: int
) -> None:
    specialised = outer * length * inner >= WORTH_SPECIALISING
    width = 4 if specialised and (length if inner == 1 else inner) >= 4 else 1
    sizes: tuple[int, ...]
    if inner == 1:
        lanes = power_of_two(length // (4 * width), 256)
        kernel, block, sizes, reach = "reduce_rows", (lanes, 256 // lanes), (outer, length), lanes * width
        across = blocks(outer, block[1])
    else:
        packs, lanes = blocks(inner, width), power_of_two(length // 4, 64)
        kernel, block, sizes, reach = "reduce_columns", (512 // lanes, lanes), (outer, length, inner, packs), lanes
        across = blocks(outer * packs, block[0])
    stretches = max(1, min(length // (reach * _LEAST_STEPS), 4 * program.processors // across))
    stretch = blocks(blocks(length, stretches), reach) * reach
    stretches = blocks(length, stretch)
    partial = target if stretches == 1 else program.scratch(Layout((outer, stretches, inner), compute))
    (in_type, input), (out_type, output) = access(source, specialised), access(partial, specialised)
    name, definition = functor(FORMULAS[formula], compute)
    program.launch(
        "reduce",
        f"{kernel}<{name}, {type_name(compute)}, {width}, {in_type}, {out_type}>",
        (across, stretches),
        block,
        *(program.gpu.faults, _neutral(formula, compute), input, output, *sizes, stretch),
        prelude=definition,
    )
    if stretches > 1:
        reduce(program, formula, compute, partial, target, outer, stretches, inner)


@lowers("reduce")
def _(program: Program, settings: Sequence[Any]) -> None:
    (source, target), loop = program.operands, settings[0]
    if source.dtype.is_complex:
        source = copied(program, source, like(source.layout, loop.type))
    if target.layout.numel:
        reduce(program, loop.formula, loop.type, source, target, *settings[3:])


def _along_lines(program: Program, kernel: str, settings: Sequence[Any]) -> None:
    outer, length, inner, option, _ = settings
    lines = outer * inner if length else 0
    lanes = power_of_two(length // 8, 1024 if lines < 1024 else 32 if inner == 1 else 1)
    together = max(1, 256 // lanes)
    program.launch(
        "reduce", kernel, blocks(lines, together), (lanes, together), *program.operands, lines, length, inner, option
    )


@lowers("extreme")
def _(program: Program, settings: Sequence[Any]) -> None:
    _along_lines(program, f"extreme<{program.operands[0].type}>", settings)


@lowers("scan")
def _(program: Program, settings: Sequence[Any]) -> None:
    source = program.operands[0]
    _along_lines(
        program, f"scan<{source.type}, {'double' if source.dtype.is_floating_point else 'uint64_t'}>", settings
    )
