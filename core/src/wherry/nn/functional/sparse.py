"""Functions of integer classes."""

from __future__ import annotations

from ..._creation import arange
from ..._dtypes import int64
from ..._native import observer
from ..._ops.indexing import take
from ..._tensor import Tensor

__all__ = ["embedding", "one_hot"]


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: the weight must have 2 dimensions, got {tuple(weight.shape)}")
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise IndexError(f"embedding: padding_idx must be one of {len(weight)} rows, got {padding_idx}")
    return take(weight, input, 0, -1 if padding_idx is None else padding_idx % len(weight))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    if observer() and num_classes > 0:  # a trace cannot read the classes, but scatter checks them as it runs
        return tensor.new_zeros((*tensor.shape, num_classes), dtype=int64).scatter_(-1, tensor[..., None], 1)
    lowest, highest = (int(tensor.amin()), int(tensor.amax())) if tensor.numel() else (0, -1)
    if tensor.dtype.is_floating_point or lowest < 0 or 0 <= num_classes <= highest:
        raise RuntimeError(f"one_hot: classes must be integers from 0 to num_classes - 1, got {lowest} to {highest}")
    return (tensor[..., None] == arange(highest + 1 if num_classes < 0 else num_classes, device=tensor.device)).long()
