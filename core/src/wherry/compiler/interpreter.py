"""Runs a graph op by op through the dispatcher: for constant folding, and for every device but the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from .. import _native
from .._modes import no_grad, tracing
from .._op import Op
from .._ops.copies import allocate, convert
from .._ops.views import restride
from .._shapes import lies_as
from .._tensor import Tensor
from .gpu_regions import GpuRegion
from .graph import (
    COND,
    FUSED,
    ITEM,
    SCAN,
    UPDATE,
    WHILE,
    Apply,
    Constant,
    Graph,
    Node,
    flat_operands,
    root_of,
    substituted,
)
from .text import type_text


def last_uses(graph: Graph) -> dict[Node, int]:
    """For each root, the place in the body after which neither it nor a view of it is read."""
    last = {root_of(x): place for place, node in enumerate(graph.body) for x in node.operands}
    return last | {root_of(result): len(graph.body) for result in graph.results}


def written_operands(node: Apply) -> list[Node]:
    """Those whose memory the application changes, and which must therefore be its own."""
    if isinstance(node.callee, Op):
        return [operand for operand, written in flat_operands(node.callee, node.arguments) if written]
    return (
        [node.arguments[0]]
        if node.callee is UPDATE
        else list(node.arguments[1])
        if node.callee in (WHILE, SCAN)
        else []
    )


def checked(node: Apply, result: Any) -> Any:
    """A library call's result, whose type was found by trying it."""
    for layout, tensor in (
        zip(node.type, result, strict=True) if isinstance(node.type, tuple) else [(node.type, result)]
    ):
        if (layout.shape, layout.dtype) != (tensor.shape, tensor.dtype):
            raise RuntimeError(
                f"{node.location}: {node.name} gave {type_text(tensor._layout)} where it was traced to give "
                f"{type_text(layout)}; a shape that depends on the data cannot be compiled"
            )
    return result


def _copy(tensor: Tensor) -> Tensor:
    return convert(tensor, None, tensor._layout.strides)


class Interpreter:
    """The last results of the graph are stored in the `written` inputs, and the others are returned."""

    def __init__(self, graph: Graph, written: Sequence[int] = (), others: dict[Graph, Any] | None = None) -> None:
        self.graph, self.written, self.others = graph, written, {} if others is None else others
        last, given = last_uses(graph), {graph.parameters[index] for index in written}
        self.donated: list[set[Node]] = []
        self.dying: list[list[Node]] = [[] for _ in range(len(graph.body) + 1)]
        for place, node in enumerate(graph.body):
            targets = {x: root_of(x) for x in written_operands(node)}
            counts = Counter(map(root_of, node.operands) if targets else ())
            own = (x for x, root in targets.items() if isinstance(root, Apply) or root in given)
            self.donated.append({x for x in own if last[targets[x]] == place and counts[targets[x]] == 1})
        readers = {x: place for place, node in enumerate(graph.body) for x in node.operands}
        for operand, place in (readers | dict.fromkeys(graph.results, len(graph.body))).items():
            self.dying[place].append(operand)

    def __call__(self, inputs: Sequence[Any]) -> list[Tensor]:
        lower = _native.swap_autocast(None)
        try:
            with no_grad(), tracing(None):
                return self.run(inputs)
        finally:
            _native.swap_autocast(lower)

    def run(self, inputs: Sequence[Any]) -> list[Tensor]:
        values: dict[Node, Any] = dict(zip(self.graph.parameters, inputs, strict=False))

        def value_of(node: Node) -> Any:
            return node.value if isinstance(node, Constant) else values[node]

        for node, donated, dying in zip(self.graph.body, self.donated, self.dying, strict=False):
            values[node] = self.apply(node, substituted(node.arguments, value_of), donated)
            for operand in dying:
                values.pop(operand, None)
        results, count = [value_of(x) for x in self.graph.results], len(self.graph.results) - len(self.written)
        taken = {_native.memory_of(x)[1] for x in inputs if isinstance(x, Tensor)}
        for place, (value, result) in enumerate(zip(self.graph.results, results, strict=True)):
            if place >= count and result is inputs[self.written[place - count]]:
                continue
            storage = _native.memory_of(result)[1]
            results[place] = (
                _copy(result) if storage in taken or isinstance(root_of(value), Constant) else result.detach()
            )
            taken.add(storage)
        for index, result in zip(self.written, results[count:], strict=True):
            if result is not inputs[index]:
                inputs[index].copy_(result)
        return results[:count]

    def call(self, graph: Graph, inputs: Sequence[Any]) -> list[Tensor]:
        if graph not in self.others:
            self.others[graph] = Interpreter(graph, (), self.others)
        return self.others[graph].run(inputs)

    def apply(self, node: Apply, arguments: tuple[Any, ...], donated: set[Node]) -> Any:
        callee = node.callee
        if callee is ITEM:
            return arguments[0][arguments[1]]
        if callee is UPDATE:
            base = arguments[0] if donated else _copy(arguments[0])
            restride(base, *arguments[2:]).copy_(arguments[1])
            return base
        results = self.op(node, arguments, donated) if isinstance(callee, Op) else self.control(callee, arguments)
        return results if isinstance(node.type, tuple) else results[0]

    def op(self, node: Apply, arguments: tuple[Any, ...], donated: set[Node]) -> list[Any]:
        given, changed = list(arguments), []
        for place, parameter in enumerate(node.callee.parameters):
            if parameter.mutated:
                several = isinstance(given[place], tuple)
                pairs = (
                    zip(node.arguments[place], given[place], strict=True)
                    if several
                    else [(node.arguments[place], given[place])]
                )
                own = [tensor if operand in donated else _copy(tensor) for operand, tensor in pairs]
                given[place] = own if several else own[0]
                changed += own
        result = node.callee.apply(given)
        if getattr(node.plan, "on_arrays", False):
            checked(node, result)
        results = result if isinstance(result, tuple) else () if result is None else (result,)
        fresh = [x for x in results if not any(x is other for other in changed)]
        # Views are taken by strides, and a device may have chosen others than the rule did.
        for place, (x, layout) in enumerate(
            zip(fresh, node.type if isinstance(node.type, tuple) else [node.type], strict=False)
        ):
            if x is not None and x._layout is not layout and not lies_as(x._layout, layout):
                fresh[place] = convert(x, None, layout.strides)
        return fresh + changed

    def control(self, callee: Any, arguments: tuple[Any, ...]) -> list[Tensor]:
        if callee is FUSED:
            region, operands = arguments
            if region not in self.others and region.results[0].type.device:
                self.others[region] = GpuRegion(region)
            return self.call(region, operands)
        if callee is COND:
            return self.call(arguments[1] if arguments[0] else arguments[2], arguments[3])
        if callee is WHILE:
            body, state, fixed = arguments
            state = list(map(_copy, state))
            while state[0]:
                state = self.call(body, [*state, *fixed])
            return state
        if callee is not SCAN:
            return self.call(callee, arguments)
        body, state, sliced, fixed, reverse = arguments
        length, types = len(sliced[0]), [result.type for result in body.results[len(state) :]]
        stacked = [allocate((length, *x.shape), x.dtype, None, x.device) for x in types]
        for index in range(length)[:: -1 if reverse else 1]:
            results = self.call(body, [*state, *(x[index] for x in sliced), *fixed])
            state = results[: len(state)]
            for target, result in zip(stacked, results[len(state) :], strict=True):
                target[index].copy_(result)
        return [*state, *stacked]


def evaluate(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    return Interpreter(graph)(inputs)
