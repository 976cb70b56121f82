"""Every environment variable that Wherry reads."""

import os
from pathlib import Path


def instruction_set() -> str | None:
    """WHERRY_ISA: the CPU kernels to use in place of the best that the machine has."""
    return os.environ.get("WHERRY_ISA") or None


def threads() -> int | None:
    """WHERRY_THREADS: how many threads the kernels use, in place of one for each available core."""
    text = os.environ.get("WHERRY_THREADS")
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"WHERRY_THREADS must be a positive whole number, got {text!r}")
    return int(text) if text else None


def dump_folder() -> Path | None:
    """WHERRY_JIT_DUMP: where the compiler writes the graph after each of its passes, as text and as SVG."""
    text = os.environ.get("WHERRY_JIT_DUMP")
    return Path(text).expanduser() if text else None


def cache_folder() -> Path:
    """WHERRY_CACHE: where compiled code is kept, in place of `wherry` in the user's cache folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "wherry"
    return Path(os.environ.get("WHERRY_CACHE") or usual).expanduser()
