"""The functional graph, in A-normal form: parameters, constants, and applications whose input 0 is the callee.

Nodes never change, and a node's type is its layout, strides included. An op that writes to an operand is applied as if
to a copy, and the new value of that operand follows its other results. Graphs are closed: what a function closes over
is passed after its own parameters.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from .. import _dtypes, _native, cpu
from .._native import Layout
from .._op import Op, Role
from .._ops.copies import convert, move
from .._ops.views import expand, restride
from .._plans import Kernel, Library, View
from .._shapes import lies_as, like, may_overlap
from .._tensor import Tensor


class Primitive:
    """A callee that only graphs have."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        PRIMITIVES[name] = self


PRIMITIVES: dict[str, Primitive] = {}

ITEM = Primitive("item")  # (results, index)
UPDATE = Primitive("update")  # (base, value, window, shift): the base with a view of it, as in `restride`, replaced
COND = Primitive("cond")  # (flag, if_true, if_false, operands)
WHILE = Primitive("while_loop")  # (body, state, fixed): runs for as long as the first of the state is true
SCAN = Primitive("scan")  # (body, state, sliced, fixed, reverse): gives the state, then the other results stacked
FUSED = Primitive("fused")  # (region, operands): a graph that runs as one loop


class Location(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


_serials = itertools.count()


class Node:
    __slots__ = ("serial", "type")

    name: str
    serial: int  # greater than those of its operands
    type: Any  # a layout; for several results, a tuple of layouts and None
    operands: Sequence[Node] = ()

    def __init__(self, type: Any) -> None:
        self.type = type
        self.serial = next(_serials)


class Parameter(Node):
    __slots__ = ("free", "name")

    def __init__(self, name: str, type: Layout, free: bool = False) -> None:
        super().__init__(type)
        self.name = name
        self.free = free  # closed over, not passed by the caller


class Constant(Node):
    __slots__ = ("name", "value")

    def __init__(self, value: Tensor, name: str = "") -> None:
        super().__init__(value._layout)
        self.name = name
        self.value = value


class Apply(Node):
    """Its arguments are nodes, tuples of nodes, graphs, numbers and attributes."""

    __slots__ = ("arguments", "callee", "location", "name", "operands", "plan", "scope")
    __match_args__ = ("name", "arguments")

    def __init__(self, callee: Any, arguments: tuple[Any, ...], type: Any = None) -> None:
        """`type` is needed only for an op whose rule leaves it to the data."""
        self.callee, self.name, self.arguments = callee, callee.__name__, arguments
        self.operands = nodes_in(arguments)
        self.plan, inferred = infer(callee, arguments)
        self.location: Location | None = None
        self.scope: Any = None
        super().__init__(type if inferred is None else inferred)

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self.callee, *self.arguments

    @property
    def is_view(self) -> bool:
        return type(self.plan) is View

    @property
    def graphs(self) -> list[Graph]:
        return [] if isinstance(self.callee, Op) else [x for x in self.inputs if isinstance(x, Graph)]

    def with_arguments(self, arguments: tuple[Any, ...], callee: Any = None) -> Apply:
        node = Apply(callee or self.callee, arguments, self.type)
        node.location = self.location
        return node


class Graph:
    """A function. `str(graph)` is its text; `dot()` and `svg()` draw it."""

    def __init__(self, name: str, parameters: Sequence[Parameter], results: Sequence[Node] = ()) -> None:
        self.__name__ = self.name = name
        self.recursive = False
        self.define(parameters, results)

    def define(self, parameters: Sequence[Parameter], results: Sequence[Node]) -> None:
        """A recursive graph is first declared, with results that only have the right types, and then defined."""
        self.parameters, self.results = list(parameters), list(results)
        self.body = [node for node in cone(results) if isinstance(node, Apply)]

    def declared_again(self) -> Graph:
        """A graph of the same name and types, for a pass to define."""
        graph = Graph(self.name, self.parameters, [Node(result.type) for result in self.results])
        graph.recursive = self.recursive
        return graph

    def family(self) -> list[Graph]:
        """This graph and all that it reaches."""
        found, seen = [self], {self}
        for graph in found:
            for node in graph.body:
                found += [other for other in dict.fromkeys(node.graphs) if other not in seen]
                seen.update(node.graphs)
        return found

    def __str__(self) -> str:
        from .text import text

        return text(self)

    __repr__ = __str__

    def dot(self) -> str:
        from .picture import draw

        return draw(self).string()

    def svg(self) -> str:
        from .._drawing import svg
        from .picture import draw

        return svg(draw(self))

    _repr_svg_ = svg


def nodes_in(arguments: Iterable[Any]) -> list[Node]:
    nodes = []
    for argument in arguments:
        if isinstance(argument, Node):
            nodes.append(argument)
        elif type(argument) is tuple and argument and isinstance(argument[0], Node):
            nodes += argument
    return nodes


def substituted(arguments: Iterable[Any], value_of: Callable[[Node], Any]) -> tuple[Any, ...]:
    return tuple(
        [
            value_of(x)
            if isinstance(x, Node)
            else tuple(map(value_of, x))
            if type(x) is tuple and x and isinstance(x[0], Node)
            else x
            for x in arguments
        ]
    )


def cone(results: Iterable[Node], boundary: Iterable[Node] = ()) -> list[Node]:
    """What the results are computed from, in an order to compute it, back to but without the boundary."""
    seen, found, waiting = set(boundary), [], list(results)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            found.append(node)
            waiting += node.operands
    return sorted(found, key=attrgetter("serial"))


def cut(name: str, inputs: dict[Node, Parameter], results: Sequence[Node]) -> Graph:
    """The part of a graph between some of its nodes, each of which a parameter replaces, and some later ones."""
    copies: dict[Node, Node] = dict(inputs)
    for node in cone(results, inputs):
        is_apply = isinstance(node, Apply)
        copies[node] = node.with_arguments(substituted(node.arguments, copies.__getitem__)) if is_apply else node  # type: ignore[attr-defined]
    return Graph(name, list(inputs.values()), [copies[result] for result in results])


def root_of(node: Node) -> Node:
    """The node whose memory a view shows."""
    while isinstance(node, Apply) and node.is_view:
        node = node.operands[0]
    return node


def start_of(node: Node) -> int:
    """In bytes, from the first element of its root."""
    start = 0
    while isinstance(node, Apply) and node.is_view:
        start, node = start + node.plan.shift * node.type.dtype.itemsize, node.operands[0]
    return start


def users_in(graph: Graph) -> dict[Node, list[Any]]:
    """A result has None among its users."""
    users: dict[Node, list[Any]] = {}
    for node in graph.body:
        for operand in node.operands:
            users.setdefault(operand, []).append(node)
    for result in graph.results:
        users.setdefault(result, []).append(None)
    return users


# Types

_NUMBERS = {bool: _dtypes.bool, int: _dtypes.int64, float: _dtypes.float64, complex: _dtypes.complex128}
_KNOWN_PLANS = 1 << 14
_plans: dict[Any, tuple[Any, Any]] = {}


def layout_of(operand: Any) -> Any:
    """Of a node, a number or None."""
    if isinstance(operand, Node):
        return operand.type
    return None if operand is None else _native.number_layout(_NUMBERS[type(operand)].code)


def flat_operands(op: Op, arguments: Sequence[Any]) -> Iterator[tuple[Any, bool]]:
    """The operands as a kernel counts them, and whether each is written."""
    for parameter, argument in zip(op.parameters, arguments, strict=True):
        if parameter.role is Role.TENSORS:
            yield from ((item, parameter.mutated) for item in argument)
        elif parameter.role < Role.TENSORS:
            yield argument, parameter.mutated


def key_of(value: Any, of_node: Callable[[Node], Any]) -> Any:
    """Hashable, and unlike `==` it tells 1 from 1.0 and 0.0 from -0.0."""
    if isinstance(value, Node):
        return of_node(value)
    if isinstance(value, tuple):
        return tuple([key_of(item, of_node) for item in value])
    return (repr(value),) if isinstance(value, float | bool | complex | slice) else value


def infer(callee: Any, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
    """The plan of an application, if its callee is an op, and its type."""
    if not isinstance(callee, Op):
        return None, _primitive_type(callee, arguments)
    seen = [
        (list(map(layout_of, argument)) if role is Role.TENSORS else layout_of(argument))
        if role < Role.ATTRIBUTE
        else argument
        for (_, role, _, _), argument in zip(callee.parameters, arguments, strict=True)
    ]
    key = (
        callee,
        cpu.get_instruction_set(),
        *[x if type(x) is Layout else tuple(x) if type(x) is list else key_of(x, id) for x in seen],
    )
    if key not in _plans:
        if len(_plans) >= _KNOWN_PLANS:
            _plans.clear()
        plan = callee.rule(*seen)
        _plans[key] = plan, _planned_type(callee, plan, seen)
    return _plans[key]


def _planned_type(op: Op, plan: Any, seen: Sequence[Any]) -> Any:
    operands = list(flat_operands(op, seen))
    if isinstance(plan, View):
        return plan.layout.on(operands[0][0].device)
    if plan is None or (isinstance(plan, Library) and not plan.outputs):
        return None
    fresh = [output for output in plan.outputs if not isinstance(output, int)]
    if isinstance(plan, Kernel) or not plan.across:
        device = max((layout.device for layout in (*fresh, *(x for x, _ in operands)) if layout), default=0)
        fresh = [layout and layout.on(device) for layout in fresh]
    types = (*fresh, *(layout for layout, written in operands if written))
    return types[0] if len(types) == 1 else types


def _primitive_type(callee: Any, arguments: tuple[Any, ...]) -> Any:
    if callee is ITEM:
        return arguments[0].type[arguments[1]]
    if callee is UPDATE:
        return arguments[0].type
    graph = callee if isinstance(callee, Graph) else arguments[1 if callee is COND else 0]
    types = [result.type for result in graph.results]
    if callee is SCAN:
        carried, length = len(arguments[1]), arguments[2][0].type.shape[0]
        types[carried:] = [Layout((length, *x.shape), x.dtype).on(x.device) for x in types[carried:]]
    return types[0] if len(types) == 1 else tuple(types)


def plain_layout(layout: Layout) -> Layout:
    return Layout(layout.shape, layout.dtype).on(layout.device)


# Building


class Builder:
    """Makes applications, each with the location and scope that are current."""

    def __init__(self) -> None:
        self.location: Location | None = None
        self.scope: Any = None

    def apply(self, callee: Any, *arguments: Any, type: Any = None) -> Node:
        node = Apply(callee, arguments, type)
        node.location, node.scope = self.location, self.scope
        return node

    def items(self, node: Node) -> list[Any]:
        if not isinstance(node.type, tuple):
            return [node]
        return [layout and self.apply(ITEM, node, index) for index, layout in enumerate(node.type)]

    def dense(self, node: Node) -> Node:
        return node if node.type.dense else self.conformed(node, like(node.type).on(node.type.device))

    def conformed(self, node: Node, layout: Layout) -> Node:
        """The value of a node, broadcast and cast, in exactly this layout."""
        if node.type.device != layout.device:
            node = self.apply(move, node, layout.device, False)
        if node.type.shape != layout.shape:
            node = self.apply(expand, node, tuple(layout.shape))
        if node.type is layout:
            return node
        if node.type.dtype is layout.dtype and lies_as(node.type, layout) and not may_overlap(layout):
            return self.apply(restride, node, layout, 0)
        return self.apply(convert, node, layout.dtype, layout.strides)
