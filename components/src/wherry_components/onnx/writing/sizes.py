"""Numbers that follow the sizes of the inputs.

A trace has concrete shapes, so such a number is known only by its value in each of several traces. It is then looked
for among the sizes of earlier tensors, which the ONNX graph can read as it runs.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

_MOST_FACTORS = 3
_DIVISORS = (2, 3, 4, 8)  # that a size is tried with, when it may leave a remainder


def _in_each_trace(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def apply(self: Varying, other: Any) -> Any:
        others = other.values if isinstance(other, Varying) else [other] * len(self.values)
        return varying(map(function, self.values, others))

    return apply, lambda self, other: varying(function(other, value) for value in self.values)


@dataclass(frozen=True)
class Varying:
    values: tuple[Any, ...]  # one for each trace, not all equal

    __add__, __radd__ = _in_each_trace(operator.add)
    __sub__, __rsub__ = _in_each_trace(operator.sub)
    __mul__, __rmul__ = _in_each_trace(operator.mul)
    __floordiv__, __rfloordiv__ = _in_each_trace(operator.floordiv)


def varying(values: Iterable[Any]) -> Any:
    """A plain number, if it is the same in all traces."""
    first, *_ = everyone = tuple(values)
    return first if all(value == first for value in everyone) else Varying(everyone)


class Expression(NamedTuple):
    """`(product(factors) + slack) ** power * scale + shift`. A whole number has the power 1, and is rounded down."""

    factors: tuple[Varying, ...]
    power: float
    scale: Any
    shift: int
    slack: int = 0


def _products(sizes: Sequence[Varying]) -> Iterator[tuple[tuple[Varying, ...], list[int]]]:
    for count in range(1, _MOST_FACTORS + 1):
        for factors in combinations_with_replacement(sizes, count):
            yield factors, [math.prod(values) for values in zip(*(x.values for x in factors), strict=True)]


def explain(number: Varying, sizes: Sequence[Varying]) -> Expression | None:
    """The simplest expression in `sizes` that gives the number in every trace."""
    if number in sizes:
        return Expression((number,), 1, 1, 0)
    wanted, is_whole = number.values, all(type(value) is int for value in number.values)
    for size, divisor, rounds_up in product(sizes if is_whole else (), _DIVISORS, (False, True)):
        if (size + (slack := (divisor - 1) * rounds_up)) // divisor == number:
            return Expression((size,), 1, Fraction(1, divisor), 0, slack)
    for factors, products in _products(sizes):
        if min(products) in (0, max(products)):
            continue
        pairs = sorted(zip(products, wanted, strict=True))
        (first, at_first), (last, at_last) = pairs[0], pairs[-1]
        if is_whole:
            scale = Fraction(at_last - at_first, last - first)
            shift = at_first - scale * first
            if shift.denominator == 1 and all(x * scale + shift == y for x, y in pairs):
                return Expression(factors, 1, scale, int(shift))
            continue
        for power in (1, -1, 0.5, -0.5):
            if all(math.isclose(at_first * (x / first) ** power, y, rel_tol=1e-9) for x, y in pairs):
                return Expression(factors, power, at_first / first**power, 0)
    return None
