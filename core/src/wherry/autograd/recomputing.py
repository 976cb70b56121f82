"""Results that are cheaper to compute again than to keep for backward."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .. import _native
from .._modes import no_grad
from .._tensor import Tensor

_SMALLEST = 1 << 16  # bytes; below that, the calls cost more than the memory is worth


def recomputable(result: Tensor, function: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
    """Returns `result`, which backward will get from `function(*inputs)`, so that the tape need not keep it.

    That saves memory where the tape keeps the inputs anyway. The function runs once, without autocast.
    """
    if not result.requires_grad or result.nbytes < _SMALLEST:
        return result
    kept = [input if input is None else input.detach() for input in inputs]  # the tape must not hold its own history
    shape, dtype = result.shape, result.dtype

    def versions() -> list[int]:
        return [input._version for input in kept if input is not None]

    @functools.cache
    @no_grad()
    def recipe() -> Any:
        if versions() != first:
            raise RuntimeError("backward: an input of `recomputable` has since been modified by an in-place operation")
        again = function(*kept)
        if (again.shape, again.dtype) != (shape, dtype):
            raise RuntimeError(
                f"recomputable: the function must give {tuple(shape)} of {dtype}, "
                f"got {tuple(again.shape)} of {again.dtype}"
            )
        return again

    first = versions()
    _native.keep_recipe(result, recipe)
    return result
