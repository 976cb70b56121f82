"""Compiling what inference does again and again."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import wherry as wy

F = TypeVar("F", bound=Callable[..., Any])

# Tracing a model takes about as long as this many compiled calls save, since both grow with its number of ops.
CALLS_BEFORE_COMPILING = 200
_MOST_SHAPES = 4096


def compiled_once_repeated(method: F) -> F:
    """For a method whose first argument is a batch. Without grad, on the CPU, shapes that keep coming are compiled.

    So a short job never waits for the compiler, and a long one loses at most the time of one trace for each shape.
    """

    @functools.wraps(method)
    def call(self: Any, batch: dict[str, wy.Tensor], *rest: Any) -> Any:
        if wy.is_grad_enabled() or any(tensor.is_cuda for tensor in batch.values()):
            return method(self, batch, *rest)
        if "_compiled" not in vars(self):
            # Not a dict of numbers: jit would watch those, as it does all plain state that the method can reach.
            self._calls_with = functools.lru_cache(_MOST_SHAPES)(lambda *shapes: itertools.count())
            self._compiled = None
        shapes = (getattr(value, "shape", None) for value in (*batch.values(), *rest))
        if next(self._calls_with(*shapes)) < CALLS_BEFORE_COMPILING:
            return method(self, batch, *rest)
        self._compiled = self._compiled or wy.jit(functools.partial(method, self))
        return self._compiled(batch, *rest)

    return call  # type: ignore[return-value]
