"""The post-norm transformer encoder that BERT and its kin share, on packed rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.nn import functional as F
from wherry_distributed import Plan

from ..data.packing import PackedTokens
from .blocks import Linear, attend, layer_splits
from .config import head_size


@dataclass(frozen=True)
class EncoderConfig:
    vocabulary: int
    positions: int
    token_types: int  # 0 if it has no such embedding
    padding_id: int
    width: int
    layers: int
    heads: int
    inner_width: int
    activation: str
    norm_eps: float
    dropout: float
    attention_dropout: float
    attention_output_dropout: bool
    pooler_activation: str
    head_dropout: float
    initializer_range: float
    first_position: int = 0  # the row of the position table that a text starts at
    drops_before_pooler: bool = False
    kept_heads: int | None = None  # in each layer, if some have been pruned

    def __post_init__(self) -> None:
        head_size(self.width, self.heads)
        if self.padding_id >= self.vocabulary:
            raise UserError(f"the model's config has a pad_token_id of {self.padding_id}, beyond its vocabulary")

    def with_dropout(self, p: float) -> Self:
        return replace(self, dropout=p, attention_dropout=p, head_dropout=p)

    def backbone(self) -> Encoder:
        return Encoder(self)


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        features = config.width // config.heads * (config.kept_heads or config.heads)
        self.query, self.key, self.value = (Linear(config.width, features) for _ in range(3))
        self.output = Linear(features, config.width)
        self.attention_norm = nn.LayerNorm(config.width, config.norm_eps)
        self.up = Linear(config.width, config.inner_width)
        self.down = Linear(config.inner_width, config.width)
        self.output_norm = nn.LayerNorm(config.width, config.norm_eps)

    def forward(self, states: wy.Tensor, tokens: PackedTokens, first_only: bool = False) -> wy.Tensor:
        """[tokens, width] to the same, or with `first_only` to [rows, width] for each row's first token."""
        config, offsets, streams = self.config, tokens.offsets, tokens.streams
        size = config.width // config.heads
        by_head = (-1, self.key.out_features // size, size)
        keys, values = self.key(states).view(by_head), self.value(states).view(by_head)
        if first_only:
            states, streams = states.index_select(0, offsets[:-1]), streams.index_select(0, offsets[:-1])
            offsets = wy.arange(len(offsets), device=offsets.device)

        def add_and_norm(change: wy.Tensor, residual: wy.Tensor, norm: nn.LayerNorm, p: float) -> wy.Tensor:
            return F.add_layer_norm(
                change, residual, norm.weight, norm.bias, norm.eps, dropout_p=p * self.training, streams=streams
            )[0]

        mixed = attend(
            self.query(states).view(by_head), keys, values, offsets, tokens.offsets,
            dropout_p=config.attention_dropout * self.training, streams=streams, first=self.query.first_feature,
        )  # fmt: skip
        change = self.output(mixed)
        states = add_and_norm(change, states, self.attention_norm, config.dropout * config.attention_output_dropout)
        change = self.down(self.up(states, config.activation))
        return add_and_norm(change, states, self.output_norm, config.dropout)


class Encoder(nn.Module):
    """Packed tokens to [tokens, width], or with `first_only` to [rows, width]."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocabulary, config.width, config.padding_id)
        self.positions = nn.Embedding(config.first_position + config.positions, config.width)
        self.token_types = nn.Embedding(config.token_types, config.width) if config.token_types else None
        self.norm = nn.LayerNorm(config.width, config.norm_eps)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        before = ["words.*", "positions.*", "token_types.*", "norm.*"]
        self.plan = Plan(splits=layer_splits(config.kept_heads or config.heads), layers="layers", before=before)

    def forward(self, tokens: PackedTokens, first_only: bool = False) -> Any:
        states, first = self.words(tokens.ids).float(), self.config.first_position
        if self.token_types is not None:
            has_types = tokens.types is not None and self.config.token_types > 1
            states = states + (self.token_types(tokens.types) if has_types else self.token_types.weight[0])
        states = self.norm(states + self.positions(tokens.positions + first if first else tokens.positions))
        states = F.dropout(states, self.config.dropout, self.training, streams=tokens.streams)
        for depth, layer in enumerate(self.layers, 1):
            states = layer(states, tokens, first_only and depth == len(self.layers))
        return states


class SequenceClassifier(nn.Module):
    """Logits for each row, from its first token."""

    def __init__(self, config: EncoderConfig, classes: int) -> None:
        super().__init__()
        self.config = config
        self.backbone = Encoder(config)
        self.pooler = Linear(config.width, config.width)
        self.classifier = Linear(config.width, classes)

    def forward(self, tokens: PackedTokens) -> Any:
        config, first = self.config, self.backbone(tokens, first_only=True)
        streams = tokens.streams.index_select(0, tokens.offsets[:-1])
        if config.drops_before_pooler:
            first = F.dropout(first, config.head_dropout, self.training, streams=streams)
        pooled = self.pooler(first, config.pooler_activation)
        return self.classifier(F.dropout(pooled, config.head_dropout, self.training, streams=streams))


class TokenClassifier(nn.Module):
    """Logits for the tokens at `places`."""

    def __init__(self, config: EncoderConfig, classes: int) -> None:
        super().__init__()
        self.config = config
        self.backbone = Encoder(config)
        self.tagger = Linear(config.width, classes)

    def forward(self, tokens: PackedTokens, places: wy.Tensor) -> Any:
        states, streams = self.backbone(tokens).index_select(0, places), tokens.streams.index_select(0, places)
        return self.tagger(F.dropout(states, self.config.head_dropout, self.training, streams=streams))


class Embedder(nn.Module):
    """One vector for each row: its first token's, or the mean of its tokens'."""

    def __init__(self, config: EncoderConfig, pooling: str) -> None:
        super().__init__()
        self.pooling = pooling
        self.backbone = Encoder(config)

    def forward(self, tokens: PackedTokens) -> Any:
        if self.pooling == "cls":
            return self.backbone(tokens, first_only=True)
        states, lengths = self.backbone(tokens), tokens.offsets[1:] - tokens.offsets[:-1]
        return states.new_zeros((len(lengths), states.shape[1])).index_add(0, tokens.owners, states) / lengths[:, None]
