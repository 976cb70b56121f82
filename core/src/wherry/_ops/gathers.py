"""gather and scatter: one index for each element, along one dimension."""

from __future__ import annotations

from typing import Any

from .. import _native
from .._dtypes import int64
from .._native import Layout
from .._op import Operand, op
from .._plans import Plan, kernel
from .._shapes import describe, wrap_dim
from .._tensor import Tensor, method, public
from .copies import zeros_beside
from .indexing import accumulate_widened, in_dtype, require_indices, scatter_kernel
from .joins import pad_with
from .writes import on_a_copy


def _settings(name: str, input: Layout, dim: int, index: Layout, other: Layout) -> list[int]:
    """For native/cpu/gather.cpp. `other` has the shape of the int64 `index`."""
    dim = wrap_dim(name, dim, input.ndim)
    shape, strides = (input.shape, input.strides) if input.ndim else ((1,), (1,))
    sizes = index.shape or (1,)
    if len(sizes) != len(shape) or any(d != dim and sizes[d] > limit for d, limit in enumerate(shape)):
        raise RuntimeError(f"{name}: the index must fit the input except along {dim}, got {describe(index, input)}")
    window = Layout(index.shape, input.dtype, [stride * (d != dim) for d, stride in enumerate(strides)][: index.ndim])
    return [1, False, shape[dim], strides[dim], *_native.loop_nest([window, index, other, Layout(index.shape, int64)])]


@public
@op()
def gather(input: Layout, dim: int, index: Layout) -> Plan:
    require_indices("gather", index)
    output, (index, copy) = Layout(index.shape, input.dtype), in_dtype(index, int64)
    return kernel("gather", [output], _settings("gather", input, dim, index, output), inputs=[None, copy])


@op(name="scatter_", mutates=["input"])
def _scatter_(input: Layout, dim: int, index: Layout, src: Operand, accumulate: bool) -> Plan | None:
    require_indices("scatter", index)
    if src.ndim and (src.ndim != index.ndim or any(a > b for a, b in zip(index.shape, src.shape, strict=True))):
        raise RuntimeError(f"scatter: the index must fit the source, got {describe(index, src)}")
    if not (name := scatter_kernel("scatter", input, accumulate)):
        return None
    (index, index_copy), (src, src_copy) = in_dtype(index, int64), in_dtype(src, input.dtype)
    values = Layout(index.shape, src.dtype, src.strides) if src.ndim else src
    return kernel(name, [0], _settings("scatter", input, dim, index, values), inputs=[None, index_copy, src_copy])


_scatter = on_a_copy(_scatter_, "scatter")
_scatter_.plain(
    lambda input, dim, index, src, _: accumulate_widened(lambda x, v: _scatter(x, dim, index, v, True), input, src)
)


def add_by_index(grad: Tensor, layout: Layout, dim: int, index: Tensor) -> Any:
    """The gradient of anything that picked `index` along `dim`."""
    return _scatter_(zeros_beside(grad, layout.shape), dim, index, grad, True)


gather.derive(input=lambda grad, input_layout, dim, index: add_by_index(grad, input_layout, dim, index))
_scatter.derive(input=lambda grad, dim, index, accumulate: grad if accumulate else _scatter(grad, dim, index, 0, False))


@_scatter.derivative("src")
def _(grad: Tensor, dim: int, index: Tensor, src_layout: Layout) -> Any:
    unused = [
        n for used, size in zip(index.shape[::-1], src_layout.shape[::-1], strict=False) for n in (0, size - used)
    ]
    return pad_with(gather(grad, dim, index), 0, unused) if any(unused) else gather(grad, dim, index)


@public
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Tensor | float | None = None, *, value: float | None = None
) -> Tensor:
    return _scatter(input, dim, index, value if src is None else src, False)


@method
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Tensor | float | None = None, *, value: float | None = None
) -> Tensor:
    return _scatter_(input, dim, index, value if src is None else src, False)


@public
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter(input, dim, index, src, True)


@method
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter_(input, dim, index, src, True)


@public
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return gather(input.reshape(-1), 0, indices.reshape(-1))
    dim = wrap_dim("take_along_dim", dim, input.ndim)
    sizes = [-1 if d == dim else max(pair) for d, pair in enumerate(zip(input.shape, indices.shape, strict=True))]
    return gather(input.expand(sizes), dim, indices.expand(sizes))
