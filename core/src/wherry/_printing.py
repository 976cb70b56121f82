"""How a tensor is shown."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _dtypes, _native
from ._tensor import Tensor, function, method

_PREFIX = "tensor("
_UNSAID = (_dtypes.float32, _dtypes.int64, _dtypes.bool, _dtypes.complex64)  # the dtypes that the digits imply


_options: dict[str, Any] = {
    "precision": 4,
    "threshold": 1000,
    "edgeitems": 3,
    "max_line_width": 80,
    "suppress_small": False,
}


@function
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    *,
    sci_mode: bool | None = None,
) -> None:
    given = (precision, threshold, edgeitems, linewidth, None if sci_mode is None else not sci_mode)
    _options.update((name, value) for name, value in zip(list(_options), given, strict=True) if value is not None)


@method
def __repr__(self: Tensor) -> str:
    if _native.observer() or _native.memory_of(self)[0]:
        return f"{_PREFIX}<traced>, size={tuple(self.shape)}, dtype={self.dtype})"
    values: Any = self.detach().cpu()
    array = (values.float() if self.dtype is _dtypes.bfloat16 else values).numpy()
    parts = [np.array2string(array, **_options, separator=", ", prefix=_PREFIX, floatmode="maxprec_equal")]
    if self.is_cuda:
        parts.append(f"device={str(self.device)!r}")
    if not self.numel() and self.ndim != 1:
        parts.append(f"size={tuple(self.shape)}")
    if self.dtype not in _UNSAID or (not self.numel() and self.dtype is not _dtypes.float32):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    return f"{_PREFIX}{', '.join(parts)})"
