"""One step of training after another.

The rows, the learning rate and the dropout of a step depend only on the seed and the step's number. So the state of
a run is its weights, the optimizer's moments and that number, and micro-batches change nothing but rounding.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

import wherry as wy
from wherry.errors import UserError
from wherry_distributed.checkpoint import own_part, restore_optimizer

from ..data.batches import Batch, Indices, Tensors, on_device, within_budget
from ..data.examples import Examples
from ..hardware import Hardware
from ..job import Recipe
from .objective import Objective
from .replay import Replay

WEIGHT_DECAY = 0.01
WARM_UP = 0.1
MAX_GRADIENT_NORM = 1.0
DEFAULT_EPOCHS = 3
MAX_FAILED_STEPS = 10  # in a row
MICRO_BATCH_COST = 4096  # bounds the memory of a batch of long rows when no micro-batch size is given
MICRO_BATCH_COST_ON_GPU = 1 << 15
STEPS_AHEAD = 2  # that may be queued on a GPU

_SHUFFLE = 1 << 31  # keeps the seeds of epochs apart from those of steps


class Trainer:
    _replays = True  # on a GPU

    def __init__(self, objective: Objective, examples: Examples, recipe: Recipe, hardware: Hardware) -> None:
        self.objective, self.examples, self.recipe, self.hardware = objective, examples, recipe, hardware
        self.model = model = objective.model
        self.micro_batch_size = recipe.micro_batch_size  # lowered when memory runs out
        self._budget = MICRO_BATCH_COST if hardware.device == "cpu" else MICRO_BATCH_COST_ON_GPU
        self.steps_per_epoch = -(-len(examples.costs) // recipe.batch_size)
        self.total_steps = recipe.max_steps or math.ceil((recipe.epochs or DEFAULT_EPOCHS) * self.steps_per_epoch)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = wy.optim.AdamW(
            [
                {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": WEIGHT_DECAY},
                {"params": [p for p in self.parameters if p.ndim <= 1], "weight_decay": 0.0},  # biases and norms
            ]
        )
        self.known_losses: list[float] = []  # NaN for a step that updated nothing
        self._coming_losses: deque[tuple[wy.Tensor, wy.cuda.Event]] = deque()  # of the steps that a GPU is still at
        self._order = (-1, np.empty(0, np.int64))  # an epoch, and its rows
        self._total = wy.zeros((), device=hardware.device)  # the loss of the micro-batches so far
        self._replay: Replay | None = None  # on a GPU, once a step has made the optimizer's state
        self._captured_for: list[Any] = []
        self._keeps_gradients = False  # in place between steps, for graphs that add up micro-batches

    @property
    def step(self) -> int:
        return len(self.known_losses) + len(self._coming_losses)

    @property
    def losses(self) -> list[float]:
        """Of every step so far. On a GPU this waits for them."""
        self._collect_losses(0)
        return self.known_losses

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
        return list(within_budget(rows, self.examples.costs[rows], self._budget))

    def _run(self, function: Callable[[Tensors], Any], batch: Batch, replay: Replay | None = None) -> Any:
        with wy.random.fork_rng():
            wy.manual_seed(self._seed(self.step + 1))  # so each dropout site draws the same seed in every micro-batch
            return replay(function, batch) if replay else function(on_device(batch, self.hardware.device))

    def _call(self, function: Callable[[Tensors], Any], batch: Batch) -> Any:
        with self.hardware.autocast():
            return self._run(function, batch)

    def _own_rows(self, rows: Indices) -> Indices:
        return rows

    def _expect_next(self) -> None:
        if (step := self.step + 1) < self.total_steps:
            self.objective.expect(self.examples, self._own_rows(self.rows_at(step)), step // self.steps_per_epoch)

    def _batches(self, rows: Indices) -> list[Batch]:
        epoch, filler = self.step // self.steps_per_epoch, self.hardware.filler
        batches = [self.objective.batch(self.examples, part, filler, epoch) for part in self._micro_batches(rows)]
        self._expect_next()
        items = np.array(max(self.examples.scored_items(rows), 1), np.int64)
        return [batch | {"scored_items": items} for batch in self.objective.link(batches, self._call)]

    # What a GPU replays

    def _differentiate(self, batch: Tensors) -> None:
        wy.cuda.round_weights(self.parameters)
        with self.hardware.autocast():
            loss = self.objective.loss(batch) / batch["scored_items"]
        if loss.requires_grad:
            loss.backward()
        self._total += loss.detach()

    def _gradient_norm(self) -> wy.Tensor:
        return wy.nn.utils.get_total_norm([p.grad for p in self.parameters if p.grad is not None])

    def _update(self, batch: Tensors) -> wy.Tensor:
        """Returns the step's loss, or NaN if that or its gradient was not finite."""
        norm = self._gradient_norm()
        loss = self._total + (self._total + norm) * 0
        for group in self.optimizer.param_groups:
            group["lr"] = batch["rate"]
        self.optimizer.step(grad_scale=wy.nn.utils.clipping_scale(norm, MAX_GRADIENT_NORM) + loss * 0)
        self.optimizer.zero_grad(set_to_none=not self._keeps_gradients)
        self._total.zero_()
        return loss

    def _whole_step(self, batch: Tensors) -> wy.Tensor:
        self._differentiate(batch)
        return self._update(batch)

    def mean_loss(self, rows: Indices) -> wy.Tensor:
        """The mean over the scored items of the whole batch. With grad mode on, its gradient is added to `.grad`."""
        for batch in self._batches(rows):
            self._run(self._differentiate, batch)
        loss = self._total.clone()
        self._total.zero_()
        return loss

    def _within_memory(self, work: Callable[[Indices], Any], rows: Indices) -> Any:
        """With the micro-batches halved for as long as they do not fit."""
        while True:
            try:
                return work(rows)
            except MemoryError:
                self._replay = None
                self.optimizer.zero_grad()
                self._total.zero_()
                if (largest := max(map(len, self._micro_batches(rows)))) == 1:
                    raise
                self.micro_batch_size = largest // 2

    def _begin_step(self, rows: Indices) -> wy.Tensor | None:
        """Computes the gradients. If one graph makes the update too, it returns the loss."""
        batches = self._batches(rows)
        if self.hardware.device != "cpu":
            self._keeps_gradients |= len(batches) > 1
            # A callback may have frozen or replaced a weight.
            now = [self._keeps_gradients, *((p.requires_grad, p.data_ptr()) for p in self.parameters)]
            if now != self._captured_for:
                self._replay, self._captured_for = None, now
        if self._replay and not self._keeps_gradients:
            return self._run(self._whole_step, batches[0] | self._rate(), self._replay)
        for batch in batches:
            self._run(self._differentiate, batch, self._replay)
        return None

    def _rate(self) -> Batch:
        return {"rate": np.array(self.rate_at(self.step), np.float64)}

    def begin_next(self, rows: Indices | None = None) -> None:
        """Takes the next step. A GPU may still be at it when this returns."""
        if not self.model.training:
            self.model.train()
        with wy.enable_grad():
            loss = self._within_memory(self._begin_step, self.rows_at(self.step) if rows is None else rows)
        if loss is None:
            if self._replays and not self._replay:
                wy.cuda.empty_cache()  # or the optimizer's state would be scattered over it, and pin it
            loss = self._run(self._update, self._rate(), self._replay)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate_at(self.step)
        if not loss.is_cuda:
            return self._note_loss(loss.item())
        self._coming_losses.append((loss.to("cpu", non_blocking=True), wy.cuda.Event().record()))
        self._collect_losses(STEPS_AHEAD)
        if self._replays and not self._replay:
            wy.cuda.empty_cache()  # graphs have memory of their own
            self._replay = Replay(self.hardware.device)

    def advance(self, rows: Indices | None = None) -> float:
        """Takes the next step and returns its loss, or NaN if the loss or its gradient was not finite."""
        self.begin_next(rows)
        return self.losses[-1]

    def _collect_losses(self, but: int) -> None:
        while len(self._coming_losses) > but:
            loss, arrival = self._coming_losses.popleft()
            arrival.synchronize()
            self._note_loss(loss.item())

    def _note_loss(self, loss: float) -> None:
        self.known_losses.append(loss)
        recent = self.known_losses[-MAX_FAILED_STEPS:]
        if len(recent) == MAX_FAILED_STEPS and all(map(math.isnan, recent)):
            raise self._diverged(f"the loss has not been finite for {MAX_FAILED_STEPS} steps in a row")

    def require_sound(self) -> None:
        """Refuses weights that are not finite, or that the last steps have made useless."""
        good = [step for step, loss in enumerate(self.losses) if not math.isnan(loss)]
        with wy.no_grad():
            if self.hardware.team.most(not all(parameter.isfinite().all() for parameter in self.parameters)):
                raise self._diverged("some weights are not finite")
            if not good or not self._within_memory(self.mean_loss, self.rows_at(good[-1])).isfinite():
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

    def for_saving(self, weights: dict[str, wy.Tensor]) -> dict[str, Any]:
        """Of `changing_state`, what a checkpoint takes."""
        return weights

    def from_saved(self, weights: dict[str, Any]) -> dict[str, wy.Tensor]:
        """This rank's part of a checkpoint's weights, however many ranks wrote it."""
        members = self.model.state_dict(keep_vars=True)
        return {name: own_part(weights[name], members[name], name) for name in self.changing_state()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.for_saving(self.changing_state()),
            "optimizer": self.optimizer.state_dict(),
            "losses": wy.tensor(self.losses, dtype=wy.float64),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.restore(self.from_saved(state.pop("model")))
        if "by name" in state["optimizer"]:
            restore_optimizer(self.model, self.optimizer, state["optimizer"]["by name"])
        else:
            self.optimizer.load_state_dict(state["optimizer"])
        self.known_losses, self._replay = state["losses"].tolist(), None
        self._coming_losses.clear()
