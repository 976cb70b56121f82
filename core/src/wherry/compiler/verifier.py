"""Checks that a graph is closed, in order, and of the types that its ops' rules give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._native import Layout
from .._shapes import expands_to, may_overlap
from .graph import COND, FUSED, SCAN, UPDATE, WHILE, Apply, Constant, Graph, Node, infer, plain_layout
from .text import Names, type_text


class InvalidGraph(RuntimeError):
    pass


def _types(nodes: Sequence[Node]) -> list[Any]:
    return [node.type for node in nodes]


def _problem(node: Apply) -> str | None:
    arguments, callee = node.arguments, node.callee
    if node.type is None or infer(callee, arguments)[1] not in (None, node.type):
        return "its type is not the one that its rule gives"
    passed, carried = _types(node.operands), 0
    if callee is UPDATE:
        base, value, window, shift = arguments
        inside = (
            shift >= 0 and (shift + window.span) * window.dtype.itemsize <= base.type.span * base.type.dtype.itemsize
        )
        return (
            None
            if inside and expands_to(value.type.shape, window.shape) and not may_overlap(window)
            else "it does not fit"
        )
    if callee in (COND, WHILE) and (passed[0].dtype.name, passed[0].numel) != ("bool", 1):
        return "its condition is not one bool"
    if callee is COND:
        del passed[0]
        if _types(arguments[1].results) != _types(arguments[2].results):
            return "its branches give different types"
    if callee in (WHILE, SCAN):
        carried = len(arguments[1])
        if _types(arguments[0].results[:carried]) != passed[:carried]:
            return "its body changes the types of the state"
    if callee is SCAN:
        sliced = _types(arguments[2])
        stacked = _types(arguments[0].results[carried:])
        if len({x.shape[0] for x in sliced}) != 1 or any(x is not plain_layout(x) for x in sliced + stacked):
            return "its slices are not contiguous and of one length"
        passed[carried : carried + len(sliced)] = [Layout(x.shape[1:], x.dtype).on(x.device) for x in sliced]
    for graph in node.graphs:
        if _types(graph.parameters) != passed:
            return f"{graph.name} takes {type_text(tuple(_types(graph.parameters)))}, got {type_text(tuple(passed))}"
    return "its region is empty" if callee is FUSED and not arguments[0].body else None


def verify(graph: Graph, stage: str) -> None:
    for member in graph.family():
        defined: set[Node] = set(member.parameters)
        for node in member.body:
            closed = all(operand in defined or isinstance(operand, Constant) for operand in node.operands)
            if problem := _problem(node) if closed else "it uses a value from outside its graph":
                names = Names(graph)
                names.enter(member)
                raise InvalidGraph(f"after {stage}, {names.call(node)} in {member.name} is invalid: {problem}")
            defined.add(node)
        if not all(result in defined or isinstance(result, Constant) for result in member.results):
            raise InvalidGraph(f"after {stage}, {member.name} returns a value from outside it")
