"""Communication that goes on beside the program: on a thread for the CPU, and on a stream for a GPU."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import wherry as wy


class Work:
    """A collective that was started with `async_op=True`. Leave its tensors alone until `wait` has returned."""

    def __init__(self, join: Callable[[], Any] | None = None, result: Any = None) -> None:
        self._join, self._result = join, result
        self._steps: list[Callable[[Any], Any]] = []

    def then(self, step: Callable[[Any], Any]) -> Work:
        """`wait` will pass the result through `step`."""
        self._steps.append(step)
        return self

    def wait(self) -> Any:
        """Returns what the plain call would. On a GPU it is the current stream that waits, not the host."""
        if self._join:
            self._join()
            self._join = None
        while self._steps:
            self._result = self._steps.pop(0)(self._result)
        return self._result


class Background:
    """What a process's lanes have yet to finish, and whether its main thread is waiting for that."""

    def __init__(self) -> None:
        self.unfinished: dict[Future[None], Lane] = {}
        self._joined: Future[None] | None = None

    def join(self, future: Future[None]) -> None:
        self._joined = future
        try:
            future.result()
        finally:
            self._joined = None

    @property
    def is_awaited(self) -> bool:
        return self._joined is not None

    def holds_up_all(self, is_main: bool) -> bool:
        """Whether nothing in the process can go on until the thread that asks does."""
        unfinished = self.unfinished.copy()
        return not unfinished if is_main else self._joined in unfinished and len(set(unfinished.values())) == 1


class Lane:
    """Runs jobs in the order given, be they in the background or not."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._jobs: queue.SimpleQueue[tuple[Future[None], Callable[[], Any]]] | None = None
        self._stream: wy.cuda.Stream | None = None
        self._last: Future[None] | None = None
        self._last_on_gpu: wy.cuda.Event | None = None

    def drain(self) -> None:
        if self._last:
            last, self._last = self._last, None
            self._background.join(last)
        if self._last_on_gpu:
            self._last_on_gpu.wait()
            self._last_on_gpu = None

    def start(self, job: Callable[[], Any], tensor: wy.Tensor) -> Work:
        if tensor.is_cuda:
            return self._start_on_gpu(job)
        if self._jobs is None:
            self._jobs = queue.SimpleQueue()
            threading.Thread(target=self._serve, args=[self._jobs], name="wherry-lane", daemon=True).start()
        self._last = future = Future[None]()
        self._background.unfinished[future] = self
        self._jobs.put((future, job))
        return Work(partial(self._background.join, future))

    def _start_on_gpu(self, job: Callable[[], Any]) -> Work:
        if self._last:
            self.drain()
        self._stream = self._stream or wy.cuda.Stream(priority=-1)
        self._stream.wait_stream(wy.cuda.current_stream())
        with wy.cuda.stream(self._stream):
            job()
        self._last_on_gpu = self._stream.record_event()
        return Work(_InFlight(self._last_on_gpu, job))

    def _serve(self, jobs: queue.SimpleQueue[tuple[Future[None], Callable[[], Any]]]) -> None:
        failure: BaseException | None = None  # after one, the ranks are out of step for good
        while True:
            future, job = jobs.get()
            try:
                if not failure:
                    job()
            except BaseException as error:
                failure = error
            del job  # and its tensors
            del self._background.unfinished[future]
            future.set_exception(failure) if failure else future.set_result(None)


class _InFlight:
    """Holds a job's tensors until the stream that may reuse their memory has waited for it."""

    def __init__(self, done: wy.cuda.Event, job: object) -> None:
        self._done, self._job = done, job

    def __call__(self) -> None:
        if self._job:
            self._done.wait()
            self._job = None

    __del__ = __call__
