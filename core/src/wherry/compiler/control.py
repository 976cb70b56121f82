"""Branches and loops that depend on tensors. Outside a trace they are plain Python."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .._creation import as_tensor, zeros_like
from .._modes import is_grad_enabled
from .._native import Layout
from .._ops.joins import stack
from .._tensor import Tensor
from .bodies import Body, Gradients, results
from .graph import COND, SCAN, WHILE, Graph, Parameter, plain_layout
from .text import type_text
from .tracer import Trace, current_trace, refusal
from .trees import Structure, flatten, mapped, paths, unflatten


class UnknownResult(Exception):
    """A function called itself before the types of its results were known."""


def _tensors(value: Any) -> tuple[list[Any], Structure | None]:
    leaves, structure = flatten(value)
    return [leaf if leaf is None else as_tensor(leaf) for leaf in leaves], structure


def _name(function: Any, otherwise: str) -> str:
    name = getattr(function, "__name__", "<")
    return otherwise if name.startswith("<") else name


def _types(tensors: Sequence[Any]) -> list[Any]:
    return [x if x is None else plain_layout(x._layout) for x in tensors]


def _require_alike(problem: str, first: tuple[Sequence[Any], Any], second: tuple[Sequence[Any], Any]) -> None:
    if first[1] != second[1] or _types(first[0]) != _types(second[0]):
        shown = [unflatten(tree, (x and type_text(x) for x in _types(leaves))) for leaves, tree in (first, second)]
        raise refusal(f"{problem}, got {shown[0]} and {shown[1]}".replace("'", ""))


def _flag(name: str, value: Any) -> Tensor:
    flag = as_tensor(value)
    if flag.numel() != 1:
        raise RuntimeError(f"{name}: the condition must be one value, got a tensor of shape {tuple(flag.shape)}")
    return flag.detach().bool().reshape(())


def _write_back(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    trace = current_trace()
    for tensor, value in zip(tensors, values, strict=True):
        trace.write(tensor, trace.node(value))


def _or_zeros(gradients: Gradients, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [zeros_like(x) if grad is None else grad for grad, x in zip(gradients, tensors, strict=True)]


def closed(name: str, function: Callable[[], Any], closure: Sequence[Tensor] = ()) -> tuple[Body, Structure | None]:
    """Traces a function of no arguments. Its first inputs are `closure`, whether or not it uses them."""
    trace = Trace(current_trace())
    for tensor in closure:
        trace.buffer(tensor)
    with trace.active():
        outputs, structure = _tensors(function())
        body = Body(name, trace, outputs, [], 0)
    body.inputs = list(trace.inputs)
    return body, structure


# cond


def cond(pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Any = ()) -> Any:
    """`if_true(*operands)` if the one element of `pred` is true, and otherwise `if_false(*operands)`.

    Both must return the same structure, shapes and dtypes. Only the chosen one runs.
    """
    operands = operands if isinstance(operands, tuple | list) else (operands,)
    if current_trace() is None or not isinstance(pred, Tensor):
        return (if_true if _flag("cond", pred) else if_false)(*operands)
    flag = _flag("cond", pred)
    try:
        first, structure = closed(_name(if_true, "if_true"), lambda: if_true(*operands))
    except UnknownResult:
        return mapped(as_tensor, if_false(*operands))
    try:
        second, other = closed(_name(if_false, "if_false"), lambda: if_false(*operands), first.closure)
    except UnknownResult:
        return mapped(as_tensor, if_true(*operands))
    _require_alike(
        "cond: both branches must return the same types", (first.outputs, structure), (second.outputs, other)
    )
    tensors, branches = second.closure, (first, second)
    for tensor in tensors:
        first.trace.buffer(tensor)
    first.inputs = list(first.trace.inputs)
    for branch in branches:
        branch.require_separate_writes()
    written = sorted({*first.written(), *second.written()})
    present = [index for index, output in enumerate(first.outputs) if output is not None]
    trace = current_trace()
    trace.locate()
    node = trace.builder.apply(COND, trace.node(flag), *(b.graph(written) for b in branches), second.operands(tensors))

    def derivative(saved: list[Tensor], grads: Gradients, _: Any) -> Gradients:
        *inputs, flag = saved
        by_output = dict(zip(present, grads, strict=False))

        def backward(branch: Body) -> Any:
            found = branch.gradients(inputs, [by_output.get(index) for index in range(len(branch.outputs))])
            return [_or_zeros([g], [x])[0] if x.requires_grad else None for g, x in zip(found, inputs, strict=True)]

        return [*cond(flag, lambda: backward(first), lambda: backward(second)), None]

    differentiable = [first.differentiable[index] or second.differentiable[index] for index in present]
    outputs = results(node, [*tensors, flag], differentiable, derivative)
    _write_back([tensors[index] for index in written], outputs[len(present) :])
    values = iter(outputs)
    return unflatten(structure, (x if x is None else next(values) for x in first.outputs))


# Loops


def _with_state(function: Callable[..., Any], state: Any) -> Any:
    """A tuple is unpacked for a function that has a parameter for each of its items."""
    if type(state) in (tuple, list) and len(state) > 1:
        try:
            inspect.signature(function).bind(state)
        except TypeError:
            return function(*state)
    return function(state)


def _parameters(trace: Trace, name: str, tree: Any, layouts: Sequence[Layout], grads: Sequence[bool]) -> list[Tensor]:
    return [trace.parameter(*parts) for parts in zip(paths(name, tree), layouts, grads, strict=True)]


class _Loop:
    """A traced body whose explicit inputs start with the state, and whose outputs do too.

    What it writes to is carried from turn to turn behind that state.
    """

    def __init__(self, name: str, trace: Trace, outputs: Sequence[Tensor], carried: int, explicit: int) -> None:
        self.body = Body(name, trace, outputs, [], explicit)
        self.body.inputs = list(trace.inputs)
        self.body.require_separate_writes()
        self.carried, self.written = carried, self.body.written()
        if self.written and self.written[0] < explicit:
            raise refusal("a loop's body cannot write to the slices that it is given; clone them")
        self.state = [*range(carried), *self.written]
        self.sliced = list(range(carried, explicit))
        self.fixed = [index for index in range(explicit, len(trace.inputs)) if index not in self.written]

    def graph(self, keep_states: bool = False) -> Graph:
        plain, outputs = self.body.graph(self.written), len(self.body.outputs)
        parameters: list[Parameter] = [plain.parameters[index] for index in (*self.state, *self.sliced, *self.fixed)]
        values = [*plain.results[: self.carried], *plain.results[outputs:], *plain.results[self.carried : outputs]]
        kept = [self.body.trace.builder.conformed(x, plain_layout(x.type)) for x in parameters[: len(self.state)]]
        return Graph(plain.name, parameters, values + kept * keep_states)

    def operands(self, tensors: Sequence[Tensor]) -> list[tuple[Any, ...]]:
        trace = current_trace()
        trace.locate()
        wanted = [input.parameter.type for input in self.body.inputs]
        for index in self.sliced:
            wanted[index] = plain_layout(tensors[index]._layout)
        nodes = [trace.builder.conformed(trace.node(x), layout) for x, layout in zip(tensors, wanted, strict=True)]
        return [tuple(nodes[index] for index in part) for part in (self.state, self.sliced, self.fixed)]


def while_loop(keep_going: Callable[..., Any], body: Callable[..., Any], state: Any) -> Any:
    """Replaces `state` by `body(state)` for as long as `keep_going(state)`. Its shapes and dtypes cannot change."""
    leaves, structure = _tensors(state)
    state = unflatten(structure, [leaf.clone() for leaf in leaves])
    if current_trace() is None:
        while _flag("while_loop", _with_state(keep_going, state)):
            state = unflatten(structure, _tensors(_with_state(body, state))[0])
        return state
    initial = [_flag("while_loop", _with_state(keep_going, state)), *flatten(state)[0]]
    trace = Trace(current_trace())
    trace.parameter("going", initial[0]._layout)
    inner = _parameters(trace, "state", structure, _types(leaves), [False] * len(leaves))
    with trace.active():
        following, other = _tensors(_with_state(body, unflatten(structure, [x.clone() for x in inner])))
        other = structure if other and structure and other[1:] == structure[1:] else other
        _require_alike("while_loop: the body must keep the types of the state", (leaves, structure), (following, other))
        flag = _flag("while_loop", _with_state(keep_going, unflatten(structure, following)))
        loop = _Loop(_name(body, "body"), trace, [flag, *following], len(initial), len(initial))
    tensors = [*initial, *loop.body.closure]
    carried, _, fixed = loop.operands(tensors)
    node = current_trace().builder.apply(WHILE, loop.graph(), carried, fixed)

    def derivative(*_: Any) -> Gradients:
        raise refusal("a compiled while_loop has no gradient, since the number of its turns is unknown; use scan")

    outputs = results(node, tensors, [x.is_floating_point() for x in initial], derivative)
    _write_back([tensors[index] for index in loop.written], outputs[len(initial) :])
    return unflatten(structure, outputs[1 : len(initial)])


def scan(step: Callable[[Any, Any], Any], state: Any, xs: Any, *, reverse: bool = False) -> tuple[Any, Any]:
    """Calls `state, y = step(state, x)` for each slice `x` of `xs`. Returns the last state and the stacked `y`."""
    (leaves, structure), (sequences, slicing) = _tensors(state), _tensors(xs)
    if len(lengths := {x.shape[0] if x.ndim else None for x in sequences}) != 1 or not (length := lengths.pop()):
        shapes = [tuple(x.shape) for x in sequences]
        raise RuntimeError(f"scan: xs must be tensors of one length, which is not 0, got the shapes {shapes}")
    initial = [leaf for leaf in leaves if leaf is not None]

    def as_state(tensors: Sequence[Tensor]) -> Any:
        values = iter(tensors)
        return unflatten(structure, (x if x is None else next(values) for x in leaves))

    if current_trace() is None:
        state, turns = as_state([x.clone() for x in initial]), []
        for index in range(length)[:: -1 if reverse else 1]:
            state, y = step(state, unflatten(slicing, [x[index] for x in sequences]))
            ys, stacking = _tensors(mapped(lambda x: x.clone() if isinstance(x, Tensor) else x, y))
            turns.append(ys)
        columns = zip(*turns[:: -1 if reverse else 1], strict=True)
        return state, unflatten(stacking, (None if column[0] is None else stack(column) for column in columns))

    trace, recording = Trace(current_trace()), is_grad_enabled()
    names = [name for name, leaf in zip(paths("state", structure), leaves, strict=True) if leaf is not None]
    inner = [
        trace.parameter(name, plain_layout(x._layout), recording and x.is_floating_point())
        for name, x in zip(names, initial, strict=True)
    ]
    layouts = [Layout(x.shape[1:], x.dtype).on(x._layout.device) for x in sequences]
    slices = _parameters(trace, "x", slicing, layouts, [recording and x.requires_grad for x in sequences])
    with trace.active():
        state, y = step(as_state([x.clone() for x in inner]), unflatten(slicing, slices))
        following, (ys, stacking) = _tensors(state), _tensors(y)
        _require_alike("scan: the step must keep the types of the state", (leaves, structure), following)
        produced = [x for x in (*following[0], *ys) if x is not None]
        loop = _Loop(_name(step, "step"), trace, produced, len(initial), len(initial) + len(sequences))
    outputs = _apply_scan(loop, [*initial, *sequences, *loop.body.closure], reverse)
    stacked = iter(outputs[len(loop.state) :])
    return as_state(outputs), unflatten(stacking, (y if y is None else next(stacked) for y in ys))


def _apply_scan(loop: _Loop, tensors: list[Tensor], reverse: bool) -> list[Tensor]:
    """The results are the state, the stacked outputs and, for the derivative, the state at the start of each turn."""
    body, carried, states = loop.body, loop.carried, len(loop.state)
    stacked = len(body.outputs) - carried
    recording = is_grad_enabled() and any(x.requires_grad for x in tensors)
    node = current_trace().builder.apply(SCAN, loop.graph(recording), *loop.operands(tensors), reverse)
    moving = [input.tensor.requires_grad for input in body.inputs]

    def derivative(saved: list[Tensor], grads: Gradients, again: Callable[[], list[Tensor]]) -> Gradients:
        history = again()[states + stacked :]
        summed = [index for index in range(body.explicit, len(saved)) if moving[index]]
        later = dict(enumerate(grads[states:]))

        def turn(totals: dict[int, Tensor], slices: Any) -> Any:
            values, incoming = slices
            inputs = [values.get(index, tensor) for index, tensor in enumerate(saved)]
            seeds = [*map(totals.get, range(carried)), *map(incoming.get, range(stacked))]
            found = body.gradients(inputs, seeds)
            following = {}
            for index, total in totals.items():
                terms = [found[index], total if index >= carried else incoming.get(stacked + index)]
                terms = [term for term in terms if term is not None]
                following[index] = sum(terms[1:], terms[0]) if terms else zeros_like(total)
            return following, {index: found[index] for index in loop.sliced}

        start = {index: _or_zeros([grads[index]], [saved[index]])[0] for index in range(carried) if moving[index]}
        start |= {index: zeros_like(saved[index]) for index in summed}
        values = dict(zip(loop.state, history, strict=True)) | {index: saved[index] for index in loop.sliced}
        incoming = {index: grad for index, grad in later.items() if grad is not None}
        totals, by_slice = scan(turn, start, (values, incoming), reverse=not reverse)
        return [(totals | by_slice).get(index) for index in range(len(saved))]

    differentiable = [
        *moving[:carried],
        *[False] * len(loop.written),
        *body.differentiable[carried:],
        *moving[:carried],
    ]
    outputs = results(node, tensors, differentiable, derivative)
    _write_back([tensors[index] for index in loop.written], outputs[carried:states])
    return outputs


# Recursion


class Recursion:
    """A function that calls itself from a branch. The types of its results are those of its other branch."""

    def __init__(
        self, name: str, function: Callable[..., Any], layouts: Sequence[Layout], names: Sequence[str]
    ) -> None:
        self.graph: Graph | None = None
        self.name, self.function, self.layouts, self.names = name, function, layouts, names
        self.closure: list[Tensor] = []
        self.written: list[int] = []

    def define(self) -> None:
        """Traces the function until it meets nothing that the calls inside it were not given."""
        running = dict(current_trace().calls)
        while True:
            trace = Trace(current_trace())
            trace.calls = dict(running)  # a function that calls this one back is traced again with it
            inner = [trace.parameter(*parts) for parts in zip(self.names, self.layouts, strict=True)]
            for tensor in self.closure:
                trace.buffer(tensor)
            with trace.active():
                outputs, self.structure = _tensors(self.function(*inner))
                body = Body(self.name, trace, outputs, [], len(inner))
            body.inputs = list(trace.inputs)
            body.require_separate_writes()
            written = sorted({*self.written, *body.written()})
            graph = body.graph(written)
            if self.graph and (len(body.closure), written) == (len(self.closure), self.written):
                return self.graph.define(graph.parameters, graph.results)
            self.graph, self.closure, self.written, graph.recursive = graph, body.closure, written, True

    def __call__(self, arguments: Sequence[Tensor]) -> Any:
        if self.graph is None:
            raise UnknownResult(f"{self.name} calls itself whichever way its branches go")
        trace, tensors = current_trace(), [*arguments, *self.closure]
        trace.locate()
        pairs = zip(tensors, self.graph.parameters, strict=True)
        node = trace.builder.apply(self.graph, *(trace.builder.conformed(trace.node(x), p.type) for x, p in pairs))
        count = len(self.graph.results) - len(self.written)

        def derivative(*_: Any) -> Gradients:
            raise refusal(f"{self.name} is recursive, and so has no gradient when it is compiled; use scan")

        outputs = results(
            node, tensors, [x.type.dtype.is_floating_point for x in self.graph.results[:count]], derivative
        )
        _write_back([tensors[index] for index in self.written], outputs[count:])
        return unflatten(self.structure, outputs)
