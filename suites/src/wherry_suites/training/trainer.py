"""One step of training after another.

The rows, the learning rate and the dropout of a step depend only on the seed and the step's number. So the state of
a run is its weights, the optimizer's moments and that number, and micro-batches change nothing but rounding.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import wherry as wy
from wherry.errors import UserError

from ..data.batches import Batch, Indices, Tensors, on_device, within_budget
from ..data.examples import Examples
from ..hardware import Hardware
from ..job import Recipe

WEIGHT_DECAY = 0.01
WARM_UP = 0.1
MAX_GRADIENT_NORM = 1.0
DEFAULT_EPOCHS = 3
MAX_FAILED_STEPS = 10  # in a row
MICRO_BATCH_COST = 4096  # bounds the memory of a batch of long rows when no micro-batch size is given

_SHUFFLE = 1 << 31  # keeps the seeds of epochs apart from those of steps


Call = Callable[[Callable[[Tensors], Any], Batch], Any]


class Objective:
    """What is trained, in two parts: `batch` runs on the host and `loss` on the model's device."""

    model: wy.nn.Module

    def batch(self, examples: Examples, rows: Indices, filler: bool = False, epoch: int | None = None) -> Batch:
        """`filler` rounds up the sizes that vary, by entries that add no loss. `epoch` is None outside training."""
        raise NotImplementedError

    def loss(self, batch: Tensors) -> wy.Tensor:
        """The sum over the scored items. To be replayed, it reads no value and makes no tensor from host data."""
        raise NotImplementedError

    def expect(self, examples: Examples, rows: Indices, epoch: int | None) -> None:
        """A chance to start in the background on rows that `batch` will be asked for."""

    def link(self, batches: list[Batch], call: Call) -> list[Batch]:
        """A chance to tell the micro-batches of a step about each other. `call` runs a function as `loss` will be."""
        return batches


class Trainer:
    def __init__(self, objective: Objective, examples: Examples, recipe: Recipe, hardware: Hardware) -> None:
        self.objective, self.examples, self.recipe, self.hardware = objective, examples, recipe, hardware
        self.model = model = objective.model
        self.micro_batch_size = recipe.micro_batch_size  # lowered when memory runs out
        self.steps_per_epoch = -(-len(examples.costs) // recipe.batch_size)
        self.total_steps = recipe.max_steps or math.ceil((recipe.epochs or DEFAULT_EPOCHS) * self.steps_per_epoch)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = wy.optim.AdamW(
            [
                {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
                {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},  # biases and norms
            ]
        )
        self.losses: list[float] = []  # of every step so far; NaN for one that updated nothing
        self._order = (-1, np.empty(0, np.int64))  # an epoch, and its rows

    @property
    def step(self) -> int:
        return len(self.losses)

    def _seed(self, number: int) -> int:
        return self.recipe.seed << 32 | number

    def rows_at(self, step: int) -> Indices:
        epoch, batch = divmod(step, self.steps_per_epoch)
        if self._order[0] != epoch:
            generator = wy.Generator().manual_seed(self._seed(_SHUFFLE | epoch))
            self._order = epoch, wy.randperm(len(self.examples.costs), generator=generator).numpy()
        return self._order[1][batch * self.recipe.batch_size : (batch + 1) * self.recipe.batch_size]

    def rate_at(self, step: int) -> float:
        warm_up = int(WARM_UP * self.total_steps)
        return self.recipe.lr * (
            step / warm_up if step < warm_up else (self.total_steps - step) / (self.total_steps - warm_up)
        )

    def _micro_batches(self, rows: Indices) -> list[Indices]:
        if size := self.micro_batch_size:
            return [rows[start : start + size] for start in range(0, len(rows), size)]
        return list(within_budget(rows, self.examples.costs[rows], MICRO_BATCH_COST))

    def _call(self, function: Callable[[Tensors], Any], batch: Batch) -> Any:
        wy.manual_seed(self._seed(self.step + 1))  # so each dropout site draws the same seed in every micro-batch
        with self.hardware.autocast():
            return function(on_device(batch, self.hardware.device))

    def mean_loss(self, rows: Indices) -> wy.Tensor:
        """The mean over the scored items of the whole batch. With grad mode on, its gradient is added to `.grad`."""
        items, total = max(self.examples.scored_items(rows), 1), wy.zeros((), device=self.hardware.device)
        epoch, filler = self.step // self.steps_per_epoch, self.hardware.filler
        batches = [self.objective.batch(self.examples, part, filler, epoch) for part in self._micro_batches(rows)]
        if self.step + 1 < self.total_steps:
            self.objective.expect(self.examples, self.rows_at(self.step + 1), (self.step + 1) // self.steps_per_epoch)
        callers_state = wy.get_rng_state()
        try:
            for batch in self.objective.link(batches, self._call):
                loss = self._call(self.objective.loss, batch) / items
                if loss.requires_grad:
                    loss.backward()
                total += loss.detach()
        finally:
            wy.set_rng_state(callers_state)
        return total

    def _within_memory(self, rows: Indices) -> wy.Tensor:
        """`mean_loss`, with the micro-batches halved for as long as they do not fit."""
        while True:
            try:
                return self.mean_loss(rows)
            except MemoryError:
                self.optimizer.zero_grad()
                if (largest := max(map(len, self._micro_batches(rows)))) == 1:
                    raise
                self.micro_batch_size = largest // 2

    def advance(self, rows: Indices | None = None) -> float:
        """Takes the next step and returns its loss, or NaN if the loss or its gradient was not finite."""
        if not self.model.training:
            self.model.train()
        with wy.enable_grad():
            loss = self._within_memory(self.rows_at(self.step) if rows is None else rows)
        norm = wy.nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None])
        scale = wy.nn.utils.clipping_scale(norm, MAX_GRADIENT_NORM) + loss * 0
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate_at(self.step)
        self.optimizer.step(grad_scale=scale)
        self.optimizer.zero_grad()
        self.losses.append(loss.item() if scale.isfinite() else math.nan)
        if self.step >= MAX_FAILED_STEPS and all(map(math.isnan, self.losses[-MAX_FAILED_STEPS:])):
            raise self._diverged(f"the loss has not been finite for {MAX_FAILED_STEPS} steps in a row")
        return self.losses[-1]

    def require_sound(self) -> None:
        """Refuses weights that are not finite, or that the last steps have made useless."""
        good = [step for step, loss in enumerate(self.losses) if not math.isnan(loss)]
        with wy.no_grad():
            if not all(parameter.isfinite().all() for parameter in self.parameters):
                raise self._diverged("some weights are not finite")
            if not good or not self._within_memory(self.rows_at(good[-1])).isfinite():
                raise self._diverged("the loss is not finite")

    def _diverged(self, symptom: str) -> UserError:
        return UserError(
            f"training failed at step {self.step}: {symptom}, so no model is written. "
            f"Try a lower --lr than {self.recipe.lr:g}, with a new --output"
        )

    def changing_state(self) -> dict[str, wy.Tensor]:
        """The model's, but for its frozen weights."""
        frozen = {name for name, p in self.model.named_parameters(remove_duplicate=False) if not p.requires_grad}
        return {name: tensor for name, tensor in self.model.state_dict().items() if name not in frozen}

    def restore(self, state: dict[str, wy.Tensor]) -> None:
        self.model.load_state_dict({name: state[name] for name in self.changing_state()}, strict=False)

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.changing_state(),
            "optimizer": self.optimizer.state_dict(),
            "losses": wy.tensor(self.losses, dtype=wy.float64),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.restore(state.pop("model"))
        self.optimizer.load_state_dict(state["optimizer"])
        self.losses = state["losses"].tolist()
