"""How well predicted numbers follow the true ones."""

from typing import Any

import numpy as np


def _ranks(values: Any) -> Any:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[places]


def _pearson(first: Any, second: Any) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def correlations(truth: Any, guesses: Any) -> dict[str, float]:
    return {"spearman": _pearson(_ranks(truth), _ranks(guesses)), "pearson": _pearson(truth, guesses)}
