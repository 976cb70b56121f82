"""Reading and writing by index tensors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .. import _dtypes, _native
from .._creation import as_tensor
from .._dtypes import compute_dtype, int64
from .._native import Layout
from .._op import Layouts, op
from .._plans import Plan, kernel, library, loop, staged
from .._shapes import Shape, broadcast, describe, expands_to, split_at, wrap_dim
from .._tensor import Tensor, method, public
from .copies import filled
from .writes import require_writable, write


def _require_indices(name: str, index: Layout) -> None:
    if index.dtype not in (_dtypes.int32, int64):
        raise IndexError(f"{name}: indices must be int32 or int64, got {index.dtype}")


# Whole slices along one dimension


def _taken_shape(table: Layout, index: Layout, dim: int) -> Shape:
    return *table.shape[:dim], *index.shape, *table.shape[dim + 1 :]


@op()
def take(table: Layout, index: Layout, dim: int, frozen: int = -1) -> Plan:
    """Replaces dimension `dim` by those of `index`. Slice `frozen` gets no gradient."""
    _require_indices("index", index)
    output = Layout(_taken_shape(table, index, dim), table.dtype)
    return kernel("take", [output], split_at(table.shape, dim), inputs=[staged(table), staged(index, int64)])


@take.derivative("table")
def _(grad: Tensor, table_layout: Layout, index: Tensor, dim: int, frozen: int, into: Tensor | None) -> Any:
    return add_at_(filled(0, table_layout.shape, grad.dtype) if into is None else into, index, grad, dim, frozen)


@op(mutates=["table"])
def add_at_(table: Layout, index: Layout, slices: Layout, dim: int, frozen: int = -1) -> Plan:
    """The reverse of `take`, on a contiguous table."""
    _require_indices("index_add", index)
    if not table.contiguous or slices.shape != _taken_shape(table, index, dim):
        raise RuntimeError(
            f"index_add: the source must hold one slice for each index, got {describe(table, index, slices)}"
        )
    compute = compute_dtype(table.dtype)
    settings = [*split_at(table.shape, dim), frozen, loop("add", compute), compute.code]
    return kernel("add_at", [0], settings, inputs=[None, staged(index, int64), staged(slices)])


@op()
def add_at(table: Layout, index: Layout, slices: Layout, dim: int, frozen: int = -1) -> Plan:
    def run(table: Tensor, *rest: Any) -> Any:
        return add_at_(table.new_empty(table.shape).copy_(table), *rest)

    return _native.library_plan(run, [Layout(table.shape, table.dtype)])


@add_at.derivative("slices")
def _(grad: Tensor, index: Tensor, dim: int, frozen: int) -> Any:
    taken = take(grad, index, dim)
    return taken if frozen < 0 else taken.masked_fill((index == frozen)[(..., *(None,) * (grad.ndim - dim - 1))], 0)


add_at.derive(table=lambda grad: grad)
add_at_.recorded(lambda table, *rest: write("index_add_", table, add_at(table, *rest), from_target=True))


def _vector(name: str, index: Tensor) -> Any:
    if index.ndim > 1:
        raise IndexError(f"{name}: the index must be a vector, got {describe(index._layout)}")
    return index if index.ndim else index[None]


@public
def index_select(input: Tensor, dim: int, index: Tensor) -> Any:
    dim, index = wrap_dim("index_select", dim, input.ndim), _vector("index_select", index)
    return take(input, index, dim) if input.ndim else take(input[None], index, 0).reshape(())


@public
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Any:
    source = source if alpha == 1 else source * alpha
    return add_at(input, _vector("index_add", index), source, wrap_dim("index_add", dim, input.ndim))


@method
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Any:
    return input.copy_(index_add(input, dim, index, source, alpha=alpha))


# Single elements, by one index tensor for each leading dimension


def _picked_shape(input: Layout, indices: Layouts) -> Shape:
    for index in indices:
        _require_indices("index", index)
    try:
        return *broadcast("index", [index.shape for index in indices]), *input.shape[len(indices) :]
    except RuntimeError as error:
        raise IndexError(*error.args) from None


@op()
def pick(input: Layout, indices: Layouts) -> Plan:
    return library(operator.getitem, Layout(_picked_shape(input, indices), input.dtype))


@op()
def put(input: Layout, indices: Layouts, values: Layout, accumulate: bool) -> Plan:
    if not expands_to(values.shape, _picked_shape(input, indices)):
        picked = _picked_shape(input, indices)
        raise RuntimeError(f"index: the value must broadcast to what is indexed, got {describe(values)} and {picked}")

    def run(array: Any, indices: Any, values: Any, accumulate: bool) -> Any:
        result = array.copy()
        (np.add.at if accumulate else operator.setitem)(result, indices, values)
        return result

    return library(run, Layout(input.shape, input.dtype))


pick.derive(
    input=lambda grad, input_layout, indices: put(filled(0, input_layout.shape, grad.dtype), indices, grad, True)
)
put.derive(
    input=lambda grad, indices, accumulate: grad if accumulate else put(grad, indices, grad.new_zeros(()), False),
    values=lambda grad, indices: pick(grad, indices),
)


@op(name="nonzero", differentiable=0)
def _nonzero(input: Layout) -> Plan:
    return library(np.argwhere)


@public
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    return _nonzero(input if input.ndim else input[None]).unbind(1) if as_tuple else _nonzero(input)


def _coordinates(name: str, input: Tensor, dim: int, index: Tensor) -> list[Tensor]:
    """The indices that `gather` and `scatter` stand for."""
    from .._creation import arange

    dim = wrap_dim(name, dim, input.ndim)
    too_large = any(
        d != dim and size > limit for d, (size, limit) in enumerate(zip(index.shape, input.shape, strict=False))
    )
    if index.ndim != input.ndim or too_large:
        raise RuntimeError(
            f"{name}: the index must fit the input except along {dim}, got {describe(index._layout, input._layout)}"
        )
    if index.numel() and int(index.amin()) < 0:
        raise IndexError(f"{name}: indices cannot be negative, got {int(index.amin())}")
    return [
        index if d == dim else arange(size).view(size, *(1,) * (index.ndim - d - 1))
        for d, size in enumerate(index.shape)
    ]


@public
def gather(input: Tensor, dim: int, index: Tensor) -> Any:
    if not input.ndim:
        return gather(input[None], dim, index.reshape(-1)).reshape(index.shape)
    return pick(input, _coordinates("gather", input, dim, index))


def _prepare(input: Tensor, key: Any) -> tuple[Tensor, list[Tensor], int]:
    """A view with the dimensions that tensors index in front, those tensors, and where their dimensions belong."""
    items = [_as_index(item) for item in (key if isinstance(key, tuple) else (key,))]
    widths = [item.ndim if _is_mask(item) else int(item is not None and item is not ...) for item in items]
    basic: list[Any] = []
    indices: dict[int, Tensor] = {}
    masks: list[tuple[int, Tensor]] = []
    dim = 0  # of the view
    for item, width in zip(items, widths, strict=True):
        if _is_mask(item):
            masks.append((dim, item if width else item[None]))
            basic += [slice(None)] * width or [None]
            indices |= dict(enumerate(nonzero(item, as_tuple=True), dim))
            dim += width or 1
        elif isinstance(item, Tensor):
            basic.append(slice(None))
            indices[dim] = item
            dim += 1
        else:
            basic.append(item)
            dim += input.ndim - sum(widths) if item is ... else not isinstance(item, int)
    view = input[tuple(basic)]
    for first, mask in masks:
        if view.shape[first : first + mask.ndim] != mask.shape:
            raise IndexError(f"index: the mask must match what it indexes, got {describe(mask._layout, input._layout)}")
    dims = list(indices)
    adjacent = bool(dims) and dims[-1] - dims[0] < len(dims)
    view = view.permute(dims + [d for d in range(view.ndim) if d not in dims])
    return view, list(indices.values()), dims[0] if adjacent else 0


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is _dtypes.bool


def _as_index(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if not isinstance(item, Tensor | np.ndarray | list | tuple | range | bool | np.bool_):
        raise IndexError(
            f"only integers, slices, None, ..., and integer or bool tensors can index, got {type(item).__name__}"
        )
    tensor = as_tensor(item)
    tensor = tensor if tensor.numel() or isinstance(item, Tensor) else tensor.long()
    return int(tensor) if not tensor.ndim and tensor.dtype.category == _dtypes.INTEGRAL else tensor


def _move_front(ndim: int, count: int, place: int) -> list[int]:
    """The order that puts the first `count` dimensions at `place`."""
    return [*range(count, count + place), *range(count), *range(count + place, ndim)]


def get_item(input: Tensor, key: Any) -> Any:
    view, indices, place = _prepare(input, key)
    if not indices:
        return view
    result = pick(view, indices)
    if not place:
        return result
    return result.permute(_move_front(result.ndim, result.ndim - view.ndim + len(indices), place)).contiguous()


@op(mutates=["input"])
def put_(input: Layout, indices: Layouts, values: Layout) -> Plan:
    require_writable("index", input)
    put.rule(input, indices, values, False)
    return library(operator.setitem)


put_.recorded(
    lambda input, indices, values: write("index", input, put(input, indices, values, False), from_target=True)
)


@method
def __setitem__(input: Tensor, key: Any, value: Any) -> None:
    if isinstance(key, int | slice) and not isinstance(key, bool):
        view, indices, place = input[key], list[Tensor](), 0
    else:
        view, indices, place = _prepare(input, key)
    if not indices and isinstance(value, int | float):
        view.copy_(value)
        return
    value = as_tensor(value, dtype=input.dtype)
    ndim = len(_picked_shape(view._layout, [index._layout for index in indices])) if indices else view.ndim
    while value.ndim > ndim and value.shape[0] == 1:
        value = value[0]
    if not indices:
        view.copy_(value)
        return
    if place and value.ndim <= ndim:
        order = _move_front(ndim, ndim - view.ndim + len(indices), place)
        value = value[(None,) * (ndim - value.ndim)].permute([order.index(d) for d in range(ndim)])
    put_(view, indices, value)
