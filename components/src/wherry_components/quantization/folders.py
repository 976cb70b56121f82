"""`wherry quantize`: from a model folder to one with integer weights."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import wherry as wy
import wherry_suites
from wherry.errors import UserError
from wherry_suites import finetuning
from wherry_suites.data.batches import within_budget
from wherry_suites.data.readers import Source
from wherry_suites.job import Job, chosen_columns, flag
from wherry_suites.tasks.task import Task
from wherry_suites.training.progress import Reporter
from wherry_suites.zoo import PackedTokens, quantized

from ..comparison import SENTENCE, measure
from .modules import Scheme, fake_quantize, round_layers, suited_layers

_TRAINED = "trained"  # the folder of the job, inside the output
_SAMPLE_TOKENS = 8192
_BATCH_TOKENS = 1024
_LANGUAGE_GROUP = 64  # a few of a language model's activations are far larger than the rest


def _heads(task: Task) -> list[str]:
    """They are small, and their errors would go straight into the scores."""
    return [name for name, _ in task.model.named_children() if name in ("classifier", "tagger")]


def _gains(task: Any) -> dict[str, wy.Tensor]:
    """A few inputs of a language model's head are always large, in GPT-2 hundreds of times the rest, so any text shows
    which. Half of that factor moves into the weights (as in SmoothQuant, Xiao et al. 2023)."""
    if task.name != "causal-lm":
        return {}
    ids = task.generator.encoder([SENTENCE], task.config.positions)[0].ids
    with task.inferring():
        sizes = task.model.backbone(PackedTokens.pack([ids])).abs().mean(0)
    return {"backbone.words" if task.config.tied else "head": (sizes / sizes.mean()).nan_to_num().clamp_min(1).rsqrt()}


def _require_unused(output: Path) -> None:
    """What an interrupted run has left does not count."""
    names = {path.name for path in output.glob("[!.]*")} - {_TRAINED}
    if output.is_file() or "config.json" in names or (names and quantized.WEIGHTS not in names):
        raise UserError(f"{output} is in use; choose another --output, or remove it")


def _can_score(task: Task, data: Source, columns: Any, say: Callable[[str, str], None]) -> bool:
    """Calibration needs no labels."""
    task.read(data, columns, labelled=task.name == "causal-lm")
    try:
        task.read(data, columns, labelled=True)
    except UserError as error:
        say("unscored", str(error))
        return False
    return True


def _calibration(task: Task, data: Source, columns: Any) -> Callable[[], None]:
    """A run over the same sample of rows each time. A language model reads its rows as in training."""
    generates = task.name == "causal-lm"
    examples = task.read(data, columns, labelled=generates)
    if not len(examples):
        raise UserError("--data has no rows to calibrate on")
    rows = np.random.default_rng(0).permutation(len(examples))
    rows = rows[: np.searchsorted(np.cumsum(examples.costs[rows]), _SAMPLE_TOKENS) + 1]

    def run() -> None:
        with task.inferring():
            for part in within_budget(rows, examples.costs[rows], _BATCH_TOKENS):
                task.loss(task.tensors(examples, part)) if generates else task.predict(examples, part)

    return run


def _rounding(kind: Any, scheme: Scheme) -> type[Task]:
    class Rounding(kind):  # type: ignore[misc]
        @classmethod
        def begin(cls, job: Job, *arguments: Any) -> Any:
            task, examples, held_out = super().begin(job, *arguments)
            fake_quantize(task.model, bits=scheme.bits, group_size=scheme.group_size, skip=_heads(task))
            examples.meaning = examples.meaning, scheme.bits, scheme.group_size
            return task, examples, held_out

    return Rounding


def quantize(
    model: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str],
    bits: int = 8,
    group_size: int | None = None,
    data: Source | None = None,
    eval: Source | None = None,
    train: Source | None = None,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Writes the model with integer weights, and returns the size, latency and scores before and after.

    `data` calibrates it, and scores it unless there is `eval`. With `train` it is first fine-tuned under fake
    quantisation, with `finetune`'s options. Without that, the only options are such as `text_column`.
    """
    folder, say = Path(output).expanduser(), Reporter(quiet).say
    options = {option: value for option, value in options.items() if value is not None}
    columns = chosen_columns({option: value for option, value in options.items() if option.endswith("_column")})
    for option in [*["config"] * bool(config), *options] if train is None else ():
        if not option.endswith("_column"):
            raise UserError(f"{flag(option)} has a meaning only with --train")
    scheme = Scheme(bits, group_size)
    _require_unused(folder)

    def opened(source: str | os.PathLike[str], floats: bool) -> Task:
        return wherry_suites.load(source, precision="fp32" if floats else "auto", device="cpu", floats=floats).task

    task, shown = opened(model, False), data if eval is None else eval
    task.require_roles(columns)
    scored = eval is not None or (data is not None and _can_score(task, data, columns, say))
    if task.name == "causal-lm" and scheme == Scheme():
        scheme = Scheme(group_size=_LANGUAGE_GROUP)
    before, kind, stored = measure(task, shown, columns, scored), type(task), task.purpose()
    del task
    if train is not None:
        job = finetuning.job_from(
            stored | options | {"model": model, "train": train, "output": folder / _TRAINED}, config
        )
        finetuning.run(job, _rounding(kind, scheme), quiet=quiet)
        model = job.output

    task = opened(model, True)
    # Training has adapted the weights to their nearest codes, and calibration would choose others.
    calibrate = None if data is None or train is not None else _calibration(task, data, columns)
    layers = suited_layers(task.model, _heads(task))
    say("rounding", f"{len(layers)} layers to {bits} bits" + ", calibrated" * bool(calibrate))
    task.write(folder, dict(round_layers(layers, scheme, calibrate, _gains(task))))
    del task, layers, calibrate
    say("saved", str(folder))
    return {"before": before, "after": measure(opened(folder, False), shown, columns, scored)}
