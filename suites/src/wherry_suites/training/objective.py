"""All that the trainer knows of a task."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import wherry as wy
from wherry_distributed import Pipeline

from ..data.batches import Batch, Indices, Tensors
from ..data.examples import Examples

Call = Callable[[Callable[[Tensors], Any], Batch], Any]


class Objective:
    """What is trained, in two parts: `batch` runs on the host and `loss` on the model's device."""

    model: wy.nn.Module
    # On several ranks: what runs the model, and the parameters that are trained on any rank, as they were when whole.
    pipeline: Pipeline
    trained_shapes: dict[str, wy.Size]

    def batch(self, examples: Examples, rows: Indices, filler: bool = False, epoch: int | None = None) -> Batch:
        """`filler` rounds up the sizes that vary, by entries that add no loss. `epoch` is None outside training."""
        raise NotImplementedError

    def loss(self, batch: Tensors) -> wy.Tensor:
        """The sum over the scored items. To be replayed, it reads no value and makes no tensor from host data."""
        raise NotImplementedError

    def expect(self, examples: Examples, rows: Indices, epoch: int | None) -> None:
        """A chance to start in the background on rows that `batch` will be asked for."""

    def link(self, batches: list[Batch], call: Call) -> list[Batch]:
        """A chance to tell the micro-batches of a step about each other. `call` runs a function as `loss` will be."""
        return batches
