"""The trace of a call from Python, and what it takes to repeat that call: where its inputs are found, which Python
state it relies on, and which it replaces."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _dtypes, _native
from .._modes import tracing
from .._native import Layout
from .._tensor import Tensor
from ..nn.module import Module
from .bodies import Body
from .graph import Graph, Node, Parameter
from .state import MISSING, Place, State, memory_owner
from .tracer import Buffer, Input, Trace, TraceError, is_placeholder, refusal
from .trees import flatten

# The same order as in native/dispatch/compiled.cpp.
Found = enum.IntEnum("Found", ["ARGUMENT", "HELD", "PLACE", "GRAD", "NUMBER"], start=0)

_RETURNABLE = int | float | complex | str | None | _dtypes.dtype | _dtypes.device | _dtypes.Size | np.generic


class Source(NamedTuple):
    """Where a call finds one input, and what it must be like."""

    found: Found
    holder: Any  # the argument's position, the tensor, a place's holder, or the number of the input whose .grad it is
    key: Any
    layout: Layout | None  # None if there must be no tensor
    requires_grad: bool = False
    is_leaf: bool = True
    written: bool | None = None  # None if the graph does not use its memory


class Store(NamedTuple):
    """An assignment that each call repeats."""

    place: Place  # a holder that is an int stands for that input
    output: int | None
    constant: Any = None


def _alias(tensor: Tensor) -> Tensor:
    return _native.TensorBase.__new__(Tensor, tensor)


def _same_memory(first: Tensor, second: Tensor) -> bool:
    return first._layout is second._layout and _native.memory_of(first) == _native.memory_of(second)


class Outermost(Trace):
    def __init__(self, state: State, arguments: Sequence[Any], names: Sequence[str]) -> None:
        super().__init__()
        self.state = state
        self.found: dict[int, tuple[Found, Any, Any]] = {}  # by the id of an input's tensor
        self.actual: dict[int, Tensor] = {}  # the arguments, by the ids of their placeholders
        self.before: dict[tuple[int, str], tuple[Tensor, Any]] = {}  # each .grad and .data that was touched
        self.absent: list[Tensor] = []  # those whose .grad was read and was None
        self.assigned_first: set[int] = set()  # those whose .grad from before the call was never read
        self.followed: dict[tuple[int, str], Any] = {}
        self.groups: list[dict[str, Any]] = []
        self.arguments = list(arguments)
        for position, (name, value) in enumerate(zip(names, arguments, strict=True)):
            if isinstance(value, Tensor):
                if is_placeholder(value):
                    raise refusal("this tensor was made while a function was traced, and has no value here")
                placeholder = self.arguments[position] = self.parameter(name, value._layout, value.requires_grad)
                self.found[id(placeholder)], self.actual[id(placeholder)] = (Found.ARGUMENT, position, None), value

    def name_for(self, tensor: Tensor) -> str:
        known = self.state.tensors.get(id(tensor))
        return known[1] if known and known[1] else super().name_for(tensor)

    def follows(self, array: np.ndarray[Any, Any]) -> bool:
        return id(memory_owner(array)) in self.state.arrays

    def watch(self, state: object) -> None:
        if state in self.state:
            return
        with tracing(None):
            # A module that the function has just made is no state from outside it.
            held = State([("", state)]).tensors.values() if isinstance(state, Module) else ()
            if not any(is_placeholder(tensor) for tensor, _, _ in held):
                self.state.add(type(state).__name__, state)

    def settings(self, group: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        def number(name: str, index: int | None) -> Tensor:
            parameter = Parameter(name, _native.number_layout(_dtypes.float64.code), free=True)
            buffer = Buffer(self.home, parameter)
            tensor = _native.placeholder(parameter.type, buffer)
            self.inputs.append(Input(tensor, parameter, buffer, tensor))
            self.found[id(tensor)] = Found.NUMBER, group, (name, index)
            return tensor

        self.groups.append(group)
        for name in names:
            value, (_, before) = group.get(name), self.state.places.get((id(group), name), (None, MISSING))
            if (id(group), name) not in self.followed and value is before:
                if isinstance(value, int | float):
                    self.followed[id(group), name] = number(name, None)
                elif isinstance(value, tuple) and all(isinstance(item, int | float) for item in value):
                    self.followed[id(group), name] = tuple(number(name, index) for index in range(len(value)))
        return {name: self.followed.get((id(group), name), value) for name, value in group.items()}

    def touch(self, tensor: Tensor, attribute: str, writing: bool) -> None:
        actual = self.actual.get(id(tensor))
        is_local = actual is None and (is_placeholder(tensor) or id(tensor) in self._made)
        if (is_local and (id(tensor), "data") not in self.before) or (id(tensor), attribute) in self.before:
            return
        self.buffer(tensor)
        if attribute == "data":
            self.before[id(tensor), attribute] = tensor, _alias(tensor)
            return
        if actual is not None:
            if not actual.is_leaf:
                raise refusal("backward cannot go on from inside a jitted function into what made its argument")
            tensor.grad = actual.grad
        self.before[id(tensor), attribute] = tensor, tensor.grad
        if writing:
            self.assigned_first.add(id(tensor))
        elif tensor.grad is None:
            self.absent.append(tensor)
        else:
            self.found[id(tensor.grad)] = Found.GRAD, tensor, None
            self.buffer(tensor.grad)


class Recording:
    """One traced call. The results of its graph are the outputs, and then the new values of the written inputs."""

    def __init__(self, name: str, call: Callable[..., Any], roots: Any, arguments: Sequence[Any], names: Any) -> None:
        self.name = name
        self.trace = trace = Outermost(State(roots), arguments, names)
        self.outputs: list[Tensor] = []
        self.stores: list[Store] = []
        self.escaped: list[tuple[Tensor, int]] = []  # placeholders that Python keeps, and their outputs
        self.repeatable = True  # unless it changed Python state in a way that no store repeats
        self._numbers: dict[int, int] = {}
        self._replaced: set[tuple[int, Any]] = set()
        self._cleared: list[
            tuple[Any, Any, Any]
        ] = []  # the trace has dealt with what was there, and must for what comes
        self._unwatched: set[tuple[int, Any]] = set()
        ran: set[int] = set()
        try:
            with trace.active():
                leaves, self.structure = flatten(_native.call_noting_code(lambda: call(trace.arguments), ran))
            self._after = State(trace.state.roots, ran)
            self.returned = [self._output(leaf) for leaf in leaves]
            self.constants = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            self._find_stores()
            self.body = Body(name, trace, self.outputs, [], 0)
            self.body.inputs = list(trace.inputs)
            self.body.explicit = len(trace.inputs)
        except BaseException as error:
            if "a leaf that requires grad" in str(error) and not all(x.is_leaf for x in trace.actual.values()):
                error.add_note("Inside a jitted function each argument counts as a leaf; write to a clone of it.")
            self.forget()
            raise
        finally:
            self._restore()
        self.written = self.body.written()
        self.sources, self.guards = self._requirements()

    def _output(self, value: Any) -> int | None:
        if not isinstance(value, Tensor):
            if not isinstance(value, _RETURNABLE):
                raise TypeError(
                    f"jit: {self.name} must return tensors and plain values, alone or in tuples, lists, dicts and "
                    f"dataclasses, got {type(value).__name__}"
                )
            return None
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.outputs)
            self.outputs.append(value)
        return self._numbers[id(value)]

    def _find_stores(self) -> None:
        trace, state = self.trace, self.trace.state
        groups = {id(group) for group in trace.groups}
        for key, (place, before) in state.places.items():
            if (now := place.get()) is before or (type(now) is type(before) is int and now == before):
                continue
            if isinstance(before, Tensor) and isinstance(now, Tensor) and is_placeholder(now):
                self.stores.append(Store(place, self._output(now)))
                self._replaced.add(key)
            elif place.key == "training":
                self.stores.append(Store(place, None, now))
            elif id(place.holder) in groups or any(isinstance(x, Tensor | Module) for x in (before, now)):
                self.repeatable = False
            else:
                self._unwatched.add(key)  # such as a count of the calls
                self._cleared += [(*place, None)] if now is None else []
        moved = {number for number, attribute in trace.before if attribute == "data"}
        for tensor, _, places in self._after.tensors.values():
            stored = all(place and (id(place.holder), place.key) in self._replaced for place in places)
            if is_placeholder(tensor) and not stored and id(tensor) not in moved:
                self.escaped.append((tensor, self._output(tensor)))  # type: ignore[arg-type]
                self.repeatable = False
        numbers = {id(input.tensor): number for number, input in enumerate(trace.inputs)}
        for (number, attribute), (tensor, before) in trace.before.items():
            if attribute == "grad":
                now, changed = tensor.grad, tensor.grad is not before or number in trace.assigned_first
            else:
                now, changed = _alias(tensor), not _same_memory(tensor, before)
            if changed:
                self.stores.append(Store(Place(numbers[number], attribute), self._output(now)))
        for input in trace.inputs:
            if input.written and input.tensor.grad_fn is not None and input.tensor.grad_fn.__name__ == "overwrite":
                input.tensor.detach_()
                raise TraceError(
                    f"jit: {self.name} writes a value that requires grad into {input.parameter.name}, whose history "
                    "cannot be kept from call to call; write it under no_grad(), or detach it"
                )

    def _restore(self) -> None:
        """Takes the placeholders out of what outlives the trace. Running the graph makes the real changes."""
        for (_, attribute), (tensor, before) in reversed(self.trace.before.items()):
            setattr(tensor, attribute, before)
        for store in self.stores:
            if known := self.trace.state.places.get((id(store.place.holder), store.place.key)):
                store.place.set(known[1])
        for input in self.trace.inputs:
            if input.written:
                _native.set_version(input.alias, input.version)

    def forget(self) -> None:
        """For a trace that will not be run: removes the placeholders that it left in Python state, where it can."""
        state = self.trace.state
        for place, before in state.places.values():
            if isinstance(now := place.get(), Tensor) and now is not before and is_placeholder(now):
                place.set(before)
        for tensor, _, places in State(state.roots).tensors.values():
            for holder, key in filter(None, places if is_placeholder(tensor) else ()):
                if isinstance(holder, dict) and (id(holder), key) not in state.places:
                    holder.pop(key, None)

    def _requirements(self) -> tuple[list[Source], list[tuple[Any, Any, Any]]]:
        trace, state, inputs = self.trace, self.trace.state, self.body.inputs
        numbers = {id(input.tensor): number for number, input in enumerate(inputs)}
        owners = {id(input.buffer): input.tensor for input in inputs if input.buffer}
        twins = [(x.tensor, owners[id(trace.buffer(x.tensor)[0])]) for x in inputs if x.buffer is None]
        pinned = {id(tensor) for pair in twins for tensor in pair}
        guards: list[tuple[Any, Any, Any]] = [(first, None, second) for first, second in twins] + self._cleared
        free, sources = self._unwatched | trace.followed.keys(), []
        for input in inputs:
            tensor = input.tensor
            found, holder, key = trace.found.get(id(tensor), (Found.HELD, tensor, None))
            places = state.tensors.get(id(tensor), (None, None, []))[2]
            keys = [place and (id(place.holder), place.key) for place in places]
            # If it is held in one place only, any tensor there will do. One with a history is not that simple.
            movable = (len(places) == 1 and tensor.is_leaf) or (places and self._replaced.issuperset(keys))
            if found is Found.NUMBER:  # a scheduler inside the step has gone on to the next step's
                before = state.places[id(holder), key[0]][1]
                holder = holder if holder[key[0]] is before else {key[0]: before}
            elif found is Found.GRAD:
                guards += [(holder, "grad", tensor)] if id(tensor) in pinned else []
                holder = numbers[id(holder)]
            elif found is Found.HELD and movable and places[0] and id(tensor) not in pinned:
                found, (holder, key) = Found.PLACE, places[0]
                free.update(keys)  # type: ignore[arg-type]
            actual, written = trace.actual.get(id(tensor), tensor), input.written if input.buffer else None
            layout = input.parameter.type
            sources.append(Source(found, holder, key, layout, actual.requires_grad, actual.is_leaf, written))
        sources += [Source(Found.GRAD, numbers[id(tensor)], None, None) for tensor in trace.absent]
        for key, (place, value) in state.places.items():
            if key in self._replaced and id(value) not in numbers:  # it is assigned without being read
                sources.append(Source(Found.PLACE, *place, value._layout, value.requires_grad, value.is_leaf))
            elif key not in free and (key in self._after.places or place.get() is MISSING):
                guards.append((*place, value))
        return sources, guards

    def graph(self, residuals: Sequence[Node] = ()) -> Graph:
        builder = self.trace.builder
        results = [builder.dense(value) for value in self.body.values if value]
        results += [*residuals, *(self.body.inputs[index].value for index in self.written)]
        return Graph(self.name, [input.parameter for input in self.body.inputs], results)
