"""Ops that build a tensor from copies of others."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from .. import _dtypes, _native
from .._dtypes import promote_types
from .._native import Layout
from .._op import Layouts, Operand, op
from .._plans import Plan, kernel, staged
from .._shapes import Dims, Shape, describe, like, memory_order, ordered, sizes_of, wrap_dim, wrap_dims
from .._tensor import Tensor, function, method, public


def _assemble(output: Layout, parts: Sequence[tuple[int, Layout, int, int]]) -> Plan:
    """Each part is an operand, the window of it to copy, and where that starts in it and in the output."""
    settings = [len(parts)]
    for operand, window, source, target in parts:
        settings += [
            operand,
            source,
            target,
            *_native.loop_nest([window, Layout(window.shape, output.dtype, output.strides)]),
        ]
    return kernel("assemble", [output], settings)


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
    starts = accumulate((part.shape[dim] for part in parts.values()), initial=0)
    return _assemble(
        output,
        [
            (index, part, 0, start * output.strides[dim])
            for (index, part), start in zip(parts.items(), starts, strict=False)
        ],
    )


@cat.derivative("tensors")
def _(grad: Tensor, tensors_layout: Sequence[Layout], dim: int) -> Any:
    pieces = grad.split([0 if _is_placeholder(part) else part.shape[dim] for part in tensors_layout], dim)
    return [
        piece.reshape(0) if _is_placeholder(part) else piece for piece, part in zip(pieces, tensors_layout, strict=True)
    ]


function(cat, "concat")


@function
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    for tensor in tensors:
        if tensor.shape != tensors[0].shape:
            raise RuntimeError(f"stack: the shapes must match, got {describe(tensors[0]._layout, tensor._layout)}")
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@function
@op()
def flip(input: Layout, dims: Shape) -> Plan:
    axes = wrap_dims("flip", dims, input.ndim)
    output = like(input)
    loops: list[list[int]] = []  # size and both strides; a layout cannot hold a negative one
    for dim in memory_order(output):
        size, source = input.shape[dim], input.strides[dim] * (-1 if dim in axes else 1)
        outer = loops.pop()[0] if loops and loops[-1][1] == size * source else 1
        loops.append([outer * size, source, output.strides[dim]])
    start = sum((input.shape[dim] - 1) * input.strides[dim] for dim in axes) if input.numel else 0
    return kernel(
        "assemble",
        [output],
        [1, 0, start, 0, len(loops) or 1, *(n for column in zip(*loops or [[1, 1, 1]], strict=True) for n in column)],
    )


flip.derive(input=lambda grad, dims: flip(grad, dims))
method(lambda input, *sizes, dims=None: flip(input, sizes_of(sizes) if dims is None else dims), "flip")


@op()
def pad_with(input: Layout, value: Operand, pad: Shape) -> Plan:
    """`pad` gives the widths before and after the last dimension, then the one before it. Negative ones cut."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(f"pad: needs two widths for each of at most {input.ndim} dimensions, got {pad}")
    widths = [(0, 0)] * (input.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    shape = [size + before + after for size, (before, after) in zip(input.shape, widths, strict=True)]
    kept = [size + min(before, 0) + min(after, 0) for size, (before, after) in zip(input.shape, widths, strict=True)]
    if min(kept, default=0) < 0:
        raise RuntimeError(f"pad: {pad} cuts more than there is of {describe(input)}")
    output = ordered(shape, input.dtype, memory_order(like(input)))
    parts, source, target = [], 0, 0
    for dim, (before, after) in enumerate(widths):
        for width, start in ((before, 0), (after, shape[dim] - after)):
            if width > 0:
                border = Layout([*shape[:dim], width, *shape[dim + 1 :]], value.dtype, [0] * input.ndim)
                parts.append((1, border, 0, start * output.strides[dim]))
        source, target = source + max(-before, 0) * input.strides[dim], target + max(before, 0) * output.strides[dim]
    return _assemble(output, [*parts, (0, Layout(kept, input.dtype, input.strides), source, target)])


pad_with.derive(input=lambda grad, pad: pad_with(grad, 0, [-width for width in pad]))


def _triangle(name: str, upper: bool) -> Any:
    def rule(input: Layout, diagonal: int = 0) -> Plan:
        if input.ndim < 2:
            raise RuntimeError(f"{name}: needs at least 2 dimensions, got {describe(input)}")
        split = max(-input.shape[-2], min(diagonal + (not upper), input.shape[-1]))
        return kernel("triangle", [Layout(input.shape, input.dtype)], [split, upper], inputs=[staged(input)])

    declared = op(name=name)(rule)
    declared.derive(input=lambda grad, diagonal: declared(grad, diagonal))
    method(lambda input, diagonal=0: input.copy_(declared(input, diagonal)), f"{name}_")
    return public(declared)


triu = _triangle("triu", upper=True)
tril = _triangle("tril", upper=False)


@public
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    size = input.shape[-1] + abs(offset)
    result = input.new_zeros(*input.shape[:-1], size, size)
    result.diagonal(offset, -2, -1).copy_(input)
    return result.movedim((-2, -1), (dim1, dim2)).contiguous()


@public
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: needs a vector or a matrix, got {describe(input._layout)}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@public
def trace(input: Tensor) -> Tensor:
    if input.ndim != 2:
        raise RuntimeError(f"trace: needs a matrix, got {describe(input._layout)}")
    return input.diagonal().sum()


@method
def repeat(input: Tensor, *repeats: Any) -> Tensor:
    counts = sizes_of(repeats)
    if len(counts) < input.ndim:
        raise RuntimeError(
            f"repeat: needs a count for each dimension of {describe(input._layout)}, got {tuple(counts)}"
        )
    pairs = list(zip(counts, (1,) * (len(counts) - input.ndim) + input.shape, strict=True))
    tiles = input.reshape([n for _, size in pairs for n in (1, size)]).expand([n for pair in pairs for n in pair])
    return tiles.new_empty(tiles.shape).copy_(tiles).view([count * size for count, size in pairs])


@public
def tile(input: Tensor, *dims: Any) -> Tensor:
    counts = tuple(sizes_of(dims))
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


@op()
def rotate(input: Layout, shift: int, dim: int) -> Plan:
    dim, output = wrap_dim("roll", dim, input.ndim), like(input)
    size = input.shape[dim]
    shift %= size or 1

    def part(length: int, source: int, target: int) -> tuple[int, Layout, int, int]:
        window = Layout((*input.shape[:dim], length, *input.shape[dim + 1 :]), input.dtype, input.strides)
        return 0, window, source * input.strides[dim], target * output.strides[dim]

    return _assemble(output, [part(size - shift, 0, shift), part(shift, size - shift, 0)])


rotate.derive(input=lambda grad, shift, dim: rotate(grad, -shift, dim))


@public
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    if dims is None:
        return roll(input.reshape(-1), shifts, 0).view(input.shape)
    if isinstance(shifts, int) and isinstance(dims, int):
        return rotate(input, shifts, dims)
    steps, axes = ([value] if isinstance(value, int) else value for value in (shifts, dims))
    if len(steps) != len(axes):
        raise RuntimeError(f"roll: needs one shift for each dimension, got {shifts} and {dims}")
    for shift, dim in zip(steps, axes, strict=True):
        input = rotate(input, shift, dim)
    return input


@public
def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    for _ in range(min(n, input.size(dim))):
        later, earlier = (input.narrow(dim, start, input.size(dim) - 1) for start in (1, 0))
        input = later != earlier if input.dtype is _dtypes.bool else later - earlier
    return input


function(cat, "concatenate")
function(lambda tensors: cat([x[(None,) * max(2 - x.ndim, 0)] for x in tensors]), "vstack")
function(lambda tensors: cat([x if x.ndim else x[None] for x in tensors], int(tensors[0].ndim > 1)), "hstack")
