"""Prints formulas as C++: one inline function and one exported loop for each formula and type, or for a GPU
one struct."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import activations, approximations, catalogue  # noqa: F401  (importing a module declares its formulas)
from .language import FORMULAS, Formula, Kind, Value

_TYPES = {
    "bool": "bool",
    "uint8": "uint8_t",
    "int32": "int32_t",
    "int64": "int64_t",
    "float32": "float",
    "float64": "double",
}
Forms = Mapping[str, Callable[[Value], Value]]
_SPECIAL_VALUES = "".join(
    f"template <class T> constexpr T {name}() {{ return std::numeric_limits<T>::{standard}(); }}\n"
    for name, standard in (("infinity", "infinity"), ("not_a_number", "quiet_NaN"))
)
_BANNER = "// Printed from wherry/_formulas at build time.\n"


def _constant(value: float, type: str) -> str:
    if math.isfinite(value):
        return f"{_TYPES[type]}({value!r})"
    infinity = f"infinity<{_TYPES[type]}>()"
    return f"not_a_number<{_TYPES[type]}>()" if math.isnan(value) else "-" * (value < 0) + infinity


class _Body:
    """The statements of one function, each assigning a fresh name."""

    def __init__(self, names: dict[Value, str], forms: Forms) -> None:
        self.forms = forms  # in place of primitives
        self.names = names
        self.lines: list[str] = []
        self.known: dict[str, str] = {}

    def name_of(self, value: Any, type: str) -> str:
        if not isinstance(value, Value):
            return _constant(value, type)
        if value not in self.names:
            self.names[value] = self._define(value)
        return self.names[value]

    def _define(self, value: Value) -> str:
        if value.type == "float32" and value.operation in self.forms:
            return self.name_of(self.forms[value.operation](*value.operands), value.type)
        symbols = [operand for operand in value.operands if isinstance(operand, Value)]
        constant_type = symbols[0].type if value.type == "bool" and value.operation != "select" else value.type
        operands = [self.name_of(operand, constant_type) for operand in value.operands]
        if value.operation == "select":
            expression = "{} ? {} : {}".format(*operands)
        elif value.operation.isidentifier():
            expression = f"primitive::{value.operation}({', '.join(operands)})"
        elif len(operands) == 1:
            expression = value.operation + operands[0]
        else:
            expression = f" {value.operation} ".join(operands)
        if expression not in self.known:
            self.known[expression] = f"v{len(self.lines)}"
            self.lines.append(f"  const {_TYPES[value.type]} {self.known[expression]} = {expression};\n")
        return self.known[expression]


def _definition(formula: Formula, type: str, forms: Forms, name: str, qualifier: str = "") -> str:
    inputs, result = formula.trace(type)
    body = _Body(dict(zip(inputs, formula.parameters, strict=True)), forms)
    returned = body.name_of(result, type)
    parameters = ", ".join(f"{_TYPES[type]} {parameter}" for parameter in formula.parameters)
    return f"{_TYPES[result.type]} {name}({parameters}){qualifier} {{\n{''.join(body.lines)}  return {returned};\n}}\n"


def _function(formula: Formula, type: str, quick: bool = False) -> str:
    forms = approximations.FLOAT32 | (approximations.PARTIAL_FLOAT32 if quick else {})
    name = f"{formula.name}_{type}{'_quick' * quick}"
    return f"[[gnu::always_inline]] inline {_definition(formula, type, forms, name)}"


def cuda_functor(formula: Formula, type: str, name: str = "Formula") -> str:
    """A struct. It uses CUDA's own functions, which are branch-free where that matters."""
    definition = _definition(formula, type, {}, "operator()", " const")
    return f"namespace wherry {{\nstruct {name} : primitive {{\n{definition}}};\n}}\n"


def _variants() -> Iterator[tuple[Formula, str]]:
    return ((formula, type) for formula in FORMULAS.values() for type in formula.kind.types)


def _has_quick_form(formula: Formula, type: str) -> bool:
    exact = _function(formula, type)
    return type == "float32" and any(f"primitive::{name}(" in exact for name in approximations.PARTIAL_FLOAT32)


def header() -> str:
    functions = _SPECIAL_VALUES + "".join(_function(formula, type) for formula, type in _variants())
    functions += "".join(_function(*variant, quick=True) for variant in _variants() if _has_quick_form(*variant))
    return f'{_BANNER}#pragma once\n#include "cpu/primitives.h"\nnamespace wherry::formula {{\n{functions}}}\n'


def loops() -> str:
    text = f'{_BANNER}#include "formulas.h"\nusing namespace wherry;\n'
    for formula, type in _variants():
        name, element = f"{formula.name}_{type}", _TYPES[type]
        result = "uint8_t" if formula.kind is Kind.PREDICATE else element
        run = f"run_loop<{element}, {result}, formula::{name}>"
        if _has_quick_form(formula, type):
            run = f"run_checked_loop<formula::{name}_quick, formula::{name}>"
        text += (
            f"WHERRY_EXPORT void wherry_loop_{name}(char* const* arrays, int64_t count) {{\n"
            f"  primitive::{run}(arrays, count, std::make_index_sequence<{len(formula.parameters)}>());\n}}\n"
        )
        if formula.folds:
            text += (
                f"WHERRY_EXPORT void wherry_fold_{name}(const char* elements, int64_t count, char* result) {{\n"
                f"  primitive::run_fold<{element}, formula::{name}>(elements, count, result);\n}}\n"
            )
    return text
