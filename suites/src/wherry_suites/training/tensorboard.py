"""A callback that writes TensorBoard's event files."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .monitor import Callback, Event


@contextmanager
def event_files(folder: Path) -> Iterator[Callback]:
    from tensorboardX import SummaryWriter

    writers: list[Any] = []

    def write(event: Event) -> None:
        if not writers:  # what a killed run wrote after its last checkpoint is void
            writers.append(
                SummaryWriter(str(folder), purge_step=event.step, flush_secs=10, filename_suffix=f".{time.time_ns()}")
            )
        scores = {f"eval/{name}": value for name, value in (event.scores or {}).items() if isinstance(value, float)}
        for name, value in {"train/loss": event.loss, "train/lr": event.lr, **scores}.items():
            writers[0].add_scalar(name, value, event.step)

    try:
        yield write
    finally:
        for writer in writers:
            writer.close()
