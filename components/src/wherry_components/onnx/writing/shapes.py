"""The ONNX forms of ops that make tensors, or move their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import wherry as wy

from ..registry import require
from .builder import Builder, Value
from .forms import FORMS, form
from .sizes import Varying
from .traces import Type

_END = 2**63 - 1


def _swapped(ndim: int, first: int, second: int) -> list[int]:
    dims = list(range(ndim))
    if dims:
        dims[first], dims[second] = dims[second], dims[first]
    return dims


FORMS |= dict.fromkeys(["detach", "convert"], lambda g, input, *_: input)
FORMS |= dict.fromkeys(["reshape", "view", "squeeze"], lambda g, input, _: input.reshape(*g.result.shape))
FORMS |= {
    "unsqueeze": lambda g, input, dim: g.Unsqueeze(input, [dim]),
    "permute": lambda g, input, dims: input.permute(*(dim % input.ndim for dim in dims)),
    "transpose": lambda g, input, dim0, dim1: input.permute(*_swapped(input.ndim, dim0, dim1)),
    "expand": lambda g, input, size: g.Expand(input, g.result.shape),
    "filled": lambda g, value, shape, dtype, *_: g.Expand(g.value(value, dtype), shape),
    "allocate": lambda g, shape, dtype, *_: g.Expand(g.value(0, dtype), shape),
    "counting": lambda g, count, device: g.counting(count),
    "cat": lambda g, tensors, dim: g.Concat(*(x.to(g.result.dtype) for x in tensors if x.shape != (0,)), axis=dim),
    "flip": lambda g, input, dims: g.Slice(input, [-1] * len(dims), [-_END] * len(dims), dims, [-1] * len(dims)),
    "triu": lambda g, input, diagonal: g.Trilu(input, g.value(diagonal, wy.int64), upper=1),
    "tril": lambda g, input, diagonal: g.Trilu(input, g.value(diagonal, wy.int64), upper=0),
    "take": lambda g, table, index, dim, frozen: g.Gather(table, index, axis=dim),
    "gather": lambda g, input, dim, index: g.GatherElements(input, index, axis=dim),
}


@form
def basic_index(g: Builder, input: Value, key: Any) -> Value:
    items = list(key) if isinstance(key, tuple) else [key]
    if ... in items:
        named, place = sum(item is not None and item is not ... for item in items), items.index(...)
        items[place : place + 1] = [slice(None)] * (input.ndim - named)
    dim = 0
    for item in items:
        if item is None:
            input = g.Unsqueeze(input, [dim])
        elif not isinstance(item, slice):
            input, dim = g.Gather(input, g.value(item, wy.int64), axis=dim), dim - 1
        elif item != slice(None):
            stop = _END if item.stop is None else item.stop
            input = g.Slice(input, [item.start or 0], [stop], [dim], [item.step or 1])
        dim += 1
    return input


@form
def pad_with(g: Builder, input: Value, value: Any, pad: Sequence[Any]) -> Value:
    widths = [*pad, *[0] * (2 * input.ndim - len(pad))]
    return g.Pad(input, widths[-2::-2] + widths[::-2], g.value(value, input.dtype))


@form
def rotate(g: Builder, input: Value, shift: Any, dim: int) -> Value:
    size = input.shape[dim]
    return g.Gather(input, g.Mod(g.counting(size) - shift, size), axis=dim)


def _coordinates(g: Builder, indices: Sequence[Value], shape: Sequence[Any]) -> Value:
    return g.Concat(*(g.Unsqueeze(g.Expand(index.to(wy.int64), shape), [-1]) for index in indices), axis=-1)


@form
def pick(g: Builder, input: Value, indices: Sequence[Value]) -> Value:
    if len(indices) == 1:
        return g.Gather(input, indices[0])
    return g.GatherND(
        input, _coordinates(g, indices, g.result.shape[: len(g.result.shape) - input.ndim + len(indices)])
    )


@form
def put_(g: Builder, input: Value, indices: Sequence[Value], values: Value, accumulate: bool) -> Value:
    ndim = max(index.ndim for index in indices)
    sizes = zip(*((1,) * (ndim - index.ndim) + index.shape for index in indices), strict=True)
    shape = [next((size for size in own if size != 1), 1) for own in sizes]
    values = g.Expand(values.to(input.dtype), [*shape, *input.shape[len(indices) :]])
    return g.ScatterND(input, _coordinates(g, indices, shape), values, reduction="add" if accumulate else "none")


@form
def add_at_(g: Builder, table: Value, index: Value, slices: Value, dim: int, frozen: int) -> Value:
    require(frozen=(frozen, -1))
    spread = g.Expand(index.reshape(*index.shape, *[1] * (table.ndim - dim - 1)), slices.shape)
    return g.ScatterElements(table, spread, slices.to(table.dtype), axis=dim, reduction="add")


@form
def scatter_(g: Builder, input: Value, dim: int, index: Value, src: Any, accumulate: bool) -> Value:
    values = g.value(src, input.dtype)
    is_tensor = isinstance(src, Value) and src.ndim
    values = g.Slice(values, [0] * index.ndim, index.shape) if is_tensor else g.Expand(values, index.shape)
    return g.ScatterElements(input, index, values, axis=dim, reduction="add" if accumulate else "none")


# A view of something that has been written to is known only by its strides.


def _memory_order(value: Value) -> list[int]:
    strides = [x.values[0] if isinstance(x, Varying) else x for x in value.strides]
    return sorted(range(value.ndim), key=strides.__getitem__, reverse=True)


def _memory(value: Value) -> Value:
    return value.permute(*_memory_order(value)).reshape(math.prod(value.shape))


def _addresses(g: Builder, window: Type, shift: Any) -> Value:
    addresses = g.value(shift, wy.int64)
    for size, stride in zip(window.shape, window.strides, strict=True):
        addresses = g.Unsqueeze(addresses, [-1]) + g.counting(size) * stride
    return addresses


@form
def restride(g: Builder, input: Value, window: Type, shift: Any) -> Value:
    require(dtype=(window.dtype, input.dtype))
    steps = zip(input.shape, input.strides, window.strides, strict=False)
    if shift == 0 and window.shape == input.shape and all(size == 1 or old == new for size, old, new in steps):
        return input
    return g.Gather(_memory(input), _addresses(g, window, shift))


@form
def update(g: Builder, base: Value, value: Value, window: Type, shift: Any) -> Value:
    require(dtype=(window.dtype, base.dtype))
    order, places = _memory_order(base), g.Unsqueeze(_addresses(g, window, shift), [-1])
    memory = g.ScatterND(_memory(base), places, g.Expand(value.to(base.dtype), window.shape))
    return memory.reshape(*(base.shape[dim] for dim in order)).permute(*map(order.index, range(base.ndim)))
