"""Rows of tokens end to end, with no padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

import wherry as wy

from .batches import Batch, Indices, Tensors, bucket, on_device, padded

FILLER_ROWS = 8


def _counting(lengths: Indices) -> Indices:
    """0, 1, ... within each run."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def pack(ids: Any, lengths: Indices, numbers: Indices, filler: bool = False, pieces: Any = None) -> Batch:
    """The arrays of `PackedTokens`, for the rows that have these `numbers` in the whole data.

    A row may hold several texts that the model is to take apart: `pieces` are then the lengths of them all. With
    `filler`, FILLER_ROWS more texts bring the tokens to a bucket's size.
    """
    streams = np.repeat(numbers, lengths) << 32 | _counting(lengths)
    pieces = lengths if pieces is None else pieces.astype(np.int64)
    positions, total = _counting(pieces), bucket(len(ids) + FILLER_ROWS) if filler else len(ids)
    if filler:
        pieces = np.append(pieces, (total - len(ids) + np.arange(FILLER_ROWS)) // FILLER_ROWS)
    return {
        "ids": padded(ids.astype(np.int64), total),
        "positions": padded(positions, total),
        "offsets": np.concatenate([[0], np.cumsum(pieces)]),
        "streams": padded(streams, total),
    }


def owners(offsets: Indices) -> Indices:
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


@dataclass(frozen=True)
class PackedTokens:
    """What a text backbone takes. Text i is `offsets[i]:offsets[i + 1]`."""

    ids: wy.Tensor
    positions: wy.Tensor  # within each text
    offsets: wy.Tensor
    streams: wy.Tensor  # keys each token's dropout: its row in the whole data, and its place in that row
    types: wy.Tensor | None = None  # 1 in the second text of a pair
    owners: Any = None  # the text of each token, for a model that pools them

    @classmethod
    def of(cls, batch: Tensors) -> Self:
        return cls(**{field.name: batch[field.name] for field in fields(cls) if field.name in batch})

    @classmethod
    def pack(cls, rows: Sequence[Sequence[int]], device: Any = "cpu") -> Self:
        """Packs lists of token ids."""
        batch = pack(np.concatenate(rows), np.array([len(row) for row in rows]), np.arange(len(rows)))
        return cls.of(on_device(batch | {"owners": owners(batch["offsets"])}, device))
