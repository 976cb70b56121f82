"""The elementwise ops. Each public one becomes `wy.name`, `Tensor.name` and, where it can, `Tensor.name_`."""

import math
from typing import Any

from .language import Fused, Kind, Value, formula, primitive, select

ARITHMETIC, FLOATING, BITWISE, PREDICATE = Kind.ARITHMETIC, Kind.FLOATING, Kind.BITWISE, Kind.PREDICATE


def _same(grad: Any) -> Any:
    return grad


def _flat(grad: Any) -> Any:
    return grad.new_zeros(grad.shape)


# Choice


@formula(
    ARITHMETIC,
    public=False,
    input=lambda grad, condition: where(condition, grad, 0),
    other=lambda grad, condition: where(condition, 0, grad),
)
def where(condition: Value, input: Value, other: Value) -> Value:
    return select(condition if condition.type == "bool" else condition != 0, input, other)


@formula(
    ARITHMETIC,
    folds=True,
    input=Fused(lambda grad, input, other: where(input < other, 0, where(input == other, grad / 2, grad))),
    other=Fused(lambda grad, input, other: where(input > other, 0, where(input == other, grad / 2, grad))),
)
def maximum(input: Value, other: Value) -> Value:
    return select((input > other) | (input != input), input, other)


@formula(
    ARITHMETIC,
    folds=True,
    input=Fused(lambda grad, input, other: where(input > other, 0, where(input == other, grad / 2, grad))),
    other=Fused(lambda grad, input, other: where(input < other, 0, where(input == other, grad / 2, grad))),
)
def minimum(input: Value, other: Value) -> Value:
    return select((input < other) | (input != input), input, other)


@formula(
    ARITHMETIC,
    input=Fused(lambda grad, input, min: where(input >= min, grad, 0)),
    min=lambda grad, input, min: where(input < min, grad, 0),
)
def clamp_min(input: Value, min: Value) -> Any:
    return maximum(input, min)


@formula(
    ARITHMETIC,
    input=Fused(lambda grad, input, max: where(input <= max, grad, 0)),
    max=lambda grad, input, max: where(input > max, grad, 0),
)
def clamp_max(input: Value, max: Value) -> Any:
    return minimum(input, max)


@formula(
    ARITHMETIC, public=False, input=Fused(lambda grad, input, min, max: where((input >= min) & (input <= max), grad, 0))
)
def clamp_between(input: Value, min: Value, max: Value) -> Any:
    return minimum(maximum(input, min), max)


# Arithmetic


@formula(ARITHMETIC, public=False, folds=True, input=_same, other=_same)
def add(input: Value, other: Value) -> Value:
    return input + other


@formula(ARITHMETIC, public=False, input=_same, other=lambda grad: neg(grad))
def sub(input: Value, other: Value) -> Value:
    return input - other


@formula(
    ARITHMETIC,
    public=False,
    input=_same,
    other=lambda grad, factor: grad * factor,
    factor=lambda grad, other: grad * other,
)
def multiply_add(input: Value, other: Value, factor: Value) -> Value:
    return input + other * factor


@formula(
    ARITHMETIC,
    public=False,
    input=_same,
    first=lambda grad, second, factor: grad * second * factor,
    second=lambda grad, first, factor: grad * first * factor,
    factor=lambda grad, first, second: grad * first * second,
)
def add_scaled_product(input: Value, first: Value, second: Value, factor: Value) -> Value:
    return input + first * second * factor


@formula(
    ARITHMETIC,
    public=False,
    first=Fused(lambda grad, first, second: grad * 2 * (first - second)),
    second=Fused(lambda grad, first, second: grad * 2 * (second - first)),
)
def squared_difference(first: Value, second: Value) -> Value:
    return (first - second) * (first - second)


@formula(FLOATING, input=Fused(lambda grad, input, out: grad * sign(input) * sign(out)), other=_flat)
def copysign(input: Value, other: Value) -> Value:
    return primitive("copysign", input, other)


@formula(ARITHMETIC, folds=True, input=lambda grad, other: grad * other, other=lambda grad, input: grad * input)
def mul(input: Value, other: Value) -> Value:
    return input * other


@formula(
    FLOATING,
    input=lambda grad, other: grad / other,
    other=Fused(lambda grad, input, other: -grad * (input / other / other)),
)
def true_divide(input: Value, other: Value) -> Value:
    return input / other


@formula(ARITHMETIC, input=_same, other=lambda grad, input, other: -grad * trunc(input / other))
def fmod(input: Value, other: Value) -> Value:
    if input.is_float:
        return primitive("fmod", input, other)
    return input - primitive("quotient", input, other) * other


def _wraps(rest: Value, divisor: Value) -> Value:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@formula(ARITHMETIC, input=_same, other=lambda grad, input, other: -grad * floor_divide(input, other))
def remainder(input: Value, other: Value) -> Value:
    rest = fmod(input, other)
    return select(_wraps(rest, other), rest + other, rest)


@formula(ARITHMETIC, public=False, input=_flat, other=_flat)
def trunc_divide(input: Value, other: Value) -> Any:
    return trunc(input / other) if input.is_float else primitive("quotient", input, other)


@formula(ARITHMETIC, input=_flat, other=_flat)
def floor_divide(input: Value, other: Value) -> Value:
    rest = fmod(input, other)
    whole = round((input - rest) / other) if input.is_float else trunc_divide(input, other)
    result = select(_wraps(rest, other), whole - 1, whole)
    return select(other == 0, input / other, result) if input.is_float else result


@formula(
    ARITHMETIC,
    public=False,
    input=Fused(lambda grad, input, exponent: where(exponent == 0, 0, grad * exponent * pow(input, exponent - 1))),
    exponent=Fused(
        lambda grad, input, exponent, out: where((input == 0) & (exponent >= 0), 0, grad * out * log(input))
    ),
)
def pow(input: Value, exponent: Value) -> Value:
    return primitive("pow" if input.is_float else "integer_power", input, exponent)


@formula(
    FLOATING,
    input=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
    weight=lambda grad, input, end: grad * (end - input),
)
def lerp(input: Value, end: Value, weight: Value) -> Value:
    return select(weight < 0.5, input + weight * (end - input), end - (end - input) * (1 - weight))


@formula(ARITHMETIC, input=lambda grad: neg(grad))
def neg(input: Value) -> Value:
    return -input


@formula(ARITHMETIC, input=Fused(lambda grad, input: grad * sign(input)))
def abs(input: Value) -> Value:
    return primitive("abs", input)


@formula(ARITHMETIC, input=_flat)
def sign(input: Value) -> Value:
    return select(input > 0, 1, select(input < 0, -1, select(input == 0, abs(input), 0)))


@formula(ARITHMETIC, input=Fused(lambda grad, input: grad * 2 * input))
def square(input: Value) -> Value:
    return input * input


@formula(FLOATING, input=Fused(lambda grad, out: -grad * out * out))
def reciprocal(input: Value) -> Value:
    return 1 / input


@formula(FLOATING, input=Fused(lambda grad, out: grad / (2 * out)))
def sqrt(input: Value) -> Value:
    return primitive("sqrt", input)


@formula(FLOATING, input=Fused(lambda grad, out: -0.5 * grad * out * out * out))
def rsqrt(input: Value) -> Any:
    return 1 / sqrt(input)


# Rounding


@formula(ARITHMETIC, input=_flat)
def floor(input: Value) -> Value:
    return primitive("floor", input) if input.is_float else input


@formula(ARITHMETIC, input=_flat)
def ceil(input: Value) -> Value:
    return primitive("ceil", input) if input.is_float else input


@formula(ARITHMETIC, input=_flat)
def trunc(input: Value) -> Value:
    return primitive("trunc", input) if input.is_float else input


@formula(ARITHMETIC, public=False, input=_flat)
def round(input: Value) -> Value:
    return primitive("rint", input) if input.is_float else input


@formula(FLOATING, input=_same)
def frac(input: Value) -> Any:
    return input - trunc(input)


# Exponentials and their kin


@formula(FLOATING, input=lambda grad, out: grad * out)
def exp(input: Value) -> Value:
    return primitive("exp", input)


@formula(FLOATING, input=lambda grad, out: grad * (out + 1))
def expm1(input: Value) -> Value:
    return primitive("expm1", input)


@formula(FLOATING, input=lambda grad, input: grad / input)
def log(input: Value) -> Value:
    return primitive("log", input)


@formula(FLOATING, input=lambda grad, input: grad / (input + 1))
def log1p(input: Value) -> Value:
    return primitive("log1p", input)


@formula(FLOATING, input=lambda grad, input: grad * cos(input))
def sin(input: Value) -> Value:
    return primitive("sin", input)


@formula(FLOATING, input=lambda grad, input: -grad * sin(input))
def cos(input: Value) -> Value:
    return primitive("cos", input)


@formula(FLOATING, input=Fused(lambda grad, out: grad * (1 - out * out)))
def tanh(input: Value) -> Value:
    return primitive("tanh", input)


@formula(FLOATING, input=Fused(lambda grad, input: grad * (2 / math.sqrt(math.pi)) * exp(-input * input)))
def erf(input: Value) -> Value:
    return primitive("erf", input)


@formula(FLOATING, input=Fused(lambda grad, input: grad * (-2 / math.sqrt(math.pi)) * exp(-input * input)))
def erfc(input: Value) -> Value:
    return primitive("erfc", input)


@formula(FLOATING, input=Fused(lambda grad, out: grad * out * math.log(2)))
def exp2(input: Value) -> Value:
    return primitive("exp2", input)


@formula(FLOATING, input=Fused(lambda grad, input: grad / (input * math.log(2))))
def log2(input: Value) -> Value:
    return primitive("log2", input)


@formula(FLOATING, input=Fused(lambda grad, input: grad / (input * math.log(10))))
def log10(input: Value) -> Value:
    return primitive("log10", input)


@formula(
    FLOATING,
    input=Fused(lambda grad, input, other: grad / (1 + exp(other - input))),
    other=Fused(lambda grad, input, other: grad / (1 + exp(input - other))),
)
def logaddexp(input: Value, other: Value) -> Any:
    return maximum(input, other) + log1p(exp(select(input == other, 0, -abs(input - other))))


@formula(
    FLOATING,
    input=Fused(lambda grad, input, other: where((input == 0) & (other <= 0), 0, grad * log(other))),
    other=Fused(lambda grad, input, other: grad * input / other),
)
def xlogy(input: Value, other: Value) -> Value:
    return select((input == 0) & (other == other), 0, input * log(other))


@formula(FLOATING, input=Fused(lambda grad, out: grad * (1 + out * out)))
def tan(input: Value) -> Value:
    return primitive("tan", input)


@formula(FLOATING, input=Fused(lambda grad, input: grad * rsqrt(1 - input * input)))
def asin(input: Value) -> Any:
    return atan(input / sqrt((1 - input) * (1 + input)))


@formula(FLOATING, input=Fused(lambda grad, input: -grad * rsqrt(1 - input * input)))
def acos(input: Value) -> Any:
    return 2 * atan(sqrt((1 - input) / (1 + input)))


@formula(FLOATING, input=Fused(lambda grad, input: grad / (1 + input * input)))
def atan(input: Value) -> Value:
    return primitive("atan", input)


def _over_squared_distance(numerator: Any, input: Any, other: Any) -> Any:
    return where((input == 0) & (other == 0), 0, numerator / (input * input + other * other))


@formula(
    FLOATING,
    input=Fused(lambda grad, input, other: _over_squared_distance(grad * other, input, other)),
    other=Fused(lambda grad, input, other: _over_squared_distance(-grad * input, input, other)),
)
def atan2(input: Value, other: Value) -> Value:
    rise, run = abs(input), abs(other)
    angle = atan(select(rise == 0, select(run == run, rise, run), select(rise == run, 1, rise / run)))
    return primitive("copysign", select(primitive("copysign", 1, other) < 0, math.pi - angle, angle), input)


@formula(FLOATING, input=lambda grad, input, out: grad * input / out, other=lambda grad, other, out: grad * other / out)
def hypot(input: Value, other: Value) -> Value:
    return primitive("hypot", input, other)


@formula(FLOATING, input=lambda grad, input: grad * cosh(input))
def sinh(input: Value) -> Value:
    return primitive("sinh", input)


@formula(FLOATING, input=lambda grad, input: grad * sinh(input))
def cosh(input: Value) -> Value:
    return primitive("cosh", input)


@formula(FLOATING, input=Fused(lambda grad, input: grad * rsqrt(input * input + 1)))
def asinh(input: Value) -> Value:
    return primitive("asinh", input)


@formula(FLOATING, input=Fused(lambda grad, input: grad * rsqrt(input * input - 1)))
def acosh(input: Value) -> Value:
    return primitive("acosh", input)


@formula(FLOATING, input=Fused(lambda grad, input: grad / (1 - input * input)))
def atanh(input: Value) -> Value:
    return primitive("copysign", 0.5 * log1p(2 * abs(input) / (1 - abs(input))), input)


# Comparisons and logic


@formula(PREDICATE)
def eq(input: Value, other: Value) -> Value:
    return input == other


@formula(PREDICATE)
def ne(input: Value, other: Value) -> Value:
    return input != other


@formula(PREDICATE)
def lt(input: Value, other: Value) -> Value:
    return input < other


@formula(PREDICATE)
def le(input: Value, other: Value) -> Value:
    return input <= other


@formula(PREDICATE)
def gt(input: Value, other: Value) -> Value:
    return input > other


@formula(PREDICATE)
def ge(input: Value, other: Value) -> Value:
    return input >= other


@formula(PREDICATE)
def isnan(input: Value) -> Value:
    return input != input


@formula(PREDICATE)
def isinf(input: Value) -> Any:
    return abs(input) == math.inf if input.is_float else input != input


@formula(PREDICATE)
def isfinite(input: Value) -> Any:
    return abs(input) < math.inf if input.is_float else input == input


@formula(PREDICATE)
def logical_not(input: Value) -> Value:
    return input == 0


@formula(PREDICATE)
def logical_and(input: Value, other: Value) -> Value:
    return (input != 0) & (other != 0)


@formula(PREDICATE)
def logical_or(input: Value, other: Value) -> Value:
    return (input != 0) | (other != 0)


@formula(PREDICATE)
def logical_xor(input: Value, other: Value) -> Value:
    return (input != 0) != (other != 0)


@formula(BITWISE)
def bitwise_and(input: Value, other: Value) -> Value:
    return input & other


@formula(BITWISE)
def bitwise_or(input: Value, other: Value) -> Value:
    return input | other


@formula(BITWISE)
def bitwise_xor(input: Value, other: Value) -> Value:
    return input ^ other


@formula(BITWISE)
def bitwise_left_shift(input: Value, other: Value) -> Value:
    width = 64 if input.type == "int64" else 32
    return select((other < 0) | (other >= width), 0, input << (other & (width - 1)))


@formula(BITWISE)
def bitwise_right_shift(input: Value, other: Value) -> Value:
    width = 64 if input.type == "int64" else 32
    return input >> select((other < 0) | (other >= width), width - 1, other)
