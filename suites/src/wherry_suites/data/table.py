"""Rows with named fields, and the messages that point at one of them."""

from __future__ import annotations

import ast
import contextlib
import datetime
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from wherry.errors import UserError

Record = list[Any] | Mapping[str, Any]  # by position in a table's names, or by name


def normal_name(name: str) -> str:
    """Case and spacing do not tell columns apart."""
    return "_".join(name.casefold().split())


def listing(names: Iterable[str], limit: int = 20) -> str:
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")


@dataclass
class Table:
    """Each pass over it reads its source again, so it can be larger than memory."""

    source: str
    names: list[str]
    records: Callable[[], Iterable[tuple[int, Record]]]  # each with the line that it starts on
    unit: str = "line"
    folder: Path = field(default_factory=Path)  # that the paths in it start from

    def __iter__(self) -> Iterator[Row]:
        return (Row(self, line, record) for line, record in self.records())

    def first(self) -> Row | None:
        return next(iter(self), None)

    def require_rows(self) -> Row:
        if (row := self.first()) is None:
            raise UserError(f"{self.source} has no rows of data")
        return row

    def matching(self, wanted: Collection[str]) -> list[str]:
        return [name for name in self.names if normal_name(name) in wanted]

    def column_named(self, name: str) -> str | None:
        found = [own for own in self.names if own == name] or self.matching([normal_name(name)])
        if len(found) > 1:
            raise UserError(f"{self.source} has {len(found)} columns named {name!r}; rename all but one")
        return found[0] if found else None


class Row(NamedTuple):
    table: Table
    line: int
    record: Record

    def error(self, column: str, problem: str) -> UserError:
        return UserError(f"{self.table.source}, {self.table.unit} {self.line}, column {column!r}: {problem}")

    def value(self, column: str, absent: Any = None) -> Any:
        """`absent` stands for a field after the end of a short row."""
        if isinstance(self.record, list):
            position = self.table.names.index(column)
            return self.record[position] if position < len(self.record) else absent
        value: Any = self.record.get(column)
        return value.tolist() if hasattr(value, "tolist") else value

    def text(self, column: str, *, may_be_empty: bool = False, strip: bool = True) -> str:
        """Nothing that is written in a field, such as NA or null, makes it a missing value."""
        text = self.as_text(self.value(column, "" if may_be_empty else None), column)
        if not may_be_empty and (not text or text.isspace()):
            raise self.error(column, "the field is empty; fill it in or remove the row")
        return text.strip() if strip else text

    def as_text(self, value: Any, column: str) -> str:
        if isinstance(value, str):
            if not value.isascii() and value.encode(errors="replace").decode() != value:
                raise self.error(column, "the text holds half of a surrogate pair, which is no character")
            return value
        if value is None or (isinstance(value, float) and math.isnan(value)):
            raise self.error(column, "the field is missing; fill it in or remove the row")
        if isinstance(value, os.PathLike | Decimal | datetime.date | datetime.time):
            return str(value)
        if not isinstance(value, int | float):
            raise self.error(column, f"expected text or a number, got a {type(value).__name__}")
        return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)

    def sequence(self, column: str) -> list[Any] | None:
        """The field if it is a list, or is one written as text, as JSON or Python writes it."""
        value = self.value(column)
        if isinstance(value, str) and value.lstrip().startswith("["):
            for parse in (json.loads, ast.literal_eval):
                with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                    value = parse(value.strip())
                    break
        return list(value) if isinstance(value, list | tuple) else None

    def texts(self, column: str, separator: str) -> list[str]:
        """A list, or a text whose items stand between matches of `separator`."""
        if (items := self.sequence(column)) is not None:
            return [self.as_text(item, column).strip() for item in items]
        return [item.strip() for item in re.split(separator, self.text(column, may_be_empty=True)) if item.strip()]
