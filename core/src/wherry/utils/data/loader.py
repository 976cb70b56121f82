"""Iterates over a dataset in batches."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

from ... import cuda
from ..._creation import tensor
from ...random import Generator, randint
from .collate import default_collate, default_convert
from .datasets import IterableDataset, Subset, TensorDataset
from .samplers import BatchSampler, RandomSampler, SequentialSampler
from .workers import Worker, WorkerInfo

T = TypeVar("T", covariant=True)


class _Exhausted:
    """A worker's answer when its share of an iterable dataset has run out."""


def _pinned(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _pinned(item) for key, item in batch.items()}
    if isinstance(batch, list | tuple):
        items = map(_pinned, batch)
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    return batch.pin_memory() if hasattr(batch, "pin_memory") else batch


class DataLoader(Generic[T]):
    """With workers, the random generators are seeded afresh for each batch, so no two repeat an augmentation.

    Workers are forked for each pass, which is quick, so `persistent_workers` has nothing to change. Nor has
    `pin_memory` without a GPU.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        *,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        self._streams = isinstance(dataset, IterableDataset)
        orders = [bool(shuffle), sampler is not None, batch_sampler is not None]
        if sum(orders) > (not self._streams) or (orders[2] and (batch_size != 1 or drop_last)):
            raise ValueError(
                "DataLoader: give at most one of shuffle, sampler and batch_sampler, none of them for an "
                "IterableDataset, and no batch_size or drop_last with a batch_sampler"
            )
        if min(num_workers, timeout) < 0:
            raise ValueError("DataLoader: num_workers and timeout cannot be negative")
        if self._streams:
            sampler = dataset
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = None if orders[2] else batch_size, drop_last, generator
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor, self.pin_memory = prefetch_factor or 2, pin_memory

    @property
    def _order(self) -> Any:
        """Indices, or for an iterable dataset the samples themselves."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        return len(self._order)

    def _fetch(self, indices: Any) -> Any:
        dataset = self.dataset
        if self.batch_sampler is None:
            return self.collate_fn(dataset[indices])
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        if type(dataset) is TensorDataset and self.collate_fn is default_collate:
            return list(dataset[tensor(indices)])  # one gather for the whole batch
        together = getattr(dataset, "__getitems__", None)
        return self.collate_fn(together(indices) if together else [dataset[index] for index in indices])

    def _batches(self) -> Iterator[Any]:
        for item in self._order:
            yield self.collate_fn(item) if self._streams else self._fetch(item)

    def __iter__(self) -> Iterator[Any]:
        # Drawn also without workers, so that they do not change the order.
        seed = int(randint(2**62, (), generator=self.generator))
        batches = self._from_workers(seed) if self.num_workers else self._batches()
        return (_pinned(batch) for batch in batches) if self.pin_memory and cuda.is_available() else batches

    def _from_workers(self, seed: int) -> Iterator[Any]:
        stream = self._batches()  # each fork gets a copy that has not started
        fetch = (lambda _: next(stream, _Exhausted)) if self._streams else self._fetch
        tasks = itertools.repeat((None, None)) if self._streams else enumerate(self._order, seed)
        with ExitStack() as cleanup:
            workers = []
            for number in range(self.num_workers):
                info = WorkerInfo(number, self.num_workers, seed + number, self.dataset)
                workers.append(Worker(info, fetch, self.worker_init_fn))
                cleanup.callback(workers[-1].stop)
            waiting: deque[Worker] = deque()

            def assign(worker: Worker) -> None:
                if task := next(tasks, None):
                    worker.send(*task)
                    waiting.append(worker)

            for worker in workers * self.prefetch_factor:
                assign(worker)
            while waiting:
                worker = waiting.popleft()
                if (batch := worker.receive(self.timeout)) is not _Exhausted:
                    assign(worker)
                    yield batch
