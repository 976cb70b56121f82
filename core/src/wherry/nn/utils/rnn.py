"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._creation import arange, as_tensor
from ..._tensor import Tensor


class PackedSequence(NamedTuple):
    """The first element of every sequence, the longest first, then the second of those that have one, and so on."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    if padding_side not in ("left", "right") or not len(sequences):
        raise RuntimeError("pad_sequence: needs at least one sequence, and pads on the 'left' or the 'right'")
    longest, first = max(map(len, sequences)), sequences[0]
    result = first.new_full((len(sequences), longest, *first.shape[1:]), padding_value)
    for row, sequence in enumerate(sequences):
        start = longest - len(sequence) if padding_side == "left" else 0
        result[row, start : start + len(sequence)] = sequence
    return result if batch_first else result.transpose(0, 1).contiguous()


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    input, counts = input.transpose(0, 1) if batch_first else input, as_tensor(lengths).cpu().long()
    if counts.shape != input.shape[1:2] or counts.amin() < 1 or counts.amax() > len(input):
        raise RuntimeError(
            f"pack_padded_sequence: needs {input.shape[1]} lengths from 1 to {len(input)}, got {counts.tolist()}"
        )
    ordered, order = counts.sort(descending=True)
    if enforce_sorted and not ordered.equal(counts):
        raise RuntimeError("pack_padded_sequence: the lengths must decrease; or pass enforce_sorted=False")
    present = arange(int(ordered[0]))[:, None] < ordered
    steps, rows = present.nonzero(as_tuple=True)
    return PackedSequence(
        input[steps, order[rows]], present.sum(1), *(() if enforce_sorted else (order, order.argsort()))
    )


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    data, batch_sizes, order, original = sequence
    if total_length is not None and total_length < len(batch_sizes):
        raise ValueError(f"pad_packed_sequence: total_length must be at least {len(batch_sizes)}, got {total_length}")
    present = arange(int(batch_sizes[0])) < batch_sizes[:, None]
    (steps, rows), lengths = present.nonzero(as_tuple=True), present.sum(0)
    padded = data.new_full((total_length or len(present), len(lengths), *data.shape[1:]), padding_value)
    padded[steps, rows if order is None else order[rows]] = data
    return padded.transpose(0, 1) if batch_first else padded, lengths if original is None else lengths[original]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), list(map(len, sequences)), enforce_sorted=enforce_sorted)
