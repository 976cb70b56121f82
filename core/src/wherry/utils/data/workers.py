"""Forked processes that make batches ahead of the training loop."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import queue
import random
import signal
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import numpy as np

from ... import cpu
from ...random import manual_seed


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """None outside a worker."""
    return _info


def _seed_everything(seed: int) -> None:
    manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _portable(error: Exception, worker: int) -> Exception:
    """The error with its traceback as a note, in a form that survives pickling."""
    note = f"It was raised in DataLoader worker {worker}:\n{''.join(traceback.format_exception(error))}"
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def _serve(
    info: WorkerInfo,
    fetch: Callable[[Any], Any],
    start: Callable[[int], None] | None,
    tasks: Any,
    results: Any,
    parent: int,
) -> None:
    global _info
    _info = info
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process, which then ends its workers
    cpu.set_num_threads(1)
    _seed_everything(info.seed)
    while os.getppid() == parent:
        try:
            seed, task = tasks.get(timeout=1)
        except queue.Empty:
            continue
        try:
            if start:
                start(info.id)
                start = None
            if seed is not None:
                _seed_everything(seed)
            answer = pickle.dumps((fetch(task), None), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            answer = pickle.dumps((None, _portable(error, info.id)))
        results.send_bytes(answer)


class Worker:
    """Answers tasks in the order in which they were sent."""

    def __init__(self, info: WorkerInfo, fetch: Callable[[Any], Any], start: Callable[[int], None] | None) -> None:
        context = multiprocessing.get_context("fork")
        self._id, self._tasks = info.id, context.Queue()
        self._results, theirs = context.Pipe(duplex=False)

        def run(parent: int) -> None:
            self._results.close()  # so that a write fails, and does not hang, once the main process is gone
            _serve(info, fetch, start, self._tasks, theirs, parent)

        self._process = context.Process(target=run, args=[os.getpid()], daemon=True)
        self._process.start()
        theirs.close()

    def send(self, seed: int | None, task: Any) -> None:
        self._tasks.put((seed, task))

    def receive(self, timeout: float) -> Any:
        if not wait([self._results], timeout or None):
            raise RuntimeError(f"DataLoader worker {self._id} gave no batch within {timeout} seconds")
        try:
            batch, error = pickle.loads(self._results.recv_bytes())
        except (EOFError, OSError):
            self._process.join()
            raise RuntimeError(
                f"DataLoader worker {self._id} ended unexpectedly, with exit code {self._process.exitcode}"
            ) from None
        if error:
            raise error
        return batch

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._tasks.cancel_join_thread()
        self._tasks.close()
        self._results.close()
