"""The trainer on several ranks. A step has the same rows, loss and update as in one process."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import wherry as wy
import wherry_distributed as dist
from wherry.errors import UserError
from wherry_distributed import checkpoint
from wherry_distributed.placement import placement_of

from ..data.batches import Batch, Indices, Tensors, within_budget
from .objective import Objective
from .trainer import Trainer

_MICRO_BATCHES_A_STAGE = 4  # with fewer, the stages wait for each other more than a fifth of the time


class ParallelTrainer(Trainer):
    _replays = False

    def _rounds(self, rows: Indices) -> list[list[Indices]]:
        """For each micro-batch, the rows of each replica. They are dealt so that all have about the same work."""
        mesh, costs = self.hardware.team.mesh, self.examples.costs
        replicas, stages = mesh.data.size, mesh.pipeline.size
        if size := self.micro_batch_size:
            chunks = np.split(rows, range(size * replicas, len(rows), size * replicas))
        else:
            chunks = list(within_budget(rows, costs[rows], self._budget * replicas))
            if stages > 1 and len(chunks) < (wanted := min(_MICRO_BATCHES_A_STAGE * stages, len(rows) // replicas)):
                chunks = np.array_split(rows, wanted)
        rounds = []
        for chunk in chunks:
            ordered, turns = chunk[np.argsort(-costs[chunk], kind="stable")], np.arange(len(chunk)) % (2 * replicas)
            takers = np.minimum(turns, 2 * replicas - 1 - turns)  # there and back again
            rounds.append([ordered[takers == replica] for replica in range(replicas)])
        return rounds

    def _own_rows(self, rows: Indices) -> Indices:
        return np.concatenate([parts[self.hardware.team.mesh.data.rank] for parts in self._rounds(rows)])

    def _linked(self, rounds: list[list[Indices]], make: Callable[[Indices], Batch]) -> dict[tuple[int, int], Batch]:
        """All replicas' batches, by round and replica. Each is computed by its own replica alone."""
        batches = {(i, r): make(part) for i, parts in enumerate(rounds) for r, part in enumerate(parts) if len(part)}
        results: dict[Any, dict[int, wy.Tensor]] = {}

        def call(function: Callable[[Tensors], Any], batch: Batch) -> Any:
            if function not in results:
                found = self.hardware.team.each(
                    batches.values(), lambda own: self._call(function, own).cpu(), self.objective.pipeline
                )
                results[function] = {id(each): result for each, result in found}
            return results[function][id(batch)].to(self.hardware.device)

        return dict(zip(batches, self.objective.link(list(batches.values()), call), strict=True))

    def _batches(self, rows: Indices) -> list[Batch]:
        """A replica with no rows in a round repeats the first one's at no weight, since the others count on it."""
        replicas, rounds = self.hardware.team.mesh.data, self._rounds(rows)
        make = partial(self.objective.batch, self.examples, epoch=self.step // self.steps_per_epoch)
        linked = self._linked(rounds, make) if type(self.objective).link is not Objective.link else {}
        weight, batches = replicas.size / max(self.examples.scored_items(rows), 1), []  # gradients are averaged
        for number, parts in enumerate(rounds):
            source = replicas.rank if len(parts[replicas.rank]) else 0
            batch = linked[number, source] if linked else make(parts[source])
            batches.append(batch | {"weight": np.array(weight * (source == replicas.rank), np.float32)})
        self._expect_next()
        return batches

    def _share_of_loss(self, batch: Batch) -> wy.Tensor:
        self.objective.pipeline.statistics.counts = bool(batch["weight"])
        return self._call(self.objective.loss, batch) * float(batch["weight"])

    def _begin_step(self, rows: Indices) -> None:
        wy.cuda.round_weights(self.parameters)
        own = self.objective.pipeline.backward(self._share_of_loss, self._batches(rows))
        self._total += dist.all_reduce(own, "mean", self.hardware.team.mesh.group)

    def mean_loss(self, rows: Indices) -> wy.Tensor:
        self._begin_step(rows)
        loss = self._total.clone()
        self._total.zero_()
        return loss

    def _gradient_norm(self) -> wy.Tensor:
        team = self.hardware.team
        if not team.divides:
            return super()._gradient_norm()
        return dist.gradient_norm(self.parameters, group=team.mesh.group, device=self.hardware.device)

    def _within_memory(self, work: Callable[[Indices], Any], rows: Indices) -> Any:
        """One rank cannot take a step again by itself."""
        try:
            return work(rows)
        except MemoryError as error:
            most = max(len(part) for parts in self._rounds(rows) for part in parts)
            raise UserError(
                f"{error}, with micro-batches of {most} rows. Run the command again with a lower --micro-batch-size, "
                "--checkpoint-activations or --shard"
            ) from None

    def for_saving(self, weights: dict[str, wy.Tensor]) -> dict[str, Any]:
        if not self.hardware.team.divides:
            return weights
        members = self.model.state_dict(keep_vars=True)
        return {name: checkpoint.Part(tensor, placement_of(members[name])) for name, tensor in weights.items()}

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self.hardware.team.divides:
            state["optimizer"] = {"by name": checkpoint.optimizer_parts(self.model, self.optimizer)}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "by name" not in state["optimizer"]:  # numbered as the whole model's optimizer has them
            shapes = self.objective.trained_shapes
            names = sorted(shapes, key=lambda name: len(shapes[name]) <= 1)
            state["optimizer"] = {"by name": {names[number]: x for number, x in state["optimizer"]["state"].items()}}
        super().load_state_dict(state)
