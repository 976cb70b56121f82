"""Streams and events."""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from .. import _native
from .._dtypes import DeviceLike, device_of
from .._tensor import Tensor
from ._devices import Gpu, current, gpu, index_of
from ._libraries import refuse
from ._memory import Pool

_NOT_READY = 600
_NON_BLOCKING = 1
_NO_TIMING = 2
_STREAMS = 32  # for each device and priority; more are these again, so that their cached memory stays bounded


def _is_done(owner: Gpu, symbol: str, handle: int) -> bool:
    if (status := owner.driver.status(symbol, handle)) not in (0, _NOT_READY):
        refuse(owner.driver.address(symbol), status)
    return not status


class Stream:
    """A queue of work on one GPU. Streams run at the same time unless events order them."""

    gpu: Gpu
    cuda_stream: int
    _pool: Pool

    def __new__(cls, device: DeviceLike | int = None, priority: int = 0) -> Any:
        index = index_of(device)
        return numbered_stream(index, next(_turns[index, priority]) % _STREAMS, priority)

    @property
    def device(self) -> Any:
        return device_of(self.gpu.code)

    def __repr__(self) -> str:
        return f"<wherry.cuda.Stream {self.cuda_stream:#x} on {self.device}>"

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def record_event(self, event: Event | None = None) -> Event:
        return (event or Event()).record(self)

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def query(self) -> bool:
        return _is_done(self.gpu, "cuStreamQuery", self.cuda_stream)

    def synchronize(self) -> None:
        self.gpu.wait("cuStreamSynchronize", self.cuda_stream)


_turns: defaultdict[tuple[int, int], Iterator[int]] = defaultdict(itertools.count)
_streams: dict[tuple[int, Any, int], Stream] = {}


def numbered_stream(index: int, number: Any, priority: int = 0) -> Stream:
    """Number None is the default stream."""
    if (index, number, priority) not in _streams:
        made, owner = object.__new__(Stream), gpu(index)
        made.gpu, made.cuda_stream, made._pool = owner, 0, owner.memory.default_pool
        if number is not None:
            made.cuda_stream = owner.driver.get("cuStreamCreateWithPriority", _NON_BLOCKING, priority)
            made._pool = Pool(owner.memory)
        _streams.setdefault((index, number, priority), made)
    return _streams[index, number, priority]


class Event:
    """A point in a stream."""

    def __init__(self, enable_timing: bool = False) -> None:
        self._timed = enable_timing
        self._gpu: Gpu | None = None  # until it is first recorded
        self._handle = 0

    def record(self, stream: Stream | None = None) -> Self:
        stream = stream or current_stream()
        cuda = stream.gpu.driver
        if self._gpu is None:
            self._handle = cuda.make(self, "cuEventCreate", "cuEventDestroy_v2", 0 if self._timed else _NO_TIMING)
            self._gpu = stream.gpu
        cuda.cuEventRecord(self._handle, stream.cuda_stream)
        return self

    def wait(self, stream: Stream | None = None) -> None:
        """Makes a stream's later work wait for this point."""
        stream = stream or current_stream()
        if self._gpu:
            stream.gpu.driver.cuStreamWaitEvent(stream.cuda_stream, self._handle, 0)

    def query(self) -> bool:
        return not self._gpu or _is_done(self._gpu, "cuEventQuery", self._handle)

    def synchronize(self) -> None:
        if self._gpu:
            self._gpu.wait("cuEventSynchronize", self._handle)

    def elapsed_time(self, end_event: Event) -> float:
        """In milliseconds."""
        if not (self._gpu and end_event._gpu and self._timed and end_event._timed):
            raise RuntimeError("elapsed_time: both events need enable_timing=True, and must have been recorded")
        return self._gpu.driver.get("cuEventElapsedTime_v2", self._handle, end_event._handle, type=ctypes.c_float)


class _Chosen(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}


_chosen = _Chosen()


def default_stream(device: DeviceLike | int = None) -> Stream:
    return numbered_stream(index_of(device), None)


def current_stream(device: DeviceLike | int = None) -> Stream:
    index = index_of(device)
    return _chosen.streams.get(index) or numbered_stream(index, None)


def set_stream(stream: Stream) -> None:
    queue_on(stream, stream._pool)


def queue_on(stream: Stream, pool: Pool) -> None:
    _chosen.streams[stream.gpu.index] = stream
    _native.gpu_set_queue(pool.native, stream.cuda_stream)


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """Queues the ops inside on this stream, and makes its GPU the current one."""
    if stream is None:
        yield
        return
    index, outer = current.index, current_stream(stream.gpu.index)
    current.index = stream.gpu.index
    set_stream(stream)
    try:
        yield
    finally:
        current.index = index
        set_stream(outer)


def hand_over(device: DeviceLike, consumer: int | None) -> None:
    """Makes another library's stream, numbered as in DLPack, wait for the work queued so far."""
    own, consumer = current_stream(device), 0 if consumer in (None, 1) else consumer
    if consumer != own.cuda_stream:
        event = own.record_event()
        own.gpu.driver.cuStreamWaitEvent(consumer, event._handle, 0)


class _Users(set[Stream]):
    """Dies with a storage, and then makes every stream that could be given its memory wait for these."""

    def __del__(self) -> None:
        for user in self:
            done = user.record_event()
            for other in list(_streams.values()):
                if other.gpu is user.gpu and other is not user and not user.gpu.memory.captures:
                    other.wait_event(done)


def record_use(tensor: Tensor, user: Stream) -> None:
    if not tensor.is_cuda:
        raise RuntimeError("record_stream: the tensor must be on a GPU")
    if _native.kept_with_storage(tensor) is None:
        _native.keep_with_storage(tensor, _Users())
    _native.kept_with_storage(tensor).add(user)
