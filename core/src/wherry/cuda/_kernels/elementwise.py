"""Formulas over broadcast operands, and the copies, which are the formula that changes nothing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ... import _dtypes, _native
from ..._dtypes import compute_dtype, real_of
from ..._dtypes import dtype as DType
from ..._formulas import cpp
from ..._formulas.language import FORMULAS, Formula
from ..._native import Layout
from .._program import Buffer, Patched, Program, blocks, lowers, type_name

THREADS = 256
WORTH_SPECIALISING = (
    1 << 14
)  # elements; below this a launch takes longer than the work, so one kernel serves all dtypes


class Nest(NamedTuple):
    """The outermost loop first, as `loop_nest` gives it."""

    sizes: Sequence[int]
    strides: Sequence[Sequence[int]]  # of each operand

    @classmethod
    def read(cls, words: Sequence[int], operands: int) -> Nest:
        rank = words[0]
        sizes, *strides = (words[1 + part * rank : 1 + (part + 1) * rank] for part in range(operands + 1))
        return cls(sizes, strides)

    @property
    def rank(self) -> int:
        """Of the kernel: one of a few, so that few are compiled."""
        return 2 if len(self.sizes) <= 2 else 5 if len(self.sizes) <= 5 else 17

    def padded(self, values: Sequence[int], filler: int = 0) -> tuple[int, ...]:
        """Nest in nest.cuh."""
        return *values[::-1], *[filler] * (self.rank - len(values))


def word_type(dtype: DType) -> str:
    """For a kernel that only moves elements."""
    return {1: "uint8_t", 2: "uint16_t", 4: "uint32_t", 8: "uint64_t", 16: "Pack<uint64_t, 2>"}[dtype.itemsize]


@functools.cache
def functor(formula: Formula | None, compute: DType) -> tuple[str, str]:
    """A formula's struct, and the source that defines it."""
    return ("Formula", cpp.cuda_functor(formula, compute.name)) if formula else ("Identity", "")


def access(buffer: Buffer, specialised: bool) -> tuple[str, Any]:
    """How a kernel's template names an operand, and its argument."""
    return (f"{buffer.type}*", buffer) if specialised and not buffer.on_host else ("Any", buffer.any())


def run_formula(
    program: Program, formula: Formula | None, compute: DType, buffers: Sequence[Buffer], nest: Nest | None = None
) -> None:
    """From all but the last of `buffers` into the last."""
    nest = nest or Nest.read(_native.loop_nest([buffer.layout for buffer in buffers]), len(buffers))
    count, inner = math.prod(nest.sizes), nest.sizes[-1]
    specialised, width = count >= WORTH_SPECIALISING, 1
    if specialised and inner >= 4 and nest.strides[-1][-1] == 1 and all(s[-1] in (0, 1) for s in nest.strides):
        width = 8 if inner >= 8 and min(x.dtype.itemsize for x in buffers if x.layout.numel > 1) <= 2 else 4
    sizes = [*nest.sizes[:-1], blocks(inner, width)]
    types, arguments = [], []
    for index in range(-1, len(buffers) - 1):
        buffer, strides = buffers[index], nest.strides[index]
        kind, argument = access(buffer, specialised)
        if specialised and index >= 0 and not any(strides):
            kind, argument = "Constant", buffer.any()
        types.append(kind)
        arguments.append((argument, nest.padded(strides)))
    name, definition = functor(formula, compute)
    program.launch(
        "elementwise",
        f"elementwise<{name}, {type_name(compute)}, {width}, {nest.rank}, {', '.join(types)}>",
        blocks(math.prod(sizes), THREADS),
        THREADS,
        *(program.gpu.faults, math.prod(sizes), inner, nest.padded(sizes, 1), *arguments),
        prelude=definition,
    )


@lowers("elementwise")
def _(program: Program, settings: Sequence[Any]) -> None:
    loop = settings[0]
    run_formula(
        program, FORMULAS[loop.formula], loop.type, program.operands, Nest.read(settings[3:], len(program.operands))
    )


def number(value: int) -> Buffer:
    """An integer that is part of the plan."""
    return Buffer(Patched.constant(value), Layout((), _dtypes.int64))


def copy(program: Program, source: Buffer, target: Buffer, nest: Nest | None = None) -> None:
    nest = nest or Nest.read(_native.loop_nest([source.layout, target.layout]), 2)
    if not (source.dtype.is_complex or target.dtype.is_complex):
        wide = compute_dtype(source.dtype) if source.dtype.is_floating_point else _dtypes.int64
        return run_formula(program, None, wide, [source, target], nest)

    def parts(buffer: Buffer, strides: Sequence[int]) -> list[tuple[Buffer, Sequence[int]]]:
        if not buffer.dtype.is_complex:
            return [(buffer, strides), (number(0), [0] * len(strides))]
        part = Layout(buffer.layout.shape, real_of(buffer.dtype))
        return [(buffer.viewed(part, which), [2 * stride for stride in strides]) for which in range(2)]

    sources, targets = parts(source, nest.strides[0]), parts(target, nest.strides[1])
    if target.dtype is _dtypes.bool:
        buffers, walks = zip(*sources, targets[0], strict=True)
        return run_formula(program, FORMULAS["logical_or"], _dtypes.float64, buffers, Nest(nest.sizes, walks))
    for (part, steps), (place, strides) in zip(sources, targets[: 1 + target.dtype.is_complex], strict=False):
        copy(program, part, place, Nest(nest.sizes, [steps, strides]))


def copied(program: Program, source: Buffer, layout: Layout) -> Buffer:
    """In scratch memory."""
    copy(program, source, target := program.scratch(layout))
    return target


@lowers("nothing")
def _(program: Program, settings: Sequence[Any]) -> None:
    """The output is only allocated."""


@lowers("copy")
def _(program: Program, settings: Sequence[Any]) -> None:
    copy(program, program.operands[-2], program.operands[-1], Nest.read(settings, 2))


@lowers("assemble")
def _(program: Program, settings: Sequence[Any]) -> None:
    at = 1
    for _ in range(settings[0]):
        operand, source, target, rank = settings[at : at + 4]
        nest = Nest.read(settings[at + 3 : at + 4 + 3 * rank], 2)
        copy(program, program.operands[operand].viewed(shift=source), program.operands[-1].viewed(shift=target), nest)
        at += 4 + 3 * rank


@lowers("counting")
def _(program: Program, settings: Sequence[Any]) -> None:
    [output] = program.operands
    program.launch(
        "elementwise", "counting<int64_t>", blocks(output.layout.numel, THREADS), THREADS, output, output.layout.numel
    )


@lowers("triangle")
def _(program: Program, settings: Sequence[Any]) -> None:
    layout = program.operands[0].layout
    kernel, arguments = f"triangle<{word_type(layout.dtype)}>", (layout.numel, *layout.shape[-2:], *settings)
    program.launch("elementwise", kernel, blocks(layout.numel, THREADS), THREADS, *program.operands, *arguments)
