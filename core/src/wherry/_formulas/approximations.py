"""Branch-free float32 forms of the functions that a C library offers only one element at a time.

Each is within a few units in the last place. The rational ones are minimax fits of the relative error.
"""

import math
from collections.abc import Callable, Sequence

from .language import Value, primitive, select

_LN2_HIGH = 0.693359375  # nine bits, so that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_PI_HIGH = 3.1415926534682512  # 33 bits, for the same reason
_PI_LOW = (math.pi - _PI_HIGH) + math.sin(math.pi)
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Coefficients start with the constant one."""
    result = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        result = result * x + coefficient
    return result


def _bits(x: Value) -> Value:
    return primitive("bits", x, type="int32")


def _from_bits(bits: Value) -> Value:
    return primitive("from_bits", bits, type="float32")


def _power_of_two(exponent: Value) -> Value:
    return _from_bits((exponent + 127) << 23)


def _scaled(x: Value, exponent: Value) -> Value:
    half = exponent >> 1  # two factors reach both infinity and the subnormals
    return x * _power_of_two(half) * _power_of_two(exponent - half)


def _exp_near_zero(x: Value) -> Value:
    """e^x - 1, within half of ln 2."""
    return x * x * _polynomial(x, [1 / math.factorial(power) for power in range(2, 8)]) + x


def _reduce_exponent(x: Value) -> tuple[Value, Value]:
    """(n, e^r - 1) where x = n ln 2 + r."""
    shifted = x * math.log2(math.e) + _ROUNDER
    whole = shifted - _ROUNDER
    return _bits(shifted) - _ROUNDER_BITS, _exp_near_zero(x - whole * _LN2_HIGH - whole * _LN2_LOW)


def exp(x: Value) -> Value:
    exponent, fraction = _reduce_exponent(select(x > 89.0, 89.0, select(x < -104.0, -104.0, x)))
    return _scaled(fraction + 1.0, exponent)


def expm1(x: Value) -> Value:
    clamped = select(x > 89.0, 89.0, select(x < -18.0, -18.0, x))
    exponent, fraction = _reduce_exponent(clamped)
    half_scale = _power_of_two(exponent - 1)
    return select(exponent == 0, fraction, (half_scale * fraction + (half_scale - 0.5)) * 2.0)


def exp2(x: Value) -> Value:
    x = select(x > 129.0, 129.0, select(x < -151.0, -151.0, x))
    shifted = x + _ROUNDER
    return _scaled(_exp_near_zero((x - (shifted - _ROUNDER)) * math.log(2)) + 1.0, _bits(shifted) - _ROUNDER_BITS)


def _logarithm(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """combine(the power of two in x, the natural logarithm of the rest)"""
    subnormal = x < 2.0**-126
    bits = _bits(select(subnormal, x * 2.0**23, x)) - 0x3F3504F3  # so the mantissa lies within sqrt(2) of 1
    exponent = primitive("to_float", bits >> 23, type="float32")
    exponent = select(subnormal, exponent - 23.0, exponent)
    offset = _from_bits((bits & 0x7FFFFF) + 0x3F3504F3) - 1.0
    ratio = offset / (offset + 2.0)  # log(1 + offset) = 2 atanh(ratio)
    square = ratio * ratio
    tail = square * _polynomial(square, [2 / 3, 2 / 5, 2 / 7, 2 / 9])
    result = combine(exponent, offset - ratio * (offset - tail))
    special = select(x == 0.0, -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), result, special)


def log(x: Value) -> Value:
    return _logarithm(x, lambda power, rest: power * _LN2_HIGH + (power * _LN2_LOW + rest))


def log2(x: Value) -> Value:
    return _logarithm(x, lambda power, rest: power + rest * math.log2(math.e))


def log10(x: Value) -> Value:
    high = 0.30078125  # seven bits of log10(2)
    return _logarithm(
        x, lambda power, rest: power * high + (power * (math.log10(2) - high) + rest * math.log10(math.e))
    )


def log1p(x: Value) -> Value:
    total = x + 1.0
    corrected = log(total) * (x / (total - 1.0))  # the quotient undoes the rounding of the sum
    return select((total == 1.0) | (x == math.inf), x, corrected)


def _saturating(x: Value, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Value:
    """An odd function that is 1, to float32, from `limit` on."""
    square = x * x
    result = x * _polynomial(square, numerator) / _polynomial(square, denominator)
    result = select(result > 1.0, 1.0, select(result < -1.0, -1.0, result))
    return select(square > limit * limit, primitive("copysign", 1.0, x), result)


def erf(x: Value) -> Value:
    return _saturating(
        x,
        3.85,
        [1.128379151, 0.1879001429, 0.05248002035, 0.003674032184, 0.0002856765741, 2.108255496e-06],
        [1.0, 0.4998550401, 0.113129962, 0.01478509736, 0.00114552457, 3.873175615e-05],
    )


def tanh(x: Value) -> Value:
    return _saturating(
        x,
        9.0,
        [1.0, 0.1338102504, 0.003495587454, 2.060907243e-05, 1.335464965e-08],
        [1.0, 0.4671434063, 0.02587697954, 0.0003285633772, 7.77655308e-07],
    )


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2), or NaN where float64 cannot take the whole turns out of x."""
    shifted = (x * (1 / math.pi) + quarter_turns / 2) + _ROUNDER
    half_turns = primitive("to_double", shifted - _ROUNDER, type="float64") - quarter_turns / 2
    wide = primitive("to_double", x, type="float64") - half_turns * _PI_HIGH - half_turns * _PI_LOW
    rest = primitive("to_float", wide, type="float32")
    square = rest * rest
    series = _polynomial(square, [(-1) ** term / math.factorial(2 * term + 1) for term in range(1, 7)])
    result = _from_bits(_bits(rest + rest * square * series) ^ (_bits(shifted) << 31))
    return select(x * x < 1e10, result, math.nan)


def atan(x: Value) -> Value:
    size = primitive("abs", x)
    large, middle = size > 2.4142135, size > 0.41421356  # the tangents of 3 pi / 8 and pi / 8
    rest = select(large, -1.0, select(middle, size - 1.0, size)) / select(large, size, select(middle, size + 1.0, 1.0))
    square = rest * rest
    series = _polynomial(square, [(-1) ** term / (2 * term + 1) for term in range(1, 9)])
    angle = rest + rest * square * series
    return primitive("copysign", select(large, angle + math.pi / 2, select(middle, angle + math.pi / 4, angle)), x)


FLOAT32 = {function.__name__: function for function in (exp, exp2, expm1, log, log2, log10, log1p, erf, tanh, atan)}

# These give NaN for what they cannot do, which is then left to the C library.
PARTIAL_FLOAT32: dict[str, Callable[[Value], Value]] = {
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: _sine(x, 0) / _sine(x, 1),
}
