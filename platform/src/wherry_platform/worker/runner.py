"""The actor for one attempt at a job. It runs the ranks through the launcher, and moves files to and from them."""

from __future__ import annotations

import io
import json
import os
import pickle
import shutil
import signal
import threading
import time
import traceback
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from wherry.errors import UserError
from wherry_distributed import settings
from wherry_distributed.checkpoint import INDEX
from wherry_distributed.launcher.attempt import Attempt
from wherry_distributed.launcher.links import on_hosts
from wherry_suites.tasks import TASKS
from wherry_suites.zoo import Pretrained

from ..storage import Storage
from . import inputs, program
from .order import Ending, Order, Placement, Report
from .program import OUTPUT
from .scratch import Scratch

MOST_LOG = 4 << 20  # characters of an attempt
_SECONDS_TO_SAVE = 30  # after which a job that was asked to stop is killed
_PROGRESS, _CHECKPOINTS, _STAGED = Path("progress.jsonl"), OUTPUT / "checkpoints", Path("staged")


class _Log(io.TextIOBase):
    def __init__(self, scratch: Scratch, ranks: int) -> None:
        self._scratch, self._label, self._room = scratch, "[rank 0] " * (ranks == 1), MOST_LOG
        self._pieces: list[str] = []

    def write(self, text: str) -> int:
        if self._room > 0:
            kept = self._scratch.hidden_in(text.removeprefix(self._label))[: self._room]
            self._room -= len(kept)
            self._pieces.append(kept if self._room else kept + "\n(the rest of the log is left out)\n")
        return len(text)

    def take(self) -> str:
        return "".join(self._pieces.pop(0) for _ in range(len(self._pieces)))


def _whole_checkpoints() -> list[Path]:
    """The oldest first. A file appears at once, and a folder's index last."""
    return sorted(path for path in _CHECKPOINTS.glob("step-*") if path.is_file() or (path / INDEX).exists())


def _as_model(folder: Path) -> dict[str, Any] | None:
    with suppress(UserError):
        pretrained = Pretrained(folder)
        for name, task in TASKS.items():
            if task.fits(pretrained):
                labels = pretrained.config.get("label_names") or pretrained.config.get("id2label", {}).values()
                columns = pretrained.config.get("wherry", {}).get("columns", {})
                return {"task": name, "columns": columns, "labels": list(labels)}
    return None


class Runner:
    """Its process serves one attempt, so the working folder and the standard streams are its own."""

    def is_placed(self) -> bool:
        return True

    def start(self, order: Order, placement: Placement) -> None:
        self._order, self._placement, self._scratch = order, placement, Scratch(order)
        os.chdir(self._scratch.path)
        _PROGRESS.touch()
        self._progress, self._log = _PROGRESS.open("rb"), _Log(self._scratch, placement.ranks)
        self._stopping, self._ended = threading.Event(), threading.Event()
        self._checkpoint: tuple[str, int] | None = None
        self._ending: Ending | None = None
        self._stored: str | None = None  # the name of the newest checkpoint that the storage has
        self._last_step: int | None = None
        threading.Thread(target=self._work, daemon=True).start()

    def report(self, stop: bool) -> Report:
        """Waits a moment for the end. The curves are read after the checkpoint, so they reach at least as far."""
        if stop:
            self._stopping.set()
        self._ended.wait(1 if self._last_step else 0.25)
        ending, checkpoint = self._ending, self._checkpoint
        *lines, rest = self._progress.read().split(b"\n")
        self._progress.seek(-len(rest), os.SEEK_CUR)
        progress = []
        for line in lines:
            with suppress(ValueError, KeyError, TypeError, RecursionError):  # a script may write anything
                progress.append(entry := json.loads(line))
                self._last_step = entry["total_steps"]
        return Report(self._log.take(), progress, checkpoint, ending)

    def _work(self) -> None:
        with self._scratch, redirect_stdout(self._log), redirect_stderr(self._log):
            try:
                ending = self._attempt()
            except (UserError, OSError) as error:
                ending = Ending("failed", str(error))
            except Exception as error:
                traceback.print_exc()
                ending = Ending("failed", f"{type(error).__name__}: {error}")
        ending.error = ending.error and self._scratch.hidden_in(ending.error)
        self._ending = ending
        self._ended.set()

    def _prepare(self) -> tuple[list[str], dict[str, str]]:
        """The program, and its environment."""
        order, placement, here = self._order, self._placement, self._scratch.path
        paths = inputs.gather(self._storage, order, here)
        if placement.resume_from:
            self._storage.get(placement.resume_from, _CHECKPOINTS)
        environment = {
            "WHERRY_PROGRESS": str(here / _PROGRESS),
            "TMPDIR": str(here),
            "WHERRY_THREADS": str(placement.cpus // placement.ranks),
        } | ({} if placement.gpus else {"CUDA_VISIBLE_DEVICES": ""})
        if "script" not in order.request:
            program.ORDER.write_bytes(pickle.dumps((order, paths)))
            return ["-m", program.__name__], environment
        OUTPUT.mkdir(exist_ok=True)
        Path("script.py").write_text(order.request["script"], encoding="utf-8")
        places = {f"WHERRY_{field.upper()}": str(path) for field, path in (paths | {"output": here / OUTPUT}).items()}
        return ["script.py", *order.request["arguments"]], environment | places

    def _store_checkpoint(self, also_last: bool) -> None:
        """The last is of no use to a job that then succeeds."""
        for newest in _whole_checkpoints()[-1:]:
            is_last = self._last_step and newest.stem.removeprefix("step-").lstrip("0") == str(self._last_step)
            if newest.name == self._stored or (is_last and not also_last):
                return
            shutil.rmtree(_STAGED, ignore_errors=True)
            others = [path.name for path in _CHECKPOINTS.glob("step-*") if path != newest]
            try:  # links, which stay while the trainer goes on and removes their files
                shutil.copytree(_CHECKPOINTS, _STAGED, False, shutil.ignore_patterns(".*", *others), os.link)
            except OSError:
                return
            if newest.exists():
                key = f"{self._placement.checkpoints}-{newest.stem}"
                self._storage.put(_STAGED, key)
                self._stored, self._checkpoint = newest.name, (key, sum(self._storage.sizes(key).values()))

    def _launch(self) -> Attempt:
        words, environment = self._prepare()
        self._stored = next((path.name for path in _whole_checkpoints()), None)
        attempt = Attempt(on_hosts({"localhost": self._placement.ranks}), Path(), settings.timeout())
        ranks = threading.Thread(target=attempt.run, args=(words, environment), daemon=True)
        ranks.start()
        next_signal = 0.0
        while ranks.is_alive():
            if self._stopping.is_set() and time.monotonic() >= next_signal:
                attempt.pass_on(signal.SIGTERM)  # the launcher takes a second one for the order to kill
                next_signal = time.monotonic() + _SECONDS_TO_SAVE
            try:
                self._store_checkpoint(also_last=False)
            except Exception as error:  # stores raise what they like, and the next try may work
                print(f"warning  a checkpoint could not be stored: {error}")
                ranks.join(10)
            ranks.join(0.5)
        return attempt

    def _attempt(self) -> Ending:
        self._storage = Storage(self._placement.storage)
        attempt = self._launch()
        if attempt.interrupted or (attempt.ended_by and not program.RESULT.exists()):
            self._store_checkpoint(also_last=True)
            if attempt.ended_by or not attempt.failure:
                return Ending("stopped")
            print(attempt.cause, end="")
            was_killed = attempt.lost_a_host or attempt.failure.status == 128 + signal.SIGKILL
            cause = attempt.cause.strip().rpartition("\n")[2] or f"rank {attempt.failure.rank} {attempt.failure.how}"
            return Ending("lost" if was_killed else "failed", cause)
        shutil.rmtree(_CHECKPOINTS, ignore_errors=True)
        self._storage.put(OUTPUT, self._placement.output)
        return Ending(
            "succeeded",
            result=json.loads(program.RESULT.read_bytes()) if program.RESULT.exists() else None,
            files=self._storage.sizes(self._placement.output),
            model=_as_model(OUTPUT) if (OUTPUT / "config.json").exists() else None,
        )
