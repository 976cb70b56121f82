"""From the traces of a function to one ONNX graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

import wherry as wy
from wherry._op import Op
from wherry.compiler.graph import ITEM, Apply, Constant, Graph, Node, Parameter, cone
from wherry.compiler.interpreter import evaluate

from ..registry import Unsupported, code_of
from . import arithmetic, layers, shapes  # noqa: F401  (importing them declares the forms)
from .builder import Builder, Value
from .forms import FORMS
from .sizes import Varying, varying
from .traces import OTHER_OPS, Trace, overlaid, refusal

_SMALL = 1 << 16  # elements that folding may make out of fewer


def _leaves(argument: Any) -> list[Any]:
    if isinstance(argument, slice):
        argument = argument.start, argument.stop
    return [leaf for item in argument for leaf in _leaves(item)] if isinstance(argument, tuple) else [argument]


def _tensors(argument: Any) -> Any:
    if type(argument) is tuple:
        return tuple(map(_tensors, argument))
    return argument.known if isinstance(argument, Value) else argument


class Translation(Builder):
    def __init__(self, traces: Sequence[Trace], key_mask: str | None) -> None:
        super().__init__()
        self._values: dict[Node, Any] = {}
        self._nodes: dict[Value, Sequence[Node]] = {}
        self.inputs: list[Value] = []
        graphs, held = [trace.graph for trace in traces], traces[0].held
        self._axes = {varying(x.sizes[name] for x in traces): name for name in traces[0].sizes}
        count = len(graphs[0].parameters) - len(held)
        for number, nodes in enumerate(zip(*(graph.parameters for graph in graphs), strict=True)):
            name = nodes[0].name
            if number < count:
                self.inputs.append(self._define(nodes, Value(self, name, nodes[0].type.dtype)))
            else:
                self._define(nodes, self.constant(held[number - count].cpu(), name.lstrip(".")))
        self.key_mask = next((value for value in self.inputs if value.name == key_mask), None)
        for applied in zip(*(graph.body for graph in graphs), strict=True):
            try:
                self._define(applied, self._translate(applied))
            except Unsupported as error:
                raise refusal(applied[0], error) from None
        self.outputs = [self._overlaid(nodes) for nodes in zip(*(graph.results for graph in graphs), strict=True)]

    def _value_of(self, node: Node) -> Any:
        if node not in self._values and isinstance(node, Constant):
            self._values[node] = self.constant(node.value)
        return self._values[node]

    def _overlaid(self, versions: Sequence[Any]) -> Any:
        return overlaid(versions, self._value_of)

    def _define(self, nodes: Sequence[Node], value: Any) -> Any:
        if isinstance(value, Value):
            shape, dtype, strides = self._overlaid([node.type for node in nodes])
            value = replace(value.to(dtype), shape=shape, strides=strides)
            self._nodes[value] = nodes
            self.note_sizes(value)
        self._values |= dict.fromkeys(nodes, value)
        return value

    def _translate(self, nodes: Sequence[Apply]) -> Any:
        node = nodes[0]
        if any(other.name != node.name for other in nodes):
            raise Unsupported(OTHER_OPS)
        if node.callee is ITEM:
            source: Any = node.operands[0]
            if (part := self._values[source][node.arguments[1]]) is None:
                raise Unsupported(f"the {source.callee.outputs[node.arguments[1]]} of {source.name} have no ONNX form")
            return part
        if not node.graphs:
            arguments, self.result = self._overlaid([(x.arguments, x.type) for x in nodes])
            if self._is_worth_folding(node, arguments):
                name = next((x.name.rpartition(":")[0] for x in arguments if isinstance(x, Value)), "")
                return self.constant(node.callee.apply(_tensors(arguments)), name)
        if node.graphs or node.name not in FORMS:
            raise Unsupported(f"the op {node.name} has no ONNX form")
        return FORMS[node.name](self, *arguments)

    def _is_worth_folding(self, node: Apply, arguments: tuple[Any, ...]) -> bool:
        if not isinstance(node.callee, Op) or isinstance(node.type, tuple) or node.name == "restride":
            return False
        leaves = _leaves(arguments)
        values = [leaf for leaf in leaves if isinstance(leaf, Value)]
        if any(isinstance(leaf, Varying) for leaf in leaves) or any(value.known is None for value in values):
            return False
        writes = any(parameter.mutated for parameter in node.callee.parameters)
        return not writes and node.type.numel <= max(_SMALL, sum(value.known.numel() for value in values))

    def in_each_trace(self, value: Value) -> list[wy.Tensor]:
        nodes = self._nodes[value]
        if any(isinstance(ancestor, Parameter) for ancestor in cone(nodes[:1])):
            return []
        return [evaluate(Graph("value", [], [node]), [])[0] for node in nodes]

    def _described(self, name: str, value: Value) -> onnx.ValueInfoProto:
        shape = [self._axes.get(size) if isinstance(size, Varying) else size for size in value.shape]
        return onnx.helper.make_tensor_value_info(name, code_of(value.dtype), shape)

    def finish(self, names: Sequence[str]) -> tuple[onnx.GraphProto, Mapping[str, wy.Tensor]]:
        """The graph, with only what its outputs need, and the constants that are yet to be put into it."""
        outputs = dict(zip(names, self.outputs, strict=True))
        nodes = [*self.nodes, *(onnx.helper.make_node("Identity", [x.name], [name]) for name, x in outputs.items())]
        needed, kept = set(names), []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        graph = onnx.helper.make_graph(
            kept[::-1],
            "model",
            [self._described(value.name, value) for value in self.inputs],
            [self._described(*output) for output in outputs.items()],
        )
        return graph, {name: tensor for name, tensor in self.constants.items() if name in needed}
