"""Using a fine-tuned model."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import wherry as wy
from wherry.errors import UserError

from .data.readers import Source
from .hardware import Hardware
from .tasks import TASKS
from .tasks.task import Task, inference_batches
from .zoo import Pretrained


class Predictor:
    """Data is the path of a file, or a list of texts or of dicts."""

    def __init__(self, task: Task, hardware: Hardware) -> None:
        self.task, self.hardware = task, hardware
        self.model = task.model.eval()

    def predict(self, rows: Source, *, text_column: str | None = None) -> list[dict[str, Any]]:
        """One result for each row, in order."""
        return list(self.stream(rows, text_column=text_column))

    def stream(self, rows: Source, *, text_column: str | None = None) -> Iterator[dict[str, Any]]:
        """The same results, as they are computed."""
        examples = self.task.read(rows, {"text": text_column}, labelled=False)
        for batch in inference_batches(examples):
            with wy.no_grad(), self.hardware.autocast():
                results = self.task.predict(examples, batch)
            yield from results

    def evaluate(
        self, data: Source, *, text_column: str | None = None, label_column: str | None = None
    ) -> dict[str, Any]:
        return self.score(self.task.read(data, {"text": text_column, "label": label_column}, labelled=True))

    def score(self, examples: Any) -> dict[str, Any]:
        with wy.no_grad(), self.hardware.autocast():
            return self.task.evaluate(examples)


def load(model: str | os.PathLike[str], *, precision: str = "auto", device: str = "auto") -> Predictor:
    """Opens a folder that `finetune` wrote, or any supported model with a head, in a folder or on the hub."""
    hardware, pretrained = Hardware.choose(device, precision), Pretrained(model)
    for task in TASKS.values():
        if task.fits(pretrained):
            return Predictor(task.open(pretrained), hardware)
    raise UserError(f"{pretrained.name} has no head for {' or '.join(TASKS)}; train one with `wherry finetune`")
