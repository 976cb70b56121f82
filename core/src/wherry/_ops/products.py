"""Matrix products. They round their factors to a `precision` as they pack them and add up in float32, so autocast
needs no copies of weights or activations."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from .. import _native, cpu
from .._dtypes import bfloat16, float32, float64
from .._dtypes import dtype as DType
from .._formulas.language import FORMULAS
from .._modes import no_grad
from .._native import Layout
from .._op import op
from .._plans import Kernel, Loop, Plan, kernel, library, loop, staged
from .._shapes import broadcast, describe, view_strides
from .._tensor import Tensor, public

# Up to this many rows, packing a weight is a real share of the product, so a constant weight is kept packed.
_FEW_ROWS = 256


def _has_kernel(dtype: DType) -> bool:
    return dtype.is_floating_point and dtype is not float64


def precision_of(name: str, precision: DType | None, *operands: Layout | None) -> DType:
    dtypes = [operand.dtype for operand in operands if operand]
    if precision is None and len(set(dtypes)) > 1:
        raise RuntimeError(f"{name}: the dtypes must match, got {' and '.join(map(str, dtypes))}")
    return precision or dtypes[0]


def lowered(dtype: DType, *operands: Tensor | None) -> DType | None:
    return dtype if all(operand is None or _has_kernel(operand.dtype) for operand in operands) else None


def _as_matrix(input: Layout) -> tuple[Layout, Kernel | None]:
    """The input with its leading dimensions as rows, and the copy that this takes, if any."""
    shape = (math.prod(input.shape[:-1]), input.shape[-1])
    strides = view_strides(input, shape)
    return Layout(shape, input.dtype, strides), staged(input) if strides is None else None


def _right_settings(right: Layout, precision: DType) -> list[int]:
    return [precision.code, right.shape[-1], right.shape[-2], right.strides[-1], right.strides[-2]]


def _settings(
    left: Layout,
    right: Layout,
    precision: DType,
    *,
    output: int,
    addend: tuple[int, int] = (-1, 0),
    activation: Loop | int = 0,
) -> list[Any]:
    """Settings in native/cpu/matmul.cpp, for factors of at least two dimensions."""
    batches = [Layout(factor.shape[:-2], factor.dtype, factor.strides[:-2]) for factor in (left, right)]
    batches.append(Layout(broadcast("matmul", [batch.shape for batch in batches]), precision))
    own = [left.shape[-2], *left.strides[-2:], *addend, output, activation]
    return _right_settings(right, precision) + own + _native.loop_nest(batches)


@public
@op()
def matmul(input: Layout, other: Layout, *, precision: DType | None = None, dtype: DType | None = None) -> Plan:
    """With a `precision`, the factors may differ in dtype; the result has that dtype unless `dtype` is given."""
    if not input.ndim or not other.ndim:
        raise RuntimeError(f"matmul: needs at least one dimension on each side, got {describe(input, other)}")
    if input.shape[-1] != other.shape[-2 if other.ndim > 1 else 0]:
        raise RuntimeError(f"matmul: inner sizes must match, got {describe(input, other)}")
    precision = precision_of("matmul", precision, input, other)
    batch = broadcast("matmul", [input.shape[:-2], other.shape[:-2]])
    output = Layout((*batch, *input.shape[-2:-1], *other.shape[1:][-1:]), dtype or precision)
    if not _has_kernel(precision):
        return library(lambda a, b, *_: np.matmul(a, b), output)
    left, stage = _as_matrix(input) if other.ndim <= 2 or input.ndim == 1 else (input, None)
    right = other if other.ndim > 1 else _native.basic_index(other, (..., None))[0]
    return kernel("matmul", [output], _settings(left, right, precision, output=2), inputs=[stage])


@matmul.autocast
def _(lower: DType, input: Tensor, other: Tensor, precision: DType | None, dtype: DType | None) -> Any:
    return matmul(input, other, precision=precision or lowered(lower, input, other), dtype=dtype)


@op(mutates=["total"], differentiable=0)
def add_product_(input: Layout, other: Layout, total: Layout, precision: DType) -> Plan:
    """total += input @ other, for a matrix `other` and a contiguous total, of float32 or of the precision."""
    left, stage = _as_matrix(input)
    fits = other.ndim == 2 and input.shape[-1] == other.shape[0]
    fits = fits and total.contiguous and total.shape == (*input.shape[:-1], other.shape[1])
    if not fits or total.dtype not in (float32, precision) or not _has_kernel(precision):
        raise RuntimeError(
            f"add_product_: the total must be contiguous, fit, and be float32 or {precision}, "
            f"got {describe(input, other, total)}"
        )
    return kernel(
        "matmul", [2], _settings(left, other, precision, output=3, addend=(2, other.shape[1])), inputs=[stage]
    )


def _gradient(left: Tensor, right: Tensor, target: Layout, precision: DType, into: Tensor | None) -> Any:
    if into is not None and _has_kernel(precision) and into.dtype in (float32, precision) and right.ndim == 2:
        return add_product_(left, right, into, precision)
    return matmul(left, right, precision=precision, dtype=target.dtype)


def _rows(input: Tensor) -> Any:
    return input if input.ndim == 2 else input.reshape(math.prod(input.shape[:-1]), input.shape[-1])


@matmul.derivative("input")
def _(grad: Tensor, other: Tensor, input_layout: Layout, precision: DType | None, into: Tensor | None) -> Any:
    if other.ndim == 1:
        grad, other = grad.unsqueeze(-1), other.unsqueeze(-1)
    if input_layout.ndim == 1 and other.ndim > 2:
        grad = grad.unsqueeze(-2)
    return _gradient(grad, other.transpose(-1, -2).conj(), input_layout, precision or other.dtype, into)


@matmul.derivative("other")
def _(grad: Tensor, input: Tensor, other_layout: Layout, precision: DType | None, into: Tensor | None) -> Any:
    if other_layout.ndim <= 2:
        input, grad = _rows(input), _rows(grad) if other_layout.ndim == 2 else grad.reshape(-1)
    elif input.ndim == 1:
        input, grad = input.unsqueeze(0), grad.unsqueeze(-2)
    return _gradient(input.transpose(-1, -2).conj(), grad, other_layout, precision or input.dtype, into)


def packed_shape(depth: int, columns: int, precision: DType) -> tuple[int, int, int]:
    panel, per_word = (ctypes.c_int64 * 2).from_address(cpu._address("panel_shape"))
    return -(-columns // panel), -(-depth // per_word) if precision is bfloat16 else depth, panel


def _packing(right: Layout, precision: DType) -> Kernel:
    packed = Layout(packed_shape(right.shape[0], right.shape[1], precision), float32)
    return kernel("pack_weight", [packed], _right_settings(right, precision))


def _linear_plan(
    input: Layout, weight: Layout, bias: Layout | None, precision: DType | None, activation: str | None, outputs: int
) -> Plan | None:
    if not input.ndim or weight.ndim != 2 or input.shape[-1] != weight.shape[1]:
        raise RuntimeError(f"linear: the input's last size must match the weight's, got {describe(input, weight)}")
    precision = precision_of("linear", precision, input, weight, bias)
    if not _has_kernel(precision) or (bias and bias.shape != weight.shape[:1]):
        return None
    left, stage = _as_matrix(input)
    right = Layout(weight.shape[::-1], weight.dtype, weight.strides[::-1])
    settings = _settings(
        left,
        right,
        precision,
        output=3,
        addend=(2 if bias else -1, 0),
        activation=loop(activation, float32) if activation else 0,
    )
    rows = left.shape[0]
    keep_packed = 1 < rows <= _FEW_ROWS or (rows == 1 and weight.dtype is not precision)
    if weight.dtype is bfloat16 and not (precision is bfloat16 and cpu.is_bf16_supported()):
        keep_packed = False  # the copy would be twice its size, and slower to read
    return kernel(
        "matmul",
        [Layout((*input.shape[:-1], weight.shape[0]), precision)] * outputs,
        settings,
        inputs=[stage, None, staged(bias, None if input.device else float32)],
        preparation=(1, _packing(right, precision)) if keep_packed else None,
    )


@op()
def linear(input: Layout, weight: Layout, bias: Layout | None = None, *, precision: DType | None = None) -> Plan | None:
    """input @ weight.T + bias"""
    return _linear_plan(input, weight, bias, precision, None, 1)


@linear.plain
def _(input: Tensor, weight: Tensor, bias: Tensor | None, precision: DType | None) -> Any:
    product = matmul(input, weight.t(), precision=precision)
    return product if bias is None else (product + bias).to(product.dtype)


@linear.autocast
def _(lower: DType, input: Tensor, weight: Tensor, bias: Tensor | None, precision: DType | None) -> Any:
    return linear(input, weight, bias, precision=precision or lowered(lower, input, weight, bias))


linear.derive(
    input=lambda grad, weight, input_layout, into: _gradient(grad, weight, input_layout, grad.dtype, into),
    weight=lambda grad, input, weight_layout, into: _gradient(
        _rows(grad).t(), _rows(input), weight_layout, grad.dtype, into
    ),
    bias=lambda grad: grad,
)


def require_activation(name: str) -> None:
    if name not in FORMULAS or FORMULAS[name].parameters != ("input",) or not FORMULAS[name].derivatives:
        raise ValueError(f"linear: there is no activation named {name!r}")


@op(outputs=("out", "hidden"))
def linear_activation(
    input: Layout,
    weight: Layout,
    bias: Layout | None,
    activation: str,
    precision: DType | None = None,
    keep: bool = False,
) -> Plan | None:
    """An activation, named as its formula, applied as the product is made. `keep` also returns what it was given."""
    require_activation(activation)
    return _linear_plan(input, weight, bias, precision, activation, 1 + keep)


@linear_activation.plain
def _(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str, precision: DType | None, keep: bool) -> Any:
    hidden = linear(input, weight, bias, precision=precision)
    out = FORMULAS[activation](hidden)
    return (out, hidden) if keep else out


@linear_activation.recorded
def _(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str, precision: DType | None, keep: bool) -> Any:
    with no_grad():
        out, hidden = linear_activation(input, weight, bias, activation, precision, True)
    _native.attach(linear, (input, weight, bias, precision), hidden)
    _native.attach(FORMULAS[activation].op, (hidden,), out)  # type: ignore[arg-type]
    return (out, hidden) if keep else out


@linear_activation.autocast
def _(
    lower: DType,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    precision: DType | None,
    keep: bool,
) -> Any:
    return linear_activation(input, weight, bias, activation, precision or lowered(lower, input, weight, bias), keep)


def _of_rank(name: str, first: int, second: int) -> None:
    def call(input: Tensor, other: Tensor) -> Tensor:
        if (input.ndim, other.ndim) != (first, second) or input.shape[:-2] != other.shape[:-2]:
            shapes = describe(input._layout, other._layout)
            raise RuntimeError(f"{name}: needs {first} and {second} dimensions and equal batches, got {shapes}")
        return matmul(input, other)

    call.__name__ = name
    public(call)


_of_rank("dot", 1, 1)
_of_rank("mv", 2, 1)
_of_rank("mm", 2, 2)
_of_rank("bmm", 3, 3)
