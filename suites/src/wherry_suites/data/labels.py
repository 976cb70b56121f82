"""The one map from labels to class numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from wherry.errors import UserError

from .table import Row, listing


def _natural_order(label: str) -> tuple[Any, ...]:
    """Puts 2 before 10."""
    return (0, int(label), label) if re.fullmatch(r"-?[0-9]{1,18}", label) else (1, 0, label)


class Labels:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._numbers = {name: number for number, name in enumerate(self.names)}

    @classmethod
    def found_in(cls, source: str, labels: Iterable[str]) -> Labels:
        names = sorted(set(labels), key=_natural_order)
        if len(names) < 2:
            raise UserError(
                f"every row of {source} has the label {listing(names or [''])}; a classifier needs at least two"
            )
        return cls(names)

    def __len__(self) -> int:
        return len(self.names)

    def number(self, label: str, row: Row, column: str) -> int:
        if label not in self._numbers:
            raise row.error(
                column,
                f"the label {listing([label])} is not in the training data, whose labels are {listing(self.names)}",
            )
        return self._numbers[label]
