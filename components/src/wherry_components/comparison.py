"""A model beside the one that a job made from it: size, latency and scores."""

from __future__ import annotations

import os
import statistics
import timeit
from typing import Any

import numpy as np

import wherry_suites
from wherry_suites.job import Job

_REPEATS = 9


def _measure(model: str | os.PathLike[str], job: Job) -> dict[str, Any]:
    task = wherry_suites.load(model, precision=job.precision, device=job.device).task
    examples = task.read(job.train if job.eval is None else job.eval, job.columns, labelled=False)

    def milliseconds(count: int) -> float:
        rows = np.linspace(0, len(examples), count, endpoint=False, dtype=np.int64)
        with task.inferring():
            times = timeit.repeat(lambda: task.predict(examples, rows), number=1, repeat=_REPEATS)
        return round(statistics.median(times) * 1000, 3)

    weights = list(task.model.parameters())
    return {
        "parameters": sum(weight.numel() for weight in weights),
        "bytes": sum(weight.nbytes for weight in weights),
        "ms_for_1_row": milliseconds(1),
        "ms_for_64_rows": milliseconds(64),
    } | ({} if job.eval is None else {"scores": task.score(task.read(job.eval, job.columns, labelled=True))})


def compare(before: str | os.PathLike[str], job: Job) -> dict[str, Any]:
    return {"before": _measure(before, job), "after": _measure(job.output, job)}
