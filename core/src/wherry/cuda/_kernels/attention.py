"""Packed attention and its gradients, and the rotary embedding before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._dtypes import int32
from ..._native import Layout
from .._compiler import SHARED_BYTES
from .._program import Buffer, Program, blocks, lowers, power_of_two
from .elementwise import THREADS
from .random import mask

_QUERY_WORDS = 8  # Query in attention.cuh


def _tokens(buffer: Buffer) -> tuple[Any, ...]:
    count, _, features = buffer.layout.shape
    return buffer, count, features, *buffer.layout.strides[:2]


def _launch(program: Program, settings: Sequence[Any], name: str, own: Buffer, other: Buffer, *arguments: Any) -> None:
    """The blocks own the tokens of `own`, and pass through those of `other`."""
    query, key, value, offsets, key_offsets, seed, streams = program.operands[:7]
    scale, causal, probability = settings
    (tokens, heads, features), forward = own.layout.shape, name == "attention"
    size = power_of_two(features, 256, 32)
    row_bytes = size * own.dtype.itemsize + 16
    passing = 64 if forward and size <= 64 and own.dtype.itemsize == 2 else 32 if row_bytes < 512 else 16

    def shared(warps: int) -> int:
        return ((1 if forward else 2) * 16 * warps + 4 * passing) * row_bytes

    warps = 4
    while warps > 1 and (shared(warps) > SHARED_BYTES or other.layout.shape[0] > 4 * tokens):
        warps //= 2
    sizes = offsets.layout.numel - 1, query.layout.shape[1], query.layout.shape[1] // key.layout.shape[1]
    task = [program.gpu.faults, *map(_tokens, (query, key, value)), offsets, key_offsets, *sizes, causal, scale]
    program.launch(
        "attention",
        f"{name}<{own.type}, {size}, {passing}>",
        (blocks(tokens, 16 * warps), heads),
        32 * warps,
        (*task, mask(seed, streams, probability)),
        *arguments,
        shared=shared(warps),
    )


@lowers("attention")
def _(program: Program, settings: Sequence[Any]) -> None:
    query, key, *_, output, log_sums = program.operands
    _launch(program, settings, "attention", query, key, _tokens(output), log_sums)


@lowers("attention_backward")
def _(program: Program, settings: Sequence[Any]) -> None:
    query, key, *_, grad, output, log_sums, for_query, for_key, for_value = program.operands
    described = program.scratch(Layout((*query.layout.shape[:2], _QUERY_WORDS), int32))
    grad, output, for_query, for_key, for_value = map(_tokens, (grad, output, for_query, for_key, for_value))
    _launch(program, settings, "attention_for_queries", query, key, grad, output, log_sums, described, for_query)
    _launch(program, settings, "attention_for_keys", key, query, grad, described, for_key, for_value)


@lowers("rotary")
def _(program: Program, settings: Sequence[Any]) -> None:
    tokens, heads, size, _ = settings
    grid = blocks(tokens * heads * blocks(size // 2, 4), THREADS)
    program.launch("rotary", f"rotary<{program.operands[0].type}>", grid, THREADS, *program.operands, *settings)
