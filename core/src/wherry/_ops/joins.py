"""Ops that build a tensor from copies of others."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _native
from .._dtypes import promote_types
from .._native import Layout
from .._op import Layouts, op
from .._plans import Plan, kernel, library
from .._shapes import Shape, describe, sizes_of, wrap_dim, wrap_dims
from .._tensor import Tensor, function, method


def _is_placeholder(layout: Layout) -> bool:
    return layout.shape == (0,)  # what `tensor([])` makes: it joins anything


@function
@op()
def cat(tensors: Layouts, dim: int = 0) -> Plan:
    if not tensors or not all(part.ndim for part in tensors):
        raise RuntimeError("cat: needs at least one tensor, and none that is 0-d")
    first = next((part for part in tensors if not _is_placeholder(part)), tensors[0])
    dim = wrap_dim("cat", dim, first.ndim)
    before, after = first.shape[:dim], first.shape[dim + 1 :]
    parts = {index: part for index, part in enumerate(tensors) if not _is_placeholder(part)}
    for part in parts.values():
        if part.ndim != first.ndim or (part.shape[:dim], part.shape[dim + 1 :]) != (before, after):
            raise RuntimeError(f"cat: sizes must match except in dimension {dim}, got {describe(first, part)}")
    dtype = functools.reduce(promote_types, (part.dtype for part in tensors))
    output = Layout((*before, sum(part.shape[dim] for part in parts.values()), *after), dtype)
    settings, start = [len(parts)], 0
    for index, part in parts.items():
        nest = _native.loop_nest([part, Layout(part.shape, dtype, output.strides)])
        settings += [index, start * output.strides[dim], *nest]
        start += part.shape[dim]
    return kernel("join", [output], settings)


@cat.derivative("tensors")
def _(grad: Tensor, tensors_layout: Sequence[Layout], dim: int) -> Any:
    pieces = grad.split([0 if _is_placeholder(part) else part.shape[dim] for part in tensors_layout], dim)
    return [
        piece.reshape(0) if _is_placeholder(part) else piece for piece, part in zip(pieces, tensors_layout, strict=True)
    ]


function(cat, "concat")


@function
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    for tensor in tensors:
        if tensor.shape != tensors[0].shape:
            raise RuntimeError(f"stack: the shapes must match, got {describe(tensors[0]._layout, tensor._layout)}")
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@function
@op()
def flip(input: Layout, dims: Shape) -> Plan:
    axes = wrap_dims("flip", dims, input.ndim)
    return library(lambda array, _: np.flip(array, axes), Layout(input.shape, input.dtype))


flip.derive(input=lambda grad, dims: flip(grad, dims))
method(lambda input, *sizes, dims=None: flip(input, sizes_of(sizes) if dims is None else dims), "flip")
