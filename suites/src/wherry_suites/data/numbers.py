"""A column of numbers, with decimal points or decimal commas."""

from __future__ import annotations

import array
import re

import numpy as np
from numpy.typing import NDArray

from .table import Row, Table, listing

_NUMBER = re.compile(r"[-+]?(?=[.,]?[0-9])[0-9]*(?:([.,])[0-9]*)?(?:[eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def as_number(text: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def read_numbers(table: Table, column: str) -> NDArray[np.float32]:
    """1,234 is taken for a decimal only if another number in the column shows that its commas are decimal."""
    values = array.array("d")
    first: dict[str, Row] = {}  # the first row with a point, a comma that is decimal, and one that may not be
    for row in table:
        text = row.text(column)
        if (value := as_number(text)) is None or not abs(value) < 1e30:
            raise row.error(column, f"expected a number such as 3.5, with no unit or grouping, got {listing([text])}")
        values.append(value)
        first.setdefault("." if "." in text else "?" if _THOUSANDS.fullmatch(text) else "," if "," in text else "", row)
    if "?" in first and "," not in first:
        text = first["?"].text(column)
        raise first["?"].error(
            column, f"{text} could be {text.replace(',', '.')} or {text.replace(',', '')}; write one of those"
        )
    if "." in first and "," in first:
        raise first["."].error(
            column, f"this has a point, but {table.unit} {first[','].line} has a decimal comma; use one of them"
        )
    return np.array(values, np.float32)
