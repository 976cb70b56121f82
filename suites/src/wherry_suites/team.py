"""The ranks that work on a job together. One process is a team of one, and never starts MPI."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import wherry as wy
import wherry_distributed as dist
from wherry.errors import UserError
from wherry_distributed import checkpoint

T = TypeVar("T")
B = TypeVar("B")

_ALIGNMENT = 64  # bytes


def _allocator_in_file(folder: Path, sizes: Iterable[int]) -> Callable[..., wy.Tensor]:
    """With room for tensors of so many bytes."""
    with tempfile.TemporaryFile(dir=folder) as file:
        os.posix_fallocate(file.fileno(), 0, sum(size + _ALIGNMENT for size in sizes))
        free: Any = np.memmap(file, np.uint8, "r+")

    def allocate(shape: tuple[int, ...], dtype: wy.dtype) -> wy.Tensor:
        nonlocal free
        array = np.ndarray(shape, dtype.numpy, free)
        free = free[-(-array.nbytes // _ALIGNMENT) * _ALIGNMENT :]
        return wy.from_numpy(array)

    return allocate


class Team:
    def __init__(self, mesh: dist.Mesh, shard: int = 0) -> None:
        """`shard` is a stage of `dist.shard`, or 0."""
        self.mesh, self.size, self.is_first = mesh, mesh.group.size, mesh.group.rank == 0
        self._shard = shard if mesh.data.size > 1 else 0
        self.divides = bool(self._shard) or mesh.data.size < self.size  # whether a rank lists only a part of the model

    @classmethod
    def join(cls, tensor: int = 1, pipeline: int = 1) -> Team:
        """Of all the ranks that were launched."""
        if dist.world_size() % (tensor * pipeline):
            raise UserError(
                f"--tensor-parallel {tensor} with --pipeline-parallel {pipeline} needs -n to be a multiple of "
                f"{tensor * pipeline}, got {dist.world_size()}"
            )
        return cls(dist.Mesh(tensor=tensor, pipeline=pipeline)) if dist.world_size() > 1 else ALONE

    def __str__(self) -> str:
        sizes = {"sharded" if self._shard == 3 else "data": self.mesh.data.size}
        sizes |= {"tensor": self.mesh.tensor.size, "pipeline": self.mesh.pipeline.size}
        return f"{self.size} ranks ({' x '.join(f'{size} {name}' for name, size in sizes.items() if size > 1)})"

    def divide(self, model: wy.nn.Module) -> dist.Pipeline:
        """Leaves the model this rank's part, in memory of its own. The weights may be mapped from their files."""
        plan = getattr(model.get_submodule("backbone"), "plan", None)
        if plan is None and self.mesh.data.size < self.size:
            raise UserError("this model takes neither --tensor-parallel nor --pipeline-parallel; try --shard")
        pipeline = dist.parallelize(
            model, self.mesh, plan and plan.under("backbone"), shard=self._shard, from_first=False
        )
        for parameter in model.parameters():
            order = wy.channels_last if parameter.ndim == 4 else wy.contiguous_format
            parameter.data = parameter.detach().clone(memory_format=order)
        for buffer in model.buffers():
            buffer.data = buffer.to(wy.float32 if buffer.is_floating_point() else buffer.dtype, copy=True)
        return pipeline

    def gather(self, part: wy.nn.Module, whole: wy.nn.Module | None, folder: Path) -> None:
        """Gives `whole` the weights of all ranks' parts. They lie in a temporary file in `folder`, not in memory."""
        parts = checkpoint.model_parts(part)
        if whole is None:
            checkpoint.join_parts(parts, None, self.mesh.group)
        else:
            allocate = _allocator_in_file(folder, [tensor.nbytes for tensor in whole.state_dict().values()])
            whole.load_state_dict(checkpoint.join_parts(parts, allocate, self.mesh.group), assign=True)

    def most(self, value: int) -> int:
        """The largest of the ranks' values, by which they come to one decision."""
        return value if self.size == 1 else dist.all_reduce(wy.tensor(int(value)), "max", self.mesh.group).item()

    def by_first(self, function: Callable[[], T]) -> T:
        """The first rank calls it, and all get its result."""
        return dist.broadcast_object(function() if self.is_first else None, 0, self.mesh.group)  # type: ignore[return-value]

    def each(self, batches: Iterable[B], function: Callable[[B], T], pipeline: dist.Pipeline) -> Iterator[tuple[B, T]]:
        """Every batch in order, with its result, which one replica has computed. `function` calls the model once."""
        remaining, replicas = iter(batches), self.mesh.data
        while turn := list(itertools.islice(remaining, replicas.size)):
            # A replica with no batch repeats one, since the others may need its shards. That result is dropped.
            own = pipeline.call(partial(function, turn[replicas.rank % len(turn)]))
            yield from zip(turn, dist.all_gather_object(own, replicas), strict=False)


ALONE = Team(dist.Mesh(group=dist.Group(None, [0])))
