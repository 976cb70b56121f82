"""Turns a graph for one example into a graph for a batch, which is the first dimension of each value that varies.

An op with no rule here is scanned over the batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._dtypes import common_dtype
from .._formulas.language import FORMULAS
from .._native import Layout
from .._ops.joins import cat
from .._ops.products import matmul
from .._ops.reductions import reduced_dims
from .._ops.views import restride
from .._shapes import may_overlap
from .._tensor import Tensor
from .graph import (
    ITEM,
    SCAN,
    UPDATE,
    Apply,
    Builder,
    Graph,
    Node,
    Parameter,
    layout_of,
    plain_layout,
    root_of,
    start_of,
    substituted,
)
from .tracer import expand

# The arguments whose first dimension holds independent rows, as that of every result does.
_ROW_WISE = {
    "softmax_rows": (0,),
    "softmax_backward": (0, 1),
    "cross_entropy_rows": (0, 1),
    "cross_entropy_backward": (0, 1, 2, 3),
    "convolve": (0,),
    "linear": (0,),
    "linear_activation": (0,),
    "norm": (0,),
}


def _stacked(layout: Layout, size: int, stride: int | None = None) -> Layout:
    strides = (layout.span if stride is None else stride, *layout.strides)
    return Layout((size, *layout.shape), layout.dtype, strides).on(layout.device)


def _aligned(batch: Tensor, ndim: int) -> Tensor:
    """With `ndim` dimensions after the batch's."""
    return batch[(slice(None), *(None,) * (ndim + 1 - batch.ndim))]


class _Batcher:
    def __init__(self, size: int) -> None:
        self.size, self.builder = size, Builder()
        self.varying: set[Node] = set()  # of the new nodes

    def graph(self, graph: Graph, operands: Sequence[Node]) -> list[Node]:
        values: dict[Node, Any] = dict(zip(graph.parameters, operands, strict=True))
        for node in graph.body:
            self.builder.location = node.location
            if node.callee is ITEM:
                values[node] = values[node.arguments[0]][node.arguments[1]]
                continue
            arguments = substituted(node.arguments, lambda x: values.get(x, x))
            if self.varying.isdisjoint(values.get(x) for x in node.operands):
                results = self.builder.items(self.builder.apply(node.callee, *arguments, type=node.type))
            elif isinstance(node.callee, Graph) and not node.callee.recursive:
                results = self.graph(node.callee, arguments)
            else:
                found = self.by_rule(node, arguments, values) or self.by_scan(node, values)
                results = list(found) if isinstance(found, tuple | list) else [found]
                self.varying.update(filter(None, results))
            values[node] = results if isinstance(node.type, tuple) else results[0]
        return [values.get(x, x) for x in graph.results]

    def whole(self, node: Node, layout: Layout | None = None) -> Node:
        """With the batch's dimension whether it varies or not, and if asked with each example in a layout."""
        if node not in self.varying:
            node = expand(self.builder, lambda x: x.expand(self.size, *x.shape), node)
        return self.builder.conformed(node, _stacked(layout, self.size)) if layout else node

    def by_rule(self, node: Apply, arguments: tuple[Any, ...], values: dict[Node, Any]) -> Any:
        name, op, size = node.name, node.callee, self.size
        varies = [isinstance(x, Node) and x in self.varying for x in arguments]

        def traced(function: Callable[..., Any], *given: Any) -> Any:
            return expand(self.builder, function, *given)

        if node.is_view:
            root = root_of(node)
            if root.type.dtype is not node.type.dtype or may_overlap(root.type):
                return None
            window, shift = _stacked(node.type, size, root.type.span), start_of(node) // node.type.dtype.itemsize
            return self.builder.apply(restride, self.whole(values[root], root.type), window, shift)
        if op is UPDATE and arguments[2].dtype is node.type.dtype:
            base, value, window, shift = arguments
            value = traced(lambda x: _aligned(x, window.ndim), value) if varies[1] else value
            return self.builder.apply(
                UPDATE, self.whole(base, node.type), value, _stacked(window, size, node.type.span), shift
            )
        if name in FORMULAS:
            common = common_dtype(map(layout_of, node.arguments))

            def lifted(x: Tensor) -> Tensor:  # a 0-d tensor has less say in the dtype than a batch of them
                return _aligned(x.to(common) if x.ndim == 1 and x.dtype.category else x, node.type.ndim)

            return traced(
                lambda *xs: op(*(lifted(x) if on else x for x, on in zip(xs, varies, strict=True))), *arguments
            )
        if name in ("convert", "filled"):
            shape, dtype = (size, *node.type.shape), node.type.dtype
            return traced(lambda x: _aligned(x, node.type.ndim).expand(shape).to(dtype), arguments[0])
        if name in ("sum", "amax", "amin") and node.operands[0].type.ndim:
            dims = tuple(dim + 1 for dim in reduced_dims(name, arguments[1], node.operands[0].type.ndim))
            return self.builder.apply(op, arguments[0], dims, *arguments[2:])
        if name == "cat" and len({part.type.ndim for part in node.operands}) == 1:
            return self.builder.apply(cat, tuple(map(self.whole, arguments[0])), arguments[1] % node.type.ndim + 1)
        if name == "take" and varies[:2] == [False, True]:
            return traced(lambda table, index, dim, _: op(table, index, dim).movedim(dim, 0), *arguments)
        if name == "gather" and node.type.ndim:
            return self.builder.apply(
                op, self.whole(arguments[0]), arguments[1] % node.type.ndim + 1, self.whole(arguments[2])
            )
        if name == "matmul":
            return traced(lambda *xs: self.product(node, varies, *xs), *arguments)
        rows = _ROW_WISE.get(name, ())
        if rows and node.operands[0].type.ndim and not any(on for place, on in enumerate(varies) if place not in rows):
            return traced(
                lambda *xs: self.row_wise(node, rows, xs),
                *(self.whole(x) if place in rows else x for place, x in enumerate(arguments)),
            )
        return None

    def product(
        self, node: Apply, varies: list[bool], left: Tensor, right: Tensor, precision: Any, dtype: Any
    ) -> Tensor:
        ranks = [operand.type.ndim for operand in node.operands]
        left, right = left.unsqueeze(-2) if ranks[0] == 1 else left, right.unsqueeze(-1) if ranks[1] == 1 else right
        left, right = (_aligned(x, max(2, *ranks)) if on else x for x, on in zip((left, right), varies, strict=False))
        return matmul(left, right, precision=precision, dtype=dtype).reshape(self.size, *node.type.shape)

    def row_wise(self, node: Apply, rows: Sequence[int], arguments: Sequence[Any]) -> Any:
        merges = any(node.arguments[place].type.ndim > 1 for place in rows)
        result = node.callee.apply(
            [x.flatten(0, 1) if merges and place in rows else x for place, x in enumerate(arguments)]
        )
        pairs = zip(result, node.type, strict=True) if isinstance(node.type, tuple) else [(result, node.type)]
        return tuple(layout and x.reshape(self.size, *layout.shape) for x, layout in pairs)

    def by_scan(self, node: Apply, values: dict[Node, Any]) -> list[Any]:
        inner, operands = Builder(), {x: values.get(x, x) for x in node.operands}
        inner.location = node.location
        sliced = {x: Parameter("x", plain_layout(x.type)) for x, new in operands.items() if new in self.varying}
        fixed = {x: Parameter("shared", x.type, True) for x in operands if x not in sliced}
        arguments = substituted(node.arguments, lambda x: fixed.get(x) or inner.conformed(sliced[x], x.type))
        results = inner.items(inner.apply(node.callee, *arguments, type=node.type))
        plain = [inner.conformed(x, plain_layout(x.type)) for x in results if x]
        body = Graph(node.name, [*sliced.values(), *fixed.values()], plain)
        batches = tuple(self.builder.conformed(operands[x], plain_layout(operands[x].type)) for x in sliced)
        stacked = iter(
            self.builder.items(self.builder.apply(SCAN, body, (), batches, tuple(map(operands.get, fixed)), False))
        )
        return [result and next(stacked) for result in results]


def batched(graph: Graph, varies: Sequence[bool], size: int) -> Graph:
    """All of its results have the batch's dimension."""
    batcher = _Batcher(size)
    parameters = [
        Parameter(x.name, plain_layout(_stacked(x.type, size)) if on else x.type, x.free)
        for x, on in zip(graph.parameters, varies, strict=True)
    ]
    batcher.varying.update(x for x, on in zip(parameters, varies, strict=True) if on)
    results = [batcher.whole(result) for result in batcher.graph(graph, parameters)]
    return Graph(graph.name, parameters, [batcher.builder.conformed(x, plain_layout(x.type)) for x in results])
