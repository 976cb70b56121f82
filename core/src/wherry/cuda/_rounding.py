"""The 16-bit copies of weights that products read. Each is kept with its weight until that changes."""

from __future__ import annotations

from collections.abc import Iterable

from .. import _native
from .._dtypes import dtype as DType
from .._native import Layout
from .._op import Layouts, op
from .._plans import Plan, kernel
from .._tensor import Tensor


@op(name="cuda.rounded", differentiable=0)
def _rounded(tensors: Layouts, dtypes: tuple[DType, ...]) -> Plan:
    """The memory of each dense tensor, in another dtype."""
    return kernel("convert_all", [Layout((x.numel,), dtype) for x, dtype in zip(tensors, dtypes, strict=True)])


def round_weights(weights: Iterable[Tensor]) -> None:
    """Renews in one launch the copies that autocast would renew one by one, after an optimizer's step."""
    outdated = [
        (x, copy.dtype) for x in weights if x.is_cuda and x._layout.dense and (copy := _native.outdated_copy(x))
    ]
    if len(outdated) > 1:
        tensors, dtypes = zip(*outdated, strict=True)
        for tensor, rounded in zip(tensors, _rounded(tensors, dtypes), strict=True):
            _native.renew_copy(tensor, rounded)
