"""Complex tensors, as pairs of real ones. They exist for `fft`, so only the common arithmetic is offered."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

from .._dtypes import common_dtype, complex_of, float32, float64, real_of
from .._formulas import catalogue
from .._native import Layout
from .._op import op
from .._plans import Plan, view
from .._shapes import describe
from .._tensor import Tensor, function, public
from .joins import stack
from .views import broadcast_tensors


@function
@op()
def view_as_real(input: Layout) -> Plan:
    if not input.dtype.is_complex:
        raise RuntimeError(f"view_as_real: needs a complex tensor, got {input.dtype}")
    return view(Layout((*input.shape, 2), real_of(input.dtype), (*(2 * stride for stride in input.strides), 1)))


@op(name="view_as_complex")
def _view_as_complex(input: Layout) -> Plan:
    if input.dtype not in (float32, float64) or input.shape[-1:] != (2,):
        raise RuntimeError(
            f"view_as_complex: needs float32 or float64 with a last size of 2, got {describe(input)} of {input.dtype}"
        )
    return view(Layout(input.shape[:-1], complex_of(input.dtype), [stride // 2 for stride in input.strides[:-1]]))


@function
def view_as_complex(input: Tensor) -> Tensor:
    strides = [stride for size, stride in zip(input.shape, input.stride(), strict=True) if size > 1]
    if input.numel() and (strides[-1:] != [1] or any(n % 2 for n in (input.storage_offset(), *strides[:-1]))):
        raise RuntimeError("view_as_complex: each pair must lie side by side, at an even offset; use contiguous()")
    return _view_as_complex(input)


view_as_real.derive(input=lambda grad: _view_as_complex(grad.new_empty(grad.shape).copy_(grad)))
_view_as_complex.derive(input=lambda grad: view_as_real(grad))


@function
def complex(real: Tensor, imag: Tensor) -> Tensor:
    return _view_as_complex(stack(broadcast_tensors(real, imag), -1))


@function
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    return complex(abs * angle.cos(), abs * angle.sin())


@function
def real(input: Tensor) -> Tensor:
    return view_as_real(input)[..., 0] if input.dtype.is_complex else input


@function
def imag(input: Tensor) -> Tensor:
    return view_as_real(input)[..., 1]


Tensor.real, Tensor.imag = property(real), property(imag)  # type: ignore[assignment]


@public
def conj(input: Tensor) -> Tensor:
    return complex(real(input), -imag(input)) if input.dtype.is_complex else input


@public
def angle(input: Tensor) -> Tensor:
    return imag(input).atan2(real(input)) if input.dtype.is_complex else ((input < 0) * math.pi).to(input.dtype)


def _size(a: Tensor, b: Tensor) -> Any:
    zero = (a == 0) & (b == 0)  # where the gradient is taken to be 0
    return a.masked_fill(zero, 1).hypot(b).masked_fill(zero, 0)


def _quotient(a: Any, b: Any, c: Tensor, d: Tensor) -> Tensor:
    size = c.hypot(d)
    c, d = c / size, d / size
    return complex((a * c + b * d) / size, (b * c - a * d) / size)


def _power(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    size, turn = _size(a, b), b.atan2(a)
    return polar(size**c * (-d * turn).exp(), c * turn + d.xlogy(size))


# Each takes the real and the imaginary part of every operand.
_ON_PARTS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, c, d: complex(a + c, b + d),
    "sub": lambda a, b, c, d: complex(a - c, b - d),
    "mul": lambda a, b, c, d: complex(a * c - b * d, a * d + b * c),
    "multiply_add": lambda a, b, c, d, e, f: complex(a + c * e - d * f, b + c * f + d * e),
    "add_scaled_product": lambda a, b, c, d, e, f, g, h: _ON_PARTS["multiply_add"](
        a, b, c * e - d * f, c * f + d * e, g, h
    ),
    "true_divide": _quotient,
    "reciprocal": lambda a, b: _quotient(1, 0, a, b),
    "pow": _power,
    "square": lambda a, b: complex(a * a - b * b, 2 * a * b),
    "sqrt": lambda a, b: polar(_size(a, b).sqrt(), b.atan2(a) / 2),
    "neg": lambda a, b: complex(-a, -b),
    "abs": _size,
    "exp": lambda a, b: polar(a.exp(), b),
    "log": lambda a, b: complex(a.hypot(b).log(), b.atan2(a)),
    "where": lambda chosen, _, a, b, c, d: complex(catalogue.where(chosen, a, c), catalogue.where(chosen, b, d)),
    "eq": lambda a, b, c, d: (a == c) & (b == d),
    "ne": lambda a, b, c, d: (a != c) | (b != d),
    "isnan": lambda a, b: a.isnan() | b.isnan(),
    "isinf": lambda a, b: a.isinf() | b.isinf(),
    "isfinite": lambda a, b: a.isfinite() & b.isfinite(),
}


def apply(name: str, in_place: bool, *operands: Any) -> Any:
    """An elementwise op, of which at least one operand is complex."""
    if name not in _ON_PARTS:
        raise RuntimeError(f"{name}: is not offered for complex tensors; use their real and imag, or view_as_real")
    if in_place and not operands[0].dtype.is_complex:
        raise RuntimeError(f"{name}_: a complex result cannot be stored in a tensor of {operands[0].dtype}")
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    dtype, parts = complex_of(common_dtype(tensor._layout for tensor in tensors)), []
    for operand in operands:
        if not isinstance(operand, Tensor):
            operand = tensors[0].new_full((), builtins.complex(operand), dtype=dtype)
        parts += view_as_real(operand.to(dtype, copy=in_place)).unbind(-1)
    result = _ON_PARTS[name](*parts)
    return operands[0].copy_(result) if in_place else result
