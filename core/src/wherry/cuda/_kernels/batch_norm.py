"""Batch norm, with the residual and the ReLU after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._dtypes import float32
from ..._native import Layout
from .._program import Buffer, Program, blocks, lowers, power_of_two
from .elementwise import THREADS, copy
from .norm import TOTALS_BLOCK

_ROWS_AT_ONCE = 4  # as in batch_norm.cuh


class _Passes:
    def __init__(self, program: Program, settings: Sequence[Any], input: Buffer) -> None:
        self.program, self.batch, self.type = program, tuple(settings[:5]), input.type
        rows, self.channels = settings[:2]
        packs = blocks(self.channels, 16 // input.dtype.itemsize)
        self.block = (lanes := power_of_two(packs, 32)), THREADS // lanes
        across = blocks(packs, lanes)
        self.slabs = min(blocks(rows, self.block[1] * _ROWS_AT_ONCE), blocks(2 * program.processors, across))
        self.grid = across, self.slabs
        self.partial = program.scratch(Layout((self.slabs, 2, self.channels), float32))

    def over_rows(self, kernel: str, options: str, *arguments: Any) -> None:
        self.program.launch(
            "batch_norm", f"{kernel}<{self.type}{options}>", self.grid, self.block, self.batch, *arguments
        )

    def totals(self, kernel: str, first: Buffer, *outputs: Buffer) -> None:
        grid, arguments = blocks(self.channels, TOTALS_BLOCK[0]), (self.batch, first, self.partial, self.slabs)
        self.program.launch("batch_norm", f"{kernel}<{self.type}>", grid, TOTALS_BLOCK, *arguments, *outputs)


@lowers("batch_norm")
def _(program: Program, settings: Sequence[Any]) -> None:
    input, weight, bias, given_mean, given_variance, residual, output, mean, variance = program.operands
    passes = _Passes(program, settings, input)
    if given_mean:
        copy(program, given_mean, mean)
        copy(program, given_variance, variance)
    else:
        passes.over_rows("batch_sums", "", input, passes.partial)
        passes.totals("batch_statistics", input, mean, variance)
    passes.over_rows("batch_apply", f", {int(bool(residual))}", (weight, bias, mean, variance), input, residual, output)


@lowers("batch_norm_backward")
def _(program: Program, settings: Sequence[Any]) -> None:
    grad, input, weight, mean, variance, result, bias, for_input, for_weight, for_bias, gated = program.operands
    passes, norm = _Passes(program, settings, input), (weight, bias, mean, variance)
    gate = ", Gate::kResult" if gated else ", Gate::kInput" if result else ", Gate::kNone"
    passes.over_rows("batch_gradient_sums", gate, norm, grad, input, result, gated, passes.partial)
    passes.totals("batch_gradient_totals", variance, for_weight, for_bias)
    if gated:
        grad, gate = gated, ", Gate::kNone"
    passes.over_rows("batch_gradient", gate, norm, grad, input, result, for_weight, for_bias, for_input)


@lowers("track_statistics")
def _(program: Program, settings: Sequence[Any]) -> None:
    grid = blocks(settings[0], THREADS)
    program.launch("batch_norm", "track_statistics<float>", grid, THREADS, *program.operands[:4], *settings)
