"""Turns a graph into a program for native/dispatch/program.cpp: a list of kernel calls on fixed places in memory.

A write happens in place wherever the old value is no longer needed, and so does a pointwise op.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _native, cpu
from .._creation import tensor
from .._dtypes import uint8
from .._modes import no_grad, tracing
from .._native import Layout
from .._op import Op
from .._plans import Kernel, Library, copying
from .._shapes import like
from .._tensor import Tensor
from .costs import flops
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
    layout_of,
    substituted,
)
from .interpreter import checked, last_uses
from .loops import Loop
from .memory import Block, Window, bytes_of, lay_out

_MANY_STEPS, _LIGHT_BYTES, _LIGHT_FLOPS = 8, 1 << 19, 1 << 21
_SLOW = 1 << 18  # bytes touched; from here on other Python threads run meanwhile


@dataclass(slots=True)
class Step:
    node: Apply | None  # None for a copy that no node asks for
    kernel: str
    function: Any  # an address, or a Python function of tensors
    settings: Sequence[Any]
    operands: list[Window | None]
    prepared: Block | None = None

    @property
    def size(self) -> int:
        """The bytes of its operands."""
        layouts = [window.layout for window in set(self.operands) if window]
        return sum(min(layout.numel, layout.span) * layout.dtype.itemsize for layout in layouts)


@dataclass(eq=False)
class Executable:
    graph: Graph
    run: _native.Program = field(default_factory=_native.Program)
    steps: list[Step] = field(default_factory=list)
    arena: int | None = None  # bytes; None until it is lowered


def _is_light(steps: Sequence[Step]) -> bool:
    """Whether these are many short steps. Shared out, each would first fetch its operands from another core's cache."""
    return len(steps) >= _MANY_STEPS and all(
        step.size <= _LIGHT_BYTES and (step.node is None or flops(step.node) <= _LIGHT_FLOPS) for step in steps
    )


class _Lowering:
    def __init__(self, graph: Graph, targets: Sequence[int | None], shared: dict[Any, Any]) -> None:
        """`targets` has for each result the input that it replaces, or None if it is an output."""
        self.graph, self.targets, self.shared = graph, targets, shared
        self.steps: list[Step] = []
        self.constants: list[Tensor] = []
        self.kept: list[tuple[Kernel, Window]] = []
        self.owned: list[Any] = []  # what the settings point to
        self.last, self.place = last_uses(graph), 0
        self.node: Apply | None = None
        written = set(targets)
        self.inputs = [
            Window(Block(bytes_of(x.type), ("input", index), index in written, x), 0, x.type)
            for index, x in enumerate(graph.parameters)
        ]
        self.windows: dict[Any, Any] = dict(zip(graph.parameters, self.inputs, strict=True))
        self.homes = {
            x: self.inputs[target] for x, target in zip(graph.results, targets, strict=True) if target is not None
        }
        self.items = {(x.arguments[0], x.arguments[1]): x for x in graph.body if x.callee is ITEM}

    # Places

    def constant(self, value: Tensor) -> Window:
        self.constants.append(value)
        return Window(Block(bytes_of(value._layout), ("constant", len(self.constants) - 1), False), 0, value._layout)

    def window(self, operand: Any) -> Any:
        """Of a node, a number or None."""
        key = operand if operand is None or isinstance(operand, Node) else repr(operand)
        if key is not None and key not in self.windows:
            value = operand.value if isinstance(operand, Constant) else tensor(operand, dtype=layout_of(operand).dtype)
            self.windows[key] = self.constant(value)
        return self.windows.get(key)

    def is_free(self, block: Block) -> bool:
        """Whether nothing after this step reads what it holds."""
        return block.writable and self.last.get(block.holder, -1) <= self.place

    def fresh(self, layout: Layout) -> Window:
        return Window(Block(bytes_of(layout)), 0, layout)

    def output(self, index: int, layout: Layout, operands: Sequence[Window | None], pointwise: bool) -> Window:
        """Where the step's result of this number goes. `operands` are those that the step has so far."""
        node = self.items.get((self.node, index), self.node)
        candidates = [self.homes[node]] if node in self.homes else []
        if pointwise:
            candidates += [x for x in operands if x and not x.block.slot and x.block.size == bytes_of(layout)]
        for window in candidates:
            block = window.block
            free = window.layout is layout and self.is_free(block) and block.holder is not self.node
            if free and all(pointwise and x == window for x in operands if x and x.block is block):
                block.holder = self.node
                return window
        return Window(Block(bytes_of(layout), holder=self.node), 0, layout)

    def own(self, operands: list[Any], places: Sequence[int], pointwise: bool = False) -> None:
        """Replaces by a copy each operand that the step writes and that something else still reads."""
        sharing = Counter(x.block for x in (set(operands) if pointwise else operands) if x)
        for place in places:
            window = operands[place]
            if not self.is_free(window.block) or sharing[window.block] > 1:
                operands[place] = self.copy(window, self.fresh(window.layout))
            operands[place].block.holder = self.node

    # Steps

    def add(
        self, name: str, settings: Sequence[Any], operands: list[Any], function: Any = None, prepared: Any = None
    ) -> None:
        self.steps.append(Step(self.node, name, function or cpu._address(name), settings, operands, prepared))

    def copy(self, source: Window, target: Window) -> Window:
        self.add("copy", copying(source.layout, target.layout).settings, [source, target])
        return target

    def computed(self, plan: Kernel, operand: Any) -> Window:
        """A kernel of one input and one output. For a constant it runs now."""
        source, layout = self.window(operand), plan.outputs[0]
        assert isinstance(layout, Layout)
        if not isinstance(operand, Constant):
            self.add(plan.name, plan.settings, [source, target := self.fresh(layout)])
            return target
        key = operand.value.data_ptr(), operand.type, plan.name, layout, *plan.settings
        if key not in self.shared:
            program, places = _native.Program(), [(slot, 0, x) for slot, x in enumerate((source.layout, layout))]
            program.define(
                [source.layout],
                [],
                [layout],
                0,
                [],
                [],
                [(cpu._address(plan.name), plan.settings, places, -1)],
                [],
                True,
                False,
            )
            [self.shared[key]] = program([operand.value])
        return self.constant(self.shared[key])

    def prepared(self, plan: Kernel, operand: Node) -> Block | None:
        window = self.window(operand)
        if isinstance(operand, Constant):
            return self.computed(plan, operand).block
        if window.block.writable or self.shared["outermost"] is not self.graph:
            return None
        self.kept.append((plan, window))
        return Block(0, ("kept", len(self.kept) - 1))

    def kernel(self, node: Apply, plan: Kernel) -> list[Any]:
        given = list(flat_operands(node.callee, node.arguments))
        operands = [self.window(operand) for operand, _ in given]
        for place, copy in enumerate(plan.inputs):
            if copy:
                operands[place] = self.computed(copy, given[place][0])
        written = [place for place, (_, is_written) in enumerate(given) if is_written]
        self.own(operands, written, plan.pointwise)
        results: list[Any] = []
        for output in plan.outputs:
            if isinstance(output, int):
                operands.append(operands[output])
                continue
            results.append(output and self.output(len(results), output, operands, plan.pointwise))
            operands.append(results[-1])
        prepared = plan.preparation and self.prepared(plan.preparation[1], given[plan.preparation[0]][0])
        if plan.name != "nothing":
            self.add(plan.name, plan.settings, operands, prepared=prepared)
        return results + [operands[place] for place in written]

    def library(self, node: Apply) -> list[Any]:
        def call(*tensors: Tensor) -> None:
            given = iter(tensors)
            result = checked(node, node.callee.apply(substituted(node.arguments, lambda _: next(given))))
            for target, value in zip(given, result if isinstance(result, tuple) else [result], strict=True):
                target.copy_(value)

        results = [self.fresh(layout) for layout in (node.type if isinstance(node.type, tuple) else [node.type])]
        self.add("python", [], [*map(self.window, node.operands), *results], call)
        return results

    def region(self, graph: Graph, given: Sequence[Node]) -> list[Any]:
        loop, outer = Loop(graph), dict[Node, Node](zip(graph.parameters, given, strict=True))
        operands = []
        for (argument, _), staging in zip(loop.region.inputs, loop.staging, strict=True):
            operand = outer[argument] if isinstance(argument, Node) else argument
            operands.append(self.computed(staging, operand) if staging else self.window(operand))
        for index, result in enumerate(graph.results):
            operands.append(self.output(index, result.type, operands, loop.is_pointwise(index)))
        self.add("fused", loop.settings, operands)
        return operands[len(loop.staging) :]

    def callee(self, graph: Graph, carried: int = 0) -> Executable:
        targets = [index if index < carried else None for index in range(len(graph.results))]
        self.owned.append((executable := lower(graph, targets, self.shared)).run)
        return executable

    def arena_for(self, callees: Sequence[Executable]) -> Window | None:
        """None for a recursive call, which takes its own."""
        sizes = [callee.arena for callee in callees]
        return None if None in sizes else self.fresh(Layout((max(sizes),), uint8))  # type: ignore[type-var, arg-type]

    def call(self, node: Apply, flag: Node | None, graphs: Sequence[Graph], given: Sequence[Node]) -> list[Any]:
        callees = [self.callee(graph) for graph in graphs]
        results = [self.fresh(result.type) for result in graphs[0].results]
        operands = [self.window(flag), self.arena_for(callees), *map(self.window, given), *results]
        self.add("call", [callee.run.address() for callee in callees], operands, _native.call_kernel)
        return results

    def loop(self, node: Apply, body: Graph, state: Any, sliced: Any, fixed: Any, reverse: bool) -> list[Any]:
        callee, types = self.callee(body, len(state)), node.type if isinstance(node.type, tuple) else (node.type,)
        operands = [self.window(operand) for operand in (*state, *sliced, *fixed)]
        self.own(operands, range(len(state)))
        stacked = [self.fresh(layout) for layout in types[len(state) :]]
        length = sliced[0].type.shape[0] if sliced else -1
        steps = [0] * len(state) + [bytes_of(x.type) // length for x in sliced] + [0] * len(fixed)
        steps += [bytes_of(x.layout) // length for x in stacked]
        self.add(
            "loop",
            [callee.run.address(), length, reverse, *steps],
            [self.arena_for([callee]), *operands, *stacked],
            _native.loop_kernel,
        )
        return operands[: len(state)] + stacked

    def update(self, base: Node, value: Node, layout: Layout, shift: int) -> list[Any]:
        operands = [self.window(base), self.window(value)]
        self.own(operands, [0])
        block, start, _ = operands[0]
        self.copy(operands[1], Window(block, start + shift * layout.dtype.itemsize, layout))
        return operands[:1]

    def results_of(self, node: Apply) -> list[Any]:
        callee, arguments = node.callee, node.arguments
        if isinstance(callee, Op):
            return self.library(node) if isinstance(node.plan, Library) else self.kernel(node, node.plan)
        if callee is FUSED:
            return self.region(*arguments)
        if callee is UPDATE:
            return self.update(*arguments)
        if callee is COND:
            return self.call(node, arguments[0], arguments[1:3], arguments[3])
        if callee is WHILE:
            return self.loop(node, arguments[0], arguments[1], (), arguments[2], False)
        return self.loop(node, *arguments) if callee is SCAN else self.call(node, None, [callee], arguments)

    def walk(self) -> None:
        for self.place, self.node in enumerate(self.graph.body):  # noqa: B020
            node = self.node
            if node.is_view:
                block, start, _ = self.window(node.operands[0])
                self.windows[node] = Window(block, start + node.plan.shift * node.type.dtype.itemsize, node.type)
            elif node.callee is not ITEM:
                for index, window in enumerate(self.results_of(node)):
                    if window and (holder := self.items.get((node, index), node)):
                        self.windows[holder], window.block.holder = window, holder

    def deliver(self) -> list[Layout]:
        """Brings each result to its place. Nothing is stored in an input until all that it held has been read."""
        self.node, outputs, stores = None, list[Layout](), []
        for result, target in zip(self.graph.results, self.targets, strict=True):
            window = self.window(result)
            if target is not None:
                if window != self.inputs[target]:
                    in_the_way = window.block.writable and window.block.slot and window.block.slot[0] == "input"
                    stores.append(
                        (self.copy(window, self.fresh(like(window.layout))) if in_the_way else window, target)
                    )
                continue
            slot = "output", len(outputs)
            outputs.append(window.layout)
            if window.block.slot is None and window.block.size == bytes_of(window.layout):
                window.block.slot = slot
            else:
                self.copy(window, Window(Block(bytes_of(window.layout), slot), 0, window.layout))
        for window, target in stores:
            self.copy(window, self.inputs[target])
        return outputs

    def finish(self, executable: Executable) -> None:
        self.walk()
        outputs, blocks = self.deliver(), []
        for number, step in enumerate(self.steps):
            for window in step.operands:
                if window and not window.block.slot:
                    if window.block.first < 0:
                        window.block.first = number
                        blocks.append(window.block)
                    window.block.last = number
        arena = lay_out(blocks)
        starts = {"input": 0, "output": len(self.inputs), None: len(self.inputs) + len(outputs)}
        starts |= {"kept": starts[None] + 1, "constant": starts[None] + 1 + len(self.kept)}

        def slot(block: Block) -> int:
            return starts[block.slot[0]] + block.slot[1] if block.slot else starts[None]

        def place(window: Window | None) -> Any:
            return window and (slot(window.block), window.block.offset + window.start, window.layout)

        steps = [
            (
                x.function,
                list(map(operator.index, x.settings)),
                list(map(place, x.operands)),
                slot(x.prepared) if x.prepared else -1,
            )
            for x in self.steps
        ]
        kept = [(cpu._address(plan.name), plan.settings, plan.outputs[0], place(window)) for plan, window in self.kept]
        touched = sum(step.size for step in self.steps)
        slow = touched > _SLOW or bool(self.owned)
        inputs, written = [window.layout for window in self.inputs], [x for x in self.targets if x is not None]
        executable.run.define(
            inputs, written, outputs, arena, self.constants, kept, steps, self.owned, slow, _is_light(self.steps)
        )
        executable.steps, executable.arena = self.steps, arena


def lower(graph: Graph, targets: Sequence[int | None], shared: dict[Any, Any] | None = None) -> Executable:
    shared = {"outermost": graph} if shared is None else shared
    if (key := (graph, *targets)) not in shared:
        shared[key] = Executable(graph)
        with no_grad(), tracing(None):
            _Lowering(graph, targets, shared).finish(shared[key])
    return shared[key]
