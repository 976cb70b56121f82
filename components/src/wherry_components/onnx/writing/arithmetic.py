"""The ONNX forms of elementwise ops, reductions and orderings."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import wherry as wy
from wherry._dtypes import common_dtype, compute_dtype
from wherry._formulas.language import FORMULAS, Kind
from wherry._native import Layout
from wherry._ops.reductions import reduced_dims
from wherry.compiler.graph import layout_of

from .builder import Builder, Value
from .forms import FORMS, form
from .sizes import Varying

_DIRECT = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Log Mul Neg Pow Reciprocal"
_DIRECT += " Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh HardSwish"
_RENAMED = {"maximum": "Max", "minimum": "Min", "clamp_min": "Max", "clamp_max": "Min", "true_divide": "Div"}
_RENAMED |= {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_RENAMED |= {f"bitwise_{kind.lower()}": f"Bitwise{kind}" for kind in ("And", "Or", "Xor")}
_RENAMED |= {f"logical_{kind.lower()}": kind for kind in ("And", "Or", "Xor", "Not")}


def _direct(kind: str, g: Builder, *operands: Value) -> Value:
    return g.apply(kind, *operands)


def _whole(g: Builder, x: Value) -> Value:
    return g.Where(g.Less(x, 0), g.Ceil(x), g.Floor(x))


def _floor_divide(g: Builder, x: Value, y: Value) -> Value:
    return g.Floor(x / y) if x.dtype.is_floating_point else (x - g.Mod(x, y)) / y


# Each takes operands of one dtype. GELU and SiLU are in the patterns that ONNX Runtime fuses.
ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: partial(_direct, kind) for name, kind in ({x.lower(): x for x in _DIRECT.split()} | _RENAMED).items()},
    "where": lambda g, condition, x, y: g.Where(condition, x, y),
    "ne": lambda g, x, y: g.Not(g.Equal(x, y)),
    "isfinite": lambda g, x: g.Not(g.Or(g.IsInf(x), g.IsNaN(x))),
    "clamp_between": lambda g, x, low, high: g.Min(g.Max(x, low), high),
    "hardtanh": lambda g, x, low, high: g.Clip(x, low, high),
    "multiply_add": lambda g, x, y, factor: x + y * factor,
    "add_scaled_product": lambda g, x, y, z, factor: x + y * z * factor,
    "squared_difference": lambda g, x, y: (x - y) * (x - y),
    "lerp": lambda g, x, end, weight: x + weight * (end - x),
    "square": lambda g, x: x * x,
    "rsqrt": lambda g, x: g.Reciprocal(g.Sqrt(x)),
    "trunc": _whole,
    "frac": lambda g, x: x - _whole(g, x),
    "fmod": lambda g, x, y: g.Mod(x, y, fmod=1),
    "remainder": lambda g, x, y: x - _floor_divide(g, x, y) * y,
    "floor_divide": _floor_divide,
    "trunc_divide": lambda g, x, y: _whole(g, x / y) if x.dtype.is_floating_point else x / y,
    "expm1": lambda g, x: g.Exp(x) - 1,
    "log1p": lambda g, x: g.Log(x + 1),
    "exp2": lambda g, x: g.Pow(2, x),
    "log2": lambda g, x: g.Log(x) / math.log(2),
    "log10": lambda g, x: g.Log(x) / math.log(10),
    "erfc": lambda g, x: 1 - g.Erf(x),
    "silu": lambda g, x: x * g.Sigmoid(x),
    "swiglu": lambda g, gate, up: gate * g.Sigmoid(gate) * up,
    "gelu": lambda g, x: x * (g.Erf(x / math.sqrt(2)) + 1) * 0.5,
    "gelu_tanh": lambda g, x: x * 0.5 * (g.Tanh((x + g.Pow(x, 3) * 0.044715) * math.sqrt(2 / math.pi)) + 1),
    "leaky_relu": lambda g, x, slope: g.PRelu(x, slope),
    "elu": lambda g, x, alpha: g.Where(g.Greater(x, 0), x, (g.Exp(x) - 1) * alpha),
    "hardsigmoid": lambda g, x: g.HardSigmoid(x, alpha=1 / 6),
    "softplus": lambda g, x, beta, limit: g.Where(g.Greater(x * beta, limit), x, g.Softplus(x * beta) / beta),
    "logsigmoid": lambda g, x: g.Neg(g.Softplus(g.Neg(x))),
    "mish": lambda g, x: x * g.Tanh(g.Softplus(x)),
}


def _elementwise(name: str, g: Builder, *operands: Any) -> Value:
    """ONNX promotes no dtypes, and its runtimes have few kernels for the narrow ones."""
    dtype, kind = g.result.dtype, FORMULAS[name].kind
    if kind is Kind.BITWISE and dtype is wy.bool:
        name = name.replace("bitwise", "logical")
    elif kind is Kind.PREDICATE:
        dtype = common_dtype(map(_promoted_as, operands))
        dtype = wy.float32 if name.startswith("is") and not dtype.is_floating_point else dtype
    dtypes = [wy.bool if name.startswith("logical") else compute_dtype(dtype)] * len(operands)
    dtypes[0] = wy.bool if name == "where" else dtypes[0]
    return ELEMENTWISE[name](g, *map(g.value, operands, dtypes))


def _promoted_as(operand: Any) -> Layout:
    if isinstance(operand, Value):
        return Layout([1] * operand.ndim, operand.dtype)
    return layout_of(operand.values[0] if isinstance(operand, Varying) else operand)


FORMS |= {name: partial(_elementwise, name) for name in ELEMENTWISE}


def _reduction(kind: str, g: Builder, input: Value, dim: Any, keepdim: bool, dtype: Any = None) -> Value:
    dims, wide = reduced_dims(kind, dim, input.ndim), input.to(compute_dtype(g.result.dtype))
    return g.apply(kind, wide, dims, keepdims=int(keepdim)) if input.ndim else wide


FORMS |= {name: partial(_reduction, f"Reduce{name.lstrip('a').title()}") for name in ("sum", "prod", "amax", "amin")}


@form
def total_norm(g: Builder, tensors: tuple[Value, ...]) -> Value:
    return g.Sqrt(g.Sum(*(g.ReduceSumSquare(x, keepdims=0) for x in tensors)))


@form
def running_sum(g: Builder, input: Value, dim: int) -> Value:
    return g.CumSum(input.to(g.result.dtype), g.value(dim, wy.int64))


@form
def extreme(g: Builder, input: Value, dim: int, keepdim: bool, largest: bool) -> Any:
    wide, name = input.to(compute_dtype(input.dtype)), "Max" if largest else "Min"
    return (
        g.apply(f"Reduce{name}", wide, [dim], keepdims=int(keepdim)),
        g.apply(f"Arg{name}", wide, axis=dim, keepdims=int(keepdim)),
    )


@form
def first_in_order(g: Builder, input: Value, dim: int, count: Any, descending: bool) -> Any:
    wide = input.to(compute_dtype(input.dtype))
    values, places = g.TopK(wide, [g.result[0].shape[dim]], axis=dim, largest=int(descending), outputs=2)
    return values, Value(g, places.name, wy.int64)


@form
def softmax_rows(g: Builder, input: Value, log: bool) -> Value:
    return g.apply("LogSoftmax" if log else "Softmax", input)
