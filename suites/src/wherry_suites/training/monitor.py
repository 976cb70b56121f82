"""Watches a run: scores it now and then, keeps its best weights, stops it early, and tells the callbacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import wherry as wy

from ..job import Job
from .progress import Reporter
from .trainer import Trainer


@dataclass
class Event:
    """What a callback is given after each step."""

    step: int
    total_steps: int
    epoch: float
    loss: float  # NaN if the step updated nothing
    lr: float
    scores: dict[str, float] | None  # on the held-out data, if they were taken after this step
    model: wy.nn.Module = field(repr=False)
    stop: bool = False  # set it to end training here; the model is then written as usual


Callback = Callable[[Event], object]


class Monitor:
    """`score` evaluates the model as it is. Of its results, `watched` decides which is best."""

    def __init__(
        self, trainer: Trainer, job: Job, score: Callable[[], dict[str, float]], watched: str,
        callbacks: Sequence[Callback], reporter: Reporter,
    ) -> None:  # fmt: skip
        self._trainer, self._score, self._watched = trainer, score, watched
        self._callbacks, self._reporter, self._patience = callbacks, reporter, job.patience
        self._keeps_best = job.keep_best or bool(job.patience)
        self._every = job.eval_every or (trainer.steps_per_epoch if self._keeps_best else None)
        self._history: list[dict[str, Any]] = []
        self._best_weights: dict[str, wy.Tensor] = {}
        self._stopped = False

    @property
    def finished(self) -> bool:
        return self._stopped or self._trainer.step >= self._trainer.total_steps

    def _best(self) -> dict[str, Any]:
        """On few rows a score such as accuracy often ties, and the lower loss then decides."""

        def merit(entry: dict[str, Any]) -> list[float]:
            values = (-entry[name] if name == "loss" else entry[name] for name in (self._watched, "loss"))
            return [-math.inf if math.isnan(value) else value for value in values]

        return max(self._history, key=merit)

    def _evaluate(self) -> dict[str, float]:
        scores = self._score()
        self._history.append({"step": self._trainer.step} | scores)
        self._reporter.scored(self._trainer.step, scores, self._watched)
        since_best = len(self._history) - 1 - self._history.index(self._best())
        if self._keeps_best and not since_best:
            self._best_weights = {name: x.cpu().clone() for name, x in self._trainer.changing_state().items()}
        if self._patience and since_best >= self._patience and not self.finished:
            self._stopped = True
            self._reporter.say("stopped", f"early: no better {self._watched} since step {self._best()['step']}")
        return scores

    def stepped(self) -> None:
        trainer, step = self._trainer, self._trainer.step
        scores = self._evaluate() if self._every and (step % self._every == 0 or self.finished) else None
        epoch, rate = step / trainer.steps_per_epoch, trainer.rate_at(step - 1)
        for callback in self._callbacks:
            event = Event(step, trainer.total_steps, epoch, trainer.losses[-1], rate, scores, trainer.model)
            callback(event)
            self._stopped |= event.stop
        self._stopped = bool(trainer.hardware.team.most(self._stopped))
        if self._stopped and self._every and scores is None:
            self._evaluate()

    def conclude(self) -> dict[str, Any]:
        """Gives the model its best weights, if they were kept, and returns the figures for metrics.json."""
        figures: dict[str, Any] = {"evaluations": self._history} if self._history else {}
        if self._keeps_best and self._history:
            self._trainer.restore(self._best_weights)
            figures["best_step"] = self._best()["step"]
            self._reporter.say("best", f"the weights of step {figures['best_step']} are kept")
        return figures

    def state_dict(self) -> dict[str, Any]:
        return {
            "history": self._history,
            "best": self._trainer.for_saving(self._best_weights),
            "stopped": self._stopped,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._history = state.get("history", [])
        self._best_weights = self._trainer.from_saved(state["best"]) if state.get("best") else {}
        self._stopped = state.get("stopped", False)
