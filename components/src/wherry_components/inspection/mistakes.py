"""How a classifier with one label for each row errs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from wherry_suites.data.examples import Examples

_BINS = 10
_SHOWN = 20


@dataclass
class Mistakes:
    labels: list[str]
    confusion: dict[tuple[int, int], int]  # rows, by their label and the predicted one
    classes: list[dict[str, Any]]  # the worst first
    calibration: list[tuple[float, float, int]]  # mean confidence, accuracy and rows
    calibration_error: float
    surest: list[dict[str, Any]]

    @classmethod
    def of(cls, task: Any, examples: Examples) -> Mistakes:
        labels, truth = task.labels.names, examples["classes"]
        with task.inferring():
            found = task.for_each_batch(
                examples, lambda rows: task.logits(task.tensors(examples, rows)).softmax(1).max(1)
            )
            confidence, guesses = (np.concatenate(parts) for parts in zip(*(best for _, best in found), strict=True))
        right = truth == guesses

        pairs, counts = np.unique([truth, guesses], axis=1, return_counts=True)
        hits, actual, guessed = (np.bincount(x, minlength=len(labels)).tolist() for x in (truth[right], truth, guesses))
        classes = [
            {"label": label, "rows": a, "precision": h / max(g, 1), "recall": h / max(a, 1), "f1": 2 * h / (a + g)}
            for label, h, a, g in zip(labels, hits, actual, guessed, strict=True)
            if a + g
        ]
        bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
        members = (bins == number for number in np.unique(bins))
        calibration = [(float(confidence[x].mean()), float(right[x].mean()), int(x.sum())) for x in members]

        def shown(row: int) -> str:
            if "paths" in examples.columns:
                return str(examples["paths"][row])
            return str(task.pretrained.tokenizer.decode(examples["ids"][np.array([row])].joined().tolist()))

        wrong = np.flatnonzero(~right)
        return cls(
            labels,
            dict(zip(map(tuple, pairs.T.tolist()), counts.tolist(), strict=True)),
            sorted(classes, key=lambda own: own["f1"]),
            calibration,
            sum(abs(sure - accuracy) * rows for sure, accuracy, rows in calibration) / len(truth),
            [
                {"row": row + 1, "input": shown(row), "label": labels[truth[row]], "predicted": labels[guesses[row]]}
                | {"score": float(confidence[row])}
                for row in wrong[np.argsort(-confidence[wrong], kind="stable")[:_SHOWN]].tolist()
            ],
        )
