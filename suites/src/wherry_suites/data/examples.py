"""Checked data, ready for a model. What grows with the length of the rows is kept on disk."""

from __future__ import annotations

import array
import copy
import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

import wherry as wy
from wherry.errors import UserError

from .batches import Indices


class Ragged:
    """Rows of numbers, each of its own length, in a temporary file. Like an array, it is indexed by many rows."""

    def __init__(self, file: Any, dtype: DTypeLike, starts: Indices, lengths: Indices) -> None:
        self._file, self._dtype, self._starts, self.lengths = file, np.dtype(dtype), starts, lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Indices) -> Self:
        part = copy.copy(self)
        part._starts, part.lengths = self._starts[rows], self.lengths[rows]
        return part

    def __iter__(self) -> Iterator[NDArray[Any]]:
        size = self._dtype.itemsize
        for start, length in zip(self._starts, self.lengths, strict=True):
            yield np.frombuffer(os.pread(self._file.fileno(), length * size, start * size), self._dtype)

    def joined(self) -> NDArray[Any]:
        return np.concatenate([np.empty(0, self._dtype), *self])


class RaggedWriter:
    def __init__(self, dtype: DTypeLike = np.int32) -> None:
        self._dtype, self._lengths = dtype, array.array("q")
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it lasts as long as something reads it)
        weakref.finalize(self, self._file.close)

    @classmethod
    def of(cls, rows: Iterable[ArrayLike]) -> Ragged:
        writer = cls()
        for row in rows:
            writer.append(row)
        return writer.finish()

    def fileno(self) -> int:
        return self._file.fileno()

    def append(self, row: ArrayLike) -> None:
        values = np.asarray(row, self._dtype)
        self._file.write(values.tobytes())
        self._lengths.append(len(values))

    def finish(self) -> Ragged:
        self._file.flush()
        lengths = np.array(self._lengths, np.int64)
        del self._lengths
        return Ragged(self, self._dtype, np.cumsum(lengths) - lengths, lengths)


@dataclass
class Examples:
    columns: dict[str, Any]  # arrays and Ragged, with an entry for each row
    costs: Indices  # the size of each row, such as its tokens
    summary: str = ""
    items: Indices | None = None  # how many things each row is scored on, if not one
    meaning: Any = field(default=None, repr=False)  # what else tells this data from other, such as its labels' names

    def __len__(self) -> int:
        return len(self.costs)

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def scored_items(self, rows: Indices) -> int:
        """What the loss of these rows is a mean over."""
        return len(rows) if self.items is None else int(self.items[rows].sum())

    def subset(self, rows: Indices, summary: str) -> Self:
        columns = {name: column[rows] for name, column in self.columns.items()}
        items = None if self.items is None else self.items[rows]
        return replace(self, columns=columns, costs=self.costs[rows], items=items, summary=summary)

    def split(self, fraction: float, generator: wy.Generator) -> tuple[Self, Self]:
        """The rows to train on, and that fraction held out."""
        held_out = wy.randperm(len(self), generator=generator).numpy()[: max(1, round(fraction * len(self)))]
        if len(held_out) == len(self):
            raise UserError(f"--eval-fraction leaves none of the {len(self):,} rows to train on")
        rest = np.setdiff1d(np.arange(len(self)), held_out)
        return (
            self.subset(rest, f"{self.summary}; {len(rest):,} are trained on"),
            self.subset(np.sort(held_out), f"{len(held_out):,} rows, held out of the training data"),
        )

    def digest(self) -> str:
        """Columns of Python objects, such as paths, are left out."""
        digest = hashlib.sha256()
        for column in self.columns.values():
            if isinstance(column, Ragged):
                for row in column:
                    digest.update(row.data)
                digest.update(column.lengths.data)
            elif column.dtype != object:
                digest.update(column.tobytes())
        digest.update(repr(self.meaning).encode())
        return digest.hexdigest()
