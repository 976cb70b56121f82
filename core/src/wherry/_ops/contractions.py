"""einsum, and the other products that are written in terms of matmul."""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from .._shapes import describe, sizes_of, wrap_dims
from .._tensor import Tensor, function, public
from .joins import stack
from .products import matmul

Labels = tuple[Any, ...]  # letters, and negative numbers for the dimensions of an ellipsis


@functools.lru_cache(1024)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels]:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks) or not all(
        re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term) for term in (*terms, wanted)
    ):
        raise RuntimeError(f"einsum: {equation!r} is no equation for {len(ranks)} operands")

    def labels(term: str, unnamed: int) -> Labels:
        before, dots, after = term.partition("...")
        return *before, *(range(-unnamed, 0) if dots else ()), *after

    unnamed = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs = list(map(labels, terms, unnamed))
    if tuple(map(len, inputs)) != ranks:
        raise RuntimeError(f"einsum: {equation!r} does not fit operands with {', '.join(map(str, ranks))} dimensions")
    counts = Counter(filter(str.isalpha, given))
    output = labels(wanted if arrow else "..." + "".join(sorted(x for x in counts if counts[x] == 1)), max(unnamed))
    if len(set(output)) < len(output) or not counts.keys() >= set(filter(str.isalpha, wanted)):
        raise RuntimeError(
            f"einsum: each letter of the output must appear once there, and in an operand, got {equation!r}"
        )
    return inputs, output


def _simplified(x: Tensor, labels: Labels, needed: set[Any]) -> tuple[Tensor, Labels]:
    """Takes the diagonal of a repeated label, and sums over those that nothing else needs."""
    while len(set(labels)) < len(labels):
        label = next(label for label in labels if labels.count(label) > 1)
        first = labels.index(label)
        second = labels.index(label, first + 1)
        if x.shape[first] != x.shape[second]:
            raise RuntimeError(
                f"einsum: {label} is repeated for dimensions of different sizes in {describe(x._layout)}"
            )
        x, labels = (
            x.diagonal(0, first, second),
            (*(y for d, y in enumerate(labels) if d not in (first, second)), label),
        )
    if summed := [dim for dim, label in enumerate(labels) if label not in needed]:
        x, labels = x.sum(summed), tuple(label for label in labels if label in needed)
    return x, labels


def _contract(a: Tensor, left: Labels, b: Tensor, right: Labels, needed: set[Any]) -> tuple[Tensor, Labels]:
    (a, left), (b, right) = _simplified(a, left, needed | set(right)), _simplified(b, right, needed | set(left))
    sizes = dict(zip(left, a.shape, strict=True))
    for label, size in zip(right, b.shape, strict=True):
        if sizes.get(label, 1) == 1:
            sizes[label] = size
        elif size not in (1, sizes[label]):
            raise RuntimeError(f"einsum: the sizes of {label} must broadcast, got {sizes[label]} and {size}")
    batch, inner = ([x for x in left if x in right and (x in needed) == kept] for kept in (True, False))
    rows, columns = [x for x in left if x not in right], [x for x in right if x not in left]

    def as_matrices(x: Tensor, labels: Labels, first: list[Any], second: list[Any]) -> Any:
        x = x.permute([labels.index(label) for label in batch + first + second])
        x = x.expand([-1] * len(batch) + [sizes[label] for label in first + second])
        return x.reshape(
            *x.shape[: len(batch)], *(math.prod(map(sizes.__getitem__, group)) for group in (first, second))
        )

    a, b = as_matrices(a, left, rows, inner), as_matrices(b, right, inner, columns)
    labels = (*batch, *rows, *columns)
    return (matmul(a, b) if inner else a * b).reshape([sizes[label] for label in labels]), labels


@function
def einsum(equation: str, *operands: Any) -> Tensor:
    """Contracts from left to right."""
    tensors = sizes_of(operands)
    inputs, output = _parse(equation, tuple(tensor.ndim for tensor in tensors))
    result, labels = tensors[0], inputs[0]
    for index in range(1, len(tensors)):
        result, labels = _contract(
            result, labels, tensors[index], inputs[index], set(output).union(*inputs[index + 1 :])
        )
    result, labels = _simplified(result, labels, set(output))
    return result.permute([labels.index(label) for label in output])


@function
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    own, other = (list(range(-dims, 0)), list(range(dims))) if isinstance(dims, int) else dims
    shared = dict(zip(wrap_dims("tensordot", other, b.ndim), wrap_dims("tensordot", own, a.ndim), strict=True))
    left, right = tuple(range(a.ndim)), tuple(shared.get(dim, a.ndim + dim) for dim in range(b.ndim))
    return _contract(a, left, b, right, set(left) ^ set(right))[0]


@public
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(f"outer: needs two vectors, got {describe(input._layout, vec2._layout)}")
    return input[:, None] * vec2


@public
def inner(input: Tensor, other: Tensor) -> Tensor:
    return tensordot(input, other, ([-1], [-1])) if input.ndim and other.ndim else input * other


@public
def cross(input: Tensor, other: Tensor, dim: int = -1) -> Tensor:
    if input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(f"cross: dimension {dim} must have size 3, got {describe(input._layout, other._layout)}")
    a, b = input.unbind(dim), other.unbind(dim)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], dim)


def _added_to(product: str) -> Any:
    def call(input: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
        result = getattr(left, product)(right)
        result = result if alpha == 1 else result * alpha
        return result.add(input, alpha=beta).to(result.dtype) if beta else result

    return call


for _name, _product in {"addmm": "mm", "addmv": "mv", "baddbmm": "bmm"}.items():
    public(_added_to(_product), _name)
