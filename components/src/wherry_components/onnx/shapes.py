"""Operators that make tensors, or move their elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import wherry as wy
from wherry import Tensor
from wherry.nn import functional as F

from .registry import OPERATORS, Known, dtype_of, operator, require

OPERATORS |= {
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.array(x.numel(), np.int64),
    "Concat": lambda *tensors, axis: wy.cat(tensors, axis),
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "NonZero": lambda x: x.nonzero().t(),
}


@operator
def Constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    forms = (
        (value, None),
        (value_float, "float32"),
        (value_floats, "float32"),
        (value_int, "int64"),
        (value_ints, "int64"),
    )
    return next(np.asarray(given, dtype) for given, dtype in forms if given is not None)


@operator
def ConstantOfShape(shape: Known, *, value: Any = None) -> Any:
    return wy.tensor(np.float32(0) if value is None else value.reshape(())).expand(shape)


@operator
def Range(start: Tensor, limit: Known, delta: Known, *, stash_type: int = 1) -> Tensor:
    count = max(math.ceil((limit - start.item()) / delta), 0)
    return (wy.arange(count, device=start.device) * delta + start).to(start.dtype)


@operator
def EyeLike(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return wy.ones_like(x, dtype=x.dtype if dtype is None else dtype_of(dtype)).triu(k).tril(k)


@operator
def OneHot(indices: Tensor, depth: Known, values: Tensor, *, axis: int = -1) -> Tensor:
    count, indices = int(np.ravel(depth)[0]), indices.long()[..., None]
    chosen = _from_the_start(indices, count) == wy.arange(count, device=indices.device)
    return wy.where(chosen, values[1], values[0]).movedim(-1, axis)


@operator
def Reshape(x: Tensor, shape: Known, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[dim] for dim, size in enumerate(shape)])


@operator
def Squeeze(x: Tensor, axes: Known = None) -> Tensor:
    return x.squeeze(axes)


@operator
def Unsqueeze(x: Tensor, axes: Known) -> Tensor:
    axes = np.ravel(axes).tolist()
    for dim in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(dim)
    return x


@operator
def Expand(x: Tensor, shape: Known) -> Tensor:
    return x.expand(np.broadcast_shapes(x.shape, tuple(shape)))


@operator
def Tile(x: Tensor, repeats: Known) -> Tensor:
    return x.repeat(repeats)


@operator
def Slice(x: Tensor, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Tensor:
    for axis, start, end, step in zip(
        axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True
    ):
        size = x.size(axis)
        places = range(size)[max(start, -size) : end : step]
        if step < 0:
            places, x = range(size - 1 - places.start, size - 1 - places.stop, -step), x.flip(axis)
        x = x[(slice(None),) * (axis % x.ndim) + (slice(places.start, places.stop, places.step),)]
    return x


@operator
def Split(x: Tensor, split: Known = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None) -> Any:
    size = -(-x.size(axis) // outputs)
    return x.split(split or [max(0, min(size, x.size(axis) - part * size)) for part in range(outputs)], axis)


@operator
def Pad(x: Tensor, pads: Known, value: Known = 0, axes: Known = None, *, mode: str = "constant") -> Tensor:
    modes = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
    require(mode=(mode, *modes))
    widths = [(0, 0)] * x.ndim
    for number, axis in enumerate(axes or range(x.ndim)):
        widths[axis] = pads[number], pads[number + len(pads) // 2]
    ends = [width for pair in widths[::-1] for width in pair]
    added, cut = [max(width, 0) for width in ends], [min(width, 0) for width in ends]
    if mode == "constant":  # a cut may reach into what the other end adds
        x = F.pad(x, added, value=np.ravel(value or 0)[0].item())
        return F.pad(x, cut) if any(cut) else x
    return F.pad(F.pad(x, cut) if any(cut) else x, added, modes[mode])


@operator
def Trilu(x: Tensor, k: Known = 0, *, upper: int = 1) -> Tensor:
    return x.triu(k or 0) if upper else x.tril(k or 0)


def _from_the_start(indices: Tensor, size: int) -> Tensor:
    return wy.where(indices < 0, indices + size, indices)


@operator
def Gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    taken = x.index_select(axis, _from_the_start(indices, x.size(axis)).reshape(-1))
    return taken.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator
def GatherElements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_the_start(indices, x.size(axis)))


@operator
def GatherND(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [
        wy.arange(x.size(dim), device=x.device).view(-1, *[1] * (indices.ndim - 2 - dim)) for dim in range(batch_dims)
    ]
    return x[(*batches, *indices.unbind(-1))]


@operator
def ScatterElements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    require(reduction=(reduction, "none", "add"))
    return (x.scatter if reduction == "none" else x.scatter_add)(axis, _from_the_start(indices, x.size(axis)), updates)


@operator
def ScatterND(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    require(reduction=(reduction, "none", "add"))
    return x.index_put(indices.unbind(-1), updates, reduction == "add")


@operator
def Compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.reshape(-1) if axis is None else x).index_select(axis or 0, condition.nonzero()[:, 0])


@operator
def DepthToSpace(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require(mode=(mode, "DCR", "CRD"))
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


@operator
def SpaceToDepth(x: Tensor, *, blocksize: int) -> Tensor:
    blocks = x.unflatten(3, (-1, blocksize)).unflatten(2, (-1, blocksize))
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)
