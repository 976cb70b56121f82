"""From a pretrained model and a data file to a model folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

from wherry.errors import UserError

from .hardware import Hardware
from .job import Job, flag, require_known
from .job_file import read_job_file
from .tasks import TASKS, task_named
from .tasks.task import Task
from .training import loop
from .training.folder import OutputFolder
from .training.monitor import Callback, Monitor
from .training.parallel import ParallelTrainer
from .training.progress import Reporter, describe_scores, duration, speed
from .training.tensorboard import event_files
from .training.trainer import Trainer
from .zoo import Pretrained
from .zoo.catalogue import default_model

LORA_RATE = 3e-4

# What may not change when a job resumes. The second kind is recorded only where it is not at its default.
_FIXED = ("batch_size", "lr", "seed", "dropout")
_FIXED_IF_GIVEN = ("lora_rank", "lora_alpha", "freeze_layers", "augment", "patience", "keep_best")
_ALTERNATIVES = [("epochs", "max_steps"), ("eval", "eval_fraction")]


def job_from(options: dict[str, Any], config: str | os.PathLike[str] | None = None) -> Job:
    require_known(options, [field.name for field in fields(Job)])
    options = {option: value for option, value in options.items() if value is not None}
    replaced = {option for pair in _ALTERNATIVES if options.keys() & pair for option in pair}
    stored = read_job_file(config) if config else {}
    options = {option: value for option, value in stored.items() if option not in replaced} | options
    if "task" not in options:
        raise UserError(f"name a task: {', '.join(TASKS)}")
    defaults: dict[str, Any] = {"model": default_model(task_named(options["task"]).name)}
    for option in ("train", "output"):
        if option not in options:
            raise UserError(f"{flag(option)} is required")
    if "lora_rank" in options:
        defaults["lr"] = LORA_RATE
    return Job(**defaults | options)


def finetune(
    task: str | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    callbacks: Sequence[Callback] = (),
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Fine-tunes `model` on `train` into the folder `output`, and returns what it writes there as metrics.json.

    `options` are those of `wherry finetune`, with underscores. The same call again resumes an unfinished job.
    In a script that `wherry launch` runs, every rank makes this call.
    """
    job = job_from(options | {"task": task}, config)
    return run(job, task_named(job.task), callbacks, quiet)


def run(job: Job, kind: type[Task], callbacks: Sequence[Callback] = (), quiet: bool = False) -> dict[str, Any]:
    """`kind` is the job's task, or a subclass with another loss."""
    hardware = Hardware.for_job(job)
    team, reporter = hardware.team, Reporter(quiet or not hardware.team.is_first)
    started, examples, held_out = kind.begin(job, reporter.say, hardware)
    trainer = (Trainer if team.size == 1 else ParallelTrainer)(started, examples, job, hardware)
    chosen = job.changed(*_FIXED_IF_GIVEN, *["eval_every"] * bool(job.patience or job.keep_best))
    identity = {
        "task": job.task,
        "model weights": started.fingerprint,
        "training data": examples.digest(),
        "evaluation data": held_out and held_out.digest(),
        "steps": trainer.total_steps,
        **{flag(option): getattr(job, option) for option in _FIXED},
        **{flag(option): chosen.get(option) for option in (*_FIXED_IF_GIVEN, "eval_every")},
    }

    with OutputFolder(job.output, identity, team) as folder, ExitStack() as stack:
        if metrics := folder.metrics():
            reporter.say("done", f"this job is already finished, in {folder.path}")
            return metrics
        reporter.say("model", started.summary)
        reporter.say("device", str(hardware))
        if job.tensorboard and team.is_first:
            callbacks = [*callbacks, stack.enter_context(event_files(folder.path / "tensorboard"))]
        monitor = Monitor(trainer, job, lambda: started.score(held_out), started.watched, callbacks, reporter)
        figures = loop.train(trainer, monitor, folder, reporter, job.save_every)
        del trainer, monitor
        started.export(folder.path)
        if held_out and job.changed("lora_rank", "freeze_layers"):  # merged and unrounded, the export differs a little
            started.unload()
            started = started.open(Pretrained(folder.path), hardware)
        scores = started.score(held_out) if held_out else {}
        metrics = team.by_first(lambda: scores | {"train": figures})
        folder.finish(metrics)

    pace = f"{duration(figures['seconds'])} at {speed(figures['rows_per_s'])}"
    skipped = f", {figures['skipped_steps']} of them skipped" if figures["skipped_steps"] else ""
    reporter.say("trained", f"{figures['steps']} steps{skipped} in {pace}, to a loss of {figures['loss']:.4f}")
    if scores:
        reporter.say("scores", describe_scores(scores))
    reporter.say("saved", str(folder.path))
    return metrics
