"""Collectives on tensors of either device.

Every rank of the group makes the same call, with the same shape and dtype; if not, each gets an error that says who
called what. With `async_op=True` a call returns a `Work`. Where the input requires grad, the result has a derivative,
for a total loss that is the sum of all ranks' losses. `src` and `dst` count within the group.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import wherry as wy
from wherry import Tensor
from wherry._native import Layout, count_write, observer

from .group import Group, world
from .transport.interface import OPS, Transport, even_bounds
from .work import Work

T = TypeVar("T")

_GRADIENT = "the gradient of "


@functools.lru_cache(4096)
def _describe(name: str, layout: Layout, *details: Any) -> str:
    order = "" if layout.contiguous else f" with strides {layout.strides}"
    tensor = f"{tuple(layout.shape)} of {layout.dtype.name}{order}{' on a GPU' * bool(layout.device)}"
    return f"{name}({', '.join([tensor, *map(str, details)])})" if name else tensor


@functools.lru_cache(4096)
def _describe_reduction(name: str, layout: Layout, op: str, *details: Any) -> str:
    if op not in OPS:
        raise ValueError(f"{name}: op must be one of {', '.join(OPS)}, got {op!r}")
    if layout.dtype.is_complex or (op == "mean" and not layout.dtype.is_floating_point):
        raise TypeError(f"{name}: cannot take the {op} of {layout.dtype.name}")
    return _describe(name, layout, op, *details)


class _Linear(wy.autograd.Function):
    """A linear map across ranks. Its derivative is its transpose, which is one too."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, apply: Callable[[Tensor], Tensor], transpose: Callable[[Tensor], Any]) -> Any:
        ctx.transpose = transpose
        return apply(input.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return ctx.transpose(grad), None, None


def linear_map(input: Tensor, apply: Callable[[Tensor], Tensor], transpose: Callable[[Tensor], Any]) -> Tensor:
    return _Linear.apply(input, apply, transpose)


def _is_recorded(name: str, tensor: Tensor, async_op: bool, op: str = "sum") -> bool:
    if not (tensor.requires_grad and wy.is_grad_enabled()):
        return False
    if async_op or op not in ("sum", "mean"):
        raise RuntimeError(f"{name}: has no derivative with {'async_op' if async_op else repr(op)}; detach the tensor")
    return True


def _run(group: Group, job: Callable[[Transport], Any], result: Tensor, async_op: bool, lane: Any = None) -> Work:
    if observer():
        raise RuntimeError("a collective cannot be part of a wy.jit function; call it outside")
    return group.run(job, result, async_op, lane)


def _finish(work: Work, async_op: bool) -> Any:
    return work if async_op else work.wait()


def _in_place(
    group: Group, tensor: Tensor, job: Callable[[Transport, Tensor], Any], async_op: bool, lane: Any = None
) -> Any:
    dense = tensor.detach().contiguous()

    def written(_: None) -> Tensor:
        count_write(tensor) if tensor.is_contiguous() else tensor.detach().copy_(dense)
        return tensor

    return _finish(_run(group, lambda transport: job(transport, dense), dense, async_op, lane).then(written), async_op)


def all_reduce(tensor: Tensor, op: str = "sum", group: Group | None = None, async_op: bool = False) -> Any:
    """In place. `op` is sum, mean, max, min or product. All ranks get the same bits."""
    group, layout = group or world(), tensor._layout
    if not (async_op or tensor.requires_grad or observer()) and layout.contiguous:  # the usual case, kept short
        call = _describe_reduction("all_reduce", layout, op)
        if transport := group.transport(tensor):
            group.lane().drain()
            transport.all_reduce(call, tensor, op)
            count_write(tensor)
        return tensor
    if not tensor.is_leaf and _is_recorded("all_reduce", tensor, async_op, op):
        return tensor.copy_(reduced(tensor, op, group))
    call = _describe_reduction("all_reduce", Layout(layout.shape, layout.dtype).on(layout.device), op)
    return _in_place(group, tensor, lambda transport, dense: transport.all_reduce(call, dense, op), async_op)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=wy.contiguous_format)


def reduced(tensor: Tensor, op: str = "sum", group: Group | None = None) -> Tensor:
    """What `all_reduce` gives, as a new tensor."""
    if _is_recorded("all_reduce", tensor, False, op):
        return linear_map(tensor, *[lambda x: reduced(x, op, group)] * 2)
    return all_reduce(_copy(tensor), op, group)


def _require_rank(name: str, rank: int, group: Group, other: bool = False) -> None:
    if not 0 <= rank < group.size or (other and rank == group.rank):
        raise ValueError(f"{name}: needs {'another' if other else 'one'} of {group.size} ranks, got {rank}")


def broadcast(tensor: Tensor, src: int = 0, group: Group | None = None, async_op: bool = False) -> Any:
    """In place."""
    group = group or world()
    _require_rank("broadcast", src, group)
    if not tensor.is_leaf and _is_recorded("broadcast", tensor, async_op):
        own = group.rank == src
        return tensor.copy_(
            linear_map(tensor, lambda x: broadcast(_copy(x), src, group), lambda g: reduced(g, "sum", group) * own)
        )
    bounds = [tensor.numel() * (rank > src) for rank in range(group.size + 1)]

    def job(transport: Transport, dense: Tensor) -> None:
        transport.gather_parts(_describe("broadcast", dense._layout, f"src={src}"), dense, bounds)

    return _in_place(group, tensor, job, async_op)


def all_gather(tensor: Tensor, dim: int = 0, group: Group | None = None, async_op: bool = False) -> Any:
    """All ranks' tensors, joined along `dim`."""
    group, tensor = group or world(), tensor if tensor.ndim else tensor[None]
    if _is_recorded("all_gather", tensor, async_op):
        return linear_map(tensor, lambda x: all_gather(x, dim, group), lambda g: reduce_scatter(g, "sum", dim, group))
    own = tensor.detach().movedim(dim, 0)
    whole = own.new_empty((group.size, *own.shape))
    whole[group.rank] = own
    call = _describe("all_gather", Layout(tensor.shape, tensor.dtype).on(tensor._layout.device), f"dim={dim}")
    bounds = even_bounds(whole.numel(), group.size)
    work = _run(group, lambda transport: transport.gather_parts(call, whole, bounds), whole, async_op)
    return _finish(work.then(lambda _: whole.flatten(0, 1).movedim(0, dim)), async_op)


def _require_even(name: str, tensor: Tensor, dim: int, group: Group) -> None:
    if not tensor.ndim or tensor.size(dim) % group.size:
        raise ValueError(f"{name}: {group.size} ranks must divide dimension {dim}, got {tuple(tensor.shape)}")


def reduce_scatter(
    tensor: Tensor, op: str = "sum", dim: int = 0, group: Group | None = None, async_op: bool = False
) -> Any:
    """This rank's share, along `dim`, of what `all_reduce` would give."""
    group = group or world()
    _require_even("reduce_scatter", tensor, dim, group)
    if _is_recorded("reduce_scatter", tensor, async_op, op):
        scale = 1 / group.size if op == "mean" else 1
        return linear_map(
            tensor, lambda x: reduce_scatter(x, op, dim, group), lambda g: all_gather(g, dim, group) * scale
        )
    whole, bounds = _copy(tensor.detach().movedim(dim, 0)), even_bounds(tensor.numel(), group.size)
    layout = Layout(tensor.shape, tensor.dtype).on(tensor._layout.device)
    call, length = _describe_reduction("reduce_scatter", layout, op, f"dim={dim}"), len(whole) // group.size
    work = _run(group, lambda transport: transport.reduce_parts(call, whole, bounds, op), whole, async_op)
    return _finish(work.then(lambda _: _copy(whole.narrow(0, group.rank * length, length).movedim(0, dim))), async_op)


def all_to_all(
    tensor: Tensor, sizes: Sequence[int] | None = None, group: Group | None = None, async_op: bool = False
) -> Any:
    """Sends rank r the next `sizes[r]` rows, or an equal share.

    Returns the rows that came, in the order of the ranks.
    """
    group = group or world()
    if sizes is None:
        _require_even("all_to_all", tensor, 0, group)
        going = coming = [len(tensor) // group.size] * group.size
    elif len(sizes) == group.size and sum(sizes) == len(tensor) and min(sizes) >= 0:
        going, coming = list(sizes), [theirs[group.rank] for theirs in all_gather_object(list(sizes), group)]
    else:
        raise ValueError(f"all_to_all: needs {group.size} sizes that add up to {len(tensor)} rows, got {list(sizes)}")
    if _is_recorded("all_to_all", tensor, async_op):
        back = sizes and coming
        return linear_map(tensor, lambda x: all_to_all(x, sizes, group), lambda g: all_to_all(g, back, group))
    source, row = tensor.detach().contiguous(), tensor.shape[1:]
    target = source.new_empty((sum(coming), *row)) if group.transport(source) else source.clone()
    layout = source._layout if sizes is None else Layout(row, source.dtype).on(source._layout.device)
    call = _describe("all_to_all", layout, *["in rows"] * (sizes is not None))
    sent, received = ([rows * math.prod(row) for rows in accumulate(x, initial=0)] for x in (going, coming))
    work = _run(group, lambda transport: transport.all_to_all(call, source, sent, target, received), target, async_op)
    return _finish(work.then(lambda _: target), async_op)


def _send(tensor: Tensor, dst: int, group: Group, async_op: bool, role: str = "") -> Work:
    dense = tensor.detach().contiguous()
    what = role + _describe("", dense._layout)
    return _run(group, lambda transport: transport.send(what, dense, dst), dense, async_op, ("to", dst))


def _receive(tensor: Tensor, src: int, group: Group, async_op: bool, role: str = "") -> Any:
    def job(transport: Transport, dense: Tensor) -> None:
        transport.receive(role + _describe("", dense._layout), dense, src)

    return _in_place(group, tensor, job, async_op, ("from", src))


def _require_first_derivative(name: str) -> None:
    if wy.is_grad_enabled():  # one side cannot know whether the other's gradient has a history
        raise RuntimeError(f"{name}: can be differentiated only once, so not with create_graph=True")


def send(tensor: Tensor, dst: int, group: Group | None = None, async_op: bool = False) -> Any:
    """It may wait until `dst` receives.

    For a tensor that requires grad it returns a zero that stands for the loss beyond this rank. Add that to the loss,
    and backward takes the tensor's gradient from `dst`.
    """
    group, shape = group or world(), tensor.shape
    _require_rank("send", dst, group, other=True)

    def transpose(grad: Tensor) -> Tensor:
        _require_first_derivative("send")
        return _receive(grad.new_empty(shape), dst, group, False, _GRADIENT)

    work = _send(tensor, dst, group, async_op)
    if _is_recorded("send", tensor, False):  # now and not in `wait`, since backward undoes the calls in their order
        zero = linear_map(tensor, lambda x: x.new_zeros(()), transpose)
        work.then(lambda _: zero)
    return _finish(work, async_op)


def recv(tensor: Tensor, src: int, group: Group | None = None, async_op: bool = False) -> Any:
    """In place."""
    group = group or world()
    _require_rank("recv", src, group, other=True)
    if not tensor.is_leaf and _is_recorded("recv", tensor, async_op):
        return tensor.copy_(received(tensor, src, group))
    return _receive(tensor, src, group, async_op)


def received(like: Tensor, src: int, group: Group | None = None) -> Tensor:
    """What `recv` gives, as a new tensor. If `like` requires grad, backward sends the result's gradient to `src`."""
    group = group or world()
    if not _is_recorded("recv", like, False):
        return recv(like.new_empty(like.shape), src, group)

    def transpose(grad: Tensor) -> None:
        """In the background, or ranks in a ring would all wait to send."""
        _require_first_derivative("recv")
        wy.autograd.after_backward(_send(_copy(grad), src, group, True, _GRADIENT).wait)

    return linear_map(like, lambda x: received(x, src, group), transpose)


def barrier(group: Group | None = None) -> None:
    group = group or world()
    if group.hosts:
        group.lane().drain()
        group.hosts.agree("barrier()")


def all_gather_object(value: T, group: Group | None = None) -> list[T]:
    """Each rank's value, which travels as a pickle."""
    group = group or world()
    if not group.hosts:
        return [value]
    group.lane().drain()
    return group.hosts.gather_objects("all_gather_object()", value)


def broadcast_object(value: T, src: int = 0, group: Group | None = None) -> T:
    group = group or world()
    _require_rank("broadcast_object", src, group)
    return all_gather_object([value] if group.rank == src else [], group)[src][0]


def together(batches: Iterable[T], group: Group | None = None) -> Iterator[T | None]:
    """This rank's batches, and then None for as long as any other rank has some left."""
    remaining = iter(batches)
    while True:
        batch = next(remaining, None)
        if not all_reduce(wy.tensor(batch is not None), "max", group):
            return
        yield batch
