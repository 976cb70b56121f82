"""Traced functions that keep their tape, so that their derivative can be traced from it whenever it is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .. import _native
from .._modes import is_grad_enabled, tracing
from .._op import Layouts, Opaque, op
from .._tensor import Tensor
from .graph import Apply, Graph, Node, plain_layout
from .tracer import Buffer, Input, Trace, current_trace, refusal

Gradients = Sequence[Tensor | None]


@op(name="compiled", differentiable=1 << 30)
def _compiled(derivative: Opaque, tensors: Layouts) -> None:
    """Only ever attached to results that are already computed."""


@_compiled.derivative("tensors")
def _(derivative: Any, grads: Any) -> Any:
    return derivative(grads)


def attach(derivative: Callable[[Gradients], Gradients], inputs: Sequence[Tensor], outputs: Gradients) -> None:
    """Gives `outputs` a history. An output that is None has no gradient."""
    _native.attach(_compiled, (derivative, inputs), tuple(outputs))


def require_unchanged(tensor: Tensor, version: int) -> Tensor:
    if tensor._version != version:
        raise RuntimeError(
            "backward: a tensor that a compiled function needs for its gradient has since been modified by an "
            "in-place operation"
        )
    return tensor


@contextmanager
def versions_at(versions: Sequence[tuple[Tensor, int]]) -> Iterator[None]:
    now = [(tensor, tensor._version) for tensor, _ in versions]
    for tensor, version in versions:
        _native.set_version(tensor, version)
    try:
        yield
    finally:
        for tensor, version in now:
            _native.set_version(tensor, version)


class Body:
    """Its inputs are the caller's `explicit` ones, and then those that it closes over."""

    def __init__(self, name: str, trace: Trace, outputs: Gradients, inputs: list[Input], explicit: int) -> None:
        self.name, self.trace, self.outputs, self.inputs, self.explicit = name, trace, outputs, inputs, explicit
        self.values = [x if x is None else trace.node(x) for x in outputs]
        self.differentiable = [x is not None and x.requires_grad for x in outputs]
        self._versions = [(input.alias, input.alias._version) for input in trace.inputs]
        self._pullbacks: dict[tuple[Any, ...], Body] = {}

    @property
    def closure(self) -> list[Tensor]:
        return [input.tensor for input in self.inputs[self.explicit :]]

    def written(self) -> list[int]:
        return [index for index, input in enumerate(self.inputs) if input.written]

    def graph(self, written: Sequence[int] = ()) -> Graph:
        """Its results are the outputs, contiguous, and then the new values of these inputs."""
        builder = self.trace.builder
        results = [builder.conformed(value, plain_layout(value.type)) for value in self.values if value]
        results += [self.inputs[index].value for index in written]
        return Graph(self.name, [input.parameter for input in self.inputs], results)

    def pullback(self, given: Sequence[bool]) -> Body:
        """From the inputs, and a gradient for each output that is `given` one, to the gradients of the inputs.

        It is differentiable itself if grad mode is on.
        """
        key = is_grad_enabled(), *given
        if key not in self._pullbacks:
            self._pullbacks[key] = self._trace_backward(given, is_grad_enabled())
        return self._pullbacks[key]

    def _trace_backward(self, given: Sequence[bool], higher: bool) -> Body:
        trace, known = self.trace, set(self.trace.inputs)
        before = [(input.buffer, input.buffer.value) for input in trace.inputs if input.buffer]
        roots: list[Any] = [output for output, has in zip(self.outputs, given, strict=True) if has]
        seeds = [trace.parameter("grad", plain_layout(root._layout), higher) for root in roots]
        targets = [input.tensor for input in self.inputs if input.requires_grad]
        with versions_at(self._versions), trace.active():
            found = iter(_native.backward(roots, seeds, targets, True, higher, True) if targets else ())
            gradients = [next(found) if input.requires_grad else None for input in self.inputs]
            added = [input for input in trace.inputs if input not in known]
            # What an earlier pullback closed over, this one may need too.
            others = known - set(self.inputs)
            added += [input for input in trace.inputs if input in others and input.parameter.free]
            explicit = len(self.inputs) + len(seeds)
            pullback = Body(f"{self.name}.backward", trace, gradients, self.inputs + added, explicit)
        if any(_copied_from(buffer.value) is not _copied_from(value) for buffer, value in before):
            raise refusal("the backward pass of a compiled function cannot write to tensors from outside it")
        return pullback

    def __call__(self, *tensors: Tensor) -> list[Any]:
        """Applies a body that writes to nothing, in the current trace. Outputs that are None stay None."""
        trace, operands = current_trace(), [*tensors, *self.closure]
        node = trace.builder.apply(self.graph(), *self.operands(operands))
        present = [index for index, value in enumerate(self.values) if value]

        def derivative(saved: list[Tensor], grads: Gradients, _: Any) -> Gradients:
            return self.gradients(saved, _spread(present, grads, len(self.values)))

        outputs = results(node, operands, [self.differentiable[index] for index in present], derivative)
        return _spread(present, outputs, len(self.values))

    def gradients(self, inputs: Sequence[Tensor], grads: Gradients) -> list[Any]:
        """The pullback, applied in the current trace."""
        given = [grad is not None and wanted for grad, wanted in zip(grads, self.differentiable, strict=True)]
        if not any(given):
            return [None] * len(inputs)
        return self.pullback(given)(*inputs, *(grad for grad, has in zip(grads, given, strict=True) if has))  # type: ignore[arg-type]

    def operands(self, tensors: Sequence[Tensor]) -> tuple[Node, ...]:
        """Nodes of the current trace for all inputs."""
        trace = current_trace()
        pairs = zip(tensors, self.inputs, strict=True)
        return tuple(trace.builder.conformed(trace.node(x), input.parameter.type) for x, input in pairs)

    def require_separate_writes(self) -> None:
        addresses = {x: _native.memory_of(x.alias)[1] for x in self.inputs if x.buffer}
        sharing = Counter(addresses.values())
        if any(input.written and sharing[address] > 1 for input, address in addresses.items()):
            raise refusal("a branch or a loop's body cannot write to a tensor of which it also uses another view")
        if any(input.written and input.tensor.requires_grad and not input.tensor.is_leaf for input in self.inputs):
            raise refusal("a branch or a loop's body cannot record a write to a tensor from outside it; return it")


def _spread(places: Sequence[int], values: Sequence[Any], count: int) -> list[Any]:
    by_place = dict(zip(places, values, strict=False))
    return [by_place.get(place) for place in range(count)]


def _copied_from(node: Node) -> Node:
    while isinstance(node, Apply) and node.name == "convert" and node.operands[0].type is node.type:
        node = node.operands[0]
    return node


def results(
    node: Node,
    inputs: Sequence[Tensor],
    differentiable: Sequence[bool],
    derivative: Callable[[list[Tensor], Gradients, Callable[[], list[Tensor]]], Gradients],
) -> list[Tensor]:
    """Tensors for the results of an application, on the tape if an input is. Call it before writing to any input.

    The derivative is given the inputs as they were, the gradients, and a function that gives the results again.
    """
    trace = current_trace()
    values = trace.builder.items(node)
    if not (is_grad_enabled() and any(differentiable) and any(x.requires_grad for x in inputs)):
        for tensor in inputs:
            tensor.detach()  # a checkpoint learns what it reads from the ops that it sees
        return [trace.tensor(value) for value in values]
    saved = [x if x.requires_grad else trace.tensor(trace.node(x)) for x in inputs]
    with tracing(None):
        return _Recorded(trace.home, values, saved, differentiable, derivative).outputs()


class _Recorded:
    def __init__(
        self, home: object, values: list[Node], saved: list[Tensor], differentiable: Sequence[bool], derivative: Any
    ) -> None:
        self.home, self.values, self.saved = home, values, saved
        self.versions = [x._version for x in saved]
        self.differentiable, self.derivative = differentiable, derivative

    def outputs(self) -> list[Tensor]:
        outputs = [_native.placeholder(value.type, Buffer(self.home, value)) for value in self.values]
        if is_grad_enabled():
            attach(self, self.saved, [x if on else None for x, on in zip(outputs, self.differentiable, strict=False)])
        return outputs

    def __call__(self, grads: Gradients) -> Gradients:
        return self.derivative(list(map(require_unchanged, self.saved, self.versions)), grads, self.outputs)
