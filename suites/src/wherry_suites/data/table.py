"""Rows with named fields, and the messages that point at one of them."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wherry.errors import UserError


def normal_name(name: str) -> str:
    """Case and spacing do not tell columns apart."""
    return "_".join(name.casefold().split())


def listing(names: Iterable[str], limit: int = 20) -> str:
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")


@dataclass
class Table:
    source: str
    names: list[str]
    rows: Sequence[Sequence[Any] | Mapping[str, Any]]  # by position in `names`, or by name
    lines: Sequence[int]  # where each row starts
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, row: int, column: str) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}, column {column!r}"

    def matching(self, wanted: Collection[str]) -> list[str]:
        return [name for name in self.names if normal_name(name) in wanted]

    def column_named(self, name: str) -> str | None:
        found = [own for own in self.names if own == name] or self.matching([normal_name(name)])
        if len(found) > 1:
            raise UserError(f"{self.source} has {len(found)} columns named {name!r}; rename all but one")
        return found[0] if found else None

    def texts(self, column: str, *, may_be_empty: bool = False) -> list[str]:
        """A column as text. Nothing that is written in a field, such as NA or null, makes it a missing value."""
        position = self.names.index(column)
        texts = []
        for index, row in enumerate(self.rows):
            value = (
                row.get(column)
                if isinstance(row, Mapping)
                else row[position]
                if position < len(row)
                else ""
                if may_be_empty
                else None
            )
            if not isinstance(value, str):
                value = self._as_text(value, index, column)
            value = value.strip()
            if not value and not may_be_empty:
                raise UserError(f"{self.place(index, column)}: the field is empty; fill it in or remove the row")
            if not value.isascii() and value.encode(errors="replace").decode() != value:
                raise UserError(
                    f"{self.place(index, column)}: the text holds half of a surrogate pair, which is no character"
                )
            texts.append(value)
        return texts

    def _as_text(self, value: Any, row: int, column: str) -> str:
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        if value is None or (isinstance(value, float) and math.isnan(value)):
            raise UserError(f"{self.place(row, column)}: the field is missing; fill it in or remove the row")
        if not isinstance(value, int | float):
            raise UserError(f"{self.place(row, column)}: expected text or a number, got a {type(value).__name__}")
        return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
