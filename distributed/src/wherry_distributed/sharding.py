"""ZeRO: each rank keeps some rows of every parameter, and the gradients and optimizer state of those rows alone.

A module then has each parameter twice. What it lists, and so what an optimizer gets, is the shard. What its `forward`
reads is a whole one, which is filled from all ranks just before its unit runs and, at stage 3, emptied just after.
The tape keeps pointing at that emptied storage, and backward fills it again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import wherry as wy
from wherry import Tensor, nn
from wherry._modes import tracing
from wherry._native import count_write, set_version
from wherry._nested import tensors_in

from . import buckets
from .batch_norm import synchronize_batch_norm
from .group import Group, world
from .placement import cut, place, with_rows
from .replicas import anywhere, copy_from_first, on_gradient
from .transport.interface import even_bounds
from .work import Work

M = TypeVar("M", bound=nn.Module)

_REDUCTIONS_IN_FLIGHT = 1  # each holds a unit's whole gradients


class _Weight:
    def __init__(self, shard: nn.Parameter, group: Group, keeps: bool) -> None:
        self.shard, self.whole, self._keeps = shard, nn.Parameter(), keeps
        rows = with_rows(shard)
        by_rows = rows._layout.dense and rows.stride(0) * len(rows) == rows.numel()  # so that a shard is one stretch
        self._shape, self._strides = shard.shape, shard.stride() if by_rows else None
        start, end = even_bounds(len(rows), group.size)[group.rank : group.rank + 2]
        self._rows, self._address = slice(start, end), -1
        cut(shard, 0, start, end, group.size)
        self.whole._hooks.update(shard._hooks)  # they expect the whole gradient
        shard._hooks.clear()
        self.used = self.reduced = False  # in this backward pass

    def own_rows(self, whole: Tensor) -> Tensor:
        return with_rows(whole)[self._rows]

    def state(self) -> tuple[int, int, bool]:
        """It changes when the shard is updated, moved or frozen."""
        return self.shard._version, self.shard.data_ptr(), self.shard.requires_grad

    def fill(self) -> None:
        """Makes room for the whole, and puts the shard in it."""
        shard, whole = self.shard, self.whole
        if (shard.data_ptr(), shard.dtype) != (self._address, whole.dtype):  # at first, and after `model.to`
            memory = shard.new_empty(self._shape)
            whole.requires_grad, whole.grad = False, None
            whole.data = memory.view(-1).as_strided(self._shape, self._strides) if self._strides else memory
            if self._keeps:
                shard.data = self.own_rows(whole).copy_(shard.detach())
            self._address = shard.data_ptr()
        whole.requires_grad = shard.requires_grad
        if not self._keeps:
            whole._refill_storage()
            self.own_rows(whole).copy_(shard.detach())


class _Unit:
    """Weights that are gathered, and whose gradients are reduced, together."""

    def __init__(self, name: str, weights: list[_Weight], group: Group, keeps: bool) -> None:
        self.name, self.weights, self._group, self._keeps = name or "the model", weights, group, keeps
        self._gathered: list[Any] | None = None  # the state of the shards that the whole weights show
        self._stale: list[_Weight] = []  # those that are being gathered
        self._work: Work | None = None

    def _state(self) -> list[Any]:
        return [weight.state() for weight in self.weights]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Refilled weights are as backward saved them, whereas kept ones have changed."""
        versions = [weight.whole._version for weight in self._stale]
        with tracing(None):  # or activation checkpointing would take the next unit's weights for inputs
            yield
        for weight, version in zip(self._stale, versions, strict=True):
            count_write(weight.whole) if self._keeps else set_version(weight.whole, version)

    def prefetch(self) -> None:
        if self._work or self._gathered == self._state():
            return
        self.release()
        shown = self._gathered or [None] * len(self.weights)  # kept weights that are frozen need no second gathering
        self._stale = [weight for weight, state in zip(self.weights, shown, strict=True) if state != weight.state()]
        with self._writing():
            for weight in self._stale:
                weight.fill()
            wholes = [weight.whole for weight in self._stale]
            self._work = buckets.gather_rows(f"the gathering of {self.name}", wholes, self._group)
        self._gathered = self._state()

    def _settle(self) -> None:
        if self._work:
            is_current = self._gathered == self._state()
            with self._writing():
                self._work.wait()
            self._gathered, self._work = self._state() if is_current else [], None

    def gather(self) -> None:
        self._settle()
        self.prefetch()
        self._settle()

    def release(self) -> None:
        self._settle()
        if self._gathered is not None and not self._keeps:
            self._gathered = None
            for weight in self.weights:
                weight.whole._release_storage()

    @property
    def has_gradients(self) -> bool:
        return any(weight.whole.grad is not None for weight in self.weights)

    def reduce(self, frees: bool) -> Work:
        """Takes the whole gradients, and adds their mean over the ranks to those of the shards."""
        trained, gradients = [weight for weight in self.weights if weight.whole.requires_grad], []
        for weight in trained:
            whole = weight.whole
            weight.used |= whole.grad is not None or (weight.shard.grad is not None and not weight.reduced)
            weight.reduced = True
            gradient, whole.grad = whole.grad, None
            if gradient is None or gradient.stride() != whole.stride():
                laid_out = whole.new_zeros(whole.numel()).as_strided(whole.shape, whole.stride())
                gradient = laid_out if gradient is None else laid_out.copy_(gradient)
            gradients.append(gradient.detach())

        def keep(_: None) -> None:
            for weight in reversed(trained):
                own, shard = weight.own_rows(gradients.pop()), weight.shard
                shard.grad = (own.clone() if frees else own) if shard.grad is None else shard.grad.add_(own)

        return buckets.average_rows(f"the averaging of {self.name}", gradients, self._group).then(keep)


def _listed_layers(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        is_list = isinstance(module, nn.ModuleList | nn.Sequential) and not isinstance(child, nn.ModuleList)
        yield from [child] if is_list else _listed_layers(child)


class Shards:
    """Backward visits what ran last first, so once it enters a unit, the one before is done."""

    def __init__(self, model: nn.Module, group: Group, stage: int, units: Iterable[nn.Module] | None = None) -> None:
        vars(model)["_gradient_keeper"], self.syncs = self, True
        self._group, self._stage, keeps = group.split(), stage, stage < 3
        layers = list(_listed_layers(model) if units is None else units)
        inside = {module: layer for layer in layers for module in layer.modules()}
        users: dict[nn.Parameter, set[nn.Module]] = {}  # a weight that units share belongs to the model as a whole
        for module in model.modules():
            for parameter in module.parameters(recurse=False):
                users.setdefault(parameter, set()).add(inside.get(module, model))
        weights = {parameter: _Weight(parameter, group, keeps) for parameter in users}
        members: dict[nn.Module, list[_Weight]] = {model: []}
        for parameter, layer in users.items():
            members.setdefault(layer.pop() if len(layer) == 1 else model, []).append(weights[parameter])
            place(parameter, holders=group.size, group=group)
            on_gradient(weights[parameter].whole, lambda _: self._schedule())
        names = {module: name for name, module in model.named_modules()}
        made = {layer: _Unit(names[layer], own, self._group, keeps) for layer, own in members.items()}
        self._rest, self._units = made.pop(model), list(made.values())
        self._weights = list(weights.values())
        in_layers = {parameter for layer in layers for parameter in layer.parameters()}
        tables = {module.weight for module in model.modules() if type(module) is nn.Embedding}
        self._tables = [x.whole for x in self._rest.weights if x.shard in tables and x.shard not in in_layers]
        self._lacks_tables = False
        self._open: _Unit | None = None  # the one that backward is in
        self._reductions: deque[Work] = deque()
        self._is_scheduled = False

        for module in model.modules():
            vars(module).update({name: weights[p].whole for name, p in module._parameters.items() if p is not None})
            if module in made:
                number = self._units.index(made[module])
                module.register_forward_pre_hook(partial(self._before, number))
                module.register_forward_hook(partial(self._after, number))
            elif module not in inside or inside[module] is module:
                module.register_forward_pre_hook(self._before_the_rest)
                module.register_forward_hook(partial(self._after, None))

    def _before_the_rest(self, *_: Any) -> None:
        if self._lacks_tables:  # activation checkpointing looks words up again
            self._lacks_tables = False
            self._rest.release()
        self._rest.gather()

    def _drop_tables(self) -> None:
        """They are often the largest weights, and the derivative of a lookup does not read them."""
        for table in self._tables if self._stage == 3 and self.syncs else ():
            if table._storage_users == 1:  # so the tape has not saved it for anything else
                table._release_storage()
                self._lacks_tables = True

    def _before(self, number: int, *_: Any) -> None:
        self._rest.gather()
        self._units[number].gather()
        if number + 1 < len(self._units) and not self._is_scheduled:
            self._units[number + 1].prefetch()

    def _after(self, number: int | None, module: nn.Module, arguments: Any, output: Any) -> None:
        if number is not None and self._units[number] is not self._open:
            self._units[number].release()
        for tensor in tensors_in(vars(output) if hasattr(output, "__dataclass_fields__") else output):
            if tensor.requires_grad and not tensor.is_leaf:
                tensor.register_hook(lambda _: self._enter(number))

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            wy.autograd.after_backward(self._finish)

    def _enter(self, number: int | None) -> None:
        self._schedule()
        self._rest.gather()
        if number is not None and self._units[number] is not self._open:
            self._drop_tables()
            self._leave()
            self._open = self._units[number]
            self._open.gather()
            if number:
                self._units[number - 1].prefetch()

    def _leave(self) -> None:
        unit, self._open = self._open, None
        if unit:
            unit.release()
            if self.syncs or self._stage > 1:
                self._reduce(unit)

    def _reduce(self, unit: _Unit) -> None:
        while len(self._reductions) >= _REDUCTIONS_IN_FLIGHT:
            self._reductions.popleft().wait()
        self._reductions.append(unit.reduce(frees=self._stage > 1))

    def _finish(self) -> None:
        self._leave()
        self._lacks_tables = False
        self._is_scheduled, everything = False, [*self._units, self._rest]
        for unit in everything if self.syncs else self._units:
            unit.release()
        if self.syncs:
            for unit, left in zip(
                everything, anywhere([x.has_gradients for x in everything], self._group), strict=True
            ):
                if left:
                    self._reduce(unit)
        while self._reductions:
            self._reductions.popleft().wait()
        for weight, used in zip(self._weights, anywhere([x.used for x in self._weights], self._group), strict=True):
            if weight.reduced and not used:
                weight.shard.grad = None  # as in one process, the optimizer then leaves it alone
            weight.used = weight.reduced = False


def require_stage(stage: int) -> None:
    if stage not in (1, 2, 3):
        raise ValueError(f"shard: the stage must be 1, 2 or 3, got {stage!r}")


def shard(model: M, group: Group | None = None, *, stage: int = 3, units: Iterable[nn.Module] | None = None) -> M:
    """Data parallelism in which a rank keeps only its share of the optimizer's state (stage 1), also of the gradients
    (2), or also of the parameters (3). The model is changed in place, and starts from the first rank's weights.

    `units` are the modules that are gathered one at a time: by default the members of each ModuleList or Sequential.
    All ranks must run the same units in the same order.
    """
    group = group or world()
    require_stage(stage)
    if group.size > 1:
        copy_from_first(model, group)
        synchronize_batch_norm(model, group)
        Shards(model, group, stage, units)
    return model
