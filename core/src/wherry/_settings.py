"""Every environment variable that Wherry reads."""

import os


def instruction_set() -> str | None:
    """WHERRY_ISA: the CPU kernels to use in place of the best that the machine has."""
    return os.environ.get("WHERRY_ISA") or None


def threads() -> int | None:
    """WHERRY_THREADS: how many threads the kernels use, in place of one for each available core."""
    text = os.environ.get("WHERRY_THREADS")
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"WHERRY_THREADS must be a positive whole number, got {text!r}")
    return int(text) if text else None
