"""Gives each call of a jitted function, which is traced straight through, a graph of its own."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from .graph import Apply, Builder, Constant, Graph, Node, Parameter, key_of, substituted, users_in
from .tracer import Scope


def _signature(graph: Graph) -> Any:
    """Equal for graphs that compute the same."""
    numbers: dict[Node, Any] = {node: ("node", index) for index, node in enumerate((*graph.parameters, *graph.body))}
    steps = [key_of(node.inputs, lambda x: numbers.get(x, x)) for node in graph.body]
    return graph.name, *(x.type for x in graph.parameters), *steps, *(numbers.get(x, x) for x in graph.results)


class _Outliner:
    def __init__(self) -> None:
        self.done: dict[Graph, Graph] = {}
        self.distinct: dict[Any, Graph] = {}

    def graph(self, graph: Graph) -> Graph:
        if graph not in self.done:
            result = self.done[graph] = graph.declared_again()
            values: dict[Node, Node] = {}
            self.level(graph.body, None, values, users_in(graph))
            result.define(graph.parameters, [values.get(x, x) for x in graph.results])
        return self.done[graph]

    def level(self, nodes: Sequence[Apply], scope: Scope | None, values: dict[Node, Node], users: Any) -> None:
        def call_of(node: Apply) -> Any:
            inner = node.scope
            while inner is not scope and inner.outer is not scope:
                inner = inner.outer
            return inner

        for inner, group in groupby(nodes, call_of):
            if inner is not scope:
                self.call(list(group), inner, values, users)
                continue
            for node in group:
                callee, *arguments = (self.graph(x) if isinstance(x, Graph) else x for x in node.inputs)
                values[node] = node.with_arguments(substituted(arguments, lambda x: values.get(x, x)), callee)

    def call(self, nodes: list[Apply], scope: Scope, values: dict[Node, Node], users: Any) -> None:
        inside, parameters = set(nodes), dict[Node, Parameter]()
        used = dict.fromkeys(x for node in nodes for x in node.operands if x not in inside)
        for name, node in scope.arguments:
            if node in used:
                parameters.setdefault(node, Parameter(name, node.type))
        for node in used:
            if node not in parameters and not isinstance(node, Constant):
                parameters[node] = Parameter(node.name if isinstance(node, Parameter) else "free", node.type, True)
        # After its own results come the values that a backward pass or a write takes out of it.
        leaving = [x for x in dict.fromkeys((*scope.results, *nodes)) if x in inside and set(users[x]) - inside]
        local: dict[Node, Node] = dict(parameters)
        self.level(nodes, scope, local, users)
        graph = Graph(scope.name, list(parameters.values()), [local[x] for x in leaving])
        builder = Builder()
        builder.location = scope.location
        graph = self.distinct.setdefault(_signature(graph), graph)
        call = builder.apply(graph, *(values.get(x, x) for x in parameters))
        values.update(zip(leaving, builder.items(call), strict=True))


def outline(graph: Graph) -> Graph:
    return _Outliner().graph(graph)
