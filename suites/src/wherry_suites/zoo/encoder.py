"""The post-norm transformer encoder that BERT and its kin share, on packed rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.nn import functional as F

from ..data.tokens import PackedTokens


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

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise UserError(
                f"the model's config has {self.heads} attention heads, which do not divide its width of {self.width}"
            )
        if self.padding_id >= self.vocabulary:
            raise UserError(f"the model's config has a pad_token_id of {self.padding_id}, beyond its vocabulary")

    def with_dropout(self, p: float) -> Self:
        return replace(self, dropout=p, attention_dropout=p, head_dropout=p)


class Layer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.query, self.key, self.value, self.output = (nn.Linear(config.width, config.width) for _ in range(4))
        self.attention_norm = nn.LayerNorm(config.width, config.norm_eps)
        self.up = nn.Linear(config.width, config.inner_width)
        self.down = nn.Linear(config.inner_width, config.width)
        self.output_norm = nn.LayerNorm(config.width, config.norm_eps)

    def forward(self, states: wy.Tensor, tokens: PackedTokens, first_only: bool = False) -> wy.Tensor:
        """[tokens, width] to the same, or with `first_only` to [rows, width] for each row's first token."""
        config, offsets, streams = self.config, tokens.offsets, tokens.streams
        by_head = (-1, config.heads, config.width // config.heads)
        keys, values = self.key(states).view(by_head), self.value(states).view(by_head)
        if first_only:
            states, streams = states.index_select(0, offsets[:-1]), streams.index_select(0, offsets[:-1])
            offsets = wy.arange(len(offsets))

        def add_and_norm(change: wy.Tensor, residual: wy.Tensor, norm: nn.LayerNorm, p: float) -> wy.Tensor:
            return F.add_layer_norm(
                change, residual, norm.weight, norm.bias, norm.eps, dropout_p=p * self.training, streams=streams
            )[0]

        mixed = F.packed_attention(
            self.query(states).view(by_head), keys, values, offsets, tokens.offsets,
            dropout_p=config.attention_dropout * self.training, streams=streams,
        )  # fmt: skip
        change = self.output(mixed.view(-1, config.width))
        states = add_and_norm(change, states, self.attention_norm, config.dropout * config.attention_output_dropout)
        change = self.down(F.linear_activation(states, self.up.weight, self.up.bias, config.activation))
        return add_and_norm(change, states, self.output_norm, config.dropout)


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.words = nn.Embedding(config.vocabulary, config.width, config.padding_id)
        self.positions = nn.Embedding(config.positions, config.width)
        self.token_types = nn.Embedding(config.token_types, config.width) if config.token_types else None
        self.norm = nn.LayerNorm(config.width, config.norm_eps)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(self, tokens: PackedTokens, first_only: bool = False) -> Any:
        states = self.words(tokens.ids)
        if self.token_types is not None:
            states = states + self.token_types.weight[0]
        states = self.norm(states + self.positions(tokens.positions))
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
        self.pooler = nn.Linear(config.width, config.width)
        self.classifier = nn.Linear(config.width, classes)

    def forward(self, tokens: PackedTokens) -> Any:
        first = self.backbone(tokens, first_only=True)
        pooled = F.linear_activation(first, self.pooler.weight, self.pooler.bias, self.config.pooler_activation)
        streams = tokens.streams.index_select(0, tokens.offsets[:-1])
        return self.classifier(F.dropout(pooled, self.config.head_dropout, self.training, streams=streams))
