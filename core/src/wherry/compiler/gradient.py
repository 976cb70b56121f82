"""A compiled call on the eager tape: the forward graph keeps what the backward graph, compiled when it is first needed,
is going to read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _native
from .._modes import is_grad_enabled, no_grad
from .._tensor import Tensor
from .bodies import Body, Gradients, attach, require_unchanged
from .graph import Apply, Node, Parameter, cone, cut, root_of
from .pipeline import build


class Gradient:
    def __init__(self, body: Body) -> None:
        self.differentiable, self.written = body.differentiable, body.written()
        self.residuals: list[Node] = []  # which follow the outputs
        self._backward: dict[tuple[bool, ...], Any] = {}
        self._higher: Any = None
        self._problem: tuple[type[Exception], tuple[Any, ...]] | None = None
        first = Node(None).serial
        try:
            with no_grad():
                gradients = [value for value in body.pullback(body.differentiable).values if value]
        except Exception as error:
            # A training step has used up its tape, for one. As in eager code, that matters only to a backward pass.
            self._problem = type(error), error.args
            return
        self.body = body
        varying: set[Node] = set()
        everything = cone(gradients)
        for node in everything:
            if isinstance(node, Parameter) or not varying.isdisjoint(node.operands):
                varying.add(node)
        read = [*gradients, *(x for node in everything if node.serial > first for x in node.operands)]
        roots = dict.fromkeys(root_of(node) for node in read)
        kept = [x for x in roots if isinstance(x, Apply) and x.serial < first and x in varying]
        self._outputs = {
            x: index for index, x in enumerate(body.values) if x in roots and isinstance(x, Apply) and x.type.dense
        }
        self.residuals = [body.inputs[index].parameter for index in self.written]
        self.residuals += [node for node in kept if node not in self._outputs]

    def record(self, inputs: list[Any], results: list[Tensor]) -> None:
        outputs = [x if on else None for x, on in zip(results, self.differentiable, strict=False)]
        if self._problem:
            return attach(self._refuse, [x for x in inputs if x is not None and x.requires_grad], outputs)
        inputs, residuals = inputs[: len(self.body.inputs)], results[len(outputs) :]
        values = [*inputs, *residuals[len(self.written) :], *(results[x].detach() for x in self._outputs.values())]
        for index, before in zip(self.written, residuals, strict=False):
            values[index] = before
        versions = [value._version for value in values]
        return attach(lambda grads: self._gradients(values, versions, grads), inputs, outputs)

    def _refuse(self, grads: Gradients) -> Gradients:
        assert self._problem
        raise self._problem[0](*self._problem[1])

    def _gradients(self, values: list[Tensor], versions: list[int], grads: Gradients) -> Gradients:
        if is_grad_enabled() or _native.observer():
            from .function import Jitted

            # From the inputs alone, so that it can be differentiated in its turn.
            self._higher = self._higher or Jitted(self.body.gradients, pure=True)
            inputs = list(map(require_unchanged, values[: len(self.body.inputs)], versions))
            return self._higher(inputs, list(grads))
        given = tuple([grad is not None for grad in grads])
        if given not in self._backward:
            self._backward[given] = self._compile(given)
        run, read, closure, present = self._backward[given]
        for index in read:
            require_unchanged(values[index], versions[index])
        found = iter(run([*values, *(grad.contiguous() for grad in grads if grad is not None), *closure]))
        return [next(found) if has else None for has in present]

    def _compile(self, given: Sequence[bool]) -> Any:
        pullback, count = self.body.pullback(given), len(self.body.inputs)
        saved = [*(x.parameter for x in self.body.inputs), *self.residuals[len(self.written) :], *self._outputs]
        nodes: list[Any] = [*saved, *(x.parameter for x in pullback.inputs[count:])]
        parameters = {x: Parameter(x.name if isinstance(x, Parameter) else "saved", x.type) for x in nodes}
        builder = self.body.trace.builder
        gradients = [builder.dense(x) for x in pullback.values if x]
        graph = cut(pullback.name, parameters, gradients)
        used = set(cone(graph.results))
        read = [index for index, node in enumerate(saved) if parameters[node] in used]
        return build(graph, []).run, read, pullback.closure, [value is not None for value in pullback.values]
