"""Removing an encoder's least important layers, heads and feed-forward channels, and training what is left."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import wherry as wy
import wherry_suites
from wherry import nn
from wherry.errors import UserError
from wherry_suites import finetuning
from wherry_suites.data.batches import Tensors, on_device, within_budget
from wherry_suites.job import Job, flag
from wherry_suites.tasks.task import Task
from wherry_suites.zoo.encoder import EncoderConfig

from .comparison import compare
from .distilling import distill

_SAMPLE_ROWS = 512
_BATCH_TOKENS = 512


def _sample(task: Task, job: Job) -> list[Tensors]:
    examples = task.read(job.train, job.columns, labelled=True)
    if job.eval_fraction:  # the rows that will score the result must not choose it
        examples, _ = examples.split(job.eval_fraction, wy.Generator().manual_seed(job.seed))
    rows = np.random.default_rng(job.seed).permutation(len(examples))[:_SAMPLE_ROWS]
    parts = within_budget(rows, examples.costs[rows], _BATCH_TOKENS)
    return [on_device(task.batch(examples, part, epoch=0), "cpu") for part in parts]


def _drop_layers(task: Task, backbone: Any, count: int, batches: list[Tensors]) -> None:
    """One at a time: that without which the loss is lowest."""

    def loss_with(layers: list[nn.Module]) -> float:
        backbone.layers = nn.ModuleList(layers)
        with task.inferring():
            return sum(task.loss(batch).item() for batch in batches)

    layers = list(backbone.layers)
    while len(layers) > count:
        layers = min(([other for other in layers if other is not layer] for layer in layers), key=loss_with)
    backbone.layers = nn.ModuleList(layers)


def _importances(task: Task, groups: dict[Any, int], batches: list[Tensors]) -> Iterator[wy.Tensor]:
    """For each linear layer's groups of inputs: how far the loss would move without them, to first order."""
    weights, totals = [linear.weight for linear in groups], [0.0] * len(groups)
    for batch in batches:
        slopes = wy.autograd.grad(task.loss(batch), weights)
        changes = [(weight.detach() * slope).sum(0) for weight, slope in zip(weights, slopes, strict=True)]
        totals = [
            total + change.view(count, -1).sum(1).abs()
            for total, change, count in zip(totals, changes, groups.values(), strict=True)
        ]
    return map(wy.as_tensor, totals)


def _keep(importance: wy.Tensor, count: int, makers: list[Any], reader: Any) -> None:
    """Cuts the outputs of `makers`, and the inputs of `reader`, to the most important groups."""
    features = wy.arange(reader.in_features, device=importance.device).view(len(importance), -1)
    kept = features[importance.topk(count)[1].sort()[0]].flatten()
    for linear in makers:
        linear.weight, linear.bias = (nn.Parameter(x.detach()[kept]) for x in (linear.weight, linear.bias))
        linear.out_features = len(kept)
    reader.weight, reader.in_features = nn.Parameter(reader.weight.detach().index_select(1, kept)), len(kept)


def _cut(task: Task, job: Job, layers: int | None, heads: int | None, channels: int | None) -> None:
    config, backbone = task.config, task.model.get_submodule("backbone")
    now = {"layers": config.layers, "heads": config.kept_heads or config.heads, "channels": config.inner_width}
    for (option, most), count in zip(now.items(), (layers, heads, channels), strict=True):
        if count is not None and not (isinstance(count, int) and 0 < count <= most):
            raise UserError(f"{flag(option)} must be from 1 to {most:,} for {job.model}, got {count!r}")
    layers, heads, channels = layers or now["layers"], heads or now["heads"], channels or now["channels"]
    if (layers, heads, channels) == tuple(now.values()):
        has = ", ".join(f"{flag(option)} {most}" for option, most in now.items())
        raise UserError(f"say what to keep, with less than the model has: {has}")

    batches = _sample(task, job)
    _drop_layers(task, backbone, layers, batches)
    kept: list[Any] = list(backbone.get_submodule("layers").children())
    groups = {own: now[part] for layer in kept for own, part in ((layer.output, "heads"), (layer.down, "channels"))}
    importances = _importances(task, groups, batches)
    for layer in kept:
        _keep(next(importances), heads, [layer.query, layer.key, layer.value], layer.output)
        _keep(next(importances), channels, [layer.up], layer.down)
    keys = (
        ("n_layers", "hidden_dim") if task.family.name == "DistilBert" else ("num_hidden_layers", "intermediate_size")
    )
    task.pretrained.config |= dict(zip(keys, (layers, channels), strict=True))
    task.pretrained.config |= {"wherry_kept_heads": heads} if heads < config.heads else {}


def prune(
    model: str | os.PathLike[str],
    *,
    layers: int | None = None,
    heads: int | None = None,
    channels: int | None = None,
    config: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Keeps so many layers, and in each so many heads and channels, then trains with `finetune`'s options.

    Returns the size, latency and scores before and after. Where it can, the whole model teaches the pruned one.
    """
    # On the CPU the same call makes the same cuts, so that its job can resume.
    task = wherry_suites.load(model, precision="fp32", device="cpu", floats=True).task
    if not isinstance(task.config, EncoderConfig):
        raise UserError(f"{model} is a {task.family.name} model; only BERT, DistilBERT and RoBERTa can be pruned")
    options = task.purpose() | {option: value for option, value in options.items() if value is not None}
    job, kind, is_taught = finetuning.job_from(options | {"model": model}, config), type(task), task.picks_one_label
    _cut(task, job, layers, heads, channels)
    with tempfile.TemporaryDirectory(prefix="pruned-") as pruned:
        task.export(Path(pruned))
        del task
        if is_taught:
            return distill(model, student=pruned, config=config, quiet=quiet, **options)
        metrics = finetuning.run(finetuning.job_from(options | {"model": pruned}, config), kind, quiet=quiet)
    return compare(model, job, metrics)
