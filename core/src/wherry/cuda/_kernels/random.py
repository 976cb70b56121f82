"""Seeds, random tensors and dropout."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from ..._dtypes import compute_dtype
from .._program import Buffer, Program, blocks, lowers, type_name
from .elementwise import THREADS


def from_real(setting: int) -> float:
    """The reverse of `real`."""
    return struct.unpack("d", struct.pack("q", setting))[0]


def mask(seed: Buffer | None, streams: Buffer | None, probability: int) -> tuple[Any, ...]:
    """Dropout in random.cuh."""
    p = from_real(probability)
    return seed if p else None, streams, int(min(p * 2**31, 2**31 - 1)), 1 / (1 - p) if p < 1 else 0.0


@lowers("draw_key")
def _(program: Program, settings: Sequence[Any]) -> None:
    program.launch("random", "draw_key<uint64_t>", 1, 1, *program.operands)


def _draw(program: Program, distribution: str, fields: Sequence[int]) -> None:
    key, output = program.operands
    count = output.layout.numel
    program.launch(
        "random", f"draw<{distribution}>", blocks(count, THREADS), THREADS, fields, key.any(), output.any(), count
    )


@lowers("uniform")
def _(program: Program, settings: Sequence[Any]) -> None:
    _draw(program, "Uniform", settings)


@lowers("integers")
def _(program: Program, settings: Sequence[Any]) -> None:
    _draw(program, "Integers", settings)


@lowers("normal")
def _(program: Program, settings: Sequence[Any]) -> None:
    _draw(program, f"Normal<{type_name(compute_dtype(program.operands[1].dtype))}>", [0])


@lowers("dropout")
def _(program: Program, settings: Sequence[Any]) -> None:
    (input, seed, streams, output), (probability, width) = program.operands, settings
    threads = input.layout.numel // (width or 1) * blocks(width, 8)
    arguments = mask(seed, streams, probability), input, output, threads, width
    program.launch("random", f"dropout<{input.type}>", blocks(threads, THREADS), THREADS, *arguments)
