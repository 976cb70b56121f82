"""Ops that users declare from Python.

A derivative is a function of tensors, given under the name of the parameter that it is for. Its own parameter names
say what it needs: `grad`, `out`, or any of the op's.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from ._formulas.language import parameter_names
from ._op import Op, Parameter, Role
from ._plans import composed, library
from ._tensor import Tensor

Function = Callable[..., Any]

_numbers = itertools.count(1)


def _declare(function: Function, rule: Function, derivatives: dict[str, Function]) -> Op:
    names = parameter_names(function)
    for target, derivative in derivatives.items():
        if unknown := {target, *parameter_names(derivative)} - {*names, "grad", "out"}:
            raise TypeError(
                f"{function.__name__} has no parameter {unknown.pop()!r}; its parameters are {', '.join(names)}"
            )
    defaults = [()] * len(names) + [(default,) for default in function.__defaults__ or ()]
    parameters = [
        Parameter(name, Role.OPERAND, default) for name, default in zip(names, defaults[-len(names) :], strict=True)
    ]
    # The number lets a notebook declare it again.
    declared = Op(f"{function.__name__}.{next(_numbers)}", rule, parameters)
    declared.__doc__ = function.__doc__
    declared.derive(**derivatives)
    return declared


def formula(**derivatives: Function) -> Callable[[Function], Op]:
    """Declares an elementwise op from a formula in operators and `wy` functions, on tensors and numbers.

    With no derivatives given, the formula is differentiated as it is written.
    """

    def declare(function: Function) -> Op:
        def fresh(*operands: Any) -> Tensor:
            result: Tensor = function(*operands)
            return result.clone() if result._base is not None or any(result is x for x in operands) else result

        declared = _declare(function, lambda *_: composed(fresh) if derivatives else None, derivatives)
        declared.plain(function)
        return declared

    return declare


def numpy_op(**derivatives: Function) -> Callable[[Function], Op]:
    """Declares an op from a function of NumPy arrays and numbers. It must not write to its arguments."""

    def declare(function: Function) -> Op:
        def run(*arguments: Any) -> Any:
            result = function(*arguments)
            return result.copy() if any(result is argument for argument in arguments) else result

        return _declare(function, lambda *_: library(run), derivatives)

    return declare
