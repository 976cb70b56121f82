"""A cell is a function that is compiled for fixed shapes, with its weights; an instance is the memory for one run."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .. import _native
from .._creation import as_tensor, tensor
from .._dtypes import float64, uint8
from .._modes import no_grad, tracing
from .._native import Layout
from .._ops.copies import convert, filled
from .._shapes import like
from .._tensor import Tensor
from .graph import Constant, Graph, Node, Parameter
from .lowering import Executable
from .memory import aligned, bytes_of
from .outermost import Found, Recording
from .pipeline import PORTABLE, finish, optimise
from .profile import Profile, measure
from .rewriting import Rewriter, Rules
from .text import type_text
from .trees import Structure, flatten, unflatten


class Cell:
    """Calling it takes tensors or arrays, in order or by name, and gives fresh tensors. `graph` is optimised."""

    def __init__(self, graph: Graph, state: Sequence[Tensor], written: Sequence[int], returns: Any = None) -> None:
        """The last parameters are the `state`, such as that of a generator, of which each instance has its own."""
        self._portable, self._state, self._written = graph, list(state), list(written)
        self._executable = finish(graph, written)
        self._returns: tuple[Structure | None, list[Any], list[Any]] | None = returns
        self._own_state: list[Tensor] | None = None
        self.graph = self._executable.graph
        self.inputs = {x.name: x.type for x in graph.parameters[: len(graph.parameters) - len(state)]}

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name}: {type_text(layout)}" for name, layout in self.inputs.items())
        return f"<cell {self.graph.name}({inputs})>"

    @property
    def steps(self) -> list[str]:
        """The kernel of each call that a run makes."""
        if isinstance(self._executable, Executable):
            return [step.kernel for step in self._executable.steps]
        return [node.name for node in self.graph.body if not node.is_view and node.name != "item"]

    def instance(self) -> Instance:
        return Instance(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        from .cell_file import save

        save(path, self._portable, self._state, self._written)

    def profile(self, *arguments: Any, **keywords: Any) -> Profile:
        """Times each step, on these inputs or else on zeros."""
        instance = self.instance()
        for name, value in self._named(arguments, keywords).items() if arguments or keywords else ():
            instance[name] = value
        return instance.profile()

    def _named(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        leaves = [leaf for leaf in flatten(arguments)[0] if isinstance(leaf, Tensor | np.ndarray)]
        named = dict(zip(self.inputs, leaves, strict=False)) | keywords
        if len(leaves) + len(keywords) != len(self.inputs) or named.keys() != self.inputs.keys():
            got = ", ".join([f"{len(leaves)} tensors by position", *keywords])
            raise TypeError(f"the cell {self.graph.name} takes {', '.join(self.inputs) or 'nothing'}, got {got}")
        return named

    def _fitting(self, name: str, value: Any) -> Tensor:
        given, layout = as_tensor(value), self.inputs[name]
        if (given.shape, given.dtype) != (layout.shape, layout.dtype):
            raise ValueError(
                f"the cell {self.graph.name} was compiled for {name}: {type_text(Layout(layout.shape, layout.dtype))}, "
                f"got {type_text(Layout(given.shape, given.dtype))}; compile another cell for that"
            )
        return given.detach()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        named, inputs = self._named(arguments, keywords), []
        for index, (name, layout) in enumerate(self.inputs.items()):
            given = self._fitting(name, named[name])
            usable = given._layout is layout and index not in self._written
            inputs.append(given if usable else _zeros(layout).copy_(given))
        self._own_state = self._own_state or [_copy(x) for x in self._state]
        outputs = self._executable.run([*inputs, *self._own_state])
        for index, name in enumerate(self.inputs):
            if index in self._written:
                self._fitting(name, named[name]).copy_(inputs[index])
        if self._returns is None:
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        structure, places, constants = self._returns
        return unflatten(
            structure, (x if place is None else outputs[place] for place, x in zip(places, constants, strict=True))
        )


def _zeros(layout: Layout) -> Tensor:
    return filled(0, layout.shape, layout.dtype, layout.strides, layout.device)


def _copy(tensor: Tensor) -> Tensor:
    return convert(tensor.detach(), None, tensor._layout.strides)


class Instance:
    """`instance[name]` and `instance.outputs` are its memory: NumPy arrays, or on a GPU tensors. `compute()` runs it.

    Each thread needs an instance of its own.
    """

    def __init__(self, cell: Cell) -> None:
        self.cell, executable = cell, cell._executable
        results = cell.graph.results[: len(cell.graph.results) - len(cell._written)]
        layouts = [node.type for node in (*cell.graph.parameters, *results)]
        count = len(cell.graph.parameters)
        if isinstance(executable, Executable):
            self._tensors = list(_carved([*layouts, Layout((executable.arena or 0,), uint8)]))
            self.compute = executable.run.bind(self._tensors)
            memory: list[Any] = [x.numpy() for x in self._tensors[:-1]]
        else:
            memory = self._tensors = [_zeros(layout) for layout in layouts]

            def compute() -> None:
                for target, result in zip(memory[count:], executable.run(memory[:count]), strict=True):
                    target.copy_(result)

            self.compute = compute
        for target, initial in zip(self._tensors[len(cell.inputs) :], cell._state, strict=False):
            target.copy_(initial)
        self._inputs, self.outputs = dict(zip(cell.inputs, memory, strict=False)), tuple(memory[count:])

    def __getitem__(self, name: str) -> Any:
        if name not in self._inputs:
            raise KeyError(f"the cell {self.cell.graph.name} has no input {name!r}; it has {', '.join(self._inputs)}")
        return self._inputs[name]

    def __setitem__(self, name: str, value: Any) -> None:
        as_tensor(self[name]).copy_(self.cell._fitting(name, value))

    def profile(self, seconds: float = 0.2) -> Profile:
        """Computes again and again for about this long, and times each step."""
        if not isinstance(self.cell._executable, Executable):
            raise RuntimeError("profile: only a cell on the CPU has steps of its own to time")
        return measure(self.cell._executable, self._tensors, seconds)


def _carved(layouts: Sequence[Layout]) -> Iterator[Tensor]:
    """Tensors side by side in one allocation."""
    memory, start = filled(0, (sum(aligned(bytes_of(layout)) for layout in layouts),), uint8), 0
    for layout in layouts:
        yield _native.window(memory, layout, start // layout.dtype.itemsize)
        start += aligned(bytes_of(layout))


def _present_value(recording: Recording, index: int) -> Tensor:
    source, input = recording.sources[index], recording.body.inputs[index]
    if source.found is not Found.NUMBER:
        return _copy(input.tensor)
    name, place = source.key
    return tensor(source.holder[name] if place is None else source.holder[name][place], dtype=float64)


def freeze(recording: Recording) -> Cell:
    """What the function closes over becomes a constant, or state if the function writes to it."""
    traced, values, builder = recording.graph(), list[Any](), Rewriter(Rules(), {})
    inputs, state = dict[int, Parameter](), dict[int, Parameter]()
    count = len({place for place in recording.returned if place is not None})  # the rest are stores, such as .grad
    with no_grad(), tracing(None):
        for index, parameter in enumerate(traced.parameters):
            if recording.sources[index].found is Found.ARGUMENT:
                inputs[index] = Parameter(parameter.name, like(parameter.type).on(parameter.type.device))
                values.append(builder.conformed(inputs[index], parameter.type))
            elif index in recording.written:
                values.append(state.setdefault(index, parameter))
            else:
                values.append(Constant(_present_value(recording, index), parameter.name))
        results: list[Node] = builder.copy(traced, values)
        parameters = inputs | state
        stores = zip(recording.written, results[len(recording.outputs) :], strict=True)
        results = [*results[:count], *(builder.conformed(value, parameters[index].type) for index, value in stores)]
        graph = optimise(Graph(traced.name, list(parameters.values()), results), PORTABLE)
        written = [list(parameters).index(index) for index in recording.written]
        returns = recording.structure, recording.returned, recording.constants
        return Cell(graph, [_present_value(recording, index) for index in state], written, returns)
