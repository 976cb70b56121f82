"""What the tasks with labels share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import wherry as wy
from wherry.errors import UserError
from wherry.nn import functional as F

from ..data.batches import Indices, Tensors
from ..data.columns import Role
from ..data.examples import Examples
from ..data.labels import Labels
from ..zoo import Pretrained
from ..zoo.config import Config
from .task import Task

LABEL = Role.of("label", "label labels category class intent target sentiment topic tag")


def _stored_labels(pretrained: Pretrained) -> list[str]:
    config = pretrained.config
    if pretrained.is_timm:
        count = Config(config).count("num_classes", 1000, least=0)
        return [str(name) for name in config.get("label_names") or (f"LABEL_{number}" for number in range(count))]
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # transformers omits this default
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise UserError(f"id2label in the config of {pretrained.name} must number its labels from 0")
    return [str(names[str(number)]) for number in range(len(names))]


def f1(right: Any, actual: Any, guessed: Any) -> float:
    """From counts; with counts for each label, the plain mean over those that occur or are predicted."""
    right, total = np.atleast_1d(right), np.atleast_1d(actual + guessed)
    return float(np.mean(2 * right[total > 0] / total[total > 0])) if total.any() else 0.0


class Classifier(Task):
    """As it stands, each row has one label, in the column `classes`."""

    watched = "accuracy"

    def __init__(self, pretrained: Pretrained, settings: dict[str, Any], labels: Labels | None = None) -> None:
        """A stored classifier is of use only if it is for these `labels`, or for as many that have no names."""
        super().__init__(pretrained, settings)
        stored = _stored_labels(pretrained)
        same = labels is None or (self.fits(pretrained) and sorted(stored) == sorted(labels.names))
        self.labels = Labels(stored) if same or labels is None else labels
        unnamed = self.fits(pretrained) and stored == [f"LABEL_{number}" for number in range(len(self.labels))]
        self.keeps_head = same or unnamed

    def logits(self, batch: Tensors) -> wy.Tensor:
        raise NotImplementedError

    def loss_of(self, logits: wy.Tensor, batch: Tensors) -> wy.Tensor:
        return F.cross_entropy(logits, batch["targets"], reduction="sum")

    def loss(self, batch: Tensors) -> wy.Tensor:
        return self.loss_of(self.logits(batch), batch)

    def outputs(self, examples: Examples) -> Iterator[tuple[Indices, tuple[Any, float]]]:
        """Batches of labelled rows, each with its logits, as an array, and its loss."""

        def compute(rows: Indices) -> tuple[Any, float]:
            batch = self.tensors(examples, rows)
            logits = self.logits(batch)
            return logits.cpu().numpy(), self.loss_of(logits, batch).item()

        return self.for_each_batch(examples, compute)

    def evaluate(self, examples: Examples) -> dict[str, float]:
        truth, guesses, total = examples["classes"], np.empty_like(examples["classes"]), 0.0
        for rows, (logits, loss) in self.outputs(examples):
            guesses[rows], total = logits.argmax(1), total + loss
        counts = (np.bincount(x, minlength=len(self.labels)) for x in (truth[truth == guesses], truth, guesses))
        return {"accuracy": float(np.mean(truth == guesses)), "f1": f1(*counts), "loss": total / len(truth)}

    def predict(self, examples: Examples, rows: Indices) -> list[dict[str, Any]]:
        scores, classes = self.logits(self.tensors(examples, rows)).softmax(1).cpu().max(1)
        return [
            {"label": self.labels.names[number], "score": score}
            for number, score in zip(classes.tolist(), scores.tolist(), strict=True)
        ]

    def exported_config(self) -> dict[str, Any]:
        names = self.labels.names
        return super().exported_config() | {
            "id2label": dict(enumerate(names)),
            "label2id": {name: number for number, name in enumerate(names)},
        }
