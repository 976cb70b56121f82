"""Elementwise operators, reductions and products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import wherry as wy
from wherry import Tensor
from wherry.nn import functional as F

from .registry import OPERATORS, Known, dtype_of, operator, require

_UNARY = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Neg Reciprocal Relu Round Sigmoid"
_UNARY += " Expm1 Log1p Sign Sin Sinh Sqrt Tan Tanh"
_BINARY: dict[str, Any] = {
    **{"Add": wy.add, "Sub": wy.sub, "Mul": wy.mul, "MatMul": wy.matmul, "Equal": wy.eq, "Less": wy.lt},
    **{"LessOrEqual": wy.le, "Greater": wy.gt, "GreaterOrEqual": wy.ge},
    **{"And": wy.logical_and, "Or": wy.logical_or, "Xor": wy.logical_xor},
    **{"BitwiseAnd": wy.bitwise_and, "BitwiseOr": wy.bitwise_or, "BitwiseXor": wy.bitwise_xor},
}


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: function(a, b)


OPERATORS |= {name: _unary(getattr(wy, name.lower())) for name in _UNARY.split()}
OPERATORS |= {name: _binary(function) for name, function in _BINARY.items()}
OPERATORS |= {
    "Identity": lambda x: x,
    "Not": _unary(wy.logical_not),
    "BitwiseNot": _unary(wy.bitwise_not),
    "Det": _unary(wy.linalg.det),
    "Mish": _unary(F.mish),
    "HardSwish": _unary(F.hardswish),
    "Softplus": _unary(F.softplus),
    "Softsign": lambda x: x / (1 + x.abs()),
    "Div": lambda a, b: wy.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Mod": lambda a, b, fmod=0: wy.fmod(a, b) if fmod else wy.remainder(a, b),
    "Pow": lambda x, y: wy.pow(x, y).to(x.dtype),
    "Max": lambda *tensors: functools.reduce(wy.maximum, tensors),
    "Min": lambda *tensors: functools.reduce(wy.minimum, tensors),
    "Sum": lambda *tensors: functools.reduce(wy.add, tensors),
    "Mean": lambda *tensors: functools.reduce(wy.add, tensors) / len(tensors),
    "Where": lambda condition, x, y: wy.where(condition, x, y),
    "Clip": lambda x, min=None, max=None: x if min is None and max is None else x.clamp(min, max),
    "IsInf": lambda x, detect_negative=1, detect_positive=1: (
        x.isinf() & (((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive)))
    ),
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "Celu": lambda x, alpha=1.0: (
        alpha * F.elu(x / alpha) if alpha > 0 else x.relu() + (alpha * (x / alpha).expm1()).clamp_max(0)
    ),
    "Selu": lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: gamma * F.elu(x, alpha),
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: wy.where(x < 0, x * slope, x),
    "Swish": lambda x, alpha=1.0: x * (alpha * x).sigmoid(),
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "ThresholdedRelu": lambda x, alpha=1.0: x.masked_fill(x <= alpha, 0),
    "Shrink": lambda x, bias=0.0, lambd=0.5: (x - bias * x.sign()).masked_fill(x.abs() <= lambd, 0).to(x.dtype),
    "Einsum": lambda *tensors, equation: wy.einsum(equation, *tensors),
}


@operator
def Cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes concern only 8-bit floats."""
    return x.to(dtype_of(to))


@operator
def CastLike(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.to(target.dtype)


@operator
def BitShift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    require(direction=(direction, "LEFT", "RIGHT"))
    return wy.bitwise_left_shift(x, y) if direction == "LEFT" else wy.bitwise_right_shift(x, y)


@operator
def Gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = (a.mT if transA else a) @ (b.mT if transB else b)
    product = product if alpha == 1 else product * alpha
    return (product if c is None else product + (c if beta == 1 else c * beta)).to(a.dtype)


@operator
def CumSum(x: Tensor, axis: Known, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    x = x.flip(axis) if reverse else x
    if exclusive:
        x = wy.cat([wy.zeros_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.size(axis) - 1)], axis)
    sums = x.cumsum(axis, dtype=x.dtype)
    return sums.flip(axis) if reverse else sums


def _extreme(x: Tensor, dims: list[int], largest: bool) -> Tensor:
    """Of nothing, it is the dtype's other end."""
    if x.numel():
        return x.amax(dims, True) if largest else x.amin(dims, True)
    if x.is_floating_point():
        ends = -math.inf, math.inf
    else:
        ends = (0, 1) if x.dtype is wy.bool else (wy.iinfo(x.dtype).min, wy.iinfo(x.dtype).max)
    return x.new_full(x.sum(dims, True).shape, ends[not largest])


def _product(x: Tensor, dims: list[int]) -> Tensor:
    return functools.reduce(lambda x, dim: x.prod(dim, True), dims, x)


def _reduction(reduce: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, axes: Known = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        dims = axes or ([] if noop_with_empty_axes else list(range(x.ndim)))
        if not dims:  # each element by itself
            return reduce(x[None], [0])[0].to(x.dtype)
        result = reduce(x, dims).to(x.dtype)
        return result if keepdims else result.squeeze(dims)

    return apply


_REDUCTIONS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "Sum": lambda x, dims: x.sum(dims, True),
    "Mean": lambda x, dims: (x if x.is_floating_point() else x.double()).mean(dims, True),
    "Max": lambda x, dims: _extreme(x, dims, True),
    "Min": lambda x, dims: _extreme(x, dims, False),
    "Prod": _product,
    "L1": lambda x, dims: x.abs().sum(dims, True),
    "L2": lambda x, dims: x.square().sum(dims, True).sqrt(),
    "SumSquare": lambda x, dims: x.square().sum(dims, True),
    "LogSum": lambda x, dims: x.sum(dims, True).log(),
    "LogSumExp": lambda x, dims: x.logsumexp(dims, True),
}
OPERATORS |= {f"Reduce{name}": _reduction(reduce) for name, reduce in _REDUCTIONS.items()}


def _position(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.size(axis) - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return apply


def _along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)  # over all axes from there on

    return apply


def _hardmax(x: Tensor, dim: int) -> Any:
    return wy.zeros_like(x).scatter(dim, x.argmax(dim, True), 1)


def _log_softmax(x: Tensor, dim: int) -> Tensor:
    """ONNX asks for a log-probability near 0 to its own precision, so the largest term's 1 stays out of the sum."""
    wide = x if x.dtype is wy.float64 else x.float()
    largest, place = wide.max(dim, True)
    shifted = wide - largest
    return (shifted - shifted.exp().scatter(dim, place, 0).sum(dim, True).log1p()).to(x.dtype)


OPERATORS |= {"ArgMax": _position(wy.argmax), "ArgMin": _position(wy.argmin)}
OPERATORS |= {
    "Softmax": _along_axis(wy.softmax),
    "LogSoftmax": _along_axis(_log_softmax),
    "Hardmax": _along_axis(_hardmax),
}


@operator
def TopK(x: Tensor, k: Known, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    return x.topk(k if isinstance(k, int) else k[0], axis, bool(largest))
