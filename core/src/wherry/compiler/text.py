"""The text form of a graph."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from .._dtypes import device_of, dtype
from .._modes import tracing
from .._native import Layout
from .._op import Op
from .graph import ITEM, Apply, Constant, Graph, Node, Parameter

_SPELLINGS = {"true_divide": "div", "basic_index": "index"}
_FEW_VALUES = 4


def type_text(type: Any) -> str:
    """Such as float32[2x3]. Strides follow in braces unless the layout is contiguous."""
    if not isinstance(type, Layout):
        return f"({', '.join(map(type_text, type))})" if type else "None"
    strides = "" if type.contiguous else "{" + ",".join(map(str, type.strides)) + "}"
    place = f"@{device_of(type.device)}" if type.device else ""
    return f"{type.dtype.name}[{'x'.join(map(str, type.shape))}]{strides}{place}"


def spelling(node: Apply) -> str:
    return _SPELLINGS.get(node.name, node.name)


def values_text(constant: Constant) -> str:
    if constant.type.numel > _FEW_VALUES:
        return "..."
    with tracing(None):
        return str(constant.value.tolist())


class _Unique:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def __call__(self, name: str) -> str:
        self.counts[name] += 1
        return name if self.counts[name] == 1 else f"{name}'{self.counts[name]}"


class Names:
    """What the text and the picture call the graphs of a family and their nodes."""

    def __init__(self, graph: Graph) -> None:
        unique = _Unique()
        self.graphs = {member: unique(member.name) for member in graph.family()}
        self.nodes: dict[Node, str] = {}
        self.constants: list[Constant] = []

    def enter(self, graph: Graph) -> None:
        unique, used = _Unique(), [*(x for node in graph.body for x in node.operands), *graph.results]
        self.constants = [node for node in dict.fromkeys(used) if isinstance(node, Constant)]
        self.nodes = {node: unique(node.name or "constant") for node in (*graph.parameters, *self.constants)}
        self.nodes |= {node: f"%{number}" for number, node in enumerate(graph.body, 1)}

    def callee(self, node: Apply) -> str:
        return self(node.callee) if isinstance(node.callee, Graph) else spelling(node)

    def arguments(self, node: Apply) -> list[tuple[str, Any]]:
        """Each with its keyword, if it is shown with one. Those at their default are left out."""
        if not isinstance(node.callee, Op):
            return [("", argument) for argument in node.arguments]
        shown, by_name = [], False
        for parameter, argument in zip(node.callee.parameters, node.arguments, strict=True):
            if argument is None or (
                parameter.default and not isinstance(argument, Node) and (argument,) == parameter.default
            ):
                by_name = True
            else:
                shown.append((parameter.name if by_name or parameter.role.name == "ATTRIBUTE" else "", argument))
        return shown

    def call(self, node: Apply) -> str:
        if node.callee is ITEM:
            return f"{self(node.arguments[0])}[{node.arguments[1]}]"
        parts = (f"{keyword}={self(value)}" if keyword else self(value) for keyword, value in self.arguments(node))
        return f"{self.callee(node)}({', '.join(parts)})"

    def __call__(self, value: Any) -> str:
        if isinstance(value, Node):
            return self.nodes.get(value, "?")
        if isinstance(value, Graph):
            return f"@{self.graphs[value]}"
        if isinstance(value, tuple):
            return f"[{', '.join(map(self, value))}]"
        if isinstance(value, slice):
            ends = ["" if end is None else str(end) for end in (value.start, value.stop, value.step)]
            return ":".join(ends if ends[2] else ends[:2])
        if isinstance(value, Layout):
            return type_text(value)
        return value.name if isinstance(value, dtype) else "..." if value is ... else repr(value)


def _declaration(parameter: Parameter, names: Names) -> str:
    return f"{names(parameter)}: {type_text(parameter.type)}"


def text(graph: Graph) -> str:
    names, blocks = Names(graph), []
    for member, name in names.graphs.items():
        names.enter(member)
        own = ", ".join(_declaration(parameter, names) for parameter in member.parameters if not parameter.free)
        types = ", ".join(type_text(result.type) for result in member.results)
        lines = [f"graph {name}({own}) -> {types or 'None'}:"]
        lines += [f"  free {_declaration(parameter, names)}" for parameter in member.parameters if parameter.free]
        lines += [f"  const {names(x)}: {type_text(x.type)} = {values_text(x)}" for x in names.constants]
        for node in member.body:
            source = f"  # {Path(node.location.file).name}:{node.location.line}" if node.location else ""
            lines.append(f"  {names(node)}: {type_text(node.type)} = {names.call(node)}{source}")
        lines.append(f"  return {', '.join(map(names, member.results))}".rstrip())
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)
