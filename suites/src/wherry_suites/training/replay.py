"""Keeps a GPU busy: a function of a batch is captured once for each set of shapes, and then launched as one graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import wherry as wy

from ..data.batches import Batch, Tensors

_MOST_GRAPHS = 256
_ALIGNMENT = 16  # elements


def _joined(batch: Batch) -> Iterator[tuple[dict[str, slice], np.ndarray[Any, Any]]]:
    """One array for each dtype, and where the batch's are in it."""
    by_dtype = defaultdict(list)
    for name, array in batch.items():
        by_dtype[array.dtype].append(name)
    for dtype, names in by_dtype.items():
        places, end = {}, 0
        for name in names:
            places[name] = slice(end, end + batch[name].size)
            end += -(-batch[name].size // _ALIGNMENT) * _ALIGNMENT
        whole = np.zeros(end, dtype) if len(names) > 1 else batch[names[0]].reshape(-1)
        for name in names if len(names) > 1 else ():
            whole[places[name]] = batch[name].reshape(-1)
        yield places, whole


class Replay:
    """The functions must read no values, and whatever else they read must stay where it is in memory."""

    def __init__(self, device: str) -> None:
        self._device, self._uploads = device, wy.cuda.Stream(device)
        self._pool = wy.cuda.graph_pool_handle()
        self._graphs: dict[Any, tuple[wy.cuda.CUDAGraph, list[wy.Tensor], Any]] = {}

    def __call__(self, function: Callable[[Tensors], Any], batch: Batch) -> Any:
        """The result holds until the next call."""
        key = function.__name__, *((name, array.shape, array.dtype) for name, array in batch.items())
        groups, queue = list(_joined(batch)), wy.cuda.current_stream(self._device)
        with wy.cuda.stream(self._uploads):  # beside the step before
            arrived = [wy.from_numpy(whole).pin_memory().to(self._device, non_blocking=True) for _, whole in groups]
        queue.wait_stream(self._uploads)

        if key not in self._graphs:
            if len(self._graphs) == _MOST_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            graph, inputs = wy.cuda.CUDAGraph(), [wy.empty_like(whole) for whole in arrived]
            tensors = {
                name: whole[place].view(batch[name].shape)
                for (places, _), whole in zip(groups, inputs, strict=True)
                for name, place in places.items()
            }
            with wy.cuda.graph(graph, self._pool):
                result = function(tensors)
            self._graphs[key] = graph, inputs, result
        graph, inputs, result = self._graphs[key]
        for target, source in zip(inputs, arrived, strict=True):
            target.copy_(source)
            source.record_stream(queue)
        del arrived, source  # so that the next upload waits for these copies, and not for the graph
        graph.replay()
        return result
