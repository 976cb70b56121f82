"""A batch is a flat dict of arrays. This cuts rows into batches, and rounds their sizes for a device that replays."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import wherry as wy

Indices = NDArray[np.int64]
Batch = dict[str, NDArray[Any]]
Tensors = Mapping[str, wy.Tensor]

IGNORED = -100  # the target of what is not scored


def within_budget(rows: Indices, costs: Indices, budget: int) -> Iterator[Indices]:
    """Consecutive runs of `rows` whose `costs` add up to at most `budget`. A costlier row goes alone."""
    totals = np.cumsum(costs)
    start = 0
    while start < len(rows):
        spent = totals[start - 1] if start else 0
        end = max(start + 1, int(np.searchsorted(totals, spent + budget, side="right")))
        yield rows[start:end]
        start = end


def bucket(size: int) -> int:
    """The next multiple of 64 among sizes that are about an eighth apart."""
    step = max(64, 1 << max(size.bit_length() - 4, 0))
    return max(-(-size // step), 1) * step


def padded(values: NDArray[Any], length: int, filler: Any = 0) -> NDArray[Any]:
    return np.concatenate([values, np.full((length - len(values), *values.shape[1:]), filler, values.dtype)])


def scored_places(targets: NDArray[Any], filler: bool) -> Batch:
    """Where the tokens are that have a target, and those targets."""
    places = np.flatnonzero(targets != IGNORED)
    length = bucket(len(places)) if filler else len(places)
    return {"places": padded(places, length), "targets": padded(targets[places].astype(np.int64), length, IGNORED)}


def on_device(batch: Batch, device: Any) -> dict[str, wy.Tensor]:
    return {name: wy.from_numpy(array).to(device) for name, array in batch.items()}
