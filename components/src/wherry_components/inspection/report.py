"""Gathers what is known of one model, or of two, and writes it out."""

from __future__ import annotations

import itertools
import json
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import wherry as wy
import wherry_suites
from wherry import nn
from wherry.errors import UserError
from wherry.files import write_bytes
from wherry_suites.data.readers import Source

from ..comparison import rows_to_run
from ..surgery import evaluating
from .mistakes import Mistakes
from .recording import Layer, Step, record
from .roofline import Roofline

Model = str | os.PathLike[str] | nn.Module

_ROWS = 8
_POINTS = 200  # of a training curve


@dataclass
class Findings:
    name: str
    layers: dict[str, Layer]
    input: str  # what the run was on
    losses: list[float] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    mistakes: Mistakes | None = None

    def ops(self) -> dict[str, list[Step]]:
        """The steps of each kind, the slowest kind first."""
        kinds = defaultdict(list)
        for step in self.layers[""].steps:
            kinds[step.name].append(step)
        return dict(sorted(kinds.items(), key=lambda kind: -sum(step.seconds for step in kind[1])))

    def curve(self) -> list[float]:
        parts = np.array_split(self.losses, min(len(self.losses), _POINTS)) if self.losses else []
        return [float(part.mean()) for part in parts]

    def summary(self) -> dict[str, Any]:
        whole = self.layers[""]
        figures = {"model": self.name, "parameters": whole.parameters, "bytes": whole.bytes, "input": self.input}
        figures |= {"flops": whole.total("flops"), "ms": round(whole.total("seconds") * 1000, 3)}
        return figures | self.scores | ({"calibration_error": self.mistakes.calibration_error} if self.mistakes else {})


@dataclass
class Report:
    models: list[Findings]
    roofline: Roofline

    def summary(self) -> dict[str, Any]:
        first, *others = (model.summary() for model in self.models)
        return first | ({"against": others[0]} if others else {})

    def html(self) -> str:
        """A page that needs no other file."""
        import jinja2

        from .folding import picture

        page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        return page.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
            vars(self), picture=picture
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        write_bytes(path, self.html().encode())

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """In the Trace Event format, with the ops end to end and a process for each model."""
        events: list[dict[str, Any]] = []
        for number, model in enumerate(self.models, 1):
            events.append({"ph": "M", "pid": number, "name": "process_name", "args": {"name": model.name}})
            steps = model.layers[""].steps
            for step, start in zip(steps, itertools.accumulate((x.seconds for x in steps), initial=0.0), strict=False):
                place = {"ph": "X", "pid": number, "tid": 1, "ts": start * 1e6, "dur": step.seconds * 1e6}
                details = {"module": step.module, "flops": step.flops, "bytes": step.bytes}
                events.append(place | {"name": step.name, "args": details})
        write_bytes(path, json.dumps({"traceEvents": events}).encode())


def _of_module(module: nn.Module, inputs: tuple[Any, ...]) -> Findings:
    if any(x.is_cuda for x in module.parameters()):
        raise UserError("a model is inspected on the CPU; move it there with .cpu()")
    with evaluating(module):
        layers = record(module, lambda: module(*inputs))
    shapes = (" x ".join(map(str, x.shape)) for x in inputs if isinstance(x, wy.Tensor))
    return Findings(type(module).__name__, layers, ", ".join(shapes))


def _of_folder(name: str | os.PathLike[str], data: Source | None) -> Findings:
    task: Any = wherry_suites.load(name, precision="fp32", device="cpu").task
    generates = task.name == "causal-lm"  # it is run over a text, not asked to go on with one
    with rows_to_run(task, data) as source, task.inferring():
        sample = task.read(source, {}, labelled=generates)
        rows = next(task.in_batches(sample), np.arange(0))[:_ROWS]
        if not len(rows):
            raise UserError("the data has no rows")
        run = (lambda: task.loss(task.tensors(sample, rows))) if generates else lambda: task.predict(sample, rows)
        layers = record(task.model, run)
    size = f"{len(rows)} row{'s' * (len(rows) > 1)}"
    size += "" if "image" in task.roles else f", {sample.costs[rows].sum()} tokens"
    losses = task.pretrained.json("metrics.json").get("train", {}).get("losses", [])
    findings = Findings(os.fspath(name), layers, size, [loss for loss in losses if loss is not None])
    if data is not None:
        examples = task.read(data, {}, labelled=True)
        findings.scores = task.score(examples)
        findings.mistakes = Mistakes.of(task, examples) if task.picks_one_label else None
    return findings


def inspect(model: Model, *inputs: Any, data: Source | None = None, against: Model | None = None) -> Report:
    """A module is run on `inputs`. A fine-tuned model is run on the first rows of `data`, and scored on all of it."""
    models = [model] if against is None else [model, against]
    if data is not None and any(isinstance(own, nn.Module) for own in models):
        raise UserError("`data` is for a fine-tuned model's folder; give a module its inputs")
    findings = [_of_module(own, inputs) if isinstance(own, nn.Module) else _of_folder(own, data) for own in models]
    return Report(findings, Roofline.measure())
