"""Texts as token ids, and batches of them packed end to end."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import wherry as wy

Indices = NDArray[np.int64]

_TEXTS_AT_ONCE = 512  # the tokenizer's results are many times the size of the ids


@dataclass(frozen=True)
class PackedTokens:
    """Rows of tokens with no padding. Row i is `offsets[i]:offsets[i + 1]`."""

    ids: wy.Tensor
    positions: wy.Tensor  # within each row
    offsets: wy.Tensor
    streams: wy.Tensor  # keys each token's dropout: its row in the whole data, and its position

    @classmethod
    def pack(cls, rows: Sequence[Any], numbers: Indices | None = None) -> Self:
        """Packs lists of token ids. `numbers` are their rows in the whole data."""
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        streams = np.repeat(np.arange(len(rows)) if numbers is None else numbers, lengths) << 32 | positions
        ids = np.concatenate(rows, dtype=np.int64)
        return cls(*map(wy.from_numpy, (ids, positions, offsets, streams)))


class TokenRows:
    """Every row of a data set, cut to `max_length`."""

    def __init__(self, tokenizer: Tokenizer, texts: Sequence[str], max_length: int) -> None:
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_length)
        pieces, lengths = [np.empty(0, np.int32)], list[int]()
        self.truncated = 0
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            encodings = tokenizer.encode_batch_fast(texts[start : start + _TEXTS_AT_ONCE])
            pieces.append(np.fromiter(itertools.chain.from_iterable(encoding.ids for encoding in encodings), np.int32))
            lengths += map(len, encodings)
            self.truncated += sum(bool(encoding.overflowing) for encoding in encodings)
        self.ids = np.concatenate(pieces)
        self.lengths = np.array(lengths, np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def batch(self, rows: Indices) -> PackedTokens:
        spans = zip(self.starts[rows].tolist(), self.lengths[rows].tolist(), strict=True)
        return PackedTokens.pack([self.ids[start : start + length] for start, length in spans], rows)
