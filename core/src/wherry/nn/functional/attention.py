"""Attention, on packed rows and on padded batches."""

from __future__ import annotations

import math

from ... import _dtypes
from ..._creation import arange
from ..._native import observer
from ..._ops.attention import attention
from ..._tensor import Tensor
from .activations import dropout, dropout_seed

__all__ = ["packed_attention", "scaled_dot_product_attention"]


def packed_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: Tensor,
    key_offsets: Tensor | None = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    streams: Tensor | None = None,
) -> Tensor:
    """Attention within each of several rows that lie end to end, with no padding and no full score matrix.

    `query` is [tokens, heads, size]; `key` and `value` may have fewer heads, and other tokens. Row i has the queries
    `offsets[i]:offsets[i + 1]`, and likewise the keys. In a causal row the last query sees every key. `streams` keys
    each query's dropout, as in `dropout`.
    """
    scale = 1 / math.sqrt(max(query.size(-1), 1)) if scale is None else scale
    key_offsets = offsets if key_offsets is None else key_offsets
    return attention(
        query, key, value, offsets, key_offsets, dropout_seed(query, dropout_p), streams, scale, is_causal, dropout_p
    )[0]


def _pack(input: Tensor) -> tuple[Tensor, Tensor]:
    """[..., heads, length, size] as packed rows, and their offsets."""
    *batch, heads, length, size = input.shape
    rows = math.prod(batch)
    return input.transpose(-3, -2).reshape(rows * length, heads, size), arange(rows + 1, device=input.device) * length


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    name = "scaled_dot_product_attention"
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise RuntimeError(f"{name}: query, key and value need at least {2 + enable_gqa} dimensions")
    if is_causal and attn_mask is not None:
        raise RuntimeError(f"{name}: give attn_mask or is_causal, not both")
    queries, keys = query.shape[-2], key.shape[-2]
    batch = -3 if enable_gqa else -2
    packs = query.ndim > 2 and key.shape == value.shape and query.shape[:batch] == key.shape[:batch]
    if packs and attn_mask is None and (queries == keys or not is_causal):
        (q, offsets), (k, key_offsets), (v, _) = _pack(query), _pack(key), _pack(value)
        result = packed_attention(q, k, v, offsets, key_offsets, dropout_p=dropout_p, is_causal=is_causal, scale=scale)
        return result.view(*query.shape[:-3], queries, *q.shape[1:]).transpose(-3, -2)

    if enable_gqa:
        heads = query.shape[-3]
        key, value = (
            x.index_select(-3, arange(heads, device=x.device) // (heads // x.shape[-3])) for x in (key, value)
        )
    return attention_weights(query, key, attn_mask, dropout_p, is_causal, scale) @ value


def attention_weights(
    query: Tensor, key: Tensor, attn_mask: Tensor | None, dropout_p: float, is_causal: bool, scale: float | None
) -> Tensor:
    queries, keys = query.shape[-2], key.shape[-2]
    scores = query @ key.mT * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        attn_mask = scores.new_ones(queries, keys, dtype=_dtypes.bool).tril()
    if attn_mask is None:
        return dropout(scores.softmax(-1), dropout_p)
    if not attn_mask.dtype.is_floating_point:
        attn_mask = scores.new_zeros(()).where(attn_mask, -math.inf)
    blind = (attn_mask == -math.inf).all(-1, True)  # a query that sees nothing gives zeros, not NaN
    weights = (scores + attn_mask.masked_fill(blind, 0)).softmax(-1).to(scores.dtype)
    return dropout(weights.masked_fill(blind, 0) if blind.is_cuda or observer() or blind.any() else weights, dropout_p)
