"""`jit`: a function that is traced and compiled for each kind of call that it gets."""

from __future__ import annotations

import functools
import inspect
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._creation import as_tensor
from .._dtypes import float64
from .._modes import is_grad_enabled
from .._tensor import Tensor
from ..nn.module import Module
from .cell import Cell, freeze
from .control import Recursion
from .gradient import Gradient
from .graph import Graph, plain_layout
from .outermost import Recording
from .outline import outline
from .pipeline import build
from .state import Place
from .tracer import Scope, TraceError, current_trace, refusal, user_location
from .trees import Structure, flatten, paths, unflatten

_MOST_ENTRIES = 256
_TOO_MANY_TRACES = 16  # for one kind of tensor arguments


class Entry(NamedTuple):
    """One specialisation, as native/dispatch/compiled.cpp reads it."""

    grad_mode: bool
    autocast: Any
    arguments: tuple[Any, ...]  # the layout of each tensor, and the value of anything else
    guards: tuple[Any, ...]
    sources: tuple[Any, ...]
    run: Any  # from the inputs to the outputs
    finish: Any  # from both to the result; None if that is the one output


class _Call:
    """The arguments of a call, as leaves."""

    def __init__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.arguments, self.keywords = arguments, keywords
        leaves, self.structure = flatten((arguments, keywords))
        self.leaves = [as_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        self.is_flat = not keywords and not any(self.structure.children[0].children)  # type: ignore[union-attr]
        self.key = tuple(self.leaves) if self.is_flat else (*self.leaves, self.structure)

    def names(self, function: Callable[..., Any]) -> list[str]:
        positional: Any
        positional, named = self.structure.children  # type: ignore[union-attr]
        try:
            parameters = list(inspect.signature(getattr(function, "forward", function)).parameters.values())
        except ValueError:
            parameters = []
        own = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        own += [f"arg{index}" for index in range(len(own), len(positional.children))]
        trees = [*zip(own, positional.children, strict=False), *zip(named.keys, named.children, strict=True)]  # type: ignore[union-attr]
        return [path for name, tree in trees for path in paths(name, tree)]

    def apply(self, function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
        if leaves is self.leaves:
            return function(*self.arguments, **self.keywords)
        arguments, keywords = given = unflatten(self.structure, leaves)
        result = function(*arguments, **keywords)
        if {id(x) for x in flatten(given)[0] if isinstance(x, Tensor)} - set(map(id, leaves)):
            raise refusal(
                "a jitted function cannot put a tensor into a list, dict or dataclass that it was given; return it"
            )
        return result


class _Finish:
    """What is left of a call once its graph has run."""

    def __init__(self, recording: Recording, gradient: Gradient | None) -> None:
        self.gradient, self.stores, self.escaped = gradient, recording.stores, recording.escaped
        self.structure: Structure | None = recording.structure
        self.leaves = list(zip(recording.returned, recording.constants, strict=True))

    def __call__(self, inputs: list[Any], outputs: list[Tensor]) -> Any:
        if self.gradient:
            self.gradient.record(inputs, outputs)
        for (holder, key), output, constant in self.stores:
            value = constant if output is None else outputs[output]
            setattr(inputs[holder], key, value) if type(holder) is int else Place(holder, key).set(value)
        for placeholder, output in self.escaped:
            placeholder.detach_().data = outputs[output]
        leaves = [constant if output is None else outputs[output] for output, constant in self.leaves]
        return leaves[0] if self.structure is None else unflatten(self.structure, leaves)


class Jitted(_native.JittedBase):
    """Calling it finds the specialisation that fits, in C++, and comes to `_call` only if there is none."""

    def __init__(self, function: Callable[..., Any], *, pure: bool = False) -> None:
        """A `pure` function depends on no Python state."""
        if not callable(function):
            raise TypeError(f"jit: needs a function or a module, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        name = getattr(function, "__name__", type(function).__name__)
        self.__name__ = name.strip("<>")
        self.function, self._pure = function, pure
        self._traces: dict[tuple[Any, ...], int] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self.function, types.FunctionType)
        return _Method(self, instance) if is_method else self

    def __reduce__(self) -> tuple[Any, ...]:
        return jit, (self.function,)

    def __repr__(self) -> str:
        return f"jit({self.function!r})"

    def graph(self, *arguments: Any, **keywords: Any) -> Graph:
        """The graph as it is traced for such arguments. Nothing is computed."""
        return outline(self._record_only(arguments, keywords).graph())

    def compile(self, *arguments: Any, **keywords: Any) -> Cell:
        """A cell for such arguments. It takes the weights as they are now."""
        recording = self._record_only(arguments, keywords)
        if recording.escaped:
            raise RuntimeError(f"compile: {self.__name__} sets up state in its first call; call it once, then compile")
        return freeze(recording)

    def _record(self, call: _Call) -> Recording:
        names = call.names(self.function)
        roots = [] if self._pure else [("", self.function)]
        roots += [(name, leaf) for name, leaf in zip(names, call.leaves, strict=True) if not isinstance(leaf, Tensor)]
        return Recording(self.__name__, lambda leaves: self._enter(call, leaves), roots, call.leaves, names)

    def _record_only(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Recording:
        call = _Call(arguments, keywords)
        recording = self._record(call)
        recording.forget()
        if not recording.outputs and not recording.sources:  # arithmetic on numbers alone is specialised for scalars
            kinds = {float: float64, int: None}
            call.leaves = [as_tensor(x, kinds[type(x)]) if type(x) in kinds else x for x in call.leaves]
            recording = self._record(call)
        return recording

    def _call(self, /, *arguments: Any, **keywords: Any) -> Any:
        if current_trace():
            return self._inside_a_trace(_Call(arguments, keywords))
        call = _Call(arguments, keywords)
        # Another tracer, such as a checkpoint's, has to see the ops.
        result = ... if _native.is_tracing() else self._run(self._entries, call.key)
        if result is NotImplemented:
            entry, repeatable = self._specialise(call)
            if repeatable:
                self._entries[:] = entry, *self._entries[: _MOST_ENTRIES - 1]
            result = self._run([entry._replace(guards=())], call.key)
        if result is NotImplemented:
            raise TraceError(
                f"jit: {self.__name__} changes requires_grad, or replaces a tensor by one of another layout"
            )
        return call.apply(self.function, call.leaves) if result is ... else result  # it writes to inputs that overlap

    def _specialise(self, call: _Call) -> tuple[Entry, bool]:
        self._count_trace(call)
        recording = self._record(call)
        gradient = Gradient(recording.body) if any(recording.body.differentiable) else None
        executable = build(recording.graph(gradient.residuals if gradient else ()), recording.written)
        simple = not (gradient or recording.stores or recording.escaped or recording.structure)
        entry = Entry(
            is_grad_enabled(),
            _native.autocast_dtype(),
            tuple(x._layout if isinstance(x, Tensor) else x for x in call.key),
            tuple(recording.guards),
            tuple(recording.sources),
            executable.run,
            None if simple and recording.returned == [0] else _Finish(recording, gradient),
        )
        return entry, recording.repeatable

    def _count_trace(self, call: _Call) -> None:
        if len(self._traces) > _MOST_ENTRIES:
            self._traces.clear()
        kind = tuple(leaf._layout for leaf in call.leaves if isinstance(leaf, Tensor))
        self._traces[kind] = self._traces.get(kind, 0) + 1
        if self._traces[kind] == _TOO_MANY_TRACES:
            guards = [guard for entry in self._entries[:1] for guard in entry.guards if isinstance(guard[1], str)]
            names = [key for holder, key, value in guards if Place(holder, key).get() is not value]
            such = "".join(f" (such as {name!r})" for name in names[:1] if name != "cell_contents")
            warnings.warn(
                f"jit: {self.__name__} has been traced {_TOO_MANY_TRACES} times for the same shapes, because Python "
                f"values that it uses keep changing{such}. Pass those as tensors, and step schedulers outside it",
                stacklevel=4,
            )

    def _signature(self, call: _Call) -> tuple[Any, ...]:
        leaves = (
            plain_layout(x._layout) if isinstance(x, Tensor) else x if isinstance(x, int | float | str) else id(x)
            for x in call.leaves
        )
        return id(self), call.structure, *leaves

    def _enter(self, call: _Call, leaves: Sequence[Any]) -> Any:
        calls, signature = current_trace().calls, self._signature(call)
        outer, calls[signature] = calls.get(signature), current_trace()
        try:
            return call.apply(self.function, leaves)
        finally:
            calls[signature] = outer

    def _inside_a_trace(self, call: _Call) -> Any:
        trace, signature = current_trace(), self._signature(call)
        trace.watch(self)
        tensors = {place: x for place, x in enumerate(call.leaves) if isinstance(x, Tensor)}
        names = call.names(self.function)
        running = trace.calls.get(signature)
        if running is not None and running is not trace:  # it calls itself, from a branch
            if not isinstance(running, Recursion):

                def on(*inner: Tensor) -> Any:
                    given = dict(zip(tensors, inner, strict=True))
                    return call.apply(self.function, [given.get(place, x) for place, x in enumerate(call.leaves)])

                layouts = [plain_layout(x._layout) for x in tensors.values()]
                running = trace.calls[signature] = Recursion(self.__name__, on, layouts, [names[x] for x in tensors])
                running.define()
            return running(list(tensors.values()))
        builder, given = trace.builder, [(names[place], trace.node(x)) for place, x in tensors.items()]
        scope = builder.scope = Scope(self.__name__, builder.scope, user_location(), given)
        try:
            result = self._enter(call, call.leaves)
            scope.results = [trace.node(x) for x in flatten(result)[0] if isinstance(x, Tensor)]
        finally:
            builder.scope = scope.outer
        return result


class _JittedModule(Jitted, Module):
    """It stands for its module in everything but a call, so it can be a part of another."""

    def __init__(self, module: Module) -> None:
        vars(self).update(vars(Jitted(module)))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["function"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.function, name, value)


def _passed_on(name: str) -> Callable[..., Any]:
    def method(self: _JittedModule, *arguments: Any, **keywords: Any) -> Any:
        result = getattr(self.function, name)(*arguments, **keywords)
        return self if result is self.function else result

    return method


for _name, _member in vars(Module).items():
    if isinstance(_member, types.FunctionType) and not _name.startswith("_"):
        setattr(_JittedModule, _name, _passed_on(_name))


class _Method(functools.partial[Any]):
    """A jitted method, bound."""

    def graph(self, *arguments: Any, **keywords: Any) -> Graph:
        return self.func.graph(*self.args, *arguments, **keywords)  # type: ignore[attr-defined]

    def compile(self, *arguments: Any, **keywords: Any) -> Cell:
        return self.func.compile(*self.args, *arguments, **keywords)  # type: ignore[attr-defined]


def jit(fn: Callable[..., Any]) -> Jitted:
    """Compiles a function, a module or a whole training step. See docs/compiler.md."""
    return fn if isinstance(fn, Jitted) else _JittedModule(fn) if isinstance(fn, Module) else Jitted(fn)
