"""Gathers elementwise ops, and the reductions among them, into regions that each run as one loop.

The graph is walked from its end. A region runs where its last member stood, and takes in a node only if nothing that
runs earlier needs it, so there are never cycles to look for.
"""

from __future__ import annotations

from typing import Any

from .._dtypes import float32
from .._formulas.language import FORMULAS
from .._ops.norms import _normalise
from .._ops.reductions import amax, amin
from .._shapes import Shape, lies_as
from .._tensor import Tensor
from . import gpu_regions
from .graph import FUSED, ITEM, Apply, Builder, Constant, Graph, Node, Parameter, cut, substituted, users_in
from .regions import MOST_OPERANDS, WIDEST_ROW, Span, is_fusable, reduction_span
from .rewriting import Rewriter, Rules

_MOST_MEMBERS = 64

rule = OPENING = Rules()  # spells out the kernels that do better as parts of a region


def _has_rows(node: Apply) -> bool:
    layout = node.operands[0].type
    fits = layout.ndim > 1 and layout.numel and 1 < layout.shape[-1] <= WIDEST_ROW
    return bool(fits and layout.dtype is float32 and layout.contiguous and not layout.device)


@rule("softmax_rows")
def softmax(rewriter: Rewriter, node: Apply) -> Any:
    def spelled_out(x: Tensor, log: bool) -> Tensor:
        shifted = x - x.amax(-1, True)
        total = (powers := shifted.exp()).sum(-1, True)
        return shifted - total.log() if log else powers * total.reciprocal()

    return rewriter.traced(spelled_out, *node.arguments) if _has_rows(node) else None


@rule("norm")
def norm_of_a_chain(rewriter: Rewriter, node: Apply) -> Any:
    """So that what it is given is never stored."""
    x, weight, bias, residual, *_, eps, centred = node.arguments
    is_chain = isinstance(x, Apply) and x.name in FORMULAS and is_fusable(x) and rewriter.used_once(x)
    if not (is_chain and residual is None and rewriter.wanted == {0} and _has_rows(node)):
        return None
    return rewriter.traced(_normalise, x, weight, bias, eps, centred), None, None


@rule("extreme")
def values_alone(rewriter: Rewriter, node: Apply) -> Any:
    x, dim, keepdim, largest = node.arguments
    return (rewriter.apply(amax if largest else amin, x, dim, keepdim), None) if rewriter.wanted == {0} else None


class _Region:
    def __init__(self, position: int, node: Apply) -> None:
        self.position, self.members = position, {node: None}
        self.span = reduction_span(node)
        self.whole = node.operands[0].type if self.span else node.type  # what the loop runs over
        self.reads = set(node.operands)
        self.operands = len(node.arguments) + 1  # at most

    def take(self, node: Apply, users: list[Apply], leaves: bool) -> bool:
        """Adds a node if it fits. `users` are those in this region; `leaves` says whether it has others."""
        if len(self.members) == _MOST_MEMBERS or self.operands + len(node.arguments) >= MOST_OPERANDS:
            return False
        span, whole = reduction_span(node), self.whole
        if (whole.device or node.type.device) and not self._suits_gpu(node):
            return False
        own = node.operands[0].type if span else node.type
        if span is Span.ROWS and self.span is None and node.type.shape == whole.shape:
            whole = own  # the members so far are done once for each row
        if span or own.shape == whole.shape:
            fits = (
                own.shape == whole.shape
                and (bool(span) or not leaves or lies_as(own, whole))
                and not (span in (Span.ALL, Span.COLUMNS) and users)
            )
        else:
            fits, span = own.shape in _row_shapes(whole.shape), Span.ROWS
        if span is Span.COLUMNS:
            fits &= whole.contiguous
        if span is Span.ROWS:
            fits &= whole.contiguous and whole.ndim > 1 and 1 < whole.shape[-1] <= WIDEST_ROW
            if node.type.ndim < whole.ndim:  # it would be broadcast along the wrong dimension
                fits &= all(user.type.ndim == node.type.ndim and not reduction_span(user) for user in users)
        if fits and span in (None, self.span or span):
            self.span, self.whole, self.members[node] = self.span or span, whole, None
            self.reads.update(node.operands)
            self.operands += len(node.arguments)
            return True
        return False

    def _suits_gpu(self, node: Apply) -> bool:
        last = next(iter(self.members))
        by_row = Span.ROWS in (self.span, reduction_span(node)) or node.type.shape == (*last.type.shape[:-1], 1)
        alike = node.type.device == last.type.device and (by_row or node.type.shape == last.type.shape)
        room = self.operands + len(node.arguments) - len(self.members) <= gpu_regions.MOST_OPERANDS
        return alike and room and gpu_regions.computing_type(node) is gpu_regions.computing_type(last)

    def shares_data_with(self, node: Apply) -> bool:
        """Two reductions of everything are taken to, since what they reduce is yet to come."""
        shares = any(x in self.reads and x.type.numel == self.whole.numel for x in node.operands)
        return shares or self.span is reduction_span(node) is Span.ALL


def _row_shapes(shape: Shape) -> tuple[Shape, Shape]:
    return (*shape[:-1], 1), tuple(shape[:-1])


def _gather(graph: Graph, users: dict[Node, list[Any]]) -> tuple[dict[Any, int], dict[int, _Region]]:
    """Where each node runs, and the regions by where they do."""
    positions: dict[Any, int] = {None: len(graph.body)}
    regions: dict[int, _Region] = {}
    following = len(graph.body)  # the step that runs next
    for position, node in reversed(list(enumerate(graph.body))):
        needed = min(positions[user] for user in users[node])
        if node.is_view or node.callee is ITEM:
            positions[node] = needed
            continue
        on_gpu = getattr(node.type, "device", 0)
        fusable = gpu_regions.computing_type(node) is not None if on_gpu else is_fusable(node)
        for place in dict.fromkeys((needed, following)) if fusable else ():
            if (region := regions.get(place)) and (place == needed or region.shares_data_with(node)):
                there = [user for user in users[node] if positions[user] == place]
                inside = all(user in region.members for user in (users[node] if on_gpu else there))
                if inside and region.take(node, there, len(there) < len(users[node])):
                    positions[node] = place
                    break
        else:
            positions[node] = following = position
            if fusable:
                regions[position] = _Region(position, node)
    return positions, regions


def fuse(graph: Graph, graphs: dict[Graph, Graph] | None = None) -> Graph:
    graphs = {} if graphs is None else graphs
    if graph in graphs:
        return graphs[graph]
    result = graphs[graph] = graph.declared_again()
    users, builder, values = users_in(graph), Builder(), dict[Node, Node]()
    positions, regions = _gather(graph, users)
    member_of = {node: region for region in regions.values() if len(region.members) > 1 for node in region.members}

    def value_of(node: Node) -> Node:
        return values.get(node, node)

    for node in sorted(graph.body, key=lambda node: (positions[node], not (node.is_view or node.callee is ITEM))):
        if (region := member_of.get(node)) is None:
            callee, *arguments = (fuse(x, graphs) if isinstance(x, Graph) else x for x in node.inputs)
            values[node] = node.with_arguments(substituted(arguments, value_of), callee)
        elif node is graph.body[region.position]:
            members = list(region.members)[::-1]
            outside = dict.fromkeys(x for member in members for x in member.operands if x not in region.members)
            leaving = [x for x in members if any(user not in region.members for user in users[x])]
            names = (x.name if isinstance(x, Parameter | Constant) and x.name else "x" for x in outside)
            inner = cut("region", {x: Parameter(name, x.type) for x, name in zip(outside, names, strict=True)}, leaving)
            builder.location = node.location
            fused = builder.apply(FUSED, inner, tuple(map(value_of, outside)))
            values.update(zip(leaving, builder.items(fused), strict=True))
    result.define(graph.parameters, [value_of(x) for x in graph.results])
    return result
