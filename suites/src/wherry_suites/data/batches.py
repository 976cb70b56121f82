"""Cuts rows into pieces that are worth computing at once."""

from collections.abc import Iterator

import numpy as np

from .tokens import Indices


def within_budget(rows: Indices, costs: Indices, budget: int) -> Iterator[Indices]:
    """Consecutive runs of `rows` whose `costs` add up to at most `budget`. A costlier row goes alone."""
    totals = np.cumsum(costs)
    start = 0
    while start < len(rows):
        spent = totals[start - 1] if start else 0
        end = max(start + 1, int(np.searchsorted(totals, spent + budget, side="right")))
        yield rows[start:end]
        start = end
