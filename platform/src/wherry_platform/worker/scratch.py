"""A worker's own folder."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from .order import Order

_PREFIX = "wherry-work-"


def _remove_abandoned() -> None:
    """Those of workers that were killed, whose locks ended with them."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/locked"):
        with suppress(OSError), lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)


class Scratch:
    def __init__(self, order: Order | None = None) -> None:
        self._base = (order.base, order.request["base"]) if order and order.base else ("", "")
        _remove_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        self._lock, name = tempfile.mkstemp(dir=self.path)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        Path(name).rename(self.path / "locked")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)

    def hidden_in(self, text: str) -> str:
        """So that a message names a file or a base model as the user does."""
        return re.sub(re.escape(f"{self.path}/") + "(dataset/|eval_dataset/)?", "", text).replace(*self._base)
