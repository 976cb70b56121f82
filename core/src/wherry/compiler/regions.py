"""A fused region as scalar instructions over its operands: what a printer of loops needs, and nothing of a machine.

It holds no sizes, strides or numbers of the program, so regions that differ only in those share their code.
"""

from __future__ import annotations

import enum
import functools
from typing import Any, NamedTuple

from .._dtypes import compute_dtype, float16
from .._formulas import approximations
from .._formulas.language import FORMULAS, Value
from .._native import Layout
from .._ops.reductions import reduced_dims
from .._plans import Kernel
from .._shapes import lies_as
from .graph import Apply, Graph, Node, layout_of

MOST_OPERANDS = 192  # as in native/cpu/fused.cpp
WIDEST_ROW = 1 << 16
_NARROWEST_COLUMNS = 32  # for fewer, the built-in kernel is quicker, since it takes several rows at once

PRIMITIVES = {"abs", "copysign", "sqrt", "floor", "ceil", "trunc", "rint", "exp", "log", "sin", "cos", "tan", "pow"}
PRIMITIVES |= {"tanh", "select", "bits", "from_bits", "to_float", "to_double"}

FOLDS = {"sum": "add", "prod": "mul", "amax": "maximum", "amin": "minimum"}


class Span(enum.Enum):
    """What a reduction runs over."""

    ROWS = enum.auto()  # the last dimension; the region can go on with the result
    COLUMNS = enum.auto()  # all the others
    ALL = enum.auto()


class Instruction(NamedTuple):
    """`operation` is an operator, a primitive, or one of:

    constant    the value is in `detail`, as text
    load        of the operand numbered `detail`
    cast        to `type`
    reduce      along the row, by the formula named in `detail`
    accumulate  from row to row, likewise, in the output that it is the result for
    checked     the second operand, or where that is NaN, the primitive named in `detail` of the first
    """

    operation: str
    type: str  # a dtype's name
    operands: tuple[int, ...] = ()  # earlier instructions
    detail: Any = None  # for arithmetic, whether it may be contracted with its neighbours


class Operand(NamedTuple):
    dtype: str
    varies: bool  # along a row


class Program(NamedTuple):
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]  # the instruction that gives each output


def reduction_span(node: Apply) -> Span | None:
    if node.name not in FOLDS:
        return None
    layout = node.operands[0].type
    dims = reduced_dims(node.name, node.arguments[1], layout.ndim)
    if layout.ndim > 1 and dims == (layout.ndim - 1,) and 1 < layout.shape[-1] <= WIDEST_ROW:
        return Span.ROWS if layout.contiguous else None
    if not dims or node.type.dtype is not compute_dtype(node.type.dtype):
        return None
    if sorted(dims) == list(range(layout.ndim - 1)) and _NARROWEST_COLUMNS <= layout.shape[-1] <= WIDEST_ROW:
        return Span.COLUMNS if layout.contiguous else None
    return Span.ALL if node.type.numel == 1 and layout.dense else None


class Instructions:
    """Turns symbols into instructions, each distinct one once."""

    def __init__(self) -> None:
        self.numbers: dict[Instruction, int] = {}
        self.known: dict[Value, int] = {}

    def add(self, *parts: Any) -> int:
        return self.numbers.setdefault(Instruction(*parts), len(self.numbers))

    def symbol(self, number: int, type: str) -> Value:
        value = Value("input", (), type)
        self.known[value] = number
        return value

    def number_of(self, value: Any, type: str, rounded: bool = False) -> int:
        if not isinstance(value, Value):
            return self.add("constant", type, (), repr(value))
        if value not in self.known:
            self.known[value] = self._define(value, rounded)
        return self.known[value]

    def _define(self, value: Value, rounded: bool) -> int:
        name, type = value.operation, value.type
        if type == "float32" and name in approximations.FLOAT32:
            return self.number_of(approximations.FLOAT32[name](*value.operands), type, rounded)
        symbols = [operand for operand in value.operands if isinstance(operand, Value)]
        constant_type = symbols[0].type if type == "bool" and name != "select" else type
        operands = tuple(self.number_of(operand, constant_type) for operand in value.operands)
        if type == "float32" and name in approximations.PARTIAL_FLOAT32:
            quick = self.number_of(approximations.PARTIAL_FLOAT32[name](*value.operands), type)
            return self.add("checked", type, (*operands, quick), name)
        # An op's own result is rounded, as it is in eager code: else x * s - max(x * s) need not be 0 anywhere.
        return self.add(name, type, operands, not (rounded and name == "*"))


@functools.cache
def _is_printable(formula: str, type: str) -> bool:
    instructions = Instructions()
    symbols = [instructions.symbol(-1, type) for _ in FORMULAS[formula].parameters]
    instructions.number_of(FORMULAS[formula].function(*symbols), type)
    names = {instruction.operation for instruction in instructions.numbers}
    return all(name in PRIMITIVES for name in names - {"constant", "checked"} if name.isidentifier())


def _loop_type(node: Apply) -> str:
    name: str = node.plan.settings[0].type.name
    return "int32" if name == "uint8" else name


def is_fusable(node: Apply) -> bool:
    plan = node.plan
    if type(node.plan) is not Kernel or isinstance(node.type, tuple) or not node.type.dense:
        return False
    for layout in (node.type, *(operand.type for operand in node.operands)):
        if layout.device or not layout.numel or layout.dtype is float16 or layout.dtype.is_complex:
            return False
    if node.name == "convert":
        source = node.operands[0].type
        return lies_as(source, node.type) or (0 in source.strides and not source.dense)
    if node.name in FORMULAS:
        rounds = any(
            copy and copy.outputs[0].dtype is not layout_of(x).dtype
            for copy, x in zip(plan.inputs, node.arguments, strict=True)
        )
        return (
            not rounds
            and not any(isinstance(x, complex) for x in node.arguments)
            and _is_printable(node.name, _loop_type(node))
        )
    return (node.name == "filled" and not isinstance(node.arguments[0], complex)) or reduction_span(node) is not None


class Region:
    """The loop over `whole` that computes a region's graph.

    Each of its `inputs` is a parameter or a number, with a layout that broadcasts against `whole`; so has each output.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        reductions = [node for node in graph.body if node.name in FOLDS]
        others = [node.type for node in graph.body if node.name not in FOLDS]
        # The loop follows the memory order of its outputs.
        orders = [*(x.type for x in graph.results if x not in reductions), *(x.operands[0].type for x in reductions)]
        self.whole: Layout = max(orders, key=lambda x: (x.numel, x.ndim))
        self.span = reduction_span(reductions[0]) if reductions else None
        if not reductions and any(layout.shape != self.whole.shape for layout in others):
            self.span = Span.ROWS
        self.inputs: list[tuple[Any, Layout]] = []
        self.outputs = [self._against_whole(result.type, self._is_squeezed(result)) for result in graph.results]
        # What combines the results of the tasks: a reduction's fold, or for columns its loop.
        ends = reductions if self.span is not Span.ROWS else []
        self.folds = [node.plan.settings[self.span is Span.ALL] if node in ends else 0 for node in graph.results]
        self._instructions, self._loads = Instructions(), dict[Any, int]()
        self._values: dict[Node, int] = {}
        for node in graph.body:
            self._values[node] = self._compute(node)

    def program(self, varies: list[bool]) -> Program:
        """`varies` says it of the inputs and then of the outputs."""
        layouts = [*(layout for _, layout in self.inputs), *self.outputs]
        operands = tuple(Operand(layout.dtype.name, flag) for layout, flag in zip(layouts, varies, strict=True))
        results = tuple(self._values[result] for result in self.graph.results)
        count = len(self.inputs)
        return Program(operands[:count], operands[count:], tuple(self._instructions.numbers), results)

    def _is_squeezed(self, node: Node) -> bool:
        return self.span is Span.ROWS and node.type.ndim < self.whole.ndim

    def _against_whole(self, layout: Layout, squeezed: bool) -> Layout:
        return Layout((*layout.shape, 1), layout.dtype, (*layout.strides, 0)) if squeezed and layout.ndim else layout

    def _cast(self, number: int, source: str, target: str) -> int:
        return number if source == target else self._instructions.add("cast", target, (number,))

    def _operand(self, argument: Any, user: Apply, type: str) -> int:
        layout = layout_of(argument)
        if isinstance(argument, Node) and argument in self._values:
            return self._cast(self._values[argument], layout.dtype.name, type)
        layout = self._against_whole(layout, self._is_squeezed(user) and user.name not in FOLDS)
        key = (argument, layout) if isinstance(argument, Node) else len(self.inputs)
        if key not in self._loads:
            self._loads[key] = self._instructions.add("load", layout.dtype.name, (), len(self.inputs))
            self.inputs.append((argument, layout))
        return self._cast(self._loads[key], layout.dtype.name, type)

    def _compute(self, node: Apply) -> int:
        instructions, stored = self._instructions, node.type.dtype.name
        if node.name in ("convert", "filled"):
            return self._operand(node.arguments[0], node, stored)
        type = _loop_type(node)
        if node.name in FOLDS:
            operation = "accumulate" if self.span is Span.COLUMNS else "reduce"
            total = instructions.add(operation, type, (self._operand(node.arguments[0], node, type),), FOLDS[node.name])
            return self._cast(total, type, stored)
        types = [type] * len(node.arguments)
        if node.name == "where" and layout_of(node.arguments[0]).dtype.name == "bool":
            types[0] = "bool"
        symbols = [
            instructions.symbol(self._operand(x, node, own), own) for x, own in zip(node.arguments, types, strict=True)
        ]
        result = FORMULAS[node.name].function(*symbols)
        return self._cast(instructions.number_of(result, type, rounded=True), result.type, stored)
