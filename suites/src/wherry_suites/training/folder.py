"""A job's output folder: whose it is, its checkpoints, and whether it is finished."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import wherry as wy
from wherry.errors import UserError
from wherry.files import PARTIAL_SUFFIX, require_lasting, write_json
from wherry_distributed import checkpoint

from ..team import ALONE, Team

FORMAT_VERSION = 1


class OutputFolder:
    """Holds a lock on the folder while it is open. `job` is what must stay the same for a run to continue another."""

    def __init__(self, path: str | os.PathLike[str], job: dict[str, Any], team: Team = ALONE) -> None:
        self.path, self._team = Path(path).expanduser(), team
        require_lasting(self.path)
        self.job = json.loads(json.dumps(job))
        self._checkpoints = self.path / "checkpoints"
        self._job_file = self._checkpoints / "job.json"
        self._metrics_file = self.path / "metrics.json"

    def __enter__(self) -> Self:
        """The first rank holds the lock, and writes all but the parts of a divided model."""
        self._team.by_first(self._open)
        if not self._job_file.exists():
            raise UserError(f"--output must be a folder that all hosts share, and {self.path} is not")
        return self

    def _open(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make the output folder {self.path}: {error.strerror}") from None
        self._lock = os.open(self.path, os.O_RDONLY)
        try:
            self._claim()
        except BaseException:
            os.close(self._lock)
            raise

    def __exit__(self, *error: object) -> None:
        if self._team.is_first:
            os.close(self._lock)

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another job is writing to {self.path}; wait for it, or choose another --output") from None
        ours = self._job_file.exists()
        contents = [*self.path.iterdir(), *self._checkpoints.glob("*")]
        used = [
            path
            for path in contents
            if not path.name.startswith(".") and path not in (self._checkpoints, self._job_file)
        ]
        if used and not ours:
            raise UserError(f"{self.path} already holds files ({used[0].name}); choose an empty or new --output")
        if used:
            self._require_same_job()
        else:  # also after a job that left nothing worth keeping
            self._checkpoints.mkdir(exist_ok=True)
            write_json(self._job_file, {"version": FORMAT_VERSION, "job": self.job})
        for path in contents:
            # What a kill left half written: ours, or the safetensors library's.
            if path.is_file() and re.fullmatch(rf"\..*{PARTIAL_SUFFIX}|\.tmp\w{{6}}", path.name):
                path.unlink()

    def _require_same_job(self) -> None:
        stored = self._read_json(self._job_file)
        if not isinstance(stored.get("job"), dict):
            raise UserError(f"{self._job_file} is damaged; choose another --output")
        if stored.get("version") != FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a newer version of Wherry")
        changes = [
            f"other {name}" if name.endswith(("data", "weights")) else f"{name} {stored['job'].get(name)}, not {value}"
            for name, value in self.job.items()
            if stored["job"].get(name) != value
        ]
        if changes:
            raise UserError(
                f"{self.path} holds another job, with {'; '.join(changes)}. "
                "Repeat that job to resume it, or choose another --output"
            )

    def _read_json(self, path: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is damaged ({error}); choose another --output") from None

    def metrics(self) -> dict[str, Any] | None:
        """Those of the finished job."""
        finished = all((self.path / name).exists() for name in ("metrics.json", "config.json", "model.safetensors"))
        return self._team.by_first(lambda: self._read_json(self._metrics_file) if finished else None)

    def finish(self, metrics: dict[str, Any]) -> None:
        self._team.by_first(lambda: write_json(self._metrics_file, metrics))

    def _saved(self) -> list[Path]:
        """The newest first. That of a divided model is a folder."""
        found = [
            path for path in self._checkpoints.iterdir() if re.fullmatch(r"step-[0-9]+(\.safetensors)?", path.name)
        ]
        return sorted(found, key=lambda path: int(path.stem.removeprefix("step-")), reverse=True)

    def save(self, step: int, state: dict[str, Any]) -> None:
        path = self._checkpoints / f"step-{step:08d}{'' if self._team.divides else '.safetensors'}"
        try:
            if self._team.divides:
                checkpoint.save_state(state, path, self._team.mesh.group)
            else:
                self._team.by_first(lambda: wy.save(state, path))
        except OSError as error:
            error.add_note("Earlier checkpoints are intact: make room, then run the same command to go on.")
            raise
        for older in self._saved() if self._team.is_first else ():
            if older != path:
                shutil.rmtree(older) if older.is_dir() else older.unlink()

    def newest(self, warn: Callable[[str], None]) -> dict[str, Any] | None:
        """The state in the newest checkpoint that is whole."""
        for path in self._team.by_first(self._saved):
            try:
                state = checkpoint.load_state(path) if path.is_dir() else wy.load(path)
                state |= {part: state[part] for part in ("model", "optimizer", "losses", "spent")}
            except (ValueError, KeyError, TypeError, FileNotFoundError):
                state = None
            if not self._team.most(state is None):
                return state
            warn(f"{path} is damaged and is passed over")
        return None
