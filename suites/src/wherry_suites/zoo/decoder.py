"""The causal language model that GPT-2 and Llama share, and its key-value cache."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import wherry as wy
from wherry import nn
from wherry.nn import functional as F
from wherry.nn.integers import IntegerLayer

from ..data.batches import Batch, Indices, bucket
from ..data.packing import PackedTokens
from .blocks import Linear, precision_for
from .rotary import Rotary
from .transformer import Rows, Transformer, TransformerConfig

_ROWS_AT_ONCE = 256  # whose logits an integer head makes


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(TransformerConfig):
    vocabulary: int
    positions: int
    tied: bool  # whether the head is the table of words
    rotary: Rotary | None = None  # or else a table of positions
    padding_id: int | None = None  # a word whose lookup gets no gradient
    causal: bool = True

    @property
    def other_names(self) -> dict[str, str]:
        return {"backbone.words.weight": "lm_head.weight"} if self.tied else {}

    def backbone(self) -> Decoder:
        return Decoder(self)


@dataclass(frozen=True)
class Memory:
    """The keys and values of each layer, from its first use on."""

    shape: tuple[int]  # the tokens that it holds
    layers: dict[int, list[wy.Tensor]]

    def remember(self, depth: int, slots: wy.Tensor, keys: wy.Tensor, values: wy.Tensor) -> Any:
        if depth not in self.layers:
            self.layers[depth] = [x.new_zeros((*self.shape, *x.shape[1:])) for x in (keys, values)]
        all_keys, all_values = self.layers[depth]
        return all_keys.index_add_(0, slots, keys), all_values.index_add_(0, slots, values)


class Cache:
    """The keys and values of some rows so far. Each row has a stretch of its own, of a size that is fixed at the start.

    To attention, the unused end of a stretch is one more row, which has no queries. So nothing is ever moved.
    """

    def __init__(self, capacities: Indices) -> None:
        self._starts = np.concatenate([[0], np.cumsum(capacities)])
        self._starts[-1] = bucket(int(self._starts[-1]))  # so that other prompts meet the same shapes
        self._filled = np.zeros_like(capacities)
        self.memory = Memory((int(self._starts[-1]),), {})

    def extend(self, ids: Indices, lengths: Indices) -> Batch:
        """The batch that adds `lengths` tokens to each row; 0 for one that has ended."""
        ends = np.cumsum(lengths)
        positions = np.arange(len(ids)) + np.repeat(self._filled - (ends - lengths), lengths)
        self._filled += lengths
        return {
            "ids": ids,
            "positions": positions,
            "slots": positions + np.repeat(self._starts[:-1], lengths),
            "offsets": np.concatenate([[0], np.repeat(ends, 2)]),
            "key_offsets": np.append(
                np.stack([self._starts[:-1], self._starts[:-1] + self._filled], 1), self._starts[-1]
            ),
            "places": ends[lengths > 0] - 1,
        }


class Decoder(Transformer):
    """Packed tokens to [tokens, width], or to the states at `places` alone."""

    config: DecoderConfig
    frequencies: wy.Tensor

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__(config)
        self.words = nn.Embedding(config.vocabulary, config.width, config.padding_id)
        self.plan = self._plan(["words.*", "positions.*"], ["words.weight"] * config.tied)
        if config.rotary:
            self.register_buffer("frequencies", wy.tensor(config.rotary.frequencies), persistent=False)
        else:
            self.positions = nn.Embedding(config.positions, config.width)

    def _embed(self, ids: wy.Tensor, positions: wy.Tensor) -> tuple[wy.Tensor, Any]:
        states, rotary = self.words(ids).float(), self.config.rotary
        if not rotary:
            return states + self.positions(positions), None
        angles = positions[:, None] * self.frequencies
        turns = angles.cos(), angles.sin()
        return states, turns if rotary.gain == 1 else tuple(x * rotary.gain for x in turns)

    def forward(self, tokens: PackedTokens, places: wy.Tensor | None = None) -> Any:
        states, turns = self._embed(tokens.ids, tokens.positions)
        return self.transform(states, Rows(tokens.offsets, tokens.offsets, tokens.streams, turns), places)

    def advance(self, batch: dict[str, wy.Tensor], memory: Memory) -> Any:
        """The state of each row's last token, for a batch from `cache.extend`."""
        states, turns = self._embed(batch["ids"], batch["positions"])
        memories = [partial(memory.remember, depth, batch["slots"]) for depth in range(len(self.layers))]
        rows = Rows(batch["offsets"], batch["key_offsets"], None, turns)
        return self.transform(states, rows, batch["places"], memories)


class LanguageModel(nn.Module):
    """Logits of the next token."""

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.backbone = Decoder(config)
        self.head = None if config.tied else Linear(config.width, config.vocabulary, False)

    @property
    def _table(self) -> Any:
        return self.backbone.words if self.head is None else self.head

    @property
    def head_weight(self) -> wy.Tensor:
        return self._table.weight

    def logits(self, states: wy.Tensor) -> Any:
        if isinstance(table := self._table, IntegerLayer):
            return table.multiply(states)
        return F.linear(states, table.weight, precision=precision_for(states, table.weight))

    def forward(self, tokens: PackedTokens, places: wy.Tensor | None = None) -> Any:
        return self.logits(self.backbone(tokens, places))

    def loss(self, tokens: PackedTokens, places: wy.Tensor | None, targets: wy.Tensor) -> wy.Tensor:
        states = self.backbone(tokens, places)
        if isinstance(self._table, IntegerLayer):
            parts = zip(states.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True)
            return wy.stack([F.cross_entropy(self.logits(x), y, reduction="sum") for x, y in parts]).sum()
        weight = self.head_weight
        return F.linear_cross_entropy(states, weight, targets, reduction="sum", precision=precision_for(states, weight))
