"""Pipeline parallelism: each stage has some consecutive layers, and micro-batches pass through on the 1F1B schedule.

Every stage runs the model's own `forward`. The layers of other stages are replaced: the one just before a stage's own
returns what was received, and the one just after sends its input on and ends the call.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

import wherry as wy
from wherry import Tensor, nn
from wherry._ops.random import default_generator
from wherry.errors import UserError

from .batch_norm import SharedStatistics
from .collectives import all_reduce, broadcast_object, recv, send
from .group import Group
from .plan import Plan
from .replicas import no_sync
from .transport.interface import even_bounds
from .work import Work

B = TypeVar("B")
T = TypeVar("T")

_HEADER = 1024  # bytes
_SEEDS = 1 << 20  # that the later stages may draw for one micro-batch


class _HandedOver(BaseException):
    """Ends a forward pass at the end of a stage. A model's `except Exception` must not catch it."""


class _Elsewhere(nn.Module):
    def __init__(self, carried: int, action: Callable[[Sequence[Any]], Sequence[Any]]) -> None:
        super().__init__()
        self._carried, self._action = carried, action

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        values = self._action(arguments[: self._carried])
        return values[0] if self._carried == 1 else tuple(values)


def _no_lookup(width: int, ids: Tensor) -> Tensor:
    return wy.zeros((*ids.shape, width), device=ids.device)


class Pipeline:
    """With one stage it is plain accumulation over micro-batches, so a training loop need not know."""

    statistics: SharedStatistics  # of the model's batch norms

    def __init__(self, model: nn.Module, plan: Plan, group: Group) -> None:
        self._model, self._group = model, group
        self._is_first, self._is_last = group.rank == 0, group.rank == group.size - 1
        self.shared: list[Tensor] = []  # by the first stage and the last
        self._sends: list[Work] = []
        self._is_running, self._device = False, wy.device("cpu")
        if group.size > 1:
            self._divide_the_rest(plan)
            self._divide_layers(plan)
            self._ends = group.split(self._is_first or self._is_last)

    def _divide_layers(self, plan: Plan) -> None:
        layers, stages = self._model.get_submodule(plan.layers), self._group.size
        if len(layers._modules) < stages:
            raise UserError(
                f"a pipeline of {stages} stages needs as many layers, and the model has {len(layers._modules)}"
            )
        start, end = even_bounds(len(layers._modules), stages)[self._group.rank :][:2]
        actions: dict[int, Any] = {start - 1: self._receive, end: self._hand_over}
        for depth, name in enumerate(layers._modules):
            if not start <= depth < end:
                layers.add_module(name, _Elsewhere(plan.carried, actions.get(depth, list)))

    def _divide_the_rest(self, plan: Plan) -> None:
        """What comes before the layers runs on later stages too, for its shapes: without its tables and gradients."""
        users: dict[Tensor, set[str]] = {}
        members = list(self._model.state_dict(keep_vars=True).items())
        for name, tensor in members:
            is_early = any(fnmatchcase(name, pattern) for pattern in plan.before)
            is_layer = name.startswith(f"{plan.layers}." if plan.layers else "")
            users.setdefault(tensor, set()).add(name if is_layer else "first" if is_early else "last")
            if any(fnmatchcase(name, pattern) for pattern in plan.shared):
                users[tensor] |= {"first", "last"}
        own = {end for end, holds in (("first", self._is_first), ("last", self._is_last)) if holds}
        for name, tensor in members:
            ends = users[tensor] & {"first", "last"}
            depths = {user.removeprefix(plan.layers).lstrip(".").partition(".")[0] for user in users[tensor] - ends}
            if len(depths) + bool(ends) > 1:
                raise UserError(f"{name} is tied to a weight of another layer, which a pipeline cannot divide")
            path, _, leaf = name.rpartition(".")
            module = self._model.get_submodule(path)
            is_table = isinstance(module, nn.Embedding) and "first" in ends and not self._is_first
            if is_table:
                module.forward = partial(_no_lookup, tensor.shape[1])
            if ends & own and len(ends) == 2 and not any(tensor is other for other in self.shared):
                self.shared.append(tensor)
            if ends and not ends & own:
                shape = (0,) if "first" not in ends else (1, tensor.shape[1]) if is_table else tensor.shape
                module.register_buffer(leaf, wy.ones(shape, dtype=tensor.dtype, device=tensor.device), persistent=False)

    def _send(self, tensors: Sequence[Tensor], peer: int) -> None:
        self._sends += [send(tensor.detach(), peer, self._group, async_op=True) for tensor in tensors]

    def _hand_over(self, values: Sequence[Any]) -> Any:
        if not self._is_running:
            raise RuntimeError("a model in a pipeline runs through Pipeline.backward or Pipeline.call")
        tensors = [value for value in values if value is not None]
        self._outputs, self._device = [tensor for tensor in tensors if tensor.requires_grad], tensors[0].device
        header = [None if x is None else [x.shape, x.dtype.name, x.requires_grad, x.is_cuda] for x in values]
        text = wy.tensor(list(json.dumps(header).encode().ljust(_HEADER)), dtype=wy.uint8)
        generator = default_generator(tensors[0]._layout.device)  # the next stage's dropout goes on from here
        self._send([text, *tensors, state := generator.get_state()], self._group.rank + 1)
        generator.set_state(wy.stack([state[0], state[1] + _SEEDS]))
        raise _HandedOver

    def _receive(self, _: Any) -> list[Tensor | None]:
        if not self._is_running:
            raise RuntimeError("a model in a pipeline runs through Pipeline.backward or Pipeline.call")

        def take(shape: Any, dtype: str, requires_grad: bool = False, is_cuda: bool = False) -> Tensor:
            tensor = wy.empty(shape, dtype=getattr(wy, dtype), device="cuda" if is_cuda else "cpu")
            return recv(tensor, self._group.rank - 1, self._group).requires_grad_(requires_grad)

        values = [entry and take(*entry) for entry in json.loads(take(_HEADER, "uint8").numpy().tobytes())]
        tensors = [value for value in values if value is not None]
        default_generator(tensors[0]._layout.device).set_state(take(2, "int64", False, tensors[0].is_cuda))
        self._inputs = [tensor for tensor in tensors if tensor.requires_grad]
        return [x.clone() if x is not None and x.requires_grad else x for x in values]  # a layer may write to it

    def _forward(self, function: Callable[[], Any]) -> tuple[Any, list[Tensor], list[Tensor]]:
        self._inputs, self._outputs, self._is_running = [], [], True
        try:
            result = function()
        except _HandedOver:
            result = None
        else:
            if not self._is_last:
                raise RuntimeError("a function that runs in a pipeline must call the model, once")
        finally:
            self._is_running = False
        step, self._inputs, self._outputs = (result, self._inputs, self._outputs), [], []
        return step

    def _backward(self, loss: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        if self._is_last and loss.requires_grad:
            loss.backward()
        elif outputs:
            gradients = [recv(x.new_empty(x.shape), self._group.rank + 1, self._group) for x in outputs]
            wy.autograd.backward(outputs, gradients)
        self._send([wy.zeros_like(x) if x.grad is None else x.grad for x in inputs], self._group.rank - 1)

    def _flush(self) -> None:
        while self._sends:
            self._sends.pop(0).wait()

    def backward(self, loss: Callable[[B], Tensor], batches: Sequence[B]) -> Tensor:
        """Adds the gradient of the sum of `loss(batch)` to `.grad`, and returns that sum.

        `loss` calls the model once.
        """
        shared = [parameter for parameter in self.shared if parameter.requires_grad]
        earlier = [parameter.grad for parameter in shared]
        for parameter in shared:
            parameter.grad = None
        ahead = self._group.size - 1 - self._group.rank  # forward passes, before the first backward one
        in_flight, losses = deque[Any](), []
        for turn in range(len(batches) + ahead):
            if turn < len(batches):
                in_flight.append(self._forward(partial(loss, batches[turn])))
                losses += [in_flight[-1][0].detach().float()] if self._is_last else []
            if turn >= ahead:
                with no_sync(self._model) if turn < len(batches) + ahead - 1 else nullcontext():
                    self._backward(*in_flight.popleft())
        self._flush()
        for parameter, before in zip(shared, earlier, strict=True):
            if parameter.grad is not None or wy.is_grad_enabled():
                total = all_reduce(
                    wy.zeros_like(parameter) if parameter.grad is None else parameter.grad, group=self._ends
                )
                before = total if before is None else before.add_(total)
            parameter.grad = before
        total = wy.stack(losses).sum() if losses else wy.zeros((), device=self._device)
        return all_reduce(total, group=self._group) if self._group.size > 1 else total

    def call(self, function: Callable[[], T]) -> T:
        """What `function`, which calls the model once, returns on the last stage.

        It must pickle, and has no gradient.
        """
        with wy.no_grad():
            result = self._forward(function)[0]
        self._flush()
        return broadcast_object(result, self._group.size - 1, self._group)
