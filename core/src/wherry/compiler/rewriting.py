"""A pass builds a graph again, node by node, and offers each new node to its rules.

So calls are inlined, equal nodes become one, and what no result needs is left behind, in every pass.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from .graph import ITEM, Apply, Builder, Graph, Node, key_of, substituted, users_in
from .tracer import expand

# Given a node, it returns what replaces it (a tuple, for several results), or None if the node is not its pattern.
Rule = Callable[["Rewriter", Apply], Any]

ANY = "*"


class Rules:
    """By the name of the callee at the root of their pattern, in the order of their declaration."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[Rule]] = {}

    def __call__(self, *names: str) -> Callable[[Rule], Rule]:
        def declare(rule: Rule) -> Rule:
            for name in names:
                self.by_name.setdefault(name, []).append(rule)
            return rule

        return declare

    def __or__(self, other: Rules) -> Rules:
        both = Rules()
        both.by_name = {x: self.by_name.get(x, []) + other.by_name.get(x, []) for x in self.by_name | other.by_name}
        return both

    def of(self, node: Apply) -> list[Rule]:
        named = () if isinstance(node.callee, Graph) else self.by_name.get(node.name, ())
        return [*self.by_name.get(ANY, ()), *named]


class _Several(Node):
    """What has replaced an application with several results."""

    __slots__ = ("parts",)

    def __init__(self, parts: Iterable[Any], type: Any) -> None:
        super().__init__(type)
        self.parts = list(parts)


def _itself(node: Node) -> Node:
    return node


class Rewriter(Builder):
    def __init__(self, rules: Rules, graphs: dict[Graph, Graph]) -> None:
        super().__init__()
        self.rules, self.graphs = rules, graphs
        self.known: dict[Any, Node] = {}
        self.uses: Counter[Node] = Counter()
        self.wanted: set[int] | None = None  # which results of the application at hand are used; None if unknown

    def used_once(self, *nodes: Node) -> bool:
        return all(self.uses[node] <= 1 for node in nodes)

    def traced(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A replacement that is written in ordinary ops."""
        return expand(self, function, *arguments)

    def apply(self, callee: Any, *arguments: Any, type: Any = None) -> Node:
        wanted, self.wanted = self.wanted, None
        if callee is ITEM and isinstance(arguments[0], _Several):
            return arguments[0].parts[arguments[1]]
        if isinstance(callee, Graph) and not callee.recursive:
            results = self.copy(callee, arguments)
            return results[0] if len(results) == 1 else _Several(results, tuple(x.type for x in results))
        key = callee, key_of(arguments, _itself)
        if key in self.known:
            return self.known[key]
        node: Any = super().apply(callee, *arguments, type=type)
        self.known[key] = node  # so that a rule may build on the node that it replaces
        for rule in self.rules.of(node):
            self.wanted = wanted
            replacement, self.wanted = rule(self, node), None
            if replacement is None:
                continue
            if not isinstance(node.type, tuple):
                node = self.conformed(replacement, node.type)
            else:
                parts = zip(replacement, node.type, strict=True)
                node = _Several((part and self.conformed(part, layout) for part, layout in parts), node.type)
            if isinstance(node, _Several) and wanted is not None:
                del self.known[key]  # its twin may want other results
            else:
                self.known[key] = node
            break
        return node

    def copy(self, graph: Graph, arguments: Iterable[Node]) -> list[Node]:
        values, users = dict(zip(graph.parameters, arguments, strict=True)), users_in(graph)

        def value_of(node: Any) -> Any:
            return values.get(node, node)

        for node in graph.body:
            callee, given = node.callee, substituted(node.arguments, value_of)
            if node.graphs:
                given = tuple(rewrite(x, self.rules, self.graphs) if isinstance(x, Graph) else x for x in given)
                if isinstance(callee, Graph) and callee.recursive:
                    callee = rewrite(callee, self.rules, self.graphs)
            self.location = node.location
            self.wanted = {user.arguments[1] for user in users[node]} if isinstance(node.type, tuple) else None
            value = values[node] = self.apply(callee, *given, type=node.type)  # type: ignore[index]
            self.uses[value] += len(users[node]) - (value in given)
        return [value_of(result) for result in graph.results]


def rewrite(graph: Graph, rules: Rules, graphs: dict[Graph, Graph] | None = None) -> Graph:
    """The graph and all that it reaches, after the rules. `graphs` holds those that are done."""
    graphs = {} if graphs is None else graphs
    if graph not in graphs:
        result = graphs[graph] = graph.declared_again()
        result.define(graph.parameters, Rewriter(rules, graphs).copy(graph, graph.parameters))
    return graphs[graph]
