"""Matrix products: the casts and copies that cuBLASLt needs before it, and the activation after it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._dtypes import DTYPES, float32
from ..._dtypes import dtype as DType
from ..._formulas.language import FORMULAS
from ..._native import Layout
from ..._shapes import like
from .._cublas import Matrix, product
from .._libraries import CudaError
from .._program import Buffer, Program, lowers
from .elementwise import Nest, copied, copy, number, run_formula


def in_precision(program: Program, input: Buffer, precision: DType) -> Buffer:
    """A whole input, with its strides, for a library. The rounded copy of a dense one serves until it changes."""
    if input.dtype is precision:
        program.align(input)
    elif input.layout.dense and input.layout.numel:
        program.kept[input.start.operand] = precision
        return input.viewed(Layout(input.layout.shape, precision, input.layout.strides))
    return input


def _as_matrix(layout: Layout) -> Matrix | None:
    """[batches, m, n] as the column-major transpose of each, if cuBLAS can describe that."""
    (_, m, n), (batch, down, across) = layout.shape, layout.strides
    if (across == 1 or n == 1) and (down >= n or m == 1):
        return Matrix(layout.dtype, n, m, down if m > 1 else n, batch)
    if (down == 1 or m == 1) and (across >= m or n == 1):
        return Matrix(layout.dtype, m, n, across if n > 1 else m, batch, True)
    return None


def _factor(program: Program, factor: Buffer, precision: DType) -> tuple[Buffer, Matrix]:
    """From [batches..., m, n]."""
    layout = factor.layout
    if layout.ndim == 3 and layout.dtype is precision and (matrix := _as_matrix(layout)):
        return factor, matrix
    plain = copied(program, factor, Layout(layout.shape, precision))
    return _factor(
        program, plain.viewed(Layout((math.prod(layout.shape[:-2]), *layout.shape[-2:]), precision)), precision
    )


def multiply(
    program: Program,
    left: Buffer,
    right: Buffer,
    output: Buffer,
    precision: DType,
    *,
    bias: Buffer | None = None,
    accumulate: bool = False,
) -> None:
    """The factors have equal batches, and the output is contiguous."""
    *batch, rows, depth = left.layout.shape
    batches, columns = math.prod(batch), right.layout.shape[-1]
    output = output.viewed(Layout((batches, rows, columns), output.dtype))
    if not output.layout.numel or (accumulate and not depth):
        return
    if not depth:
        return copy(program, bias or number(0), output)
    (left, b), (right, a) = _factor(program, left, precision), _factor(program, right, precision)
    sums = output if output.dtype in (precision, float32) else program.scratch(like(output.layout, float32))
    d = Matrix(sums.dtype, columns, rows, columns, rows * columns)
    if bias and (fused := product(program.gpu, a, b, d, batches, True)).is_supported:
        fused.add_to(program, right, left, sums, in_precision(program, bias, sums.dtype), False)
    elif (plain := product(program.gpu, a, b, d, batches, False)).is_supported:
        if bias:
            copy(program, bias, sums)
        plain.add_to(program, right, left, sums, None, accumulate or bool(bias))
    else:
        raise CudaError(f"matmul: cuBLAS has no kernel for {batches} times {rows} x {depth} x {columns} of {precision}")
    if sums is not output:
        copy(program, sums, output)


@lowers("matmul")
def _(program: Program, settings: Sequence[Any]) -> None:
    code, columns, depth, column_stride, right_stride, rows, row_stride, left_stride = settings[:8]
    addend, _, first_output, activation = settings[8:12]
    precision, batches = list(DTYPES.values())[code], Nest.read(settings[12:], 3)
    left, right = (in_precision(program, factor, precision) for factor in program.operands[:2])
    output, hidden = program.operands[first_output], program.operands[-1]
    accumulate = addend >= 0 and program.operands[addend] is output
    if accumulate:
        program.align(output, written=True)
    multiply(
        program,
        left.viewed(Layout((*batches.sizes, rows, depth), left.dtype, (*batches.strides[0], row_stride, left_stride))),
        right.viewed(
            Layout((*batches.sizes, depth, columns), right.dtype, (*batches.strides[1], right_stride, column_stride))
        ),
        hidden,
        precision,
        bias=program.operands[addend] if addend >= 0 and not accumulate else None,
        accumulate=accumulate,
    )
    if activation:  # not as cuBLAS's epilogue, whose GELU is only the tanh form
        run_formula(program, FORMULAS[activation.formula], float32, [hidden, output])
