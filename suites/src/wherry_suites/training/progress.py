"""What a person sees of a running job, on stderr: a bar in a terminal, and a line now and then in a log.

A program can follow it too: each step and each evaluation is added, as a line of JSON, to the file WHERRY_PROGRESS.
"""

from __future__ import annotations

import json
import math
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from .trainer import Trainer

_SECONDS_BETWEEN_LINES = 15
_WINDOW = 50  # steps that loss and speed are averaged over


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}" if minutes >= 60 else f"{minutes}:{seconds:02d}"


def speed(rows_per_s: float) -> str:
    return f"{rows_per_s:.{0 if rows_per_s >= 10 else 2}f} rows/s"


def mean_of_finite(losses: list[float]) -> float:
    finite = [loss for loss in losses if not math.isnan(loss)]
    return sum(finite) / len(finite) if finite else math.nan


def describe_scores(scores: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items() if isinstance(value, float))


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            TextColumn("{task.description}"), BarColumn(None), TextColumn("{task.fields[status]}"),
            console=self._console, refresh_per_second=4, disable=not self._console.is_terminal, redirect_stdout=False,
        )  # fmt: skip
        self._recent: deque[tuple[int, float]] = deque(maxlen=_WINDOW)  # rows and seconds
        self._last_line = -math.inf
        self._file = None if quiet else os.environ.get("WHERRY_PROGRESS")

    def _note(self, **entry: Any) -> None:
        if self._file:
            with Path(self._file).open("a") as file:
                print(json.dumps(entry), file=file)

    def scored(self, step: int, scores: dict[str, float], watched: str) -> None:
        self.say("eval", f"step {step}: {describe_scores(scores)}")
        finite = {name: value for name, value in scores.items() if isinstance(value, float) and math.isfinite(value)}
        self._note(step=step, scores=finite, watched=watched)

    def say(self, label: str, text: str) -> None:
        self._console.print(f"{label:<8} {text}")

    @contextmanager
    def training(self, trainer: Trainer) -> Iterator[None]:
        self._task = self._bar.add_task("", total=trainer.total_steps, completed=trainer.step, status="")
        self._micro_batch_size, self._seen = trainer.micro_batch_size, trainer.step
        self._bar.start()
        try:
            yield
        finally:
            if not self._bar.disable:
                self._bar.stop()

    def stepped(self, trainer: Trainer, rows: int, seconds: float) -> None:
        step, total = trainer.step, trainer.total_steps
        losses = trainer.losses if step in (1, total) else trainer.known_losses  # a GPU's come a little later
        for number, loss in enumerate(losses[self._seen :], self._seen + 1):
            self._note(step=number, total_steps=total, loss=None if math.isnan(loss) else loss)
            if math.isnan(loss):
                self.say(
                    "warning", f"step {number}: the loss or its gradient is NaN or infinite, so nothing was updated"
                )
        self._seen = len(losses)
        if trainer.micro_batch_size != self._micro_batch_size:
            self._micro_batch_size = trainer.micro_batch_size
            self.say("memory", f"ran short, so --micro-batch-size is now {trainer.micro_batch_size}")
        self._recent.append((rows, seconds))
        recent_rows, recent_seconds = map(sum, zip(*self._recent, strict=True))
        left = (total - step) * recent_seconds / len(self._recent)
        place = f"{step}/{total}  epoch {step / trainer.steps_per_epoch:.1f}"
        loss = mean_of_finite(losses[-_WINDOW:])
        status = f"loss {loss:.4f}  {speed(recent_rows / recent_seconds)}  {duration(left)} left"
        if not self._bar.disable:
            self._bar.update(self._task, completed=step, description=f"{'step':<8} {place}", status=status)
        elif step == total or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            self.say("step", f"{place}  {status}")
