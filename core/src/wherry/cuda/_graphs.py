"""CUDA graphs: ops captured once, then launched again all together."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .. import _native
from .._ops.random import default_generator
from ._devices import current, gpu
from ._libraries import CudaError
from ._memory import Pool
from ._streams import Stream, current_stream, default_stream, numbered_stream, queue_on, set_stream
from ._streams import stream as using

_RELAXED = 2  # so that kernels can be loaded, and memory reserved, during a capture


def graph_pool_handle() -> Pool:
    """Memory for several graphs to share. They must not run at the same time."""
    return Pool(gpu().memory)


class CUDAGraph:
    """A replay reads and writes the very memory that the captured ops did. Python numbers stay as captured."""

    def __init__(self) -> None:
        self._runnable = 0

    def _settle(self) -> None:
        default_generator(self._stream.gpu.code)._state  # noqa: B018  (writes a new seed, outside the graph)
        _native.gpu_forget_copies()

    def capture_begin(self, pool: Pool | None = None) -> None:
        self._stream = current_stream()
        if self._runnable or self._stream is default_stream():
            raise RuntimeError("capture_begin: a graph is captured once, on a stream other than the default one")
        self._settle()
        self._pool = pool or graph_pool_handle()
        self._stream.gpu.driver.cuStreamBeginCapture_v2(self._stream.cuda_stream, _RELAXED)
        self._pool.holders.add(self)
        self._stream.gpu.memory.captures += 1
        queue_on(self._stream, self._pool)

    def capture_end(self) -> None:
        cuda, captured = self._stream.gpu.driver, ctypes.c_uint64()
        self._stream.gpu.memory.captures -= 1
        set_stream(self._stream)
        cuda.cuStreamEndCapture(self._stream.cuda_stream, ctypes.byref(captured))
        try:
            self._runnable = cuda.make(self, "cuGraphInstantiateWithFlags", "cuGraphExecDestroy", captured.value, 0)
        finally:
            cuda.cuGraphDestroy(captured.value)

    def replay(self) -> None:
        if not self._runnable:
            raise RuntimeError("replay: nothing has been captured")
        self._settle()
        self._stream.gpu.driver.cuGraphLaunch(self._runnable, current_stream(self._stream.gpu.index).cuda_stream)

    def pool(self) -> Pool:
        return self._pool


@contextmanager
def graph(cuda_graph: CUDAGraph, pool: Pool | None = None, stream: Stream | None = None) -> Iterator[None]:
    """Captures the ops inside, without running them."""
    default_generator(gpu().code)._state  # noqa: B018  (on the stream that will replay)
    with using(stream or numbered_stream(current.index, "capture")):
        cuda_graph.capture_begin(pool)
        try:
            yield
        except BaseException:
            with suppress(CudaError):
                cuda_graph.capture_end()
            cuda_graph._runnable = 0
            raise
        cuda_graph.capture_end()
