"""Runs Python on placeholders, which have a layout and no memory, and turns each op into a node.

Views and writes are resolved here. A trace knows every storage as a buffer with a current value; a write gives the
buffer a new value, and a view that is read afterwards is taken from that.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._formulas.language import FORMULAS
from .._modes import no_grad, tracing
from .._native import Layout
from .._op import Op, Role
from .._ops.copies import convert, filled
from .._ops.views import restride
from .._plans import Library, View
from .._shapes import lies_as
from .._tensor import Tensor
from .graph import UPDATE, Builder, Constant, Graph, Location, Node, Parameter, cone, flat_operands, infer, substituted
from .interpreter import evaluate

_PACKAGE = str(Path(__file__).parents[1]) + "/"
_NUMBERS: Any = bool, int, float, complex
_SIZED_BY_DATA = ("nonzero", "unique")


class TraceError(RuntimeError):
    """Something that cannot be put into a graph."""


def user_location() -> Location | None:
    frame: Any = sys._getframe(1)
    while frame and (frame.f_code.co_filename.startswith(_PACKAGE) or "contextlib" in frame.f_code.co_filename):
        frame = frame.f_back
    return frame and Location(frame.f_code.co_filename, frame.f_lineno)


def refusal(problem: str) -> TraceError:
    import linecache

    location = user_location()
    line = location and linecache.getline(*location).strip()
    return TraceError(f"{location}: {problem}" + (f"\n    {line}" if line else ""))


class Buffer:
    """One storage, or the part of a foreign one that a tensor covers. It owns the storage of its placeholders."""

    __slots__ = ("home", "start", "value", "views")

    def __init__(self, home: object, value: Node, start: int = 0) -> None:
        self.home = home  # stands for the trace, which it must not keep alive
        self.start = start  # in bytes
        self.assign(value)

    def assign(self, value: Node) -> None:
        self.value = value
        self.views = {(value.type, self.start): value}


@dataclass(eq=False)
class Input:
    """A tensor from outside a trace, and the parameter that stands for it."""

    tensor: Tensor
    parameter: Parameter
    buffer: Buffer | None  # None if it shows the same memory as an earlier input
    alias: Tensor  # keeps the storage alive, and so its address unique

    def __post_init__(self) -> None:
        self.version, self.requires_grad = self.alias._version, self.tensor.requires_grad

    @property
    def value(self) -> Node:
        return self.buffer.value if self.buffer else self.parameter

    @property
    def written(self) -> bool:
        return self.value is not self.parameter


@dataclass(eq=False)
class Scope:
    """One call of a jitted function inside a trace."""

    name: str
    outer: Scope | None
    location: Location | None
    arguments: list[tuple[str, Node]]
    results: list[Node] = field(default_factory=list)


def is_placeholder(tensor: Tensor) -> bool:
    return _native.memory_of(tensor)[0] is not None


def current_trace() -> Any:
    return _native.observer()


@contextmanager
def untraced() -> Iterator[None]:
    """Ops run at once and record nothing, even while a function is traced. It is for work on constants."""
    outer = _native.swap_observer(None)
    try:
        with tracing(None), no_grad():
            yield
    finally:
        _native.swap_observer(outer)


class Trace:
    """What a function does to tensors. A branch or a loop's body has a trace of its own, inside an `outer` one."""

    def __init__(self, outer: Trace | None = None, builder: Builder | None = None) -> None:
        self.outer = outer
        self.builder = builder or Builder()
        self.locates = builder is None
        self.home = object()
        self.inputs: list[Input] = []
        self.calls: dict[Any, Any] = outer.calls if outer else {}  # the jitted functions that are running
        self._foreign: dict[tuple[int, Layout, int], Buffer] = {}
        self._met: dict[int, Tensor] = {}  # the tensors on foreign memory
        self._made: dict[int, Tensor] = {}  # those of them that are views taken in this trace

    @contextmanager
    def active(self) -> Iterator[None]:
        outer = _native.swap_observer(self)
        try:
            with tracing(self):
                yield
        finally:
            _native.swap_observer(outer)

    # Tensors and nodes

    def tensor(self, node: Node) -> Tensor:
        return _native.placeholder(node.type, Buffer(self.home, node))

    def parameter(self, name: str, layout: Layout, requires_grad: bool = False) -> Tensor:
        parameter = Parameter(name, layout)
        buffer = Buffer(self.home, parameter)
        tensor = _native.placeholder(layout, buffer).requires_grad_(requires_grad)
        self.inputs.append(Input(tensor, parameter, buffer, _native.TensorBase.__new__(Tensor, tensor)))
        return tensor

    def buffer(self, tensor: Tensor) -> tuple[Buffer, int]:
        """The buffer that a tensor shows, and the byte at which it starts."""
        owner, address, start = _native.memory_of(tensor)
        if owner is not None and owner.home is self.home:
            return owner, start
        key = address, tensor._layout, start
        known = self._foreign.get(key)
        # A backward pass makes new tensors for those that were saved.
        if known is None or (id(tensor) not in self._met and _native.differentiating() is None):
            if owner is not None and self.outer is None:
                raise refusal("this tensor was made while another function was traced, and has no value here")
            parameter = Parameter(self.name_for(tensor), tensor._layout, free=True)
            fresh = None if known else self._foreign.setdefault(key, Buffer(self.home, parameter, start))
            self.inputs.append(Input(tensor, parameter, fresh, _native.TensorBase.__new__(Tensor, tensor)))
            self._met[id(tensor)] = tensor
        return self._foreign[key], start

    def name_for(self, tensor: Tensor) -> str:
        owner = _native.memory_of(tensor)[0]
        if owner is not None:
            return owner.value.name if isinstance(owner.value, Parameter) else "free"
        return self.outer.name_for(tensor) if self.outer else "free"

    def node(self, tensor: Tensor) -> Node:
        """A tensor's present value."""
        buffer, start = self.buffer(tensor)
        key = tensor._layout, start
        if key not in buffer.views:
            shift = (start - buffer.start) // tensor.dtype.itemsize
            buffer.views[key] = self.builder.apply(restride, buffer.value, tensor._layout, shift)
        return buffer.views[key]

    def write(self, tensor: Tensor, value: Any) -> None:
        """`value`, a node or a number, is broadcast and cast."""
        _native.count_write(tensor)
        buffer, start = self.buffer(tensor)
        layout, whole = tensor._layout, buffer.value.type
        if not layout.numel:
            return
        if not isinstance(value, Node):
            value = self.builder.apply(filled, value, tuple(layout.shape), layout.dtype, None, layout.device)
        shift = (start - buffer.start) // layout.dtype.itemsize
        if not shift and (layout.shape, layout.dtype) == (whole.shape, whole.dtype) and lies_as(layout, whole):
            buffer.assign(self.builder.conformed(value, whole))
        else:
            buffer.assign(self.builder.apply(UPDATE, buffer.value, value, layout, shift))

    def locate(self) -> None:
        if self.locates:
            self.builder.location = user_location()

    def graph(self, name: str, results: Sequence[Node]) -> Graph:
        return Graph(name, [input.parameter for input in self.inputs], results)

    # What the dispatcher calls

    def __call__(self, op: Op, given: tuple[Any, ...]) -> Any:
        self.locate()
        name = op.__name__
        if name == "copy_":
            source = self._argument(Role.OPERAND, given[1])
            if isinstance(source, Node) and source.type.device != given[0]._layout.device:
                source = self.builder.conformed(source, source.type.on(given[0]._layout.device))
            self.write(given[0], source)
            return given[0]
        arguments = tuple([self._argument(p.role, x) for p, x in zip(op.parameters, given, strict=True)])
        if name[-1] == "_" and name[:-1] in FORMULAS:
            self.write(given[0], self.builder.apply(FORMULAS[name[:-1]].op, *arguments))
            return given[0]
        plan, type = infer(op, arguments)
        if isinstance(plan, View):
            return self._view(op, given, arguments, plan)
        if isinstance(plan, Library) and not (plan.on_arrays or plan.across):
            with self.active():
                return plan.function(*given)
        if isinstance(plan, Library) and type is None:
            type = _type_by_trial(op, given)
        values = iter(self.builder.items(self.builder.apply(op, *arguments, type=type)))
        if isinstance(plan, Library):
            return tuple(map(self.tensor, values)) if isinstance(type, tuple) else self.tensor(next(values))
        operands = list(flat_operands(op, given))
        results = [
            operands[output][0] if isinstance(output, int) else (value := next(values)) and self.tensor(value)
            for output in plan.outputs
        ]
        for tensor, written in operands:
            if written:
                self.write(tensor, next(values))
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _argument(self, role: Role, value: Any) -> Any:
        if role is Role.TENSORS:
            return tuple(map(self.node, value))
        if role is Role.ATTRIBUTE:
            return _frozen(value)
        if isinstance(value, Tensor):
            return self.node(value)
        if isinstance(value, np.generic):
            return value.item()
        return next((kind(value) for kind in _NUMBERS if isinstance(value, kind)), value)

    def _view(self, op: Op, given: tuple[Any, ...], arguments: tuple[Any, ...], plan: View) -> Tensor:
        if plan.after:
            copied: Any = plan.after.outputs[0]
            copy = self.builder.apply(convert, arguments[0], copied.dtype, copied.strides)
            return self.tensor(self.builder.apply(op, copy, *arguments[1:]))
        buffer, _ = self.buffer(given[0])
        result: Tensor = op.apply(given)
        owner, address, start = _native.memory_of(result)
        if owner is not buffer:
            self._foreign.setdefault((address, result._layout, start), buffer)
            self._met[id(result)] = self._made[id(result)] = result
        if (result._layout, start) not in buffer.views:
            buffer.views[result._layout, start] = self.builder.apply(op, *arguments)
        return result

    # What the rest of the core tells its observer

    def read(self, tensor: Tensor) -> np.ndarray[Any, Any]:
        """The value of a tensor, if it is the same in every call."""
        with tracing(None), no_grad():
            node = self.node(tensor)
            if any(isinstance(ancestor, Parameter) for ancestor in cone([node])):
                raise refusal(
                    "a traced tensor has no value to read, so Python cannot branch on it or turn it into a number or "
                    "an array; use wy.where, wy.cond or wy.while_loop, or return it and read it outside"
                )
            array = evaluate(Graph("value", [], [node]), [])[0].numpy(force=True)
        array.flags.writeable = False  # the graph would not see a write
        return array

    def adopt(self, tensor: Tensor, array: np.ndarray[Any, Any]) -> Tensor:
        """Stands in for a tensor that is made from an array."""
        if self.follows(array):
            return tensor
        with tracing(None):
            return self.tensor(Constant(tensor.clone()))

    def follows(self, array: np.ndarray[Any, Any]) -> bool:
        return self.outer is not None and self.outer.follows(array)

    def watch(self, state: object) -> None:
        """Notes a module or an optimizer that the function uses."""
        if self.outer:
            self.outer.watch(state)

    def settings(self, group: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        """An optimizer's group, with placeholders for the numbers that schedules change."""
        return self.outer.settings(group, names) if self.outer else group

    def touch(self, tensor: Tensor, attribute: str, writing: bool) -> None:
        """Comes before `.grad` is read, and before it or `.data` is assigned."""
        if _home_of(tensor) is not self.home and id(tensor) not in self._made:
            raise refusal(f"a branch or a loop's body cannot use the .{attribute} of a tensor from outside it")


def _home_of(tensor: Tensor) -> object:
    owner = _native.memory_of(tensor)[0]
    return owner and owner.home


def _frozen(attribute: Any) -> Any:
    if isinstance(attribute, tuple | list):
        return tuple(map(_frozen, attribute))
    if isinstance(attribute, slice):
        return slice(*map(_frozen, (attribute.start, attribute.stop, attribute.step)))
    return attribute.item() if isinstance(attribute, np.generic) else attribute


def _type_by_trial(op: Op, given: tuple[Any, ...]) -> Any:
    """For a library call that declares no outputs. Its matrices are identities, which every solver accepts."""
    from .._creation import eye

    if op.__name__ in _SIZED_BY_DATA:
        raise refusal(
            f"the shape of the result of {op.__name__} depends on the data, so it cannot be traced (indexing by a "
            "mask uses it too); use wy.where"
        )

    def example(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        ones = filled(1, value.shape, value.dtype, None, value._layout.device)
        return ones.copy_(eye(*value.shape[-2:])) if value.ndim > 1 else ones

    result = op.apply([example(value) for value in given])
    return tuple(x._layout for x in result) if isinstance(result, tuple) else result._layout


def expand(builder: Builder, function: Callable[..., Any], *arguments: Any) -> Any:
    """Applies a function of tensors to nodes. It returns a tensor or a tuple, and this gives the same of nodes."""
    trace, lower = Trace(builder=builder), _native.swap_autocast(None)
    try:
        with no_grad(), trace.active():
            result = function(*substituted(arguments, trace.tensor))
    finally:
        _native.swap_autocast(lower)
    return tuple(x if x is None else trace.node(x) for x in result) if isinstance(result, tuple) else trace.node(result)
