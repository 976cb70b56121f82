"""Every environment variable that this layer reads."""

import os
import shlex

from wherry.errors import UserError

DEFAULT_TIMEOUT = 600.0

_JOB_SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"  # of MPICH, Open MPI and Slurm


def timeout() -> float:
    """WHERRY_TIMEOUT: the seconds that a rank waits for another before it calls that one stalled."""
    text = os.environ.get("WHERRY_TIMEOUT") or str(DEFAULT_TIMEOUT)
    if not (text.replace(".", "", 1).isdecimal() and float(text)):
        raise UserError(f"WHERRY_TIMEOUT must be a positive number of seconds, got {text!r}")
    return float(text)


def remote_shell() -> list[str]:
    """WHERRY_SSH: what runs a command on another host, when it is given the host and the command."""
    return shlex.split(os.environ.get("WHERRY_SSH") or "ssh -T -o BatchMode=yes -o ServerAliveInterval=2")


def restarts() -> int | None:
    """WHERRY_RESTARTS, which `wherry launch` sets: how often it has started this job before."""
    return int(os.environ["WHERRY_RESTARTS"]) if "WHERRY_RESTARTS" in os.environ else None


def launched_ranks() -> int:
    return next((int(os.environ[name]) for name in _JOB_SIZES if name in os.environ), 1)


def forget_launch() -> None:
    """So that a process which a rank starts does not take itself for that rank."""
    for name in _JOB_SIZES:
        os.environ.pop(name, None)
