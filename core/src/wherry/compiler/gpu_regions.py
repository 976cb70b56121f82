"""A region on a GPU is a formula, which wherry.cuda prints as CUDA C like any other.

So it has one result, no reductions, and one floating type to compute in.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

from .. import _native
from .._dtypes import compute_dtype, dtype
from .._formulas.language import FORMULAS, Formula, Kind, Value
from .._native import Layout
from .._op import Op, Parameter, Role
from .._plans import Kernel, kernel, loop
from .._tensor import Tensor
from .graph import Apply, Graph, Node

MOST_OPERANDS = 16

Steps = tuple[tuple[str, tuple[int, ...]], ...]  # each a formula, and the operands and earlier steps that it takes


def computing_type(node: Apply) -> dtype | None:
    """None if the node cannot be part of a region."""
    if type(node.plan) is not Kernel or any(node.plan.inputs) or any(x.type.dtype.is_complex for x in node.operands):
        return None
    if node.name == "convert" and node.type.dtype.itemsize >= node.operands[0].type.dtype.itemsize:
        type_ = compute_dtype(node.type.dtype)
    elif node.name in FORMULAS:
        type_ = node.plan.settings[0].type
    else:
        return None
    return type_ if type_.is_floating_point and node.type.dense and node.type.numel else None


@functools.cache
def _declared(steps: Steps, count: int, type: dtype) -> Op:
    def function(*operands: Value) -> Value:
        values = list(operands)
        for name, places in steps:
            # A comparison's result is a number to the op that takes it.
            given = [
                x if x.type == type.name else Value("select", (x, 1, 0), type.name)
                for x in map(values.__getitem__, places)
            ]
            values.append(given[0] if name == "convert" else FORMULAS[name].function(*given))
        return values[-1]

    def rule(*arguments: Layout) -> Kernel:
        output = arguments[-1]
        computed = output.dtype if output.dtype.name == "bool" else type
        settings = [loop(formula.name, type), type.code, computed.code, *_native.loop_nest(arguments)]
        return kernel("elementwise", [output], settings, pointwise=True)

    name = f"region.{hashlib.sha256(repr((steps, count, type)).encode()).hexdigest()[:16]}"
    formula = Formula(name, function, Kind.FLOATING, public=False)
    formula.parameters = tuple(f"x{index}" for index in range(count))
    parameters = [Parameter(operand, Role.OPERAND) for operand in formula.parameters]
    return Op(name, rule, [*parameters, Parameter("output", Role.ATTRIBUTE)])


class GpuRegion:
    def __init__(self, graph: Graph) -> None:
        self.numbers = [x for node in graph.body for x in _operands(node) if not isinstance(x, Node)]
        count, numbers = len(graph.parameters) + len(self.numbers), iter(range(len(self.numbers)))
        places: dict[Node, int] = {x: len(self.numbers) + place for place, x in enumerate(graph.parameters)}
        places |= {node: count + place for place, node in enumerate(graph.body)}
        steps = tuple(
            (node.name, tuple(places[x] if isinstance(x, Node) else next(numbers) for x in _operands(node)))
            for node in graph.body
        )
        self.op, self.output = _declared(steps, count, computing_type(graph.body[0])), graph.results[0].type

    def run(self, inputs: Sequence[Any]) -> list[Tensor]:
        return [self.op(*self.numbers, *inputs, self.output)]


def _operands(node: Apply) -> tuple[Any, ...]:
    return node.arguments[:1] if node.name == "convert" else node.arguments
