"""What fine-tuning and inference need from a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

import wherry as wy

from ..data.batches import within_budget
from ..data.readers import Source
from ..data.tokens import Indices
from ..job import Job
from ..training.trainer import Examples
from ..zoo import Pretrained

Columns = Mapping[str, str | None]


class Task(ABC):
    """A model together with the way that data reaches it."""

    name: ClassVar[str]
    head: ClassVar[str]  # how the class names of transformers end for this task
    pretrained: Pretrained
    new_weights: list[str]  # those of the model that the pretrained one lacks
    model: wy.nn.Module
    summary: str  # of the model

    @classmethod
    def fits(cls, pretrained: Pretrained) -> bool:
        """Whether a model has this task's head."""
        return any(str(name).endswith(cls.head) for name in pretrained.config.get("architectures") or [])

    @classmethod
    @abstractmethod
    def begin(cls, job: Job) -> tuple[Self, Any, Any]:
        """Checks the job's data, then loads its model. Returns the task and its training and evaluation examples."""

    @classmethod
    @abstractmethod
    def open(cls, pretrained: Pretrained) -> Self:
        """A model that has been trained for this task."""

    @abstractmethod
    def read(self, source: Source, columns: Columns, *, labelled: bool) -> Any:
        """The examples in a file or list."""

    @abstractmethod
    def loss(self, examples: Any, rows: Indices) -> wy.Tensor:
        """The sum over the scored items of these rows."""

    @abstractmethod
    def evaluate(self, examples: Any) -> dict[str, float]: ...

    @abstractmethod
    def predict(self, examples: Any, rows: Indices) -> list[dict[str, Any]]: ...

    @abstractmethod
    def export(self, folder: Path) -> None: ...


def inference_batches(examples: Examples) -> Iterator[Indices]:
    """All rows in order, in batches large enough to keep the threads busy and no larger."""
    budget = min(max(512 * wy.get_num_threads(), 1024), 8192)
    return within_budget(np.arange(len(examples.costs)), examples.costs, budget)
