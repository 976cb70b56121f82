"""What formulas are written in. A formula runs on symbols, to be printed, and on tensors, to be differentiated."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    if reflected:
        return lambda self, other: Value(symbol, (other, self), self.type)
    type = "bool" if symbol in ("<", "<=", "==", "!=", ">", ">=") else None
    return lambda self, other: Value(symbol, (self, other), type or self.type)


class Value:
    """A symbol: an operator or primitive applied to other symbols and to constants."""

    def __init__(self, operation: str, operands: tuple[Any, ...], type: str) -> None:
        self.operation = operation
        self.operands = operands
        self.type = type  # bool, int32, int64, float32 or float64

    @property
    def is_float(self) -> bool:
        return self.type.startswith("float")

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __and__, __or__, __xor__ = _operator("&"), _operator("|"), _operator("^")
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return Value("-", (self,), self.type)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use where(condition, a, b)")


def primitive(name: str, *operands: Any, type: str | None = None) -> Value:
    """A function that each back end provides. Its type is that of its first symbolic operand unless given."""
    return Value(name, operands, type or next(x.type for x in operands if isinstance(x, Value)))


def select(condition: Value, if_true: Any, if_false: Any) -> Value:
    """One of two values, of which at least one is a symbol."""
    type = next(x.type for x in (if_true, if_false) if isinstance(x, Value))
    return Value("select", (condition, if_true, if_false), type)


class Kind(enum.Enum):
    """Which dtypes a formula takes, and what it gives."""

    ARITHMETIC = enum.auto()  # any; gives the promoted dtype
    FLOATING = enum.auto()  # integers become the default floating dtype
    BITWISE = enum.auto()  # integers and bool
    PREDICATE = enum.auto()  # any; gives bool

    @property
    def types(self) -> tuple[str, ...]:
        """The types that it is compiled for. Narrower ones are widened on load."""
        floats, integers = ("float32", "float64"), ("int32", "int64")
        return {Kind.FLOATING: floats, Kind.BITWISE: (*integers, "uint8")}.get(self, floats + integers)


def parameter_names(function: Function) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


class Formula:
    """An elementwise function. `derivatives` maps a parameter to a function of `grad`, the parameters and `out`."""

    op: Function  # the same on tensors, once the package has declared it

    def __init__(self, name: str, function: Function, kind: Kind, *, public: bool = True, folds: bool = False) -> None:
        self.name = name
        self.function = function
        self.kind = kind
        self.public = public
        self.folds = folds  # also compiled as a reduction
        self.parameters = parameter_names(function)
        self.derivatives: dict[str, Function | Formula] = {}
        FORMULAS[name] = self

    def __call__(self, *arguments: Any) -> Any:
        if any(isinstance(argument, Value) for argument in arguments):
            return self.function(*arguments)
        return self.op(*arguments)

    def trace(self, type: str) -> tuple[list[Value], Value]:
        inputs = [Value("input", (), type) for _ in self.parameters]
        return inputs, self.function(*inputs)


FORMULAS: dict[str, Formula] = {}


class Fused:
    """Marks a derivative that gets a loop of its own, in place of running op by op."""

    def __init__(self, function: Function) -> None:
        self.function = function


def formula(
    kind: Kind, *, public: bool = True, folds: bool = False, **derivatives: Function | Fused
) -> Callable[[Function], Formula]:
    """Declares an elementwise op, with a derivative under the name of each parameter that has one."""

    def declare(function: Function) -> Formula:
        declared = Formula(function.__name__, function, kind, public=public, folds=folds)
        for name, derivative in derivatives.items():
            if isinstance(derivative, Fused):
                fused_name = f"{declared.name}_backward_{name}"
                declared.derivatives[name] = Formula(fused_name, derivative.function, Kind.FLOATING, public=False)
            else:
                declared.derivatives[name] = derivative
        return declared

    return declare
