"""Runs a trainer to its end, with checkpoints, and stops cleanly on a signal."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .folder import OutputFolder
from .memory import within_available_memory
from .monitor import Monitor
from .progress import Reporter, mean_of_finite
from .trainer import Trainer

SECONDS_BETWEEN_SAVES = 300


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects the first Ctrl-C or SIGTERM. A second one has its usual effect."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, frame: Any) -> None:
        received.append(number)
        restore()

    usual = {number: signal.signal(number, note) or signal.SIG_DFL for number in numbers}
    try:
        yield received
    finally:
        restore()


def train(
    trainer: Trainer, monitor: Monitor, folder: OutputFolder, reporter: Reporter, save_every: int | None
) -> dict[str, Any]:
    """Continues from the folder's newest checkpoint, and returns the figures of the whole run."""
    spent = {"rows": 0, "seconds": 0.0}  # on steps alone, in every sitting
    if state := folder.newest(lambda text: reporter.say("warning", text)):
        trainer.load_state_dict(state)
        monitor.load_state_dict(state.get("monitor", {}))
        spent = state["spent"]
        reporter.say("resume", f"from step {trainer.step} of {trainer.total_steps}")
    del state

    def save() -> tuple[int, float]:
        folder.save(trainer.step, trainer.state_dict() | {"spent": spent, "monitor": monitor.state_dict()})
        return trainer.step, time.monotonic()

    team, ended_by = trainer.hardware.team, 0  # a signal, to any rank
    with _deferred_signals() as signals, reporter.training(trainer):
        saved_step, saved_at = trainer.step, time.monotonic()
        while not ((ended_by := team.most(signals[0] if signals else 0)) or monitor.finished):
            rows, start = len(trainer.rows_at(trainer.step)), time.monotonic()
            with within_available_memory(trainer.hardware):
                trainer.begin_next()
            now = time.monotonic()
            spent = {"rows": spent["rows"] + rows, "seconds": spent["seconds"] + now - start}
            reporter.stepped(trainer, rows, now - start)
            monitor.stepped()
            if monitor.finished:
                trainer.require_sound()
            elif trainer.step % save_every == 0 if save_every else team.most(now - saved_at >= SECONDS_BETWEEN_SAVES):
                saved_step, saved_at = save()
        if trainer.step != saved_step:
            save()
    if ended_by := ended_by or team.most(signals[0] if signals else 0):
        reporter.say(
            "stopped", f"at step {trainer.step} of {trainer.total_steps}, with a checkpoint saved in {folder.path}"
        )
        reporter.say("", "run the same command again to resume")
        raise KeyboardInterrupt if ended_by == signal.SIGINT else SystemExit(128 + ended_by)

    skipped = [loss != loss for loss in trainer.losses]
    return monitor.conclude() | {
        "steps": trainer.step,
        "skipped_steps": sum(skipped),
        "loss": mean_of_finite(trainer.losses[-max(trainer.step // 10, min(trainer.step, 10)) :]),
        "seconds": spent["seconds"],
        "rows_per_s": spent["rows"] / spent["seconds"],
        "losses": [None if failed else loss for loss, failed in zip(trainer.losses, skipped, strict=True)],
    }
