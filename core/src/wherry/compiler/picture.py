"""A graph as a picture: a cluster for each function, and a shape for each kind of node."""

from __future__ import annotations

import linecache
from typing import Any

import pygraphviz

from .graph import Apply, Graph, Node
from .text import Names, type_text, values_text

_STYLES = {
    "input": {"shape": "invhouse", "fillcolor": "#c8e6c9"},
    "free": {"shape": "invhouse", "fillcolor": "#e8f5e9", "style": "filled,dashed"},
    "constant": {"shape": "note", "fillcolor": "#eeeeee"},
    "op": {"shape": "box", "fillcolor": "#bbdefb", "style": "filled,rounded"},
    "call": {"shape": "box3d", "fillcolor": "#ffe0b2"},
    "output": {"shape": "house", "fillcolor": "#ffcdd2"},
}


def _escaped(*lines: str) -> str:
    return "\\n".join(line.replace("\\", "\\\\") for line in lines if line)


def _details(type: Any) -> str:
    if isinstance(type, tuple):
        return type_text(type)
    return f"{type_text(type)}, strides {type.strides}, {type.span * type.dtype.itemsize} bytes"


class _Cluster:
    def __init__(self, picture: pygraphviz.AGraph, names: Names, graph: Graph) -> None:
        self.picture, self.names, self.title = picture, names, names.graphs[graph]
        self.cluster = picture.add_subgraph(
            name=f"cluster_{self.title}", label=self.title, style="rounded", color="#90a4ae", labeljust="l"
        )
        self.cluster.add_node(f"{self.title}/", shape="point", style="invis")  # where the edges from its callers end
        names.enter(graph)
        for parameter in graph.parameters:
            self.value(parameter, "free" if parameter.free else "input", names(parameter))
        for constant in names.constants:
            self.value(constant, "constant", names(constant), values_text(constant))
        for node in graph.body:
            self.application(node)
        for index, result in enumerate(graph.results):
            label = [f"output {index}", type_text(result.type)]
            self.edge(names(result), self.add(f"output {index}", "output", label, [_details(result.type)]))

    def add(self, name: str, kind: str, label: list[str], tooltip: list[str]) -> str:
        self.cluster.add_node(
            f"{self.title}/{name}", label=_escaped(*label), tooltip=_escaped(*tooltip), **_STYLES[kind]
        )
        return name

    def edge(self, source: str, target: str, label: str = "") -> None:
        self.cluster.add_edge(f"{self.title}/{source}", f"{self.title}/{target}", label=label)

    def value(self, node: Node, kind: str, label: str, *more: str) -> str:
        return self.add(self.names(node), kind, [label, type_text(node.type)], [_details(node.type), *more])

    def application(self, node: Apply) -> None:
        names, source = self.names, []
        if node.location:
            source = [str(node.location), linecache.getline(*node.location).strip()]
        name = self.value(node, "call" if node.graphs else "op", names.callee(node), names.call(node), *source)
        for number, argument in enumerate(node.inputs):
            if isinstance(argument, Graph):
                callee = names.graphs[argument]
                ends = {} if callee == self.title else {"lhead": f"cluster_{callee}"}
                self.picture.add_edge(f"{self.title}/{name}", f"{callee}/", label=str(number), style="dashed", **ends)
            elif isinstance(argument, Node):
                self.edge(names(argument), name, str(number))
            elif isinstance(argument, tuple) and argument and isinstance(argument[0], Node):
                for index, item in enumerate(argument):
                    self.edge(names(item), name, f"{number}.{index}")
            elif isinstance(argument, int | float) and any(
                x is argument for key, x in names.arguments(node) if not key
            ):
                self.edge(self.add(f"{name}.{number}", "constant", [repr(argument)], ["a number"]), name, str(number))


def draw(graph: Graph) -> pygraphviz.AGraph:
    picture = pygraphviz.AGraph(name=graph.name, directed=True, strict=False, compound=True, fontname="sans-serif")
    picture.node_attr.update(style="filled", fontname="sans-serif", fontsize=11, color="#546e7a")
    picture.edge_attr.update(fontname="sans-serif", fontsize=9, color="#546e7a")
    names = Names(graph)
    for member in names.graphs:
        _Cluster(picture, names, member)
    return picture
