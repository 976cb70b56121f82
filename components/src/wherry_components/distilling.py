"""Training a student on a teacher's answers as well as on the labels.

The teacher answers once, before training, and its answers become a column of the examples. So it takes no memory or
time in a step, may have another tokenizer, and a job resumes only with the same answers.
"""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

import wherry as wy
import wherry_suites
from wherry.errors import UserError
from wherry_suites import finetuning
from wherry_suites.data.batches import Batch, Indices, Tensors, padded
from wherry_suites.data.examples import Examples
from wherry_suites.data.table import listing
from wherry_suites.job import Job
from wherry_suites.tasks.classifier import Classifier

from .comparison import compare


def _answers(teacher: str | os.PathLike[str], job: Job, labels: list[str], temperature: float) -> Any:
    """The teacher's softened chances for each row, in the order of `labels`."""
    task: Any = wherry_suites.load(teacher, precision=job.precision, device=job.device).task
    if differing := sorted(set(labels).symmetric_difference(task.labels.names)):
        raise UserError(
            f"the teacher and the training data must have the same labels; only one has {listing(differing)}"
        )
    order = [task.labels.names.index(label) for label in labels]
    with task.inferring():
        outputs = task.outputs(task.read(job.train, job.columns, labelled=True))
        logits = np.concatenate([logits[:, order] for _, (logits, _) in outputs])
    return (wy.from_numpy(logits) / temperature).softmax(1).numpy()


def _taught(kind: Any, teacher: str | os.PathLike[str], temperature: float, share: float) -> type[Classifier]:
    class Student(kind):  # type: ignore[misc]
        @classmethod
        def plan(cls, job: Job) -> Any:
            task, examples, held_out = super().plan(job)
            examples.columns["answers"] = _answers(teacher, job, task.labels.names, temperature)
            examples.meaning = examples.meaning, temperature, share
            return task, examples, held_out

        def batch(self, examples: Examples, rows: Indices, filler: bool = False, epoch: int | None = None) -> Batch:
            batch: Batch = super().batch(examples, rows, filler, epoch)
            if "answers" in examples.columns:
                batch["answers"] = padded(examples["answers"][rows], len(batch["targets"]))
            return batch

        def loss(self, batch: Tensors) -> Any:
            logits = self.logits(batch)
            soft = -(batch["answers"] * (logits / temperature).log_softmax(1)).sum()
            return share * temperature**2 * soft + (1 - share) * self.loss_of(logits, batch)

    return Student


def distill(
    teacher: str | os.PathLike[str],
    *,
    student: str | os.PathLike[str],
    temperature: float = 2.0,
    teacher_share: float = 0.5,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Fine-tunes `student` with `finetune`'s options, and returns the size, latency and scores of both models."""
    if not (0 < temperature < math.inf and 0 <= teacher_share <= 1):
        raise UserError("--temperature must be a positive number, and --teacher-share from 0 to 1")
    task = wherry_suites.load(teacher, device="cpu").task
    if not task.picks_one_label:
        raise UserError(f"{teacher} cannot teach: only classifiers of texts or images with one label for each row can")
    options = task.purpose() | {option: value for option, value in options.items() if value is not None}
    kind = type(task)
    del task
    job = finetuning.job_from(options | {"model": student}, config)
    metrics = finetuning.run(job, _taught(kind, teacher, temperature, teacher_share), quiet=quiet)
    return compare(teacher, job, metrics)
