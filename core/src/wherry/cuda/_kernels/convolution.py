"""Convolution and its two gradients: a matrix product for a window of one pixel, and otherwise cuDNN."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._dtypes import DTYPES, float32
from ..._formulas.language import FORMULAS
from ..._native import Layout
from ..._shapes import like
from .._cudnn import convolution
from .._program import Buffer, Program, lowers
from .elementwise import copy, number, run_formula
from .products import in_precision, multiply


def _matrix(buffer: Buffer, transposed: bool = False) -> Buffer:
    """Images as [1, pixels, channels], or a weight as [1, filters, channels]."""
    shape = buffer.layout.shape
    rows, columns = shape[0] * math.prod(shape[2:]), shape[1]
    if transposed:
        return buffer.viewed(Layout((1, columns, rows), buffer.dtype, (0, 1, columns)))
    return buffer.viewed(Layout((1, rows, columns), buffer.dtype))


class _Problem:
    def __init__(self, program: Program, settings: Sequence[Any]) -> None:
        images, channels, *slides, filters, self.groups, code = settings
        inputs, outputs, taps, stride, padding, dilation = zip(slides[:6], slides[6:], strict=True)
        self.program, self.precision = program, list(DTYPES.values())[code]
        self.shapes = (
            (images, channels, *inputs),
            (filters, channels // self.groups, *taps),
            (images, filters, *outputs),
        )
        self.sliding = (*padding, *stride, *dilation)
        self.is_product = (taps, stride, padding, self.groups) == ((1, 1), (1, 1), (0, 0), 1)
        self.first, self.second = (in_precision(program, input, self.precision) for input in program.operands[:2])

    def multiply(self, left: Buffer, right: Buffer, result: Buffer) -> None:
        multiply(self.program, left, right, result, self.precision)

    def run(self, direction: str, first: Buffer, second: Buffer, result: Buffer) -> None:
        program = self.program
        if not self.shapes[0][0]:
            return copy(program, number(0), result)
        sums = result if result.dtype is self.precision else program.scratch(like(result.layout, self.precision))
        convolution(program.gpu, direction, self.shapes, self.sliding, self.groups, self.precision).add_to(
            program, first, second, sums
        )
        if sums is not result:
            copy(program, sums, result)


@lowers("convolution")
def _(program: Program, settings: Sequence[Any]) -> None:
    problem, (*_, bias, output) = _Problem(program, settings), program.operands
    image, weight = problem.first, problem.second
    if problem.is_product:
        problem.multiply(_matrix(image), _matrix(weight, True), output)
    else:
        problem.run("Forward", image, weight, output)
    if bias:
        by_channel = bias.viewed(Layout((bias.layout.numel, 1, 1), bias.dtype))
        run_formula(program, FORMULAS["add"], float32, [output, by_channel, output])


@lowers("convolution_image")
def _(program: Program, settings: Sequence[Any]) -> None:
    problem = _Problem(program, settings)
    grad, weight = problem.first, problem.second
    if problem.is_product:
        problem.multiply(_matrix(grad), _matrix(weight), program.operands[-1])
    else:
        problem.run("BackwardData", weight, grad, program.operands[-1])


@lowers("convolution_weight")
def _(program: Program, settings: Sequence[Any]) -> None:
    problem = _Problem(program, settings)
    image, grad = problem.first, problem.second
    if problem.is_product:
        problem.multiply(_matrix(grad, True), _matrix(image), program.operands[-1])
    else:
        problem.run("BackwardFilter", image, grad, program.operands[-1])
