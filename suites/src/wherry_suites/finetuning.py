"""From a pretrained model and a data file to a model folder."""

from __future__ import annotations

import hashlib
import json
import os
from typing import Any

from .data.readers import Source
from .hardware import Hardware
from .inference import Predictor
from .job import Job, flag
from .tasks import task_named
from .tasks.task import Task
from .training import loop
from .training.folder import OutputFolder
from .training.progress import Reporter, duration
from .training.trainer import Trainer


def _fingerprint(task: Task) -> str:
    """Of the config and the start of each weight: enough to tell models apart, and quick however large they are."""
    digest = hashlib.sha256(json.dumps(task.pretrained.config, sort_keys=True).encode())
    for name, weight in task.model.state_dict().items():
        if name not in task.new_weights:
            digest.update(weight.reshape(-1)[:4096].numpy().tobytes())
    return digest.hexdigest()


def finetune(
    task: str,
    *,
    model: str | os.PathLike[str],
    train: Source,
    output: str | os.PathLike[str],
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Fine-tunes `model` into the folder `output`, and returns what it writes there as metrics.json.

    `options` are those of `wherry finetune`, with underscores. The same call again resumes an unfinished job.
    """
    job = Job(task=task, model=model, train=train, output=output, **options)
    hardware, reporter = Hardware.choose(job.device, job.precision), Reporter(quiet)
    started, examples, held_out = task_named(task).begin(job)
    trainer = Trainer(started.model, started.loss, examples, job, hardware)
    identity = {
        "task": task,
        "model weights": _fingerprint(started),
        "training data": examples.digest(),
        "evaluation data": held_out and held_out.digest(),
        "steps": trainer.total_steps,
        **{flag(option): getattr(job, option) for option in ("batch_size", "lr", "seed", "dropout")},
    }

    with OutputFolder(output, identity) as folder:
        if metrics := folder.metrics():
            reporter.say("done", f"this job is already finished, in {folder.path}")
            return metrics
        reporter.say("model", started.summary)
        reporter.say("train", examples.summary)
        if held_out:
            reporter.say("eval", held_out.summary)
        reporter.say("device", str(hardware))
        figures = loop.train(trainer, folder, reporter, job.save_every)
        del trainer
        started.export(folder.path)
        scores = Predictor(started, hardware).score(held_out) if held_out else {}
        metrics = scores | {"train": figures}
        folder.finish(metrics)

    speed = f"{duration(figures['seconds'])} at {figures['rows_per_s']:.0f} rows/s"
    skipped = f", {figures['skipped_steps']} of them skipped" if figures["skipped_steps"] else ""
    reporter.say("trained", f"{figures['steps']} steps{skipped} in {speed}, to a loss of {figures['loss']:.4f}")
    if scores:
        reporter.say("scores", ", ".join(f"{name} {value:.4f}" for name, value in scores.items() if name != "rows"))
    reporter.say("saved", str(folder.path))
    return metrics
