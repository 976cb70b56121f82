"""Turns a list of samples into one batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._creation import as_tensor, tensor
from ..._ops.joins import stack
from ..._tensor import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers, inside any dicts, tuples and lists. Text is left as a list."""
    first = batch[0]
    if isinstance(first, Tensor | np.ndarray):
        return stack([as_tensor(sample) for sample in batch])
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, int | float | np.generic):
        return tensor(np.asarray(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(f"default_collate: cannot batch a {type(first).__name__}; give the loader a collate_fn")
    if len(set(map(len, batch))) > 1:
        raise RuntimeError("default_collate: the samples differ in length; give the loader a collate_fn that pads them")
    fields = [default_collate(field) for field in zip(*batch, strict=True)]
    return type(first)(*fields) if hasattr(first, "_fields") else fields


def default_convert(sample: Any) -> Any:
    """For a loader that does not batch: arrays become tensors."""
    if isinstance(sample, np.ndarray | np.number):
        return as_tensor(sample)
    if isinstance(sample, dict):
        return {key: default_convert(value) for key, value in sample.items()}
    return list(map(default_convert, sample)) if type(sample) in (list, tuple) else sample
