"""Layer norm and RMS norm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._dtypes import float32
from ..._native import Layout
from ..._shapes import like
from .._program import Buffer, Program, blocks, lowers, power_of_two
from .elementwise import copied
from .random import mask

TOTALS_BLOCK = (8, 32)  # of column_totals in blocks.cuh


def _shape_of_block(width: int) -> tuple[int, int]:
    """The runs of a thread, and the threads. At most 256 threads leave each of them all its registers."""
    runs = power_of_two(blocks(width, 4 * 256), 16)
    return runs, max(1, blocks(width, 4 * 32 * runs)) * 32


def _types(*buffers: Buffer | None) -> str:
    return ", ".join(buffer.type if buffer else "float" for buffer in buffers)


@lowers("norm")
def _(program: Program, settings: Sequence[Any]) -> None:
    input, weight, bias, residual, seed, streams, *outputs = program.operands
    rows, width, probability, centred, epsilon = settings
    runs, threads = _shape_of_block(width)
    kernel = f"norm<{runs}, {_types(input, weight, bias, residual, outputs[0])}>"
    arguments = mask(seed, streams, probability), input, weight, bias, residual, *outputs, width, centred, epsilon
    program.launch("norm", kernel, rows, threads, *arguments)


@lowers("norm_backward")
def _(program: Program, settings: Sequence[Any]) -> None:
    *grads, total, weight, statistics, seed, streams, for_input, for_residual, for_weight, for_bias = program.operands
    rows, width, probability, centred, _ = settings
    grads = [x if not x or x.dtype is total.dtype else copied(program, x, like(total.layout)) for x in grads]
    runs, threads = _shape_of_block(width)
    slabs = min(rows, program.processors * min(6, 1536 // threads)) if for_weight else rows
    partial = for_weight and program.scratch(Layout((slabs, 2, width), float32))
    program.launch(
        "norm",
        f"norm_backward<{runs}, {_types(total, weight, for_input, for_residual)}>",
        slabs,
        threads,
        *(mask(seed, streams, probability), *grads, total, weight, statistics, for_input, for_residual, partial),
        *(rows, width, centred),
    )
    if partial:
        arguments = partial, slabs, width, for_weight, for_bias
        program.launch("norm", "norm_totals<float>", blocks(width, TOTALS_BLOCK[0]), TOTALS_BLOCK, *arguments)
