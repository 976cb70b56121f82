"""How a tensor is shown."""

from typing import Any

import numpy as np

from . import _dtypes
from ._tensor import Tensor, method

_PREFIX = "tensor("
_UNSAID = (_dtypes.float32, _dtypes.int64, _dtypes.bool, _dtypes.complex64)  # the dtypes that the digits imply


@method
def __repr__(self: Tensor) -> str:
    values: Any = self.detach()
    array = (values.float() if self.dtype is _dtypes.bfloat16 else values).numpy()
    parts = [np.array2string(array, 80, precision=4, separator=", ", prefix=_PREFIX, floatmode="maxprec_equal")]
    if not self.numel() and self.ndim != 1:
        parts.append(f"size={tuple(self.shape)}")
    if self.dtype not in _UNSAID or (not self.numel() and self.dtype is not _dtypes.float32):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"{_PREFIX}{', '.join(parts)})"
