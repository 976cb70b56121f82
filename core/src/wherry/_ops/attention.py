"""Attention over rows that are packed end to end."""

from __future__ import annotations

import functools
import math
from itertools import pairwise
from typing import Any

from .._dtypes import compute_dtype, float32, float64, int64
from .._dtypes import dtype as DType
from .._modes import is_grad_enabled
from .._native import Layout
from .._op import op
from .._plans import Kernel, Plan, kernel, real, staged
from .._shapes import describe, require_forms
from .._tensor import Tensor
from ..autograd._engine import pull_back
from .joins import cat
from .random import check_randomness, dropout

_HEAD_BYTES_ON_GPU = 512  # the most that its tiles hold


def _by_feature(input: Layout) -> Kernel | None:
    return None if input.strides[-1] == 1 else staged(input)


def _staging(
    query: Layout, key: Layout, value: Layout, offsets: Layout, key_offsets: Layout, streams: Layout | None
) -> list[Kernel | None]:
    return [
        *map(_by_feature, (query, key, value)),
        staged(offsets, int64),
        staged(key_offsets, int64),
        None,
        staged(streams),
    ]


@op(outputs=("out", "log_sums"))
def attention(
    query: Layout,  # [tokens, heads, size]
    key: Layout,  # [key tokens, key heads, size]
    value: Layout,
    offsets: Layout,  # [rows + 1]
    key_offsets: Layout,
    seed: Layout | None,
    streams: Layout | None,
    scale: float,
    causal: bool,
    p: float,
) -> Plan | None:
    name, shapes = "packed_attention", describe(query, key, value)
    if query.ndim != 3 or key.ndim != 3 or key.shape != value.shape or query.shape[2] != key.shape[2]:
        raise RuntimeError(f"{name}: query, key and value must be [tokens, heads, size] of one size, got {shapes}")
    if not key.shape[1] or query.shape[1] % key.shape[1]:
        raise RuntimeError(f"{name}: the key heads must divide the query heads, got {shapes}")
    if not (query.dtype is key.dtype is value.dtype and query.dtype.is_floating_point):
        raise RuntimeError(f"{name}: needs one floating dtype, got {query.dtype}, {key.dtype} and {value.dtype}")
    integral = not (offsets.dtype.is_floating_point or key_offsets.dtype.is_floating_point)
    if offsets.ndim != 1 or not offsets.numel or offsets.shape != key_offsets.shape or not integral:
        raise RuntimeError(
            f"{name}: offsets must be integers, one more than the rows, got {describe(offsets, key_offsets)}"
        )
    check_randomness(name, seed, streams, query.shape[0], p)
    if (
        query.dtype is float64
        or scale <= 0
        or (query.device and query.shape[2] * query.dtype.itemsize > _HEAD_BYTES_ON_GPU)
    ):
        return None
    return kernel(
        "attention",
        [Layout(query.shape, query.dtype), Layout(query.shape[:2], float32)],
        [real(scale), causal, real(p)],
        inputs=_staging(query, key, value, offsets, key_offsets, streams),
    )


@attention.plain
def _plain(
    query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, key_offsets: Tensor, seed: Any, streams: Any,
    scale: float, causal: bool, p: float,
) -> Any:  # fmt: skip
    from .. import _creation

    heads, wide = query.shape[1], compute_dtype(query.dtype)
    arange = functools.partial(_creation.arange, device=query.device)
    shared = arange(heads) // (heads // key.shape[1])
    streams = arange(len(query)) if streams is None else streams.reshape(-1)
    results = [query[:0]]
    for (first, last), (key_first, key_last) in zip(
        pairwise(offsets.tolist()), pairwise(key_offsets.tolist()), strict=True
    ):
        q = query[first:last].to(wide).transpose(0, 1)  # [heads, queries, size]
        k, v = (x[key_first:key_last].to(wide).index_select(1, shared).transpose(0, 1) for x in (key, value))
        queries, keys = last - first, key_last - key_first
        scores = q @ k.mT * scale
        hidden = (arange(keys) > arange(queries)[:, None] + keys - queries) & causal
        blind = hidden.all(1, True)
        weights = scores.masked_fill(hidden & ~blind, -math.inf).softmax(-1).masked_fill(blind, 0)
        if seed is not None:
            by_query = weights.transpose(0, 1).reshape(queries, heads * keys)
            weights = dropout(by_query, seed, streams[first:last], p).view(queries, heads, keys).transpose(0, 1)
        results.append((weights @ v).transpose(0, 1).to(query.dtype))
    return cat(results), None


@attention.autocast
def _(lower: DType, query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Any:
    return attention(*(x if x.dtype is float64 else x.to(lower) for x in (query, key, value)), *rest)


@op(outputs=("query", "key", "value"), differentiable=0)
def attention_backward(
    query: Layout,
    key: Layout,
    value: Layout,
    offsets: Layout,
    key_offsets: Layout,
    seed: Layout | None,
    streams: Layout | None,
    grad: Layout,
    out: Layout,
    log_sums: Layout,
    scale: float,
    causal: bool,
    p: float,
) -> Plan:
    if not attention.rule(query, key, value, offsets, key_offsets, seed, streams, scale, causal, p):
        raise RuntimeError("attention_backward: its kernel does not take these operands")
    forms = (grad, query.shape), (out, Layout(query.shape, query.dtype)), (log_sums, Layout(query.shape[:2], float32))
    require_forms("attention_backward", *forms)
    return kernel(
        "attention_backward",
        [Layout(input.shape, input.dtype) for input in (query, key, value)],
        [real(scale), causal, real(p)],
        inputs=[*_staging(query, key, value, offsets, key_offsets, streams), _by_feature(grad)],
    )


@attention.derivative("query", "key", "value")
def _(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, offsets: Tensor, key_offsets: Tensor, seed: Any,
    streams: Any, out: Tensor, log_sums: Tensor, scale: float, causal: bool, p: float,
) -> Any:  # fmt: skip
    rows = offsets, key_offsets, seed, streams
    if is_grad_enabled():
        return pull_back(lambda q, k, v: _plain(q, k, v, *rows, scale, causal, p)[0], (query, key, value), grad)
    return attention_backward(query, key, value, *rows, grad, out, log_sums, scale, causal, p)
