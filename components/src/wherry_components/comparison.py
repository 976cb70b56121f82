"""A model beside the one that was made from it: size, latency and scores."""

from __future__ import annotations

import math
import os
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import wherry_suites
from wherry import nn
from wherry.errors import UserError
from wherry.nn.integers import IntegerLayer
from wherry_suites.data.columns import Columns
from wherry_suites.data.readers import Source
from wherry_suites.generation import Sampling
from wherry_suites.job import Job

SENTENCE = "The parcel that I ordered last week has still not arrived, and I would like to know where it is."
_MOST_REPEATS, _SECONDS = 9, 2.0
_NEW_TOKENS = 32


def size_of(model: nn.Module) -> tuple[int, int]:
    """Its parameters, and the bytes that they take."""
    integers = [layer for layer in model.modules() if isinstance(layer, IntegerLayer)]
    count = sum(x.numel() for x in model.parameters()) + sum(math.prod(layer.shape) for layer in integers)
    stored = sum(layer.codes.nbytes + layer.factors.nbytes for layer in integers)
    return count, stored + sum(x.nbytes for x in model.parameters())


@contextmanager
def rows_to_run(task: Any, data: Source | None) -> Iterator[Source]:
    """The data, or else one made-up row that suits the model."""
    columns = task.settings.get("columns", {})
    if data is not None:
        yield data
    elif "image" in task.roles:
        with tempfile.TemporaryDirectory() as folder:
            Image.radial_gradient("L").save(path := Path(folder, "image.png"))
            yield [str(path)]
    elif task.name == "text-classification" and "pair" in columns:
        yield [{columns["text"]: SENTENCE, columns["pair"]: SENTENCE}]
    else:
        yield [SENTENCE]


def _seconds(call: Callable[[], Any]) -> float:
    """The median, after a first call, which also says how many there is time for."""
    repeats = min(_MOST_REPEATS, math.ceil(_SECONDS / timeit.timeit(call, number=1)))
    return statistics.median(timeit.repeat(call, number=1, repeat=repeats))


def _latency(task: Any, data: Source | None, columns: Columns) -> dict[str, float]:
    if task.name == "causal-lm":
        prompt, sampling = [task.generator.encode(SENTENCE)], Sampling(_NEW_TOKENS)
        *_, (_, _, ending) = task.generator.events(prompt, sampling)
        return {
            "tokens_per_s": round(ending.new_tokens / _seconds(lambda: task.generator.complete(prompt, sampling)), 1)
        }
    with rows_to_run(task, data) as source, task.inferring():
        examples = task.read(source, columns, labelled=False)
        if not len(examples):
            raise UserError("the data has no rows")

        def milliseconds(count: int) -> float:
            rows = np.linspace(0, len(examples), count, endpoint=False, dtype=np.int64)
            return round(_seconds(lambda: task.predict(examples, rows)) * 1000, 3)

        return {"ms_for_1_row": milliseconds(1), "ms_for_64_rows": milliseconds(64)}


def measure(task: Any, data: Source | None, columns: Columns, scored: bool) -> dict[str, Any]:
    scores = {"scores": task.score(task.read(data, columns, labelled=True))} if scored else {}
    return dict(zip(("parameters", "bytes"), size_of(task.model), strict=True)) | _latency(task, data, columns) | scores


def compare(before: str | os.PathLike[str], job: Job, metrics: dict[str, Any]) -> dict[str, Any]:
    """`metrics` are the job's. Rows that it held out score only the new model, since the old one may know them."""

    def figures(model: str | os.PathLike[str]) -> dict[str, Any]:
        task = wherry_suites.load(model, precision=job.precision, device=job.device).task
        return measure(task, job.train if job.eval is None else job.eval, job.columns, job.eval is not None)

    held_out = {"scores": {name: metrics[name] for name in metrics if name != "train"}} if job.eval_fraction else {}
    return {"before": figures(before), "after": figures(job.output) | held_out}
