"""A region on a GPU is a formula, which wherry.cuda prints as CUDA C like any other.

So it has one result, and one floating type to compute in. Each reduction along its rows adds a formula, for its terms.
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
from .._shapes import broadcast
from .._tensor import Tensor
from .graph import Apply, Graph, Node
from .loops import nest_by_row
from .regions import FOLDS, Span, reduction_span

MOST_OPERANDS = 16
_NARROWEST_ROW = 32  # a row takes at least a warp

Steps = tuple[tuple[str, tuple[int, ...]], ...]  # each an op, and the operands and earlier steps that it takes


def computing_type(node: Apply) -> dtype | None:
    """None if the node cannot be part of a region."""
    if type(node.plan) is not Kernel or any(node.plan.inputs) or any(x.type.dtype.is_complex for x in node.operands):
        return None
    if node.name == "convert" and node.type.dtype.itemsize >= node.operands[0].type.dtype.itemsize:
        type_ = compute_dtype(node.type.dtype)
    elif node.name in FORMULAS or (
        reduction_span(node) is Span.ROWS and node.operands[0].type.shape[-1] >= _NARROWEST_ROW
    ):
        type_ = node.plan.settings[0].type
    else:
        return None
    return type_ if type_.is_floating_point and node.type.dense and node.type.numel else None


def _formula(name: str, steps: Steps, count: int, wanted: int, type: dtype) -> Formula:
    """Of `count` operands and the totals of the reductions among `steps`. It gives the value at `wanted`."""

    def function(*given: Value) -> Value:
        values, totals = list(given[:count]), iter(given[count:])
        for name, places in steps:
            # A comparison's result is a number to the op that takes it.
            taken = [
                x if x.type == type.name else Value("select", (x, 1, 0), type.name)
                for x in map(values.__getitem__, places)
            ]
            values.append(
                next(totals) if name in FOLDS else taken[0] if name == "convert" else FORMULAS[name].function(*taken)
            )
        return values[wanted]

    formula = Formula(name, function, Kind.FLOATING, public=False)
    formula.parameters = tuple(f"x{index}" for index in range(count + sum(name in FOLDS for name, _ in steps)))
    return formula


@functools.cache
def _declared(steps: Steps, count: int, type: dtype) -> Op:
    name = f"region.{hashlib.sha256(repr((steps, count, type)).encode()).hexdigest()[:16]}"
    last = _formula(name, steps, count, -1, type)
    folds = [
        (FOLDS[fold], _formula(f"{name}.{place}", steps[:place], count, places[0], type))
        for place, (fold, places) in enumerate(steps)
        if fold in FOLDS
    ]

    def rule(*arguments: Any) -> Kernel:
        *layouts, squeezed = arguments
        output = layouts[-1]
        layouts = [_with_last(x) if flag else x for x, flag in zip(layouts, squeezed, strict=True)]
        if folds:
            whole = Layout(broadcast(name, [x.shape for x in layouts]), type)
            return kernel("by_rows", [output], [folds, last, type, *nest_by_row(layouts, whole)])
        computed = output.dtype if output.dtype.name == "bool" else type
        settings = [loop(name, type), type.code, computed.code, *_native.loop_nest(layouts)]
        return kernel("elementwise", [output], settings, pointwise=True)

    operands = [Parameter(operand, Role.OPERAND) for operand in last.parameters[:count]]
    return Op(name, rule, [*operands, Parameter("output", Role.ATTRIBUTE), Parameter("squeezed", Role.ATTRIBUTE)])


def _with_last(layout: Layout) -> Layout:
    return Layout((*layout.shape, 1), layout.dtype, (*layout.strides, 0))


class GpuRegion:
    def __init__(self, graph: Graph) -> None:
        [result] = graph.results
        rank = max((x.operands[0].type.ndim for x in graph.body if x.name in FOLDS), default=0)
        # Each number or parameter, and whether it is read in the shape of a reduction that dropped its dimension.
        self.operands: list[tuple[Any, bool]] = []
        self.parameters, taken = graph.parameters, []
        for node in graph.body:
            squeezed = node.name not in FOLDS and node.type.ndim < rank
            arguments = node.arguments if node.name in FORMULAS else node.arguments[:1]
            taken.append([x if isinstance(x, Apply) else self._operand(x, squeezed) for x in arguments])
        places = {node: len(self.operands) + place for place, node in enumerate(graph.body)}
        steps = tuple(
            (node.name, tuple(places[x] if isinstance(x, Apply) else x for x in arguments))
            for node, arguments in zip(graph.body, taken, strict=True)
        )
        self.op = _declared(steps, len(self.operands), computing_type(graph.body[0]))
        self.attributes = result.type, (*(squeezed for _, squeezed in self.operands), result.type.ndim < rank)

    def _operand(self, argument: Any, squeezed: bool) -> int:
        for place, (known, flag) in enumerate(self.operands):
            if isinstance(argument, Node) and known is argument and flag == squeezed:
                return place
        self.operands.append((argument, squeezed))
        return len(self.operands) - 1

    def run(self, inputs: Sequence[Any]) -> list[Tensor]:
        given: dict[Node, Any] = dict(zip(self.parameters, inputs, strict=True))
        return [self.op(*(given[x] if isinstance(x, Node) else x for x, _ in self.operands), *self.attributes)]
