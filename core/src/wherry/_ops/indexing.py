"""Reading and writing by index tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _dtypes, _native
from .._creation import as_tensor
from .._dtypes import compute_dtype, int64
from .._dtypes import dtype as DType
from .._native import Layout
from .._op import Layouts, op
from .._plans import Kernel, Plan, kernel, library, loop, staged, widened
from .._shapes import Shape, broadcast, describe, expands_to, split_at, wrap_dim
from .._tensor import Tensor, method, public
from .complex_numbers import complex
from .copies import on_device, zeros_beside
from .joins import stack
from .views import broadcast_tensors
from .writes import on_a_copy, require_writable


def require_indices(name: str, index: Layout) -> None:
    if index.dtype not in (_dtypes.int32, int64):
        raise IndexError(f"{name}: indices must be int32 or int64, got {index.dtype}")


# Whole slices along one dimension


def _taken_shape(table: Layout, index: Layout, dim: int) -> Shape:
    if not 0 <= dim < table.ndim:
        raise IndexError(f"index: there is no dimension {dim} in {describe(table)}")
    return *table.shape[:dim], *index.shape, *table.shape[dim + 1 :]


@op()
def take(table: Layout, index: Layout, dim: int, frozen: int = -1) -> Plan:
    """Replaces dimension `dim` by those of `index`. Slice `frozen` gets no gradient."""
    require_indices("index", index)
    output = Layout(_taken_shape(table, index, dim), table.dtype)
    outer, length, inner = split_at(table.shape, dim)
    if inner == 1 and outer > 1:  # slices of one element
        shape = (outer, index.numel)
        nest = _native.loop_nest(
            [Layout(shape, table.dtype, (length, 0)), Layout(shape[1:], int64), Layout(shape, int64)]
        )
        return kernel("gather", [output], [1, False, length, 1, *nest], inputs=[staged(table), staged(index, int64)])
    return kernel("take", [output], split_at(table.shape, dim), inputs=[staged(table), staged(index, int64)])


@take.derivative("table")
def _(grad: Tensor, table_layout: Layout, index: Tensor, dim: int, frozen: int, into: Tensor | None) -> Any:
    return add_at_(zeros_beside(grad, table_layout.shape) if into is None else into, index, grad, dim, frozen)


@op(mutates=["table"])
def add_at_(table: Layout, index: Layout, slices: Layout, dim: int, frozen: int = -1) -> Plan:
    """The reverse of `take`, on a contiguous table."""
    require_indices("index_add", index)
    if not table.contiguous or slices.shape != _taken_shape(table, index, dim):
        raise RuntimeError(
            f"index_add: the source must hold one slice for each index, got {describe(table, index, slices)}"
        )
    compute = compute_dtype(table.dtype)
    settings = [*split_at(table.shape, dim), frozen, loop("add", compute), compute.code]
    return kernel("add_at", [0], settings, inputs=[None, staged(index, int64), staged(slices)])


add_at = on_a_copy(add_at_, "add_at")


@add_at.derivative("slices")
def _(grad: Tensor, index: Tensor, dim: int, frozen: int) -> Any:
    taken = take(grad, index, dim)
    return taken if frozen < 0 else taken.masked_fill((index == frozen)[(..., *(None,) * (grad.ndim - dim - 1))], 0)


add_at.derive(table=lambda grad: grad)


def _vector(name: str, index: Tensor) -> Any:
    if index.ndim > 1:
        raise IndexError(f"{name}: the index must be a vector, got {describe(index._layout)}")
    return index if index.ndim else index[None]


@public
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    dim, index = wrap_dim("index_select", dim, input.ndim), _vector("index_select", index)
    return take(input, index, dim) if input.ndim else take(input[None], index, 0).reshape(())


@public
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    source = source if alpha == 1 else source * alpha
    return add_at(input, _vector("index_add", index), source, wrap_dim("index_add", dim, input.ndim))


@method
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    if not input.is_contiguous():
        return input.copy_(index_add(input.clone(), dim, index, source, alpha=alpha))
    source = source if alpha == 1 else source * alpha
    return add_at_(input, _vector("index_add", index), source, wrap_dim("index_add", dim, input.ndim))


# Single elements, by one index tensor for each leading dimension


def _picked_shape(input: Layout, indices: Layouts) -> Shape:
    for index in indices:
        require_indices("index", index)
    try:
        return *broadcast("index", [index.shape for index in indices]), *input.shape[len(indices) :]
    except RuntimeError as error:
        raise IndexError(*error.args) from None


def _element_settings(table: Layout, indices: Layouts, other: Layout, shape: Shape) -> list[int]:
    """For native/cpu/gather.cpp. The indices are int64, and `other` broadcasts to the picked `shape`."""
    count, rest = len(indices), table.ndim - len(indices)
    window = Layout(shape, table.dtype, (0,) * (len(shape) - rest) + table.strides[count:])
    spread = [Layout(index.shape + (1,) * rest, int64, index.strides + (0,) * rest) for index in indices]
    dims = [n for dim in range(count) for n in (table.shape[dim], table.strides[dim])]
    return [count, True, *dims, *_native.loop_nest([window, *spread, other, Layout(shape, table.dtype)])]


def in_dtype(input: Layout, dtype: DType) -> tuple[Layout, Kernel | None]:
    """An operand as a kernel will see it, and the copy that converts it, if any."""
    return (input, None) if input.dtype is dtype else (Layout(input.shape, dtype), staged(input, dtype))


@op()
def pick(input: Layout, indices: Layouts) -> Plan:
    output = Layout(_picked_shape(input, indices), input.dtype)
    wide, copies = zip(*(in_dtype(index, int64) for index in indices), strict=True)
    return kernel(
        "gather", [output], _element_settings(input, list(wide), output, output.shape), inputs=[None, *copies]
    )


def scatter_kernel(name: str, input: Layout, accumulate: bool) -> str | None:
    """None if the sums must be taken in another dtype."""
    require_writable(name, input)
    if not accumulate:
        return "scatter"
    return None if input.dtype.is_complex or widened(input.dtype) is not input.dtype else "scatter_add"


def accumulate_widened(add: Callable[[Tensor, Tensor], Tensor], input: Tensor, values: Tensor) -> Any:
    if input.dtype.is_complex:
        return input.copy_(complex(add(input.real, values.real), add(input.imag, values.imag)))
    return input.copy_(add(input.to(widened(input.dtype)), values))


@op(mutates=["input"])
def put_(input: Layout, indices: Layouts, values: Layout, accumulate: bool = False) -> Plan | None:
    shape = _picked_shape(input, indices)
    if not expands_to(values.shape, shape):
        raise RuntimeError(f"index: the value must broadcast to what is indexed, got {describe(values)} and {shape}")
    if not (name := scatter_kernel("index", input, accumulate)):
        return None
    (*wide, values), copies = zip(
        *(in_dtype(index, int64) for index in indices), in_dtype(values, input.dtype), strict=True
    )
    return kernel(name, [0], _element_settings(input, wide, values, shape), inputs=[None, *copies])


put = on_a_copy(put_, "put")
put_.plain(lambda input, indices, values, _: accumulate_widened(lambda x, v: put(x, indices, v, True), input, values))
pick.derive(
    input=lambda grad, input_layout, indices, into: put_(
        zeros_beside(grad, input_layout.shape) if into is None else into, indices, grad, True
    )
)
put.derive(
    input=lambda grad, indices, accumulate: grad if accumulate else put(grad, indices, grad.new_zeros(())),
    values=lambda grad, indices: pick(grad, indices),
)


@op(name="nonzero", differentiable=0)
def _nonzero(input: Layout) -> Plan:
    return library(lambda array: array.nonzero())


@public
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    places = _nonzero((input if input.ndim else input[None]).bool())
    return places if as_tuple else stack(places, 1)[:, : input.ndim]


public(lambda input: nonzero(input), "argwhere")


@public
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    if not _is_mask(mask):
        raise RuntimeError(f"masked_select: the mask must be a bool tensor, got {mask.dtype}")
    if input.shape != mask.shape:
        input, mask = broadcast_tensors(input, mask)
    return pick(input.reshape(-1), _nonzero(mask.reshape(-1)))


@public
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    input, mask = broadcast_tensors(input, mask)
    places = _nonzero(mask.reshape(-1))
    if source.numel() < len(places[0]):
        raise RuntimeError(
            f"masked_scatter: the mask selects {len(places[0])} elements, but the source has {source.numel()}"
        )
    return put(input.reshape(-1), places, source.reshape(-1)[: len(places[0])]).view(input.shape)


@public
def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    places = [place for index in indices for place in (_nonzero(index) if _is_mask(index) else [index])]
    if not 0 < len(places) <= input.ndim:
        raise IndexError(f"index_put: needs from 1 to {input.ndim} indices, got {len(places)}")
    return put(input, [_beside(input, place) for place in places], values, accumulate)


@public
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return put(input.movedim(dim, 0), [_vector("index_copy", index)], source.movedim(dim, 0)).movedim(0, dim)


@public
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    return put(input.movedim(dim, 0), [_vector("index_fill", index)], as_tensor(value, input.dtype)).movedim(0, dim)


public(lambda input, index: pick(input.reshape(-1), [index]), "take")


def _by_copy(name: str) -> None:
    method(
        lambda input, *arguments, **keywords: input.copy_(getattr(input.clone(), name)(*arguments, **keywords)),
        f"{name}_",
    )


for _name in ("index_copy", "index_fill", "index_put", "masked_scatter"):
    _by_copy(_name)


# Square brackets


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
    return view, [_beside(input, index) for index in indices.values()], dims[0] if adjacent else 0


def _beside(input: Tensor, index: Tensor) -> Any:
    """Indices on the CPU may index a tensor on a GPU."""
    return index if index.is_cuda else on_device(index, input._layout.device)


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
    is_number = not tensor.ndim and tensor.dtype.category == _dtypes.INTEGRAL and not _native.observer()
    return int(tensor) if is_number else tensor


def _move_front(ndim: int, count: int, place: int) -> list[int]:
    """The order that puts the first `count` dimensions at `place`."""
    return [*range(count, count + place), *range(count), *range(count + place, ndim)]


def get_item(input: Tensor, key: Any) -> Any:
    if isinstance(key, Tensor) and key.ndim and input.ndim:
        key = _beside(input, key) if input._layout.device else key
        if key.dtype is not _dtypes.bool:
            return pick(input, [key])
        if key.shape == input.shape:
            return masked_select(input, key)
    view, indices, place = _prepare(input, key)
    if not indices:
        return view
    result = pick(view, indices)
    if not place:
        return result
    return result.permute(_move_front(result.ndim, result.ndim - view.ndim + len(indices), place)).contiguous()


@method
def __setitem__(input: Tensor, key: Any, value: Any) -> None:
    if _is_mask(key) and key.shape == input.shape and isinstance(value, int | float):
        input.masked_fill_(_beside(input, key), value)
        return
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
    put_(view, indices, _beside(input, value) if value.ndim else value)
