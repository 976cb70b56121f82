"""What holds of any traced graph, and so is tested only of one that comes from a file. The verifier does the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._native import Layout
from .._op import Op, Role
from .._tensor import Tensor
from .graph import COND, ITEM, SCAN, UPDATE, WHILE, Apply, Graph, Node, Primitive, root_of, start_of
from .memory import bytes_of

Test = Callable[[Any], bool]


def _is(*types: type) -> Test:
    return lambda value: type(value) in types


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Node) and isinstance(value.type, Layout)


def _are_tensors(value: Any) -> bool:
    return isinstance(value, tuple) and all(map(_is_tensor, value))


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_attribute(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_attribute, value))
    return not isinstance(value, Node | Graph | Op | Primitive)


_BY_ROLE: dict[Role, Test] = {
    Role.TENSOR: _is_tensor,
    Role.OPTIONAL_TENSOR: lambda value: value is None or _is_tensor(value),
    Role.OPERAND: lambda value: _is_tensor(value) or _is(bool, int, float, complex)(value),
    Role.TENSORS: _are_tensors,
    Role.ATTRIBUTE: _is_attribute,
    Role.OPAQUE: lambda value: False,
}
_BY_PRIMITIVE: dict[Any, Sequence[Test]] = {
    ITEM: (lambda value: isinstance(value, Apply) and isinstance(value.type, tuple), _is_count),
    UPDATE: (_is_tensor, _is_tensor, _is(Layout), _is_count),
    COND: (_is_tensor, _is(Graph), _is(Graph), _are_tensors),
    WHILE: (_is(Graph), _are_tensors, _are_tensors),
    SCAN: (_is(Graph), _are_tensors, _are_tensors, _are_tensors, _is(bool)),
}


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def check_arguments(callee: Any, arguments: Sequence[Any]) -> None:
    """As the dispatcher does before a rule sees them."""
    tests: Sequence[Test]
    if isinstance(callee, Op):
        tests = [_BY_ROLE[parameter.role] for parameter in callee.parameters]
    elif isinstance(callee, Graph):
        require(callee.recursive, f"{callee.name} should have been inlined")  # now, that could take exponential time
        tests = [_is_tensor] * len(callee.parameters)
    else:
        require(isinstance(callee, Primitive) and callee in _BY_PRIMITIVE, "it calls what cannot be called")
        tests = _BY_PRIMITIVE[callee]
    fit = len(tests) == len(arguments) and all(test(x) for test, x in zip(tests, arguments, strict=True))
    require(fit, f"{callee.__name__} is given the wrong kinds of argument")


def check_application(node: Apply, stored_type: Any) -> None:
    planned = node.plan is not None or not isinstance(node.callee, Op)
    require(planned and node.type == stored_type, f"{node.name} does not give the type that the file says")
    if node.is_view and node.type.span:
        room = bytes_of(root_of(node).type) - bytes_of(node.type)
        require(not node.plan.after and 0 <= start_of(node) <= room, f"{node.name} reaches outside its operand")
    if node.callee is WHILE:
        require(len(node.arguments[0].results) == len(node.arguments[1]), "a loop gives more than its state")


def check_ends(graph: Graph) -> None:
    require(_are_tensors((*graph.parameters, *graph.results)), f"{graph.name} takes or gives what is no tensor")


def check_state(graph: Graph, state: Sequence[Tensor], written: Sequence[Any]) -> None:
    """The state is the last parameters, and the last results replace the `written` ones."""
    types, stores = [x.type for x in graph.parameters], graph.results[len(graph.results) - len(written) :]
    require([x._layout for x in state] == types[len(types) - len(state) :], "its state does not fit its parameters")
    distinct = all(map(_is_count, written)) and len(set(written)) == len(written)
    require(distinct and [types[x] for x in written] == [x.type for x in stores], "its writes do not fit its inputs")
