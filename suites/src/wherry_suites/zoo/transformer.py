"""The pre-norm transformer that the language models and the vision transformers share, on packed rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.nn import functional as F
from wherry_distributed import Plan

from .blocks import ACTIVATIONS, Linear, ResidualNorm, attend, layer_splits

# Takes a layer's new keys and values, and returns all that it has been given.
Memory = Callable[[wy.Tensor, wy.Tensor], tuple[wy.Tensor, wy.Tensor]]


@dataclass(frozen=True, kw_only=True)
class TransformerConfig:
    width: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    inner_width: int
    activation: str
    norm_eps: float
    initializer_range: float
    causal: bool = False
    gated: bool = False
    centred: bool = True  # layer norm, or else RMS norm
    scaled: bool = False  # whether each branch ends with a learned factor for each feature
    attention_bias: bool = True
    output_bias: bool = True
    inner_bias: bool = True
    dropout: float = 0.0
    attention_dropout: float = 0.0
    embedding_dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.heads % self.key_heads:
            raise UserError(f"the model's config has {self.key_heads} key heads, which do not divide its {self.heads}")

    def with_dropout(self, p: float) -> Self:
        return replace(self, dropout=p, attention_dropout=p, embedding_dropout=p)


@dataclass(frozen=True)
class Rows:
    """What every layer knows of the batch."""

    offsets: wy.Tensor
    key_offsets: wy.Tensor
    streams: wy.Tensor | None
    turns: tuple[wy.Tensor, wy.Tensor] | None = None  # the cosines and sines of a rotary embedding


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config, width, size = config, config.width, config.head_size
        self.attention_norm = ResidualNorm(width, config.norm_eps, config.centred)
        self.query, self.key, self.value = (
            Linear(width, heads * size, config.attention_bias)
            for heads in (config.heads, config.key_heads, config.key_heads)
        )
        self.output = Linear(config.heads * size, width, config.output_bias)
        self.inner_norm = ResidualNorm(width, config.norm_eps, config.centred)
        self.gate = Linear(width, config.inner_width, config.inner_bias) if config.gated else None
        self.up = Linear(width, config.inner_width, config.inner_bias)
        self.down = Linear(config.inner_width, width, config.inner_bias)
        if config.scaled:
            self.attention_scale, self.inner_scale = (nn.Parameter(wy.ones(width)) for _ in range(2))

    def _attend(self, states: wy.Tensor, rows: Rows, memory: Memory | None) -> wy.Tensor:
        by_head = (len(states), -1, self.config.head_size)
        queries, keys, values = (project(states).view(by_head) for project in (self.query, self.key, self.value))
        if rows.turns:
            queries, keys = F.rotary_embedding(queries, *rows.turns), F.rotary_embedding(keys, *rows.turns)
        if memory:
            keys, values = memory(keys, values)
        return attend(
            queries, keys, values, rows.offsets, rows.key_offsets, is_causal=self.config.causal,
            dropout_p=self.config.attention_dropout * self.training, streams=rows.streams,
            first=self.query.first_feature,
        )  # fmt: skip

    def _expand(self, states: wy.Tensor) -> Any:
        activation = self.config.activation
        if self.gate is None:
            return self.up(states, activation)
        gate, up = self.gate(states), self.up(states)
        if activation != "silu":
            return ACTIVATIONS[activation](gate) * up
        return wy.autograd.recomputable(F.swiglu(gate, up), F.swiglu, gate, up)

    def forward(
        self, change: wy.Tensor, residual: wy.Tensor | None, rows: Rows, places: wy.Tensor | None, memory: Memory | None
    ) -> tuple[wy.Tensor, wy.Tensor]:
        """The states travel as two terms, which the next norm adds up. After attention, only `places` go on."""
        config, streams = self.config, rows.streams
        states, total = self.attention_norm(change, residual, config.dropout, streams)
        mixed = self._attend(states, rows, memory)
        if places is not None:
            mixed, total, streams = _at(mixed, places), _at(total, places), _at(streams, places)
        change = self.output(mixed) * self.attention_scale if config.scaled else self.output(mixed)
        states, total = self.inner_norm(change, total, config.dropout, streams)
        change = self.down(self._expand(states))
        return change * self.inner_scale if config.scaled else change, total


def _at(tensor: wy.Tensor | None, places: wy.Tensor | None) -> Any:
    return tensor if tensor is None or places is None else tensor.index_select(0, places)


class Transformer(nn.Module):
    """A subclass embeds its input and hands it to `transform`."""

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.final_norm = ResidualNorm(config.width, config.norm_eps, config.centred)

    def _plan(self, before: Sequence[str], shared: Sequence[str] = ()) -> Plan:
        splits = layer_splits(self.config.key_heads, self.config.gated)
        return Plan(splits=splits, layers="layers", carried=2, before=before, shared=shared)

    def transform(
        self, states: wy.Tensor, rows: Rows, places: wy.Tensor | None, memories: Sequence[Memory] | None = None
    ) -> wy.Tensor:
        change, residual = F.dropout(states, self.config.embedding_dropout, self.training, streams=rows.streams), None
        for depth, layer in enumerate(self.layers):
            last = depth == len(self.layers) - 1
            change, residual = layer(change, residual, rows, places if last else None, memories and memories[depth])
        return self.final_norm(change, residual, self.config.dropout, _at(rows.streams, places))[0]
