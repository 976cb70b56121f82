"""Ops about which values occur, and where they belong in a sorted sequence."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._creation import arange, as_tensor
from .._dtypes import INTEGRAL, compute_dtype, int64, promote_types
from .._native import Layout
from .._op import op
from .._plans import Plan, library
from .._shapes import describe, wrap_dim
from .._tensor import Tensor, function, public


def _distinct(array: Any, inverse: Any, counts: Any, dim: int | None) -> Any:
    if dim is None or not array.size:
        return np.unique(array, False, inverse, counts, dim, equal_nan=False)
    # CuPy would order slices by their differences, which overflow, and in quadratic time.
    rows = np.moveaxis(array, dim, 0).reshape(array.shape[dim], -1)
    order = np.lexsort(np.ascontiguousarray(rows.T[::-1]))
    rows, fresh = rows[order], np.ones_like(order, bool)
    fresh[1:] = (rows[1:] != rows[:-1]).any(1)
    places = np.empty_like(order)
    places[order] = fresh.cumsum() - 1
    results = [array.take(order[fresh], dim), *[places] * inverse, *[np.bincount(places)] * counts]
    return tuple(results) if inverse or counts else results[0]


@op(name="unique", differentiable=0)
def _unique(input: Layout, inverse: bool, counts: bool, dim: int | None) -> Plan:
    return library(_distinct)


@public
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """It is always sorted."""
    dim = None if dim is None else wrap_dim("unique", dim, input.ndim)
    results = _unique(input.to(compute_dtype(input.dtype)), return_inverse, return_counts, dim)
    return (results[0].to(input.dtype), *results[1:]) if isinstance(results, tuple) else results.to(input.dtype)


@public
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if input.ndim != 1 or input.dtype.category != INTEGRAL or (len(input) and input.amin() < 0):
        raise RuntimeError(
            f"bincount: needs a vector of integers from 0, got {describe(input._layout)} of {input.dtype}"
        )
    weights = input.new_ones((), dtype=int64).expand(len(input)) if weights is None else weights
    bins = max(minlength, int(input.amax()) + 1 if len(input) else 0)
    return weights.new_zeros(bins).scatter_add_(0, input.long(), weights)


@op(name="searchsorted", differentiable=0)
def _search(sequence: Layout, values: Layout, right: bool) -> Plan:
    if not sequence.ndim or (sequence.ndim > 1 and sequence.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(f"searchsorted: all but the last sizes must match, got {describe(sequence, values)}")

    def search(sequence: Any, values: Any, right: bool) -> Any:
        result = np.empty_like(values, np.int64)
        for line in np.ndindex(sequence.shape[:-1]):
            result[line] = np.searchsorted(sequence[line], values[line], "right" if right else "left")
        return result

    return library(search, Layout(values.shape, int64))


@function
def searchsorted(sorted_sequence: Tensor, input: Tensor | float, *, right: bool = False) -> Tensor:
    values = input if isinstance(input, Tensor) else as_tensor(input, device=sorted_sequence.device)
    dtype = promote_types(sorted_sequence.dtype, values.dtype)
    return _search(sorted_sequence.to(dtype), values.to(dtype), right)


@function
def bucketize(input: Tensor | float, boundaries: Tensor, *, right: bool = False) -> Tensor:
    return searchsorted(boundaries, input, right=right)


@op(name="isin", differentiable=0)
def _isin(elements: Layout, test_elements: Layout) -> Plan:
    return library(np.isin)


@function
def isin(elements: Tensor | float, test_elements: Tensor | float, *, invert: bool = False) -> Tensor:
    return _isin(as_tensor(elements), as_tensor(test_elements)) ^ invert


@public
def repeat_interleave(input: Tensor, repeats: int | Tensor, dim: int | None = None) -> Tensor:
    input, dim = (input.reshape(-1), 0) if dim is None else (input, wrap_dim("repeat_interleave", dim, input.ndim))
    if isinstance(repeats, Tensor) and repeats.numel() != 1:
        if repeats.shape != (input.shape[dim],) or (repeats < 0).any():
            raise RuntimeError(
                f"repeat_interleave: needs {input.shape[dim]} counts from 0, got {describe(repeats._layout)}"
            )
        return input.index_select(
            dim, searchsorted(repeats.cumsum(0), arange(int(repeats.sum()), device=input.device), right=True)
        )
    if repeats < 0:
        raise RuntimeError(f"repeat_interleave: the count cannot be negative, got {repeats}")
    spread = input.unsqueeze(dim + 1).expand(*input.shape[: dim + 1], int(repeats), *input.shape[dim + 1 :])
    return spread.new_empty(spread.shape).copy_(spread).flatten(dim, dim + 1)
