"""Every environment variable that the core reads."""

import os
from collections.abc import Sequence
from pathlib import Path

from .errors import SettingError

MAX_THREADS = 1024


def instruction_set(offered: Sequence[str]) -> str | None:
    """WHERRY_ISA: the CPU kernels to use in place of the best that the machine has."""
    name = os.environ.get("WHERRY_ISA")
    if name and name not in offered:
        raise SettingError(f"error: on this machine WHERRY_ISA must be one of {', '.join(offered)}, got {name!r}")
    return name or None


def threads() -> int | None:
    """WHERRY_THREADS: how many threads the kernels use, in place of one for each available core."""
    text = os.environ.get("WHERRY_THREADS")
    if text and not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise SettingError(f"error: WHERRY_THREADS must be a whole number from 1 to {MAX_THREADS}, got {text!r}")
    return int(text) if text else None


def dump_folder() -> Path | None:
    """WHERRY_JIT_DUMP: where the compiler writes the graph after each of its passes, as text and as SVG."""
    text = os.environ.get("WHERRY_JIT_DUMP")
    return Path(text).expanduser() if text else None


def is_working_copy() -> bool:
    """WHERRY_WORKING_COPY, which `wherry launch --ray` sets: whether the working folder is a temporary copy."""
    return bool(os.environ.get("WHERRY_WORKING_COPY"))


def cache_folder() -> Path:
    """WHERRY_CACHE: where compiled code is kept, in place of `wherry` in the user's cache folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "wherry"
    return Path(os.environ.get("WHERRY_CACHE") or usual).expanduser()
