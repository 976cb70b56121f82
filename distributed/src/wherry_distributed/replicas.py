"""Data parallelism: every rank has the whole model, and gradients are averaged while backward goes on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import wherry as wy
from wherry import Tensor, nn

from . import buckets
from .batch_norm import synchronize_batch_norm
from .collectives import all_gather_object, all_reduce, broadcast, broadcast_object
from .errors import mismatch
from .group import Group, world
from .work import Work

_BUCKET = 25 << 20  # bytes


def on_gradient(parameter: Tensor, hook: Any) -> None:
    """Also for a frozen parameter, which may be thawed later."""
    if parameter.is_floating_point():
        trained = parameter.requires_grad
        parameter.requires_grad_().register_post_accumulate_grad_hook(hook)
        parameter.requires_grad = trained


def anywhere(flags: list[bool], group: Group) -> list[bool]:
    return all_reduce(wy.tensor(flags, dtype=wy.bool), "max", group).tolist()


def copy_from_first(model: nn.Module, group: Group) -> None:
    """Gives every rank the first one's parameters and buffers."""
    tensors = dict((*model.named_parameters(), *model.named_buffers()))
    own = [f"{name} of {tuple(x.shape)} and {x.dtype.name}" for name, x in tensors.items()]
    for entries in zip(*all_gather_object([*own, "no more parameters"], group), strict=False):
        if len(set(entries)) > 1:
            raise mismatch({rank: f"a model with {entry}" for rank, entry in zip(group.ranks, entries, strict=True)})
    for tensor in tensors.values():
        broadcast(tensor.detach(), 0, group)


@contextmanager
def no_sync(model: nn.Module) -> Iterator[None]:
    """Backward passes inside add up their gradients locally, as far as the strategy has room, until one outside."""
    found = [keeper for module in model.modules() if (keeper := vars(module).get("_gradient_keeper"))]
    usual = [keeper.syncs for keeper in found]
    for keeper in found:
        keeper.syncs = False
    try:
        yield
    finally:
        for keeper, syncs in zip(found, usual, strict=True):
            keeper.syncs = syncs


class Replicas:
    """All ranks start the buckets in one order, whichever gradients they get. The first pass shows the best order."""

    def __init__(self, model: nn.Module, group: Group) -> None:
        vars(model)["_gradient_keeper"], self.syncs = self, True
        self._group = group.split()  # of its own, since ranks may reach a bucket at different points of the pass
        self._parameters = list(model.parameters())
        self._order, self._is_learned = list(reversed(range(len(self._parameters)))), False
        self._ready: dict[int, None] | None = None  # during a pass
        for number, parameter in enumerate(self._parameters):
            on_gradient(parameter, partial(self._arrive, number))

    def _begin(self) -> dict[int, None]:
        self._waiting: list[list[int]] = []
        size = _BUCKET
        for number in self._order:
            if self._parameters[number].requires_grad:
                if size >= _BUCKET:
                    self._waiting.append([])
                    size = 0
                self._waiting[-1].append(number)
                size += self._parameters[number].nbytes
        self._works: list[Work] = []
        self._used = [False] * len(self._parameters)
        return {}

    def _arrive(self, number: int, parameter: Tensor) -> None:
        if not self.syncs:
            return
        if self._ready is None:
            self._ready = self._begin()
            wy.autograd.after_backward(self.synchronize)
        elif number in self._ready:
            raise RuntimeError("DataParallel: a backward pass failed half way, so the ranks are out of step")
        self._ready[number] = None
        while self._waiting and all(map(self._ready.__contains__, reversed(self._waiting[0]))):
            self._start(self._waiting.pop(0))

    def _start(self, bucket: list[int]) -> None:
        gradients = []
        for number in bucket:
            parameter = self._parameters[number]
            gradient, self._used[number] = parameter.grad, parameter.grad is not None
            if gradient is None or gradient.stride() != parameter.stride():
                laid_out = wy.zeros_like(parameter)
                parameter.grad = gradient = laid_out if gradient is None else laid_out.copy_(gradient.detach())
            gradients.append(gradient)
        self._works.append(buckets.average("the averaging of gradients", gradients, self._group))

    def synchronize(self) -> None:
        arrived, self._ready = self._begin() if self._ready is None else self._ready, None
        while self._waiting:
            self._start(self._waiting.pop(0))
        while self._works:
            self._works.pop(0).wait()
        for parameter, used in zip(self._parameters, anywhere(self._used, self._group), strict=True):
            if not used and parameter.requires_grad:  # as in one process, the optimizer then leaves it alone
                parameter.grad = None
        if not self._is_learned:
            self._order = broadcast_object(list(arrived | dict.fromkeys(self._order)), 0, self._group)
            self._is_learned = True


class DataParallel(nn.Module):
    """Starts every rank from the first one's weights. After each backward pass, all have the mean of their gradients.

    Batch norms take their statistics over all ranks, unless `sync_batch_norm` is off.
    """

    def __init__(self, module: nn.Module, group: Group | None = None, *, sync_batch_norm: bool = True) -> None:
        super().__init__()
        self.module, group = module, group or world()
        self._replicas = None
        if group.size > 1:
            copy_from_first(module, group)
            self._replicas = Replicas(module, group)
            if sync_batch_norm:
                synchronize_batch_norm(module, group)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.module(*arguments, **keywords)

    def no_sync(self) -> AbstractContextManager[None]:
        return no_sync(self)

    def synchronize(self) -> None:
        """Stands in for the backward pass of a rank that has no batch."""
        if self._replicas:
            self._replicas.synchronize()
