"""Places a job's ranks, and starts them again after a failure."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import wherry as wy
from wherry.errors import UserError

from .. import settings
from .attempt import PASSED_ON, Attempt
from .links import Site, on_hosts, parse_hosts

RESTARTS_ON_RAY = 3
_FORWARDED = (
    "WHERRY_",
    "NCCL_",
    "MPIR_CVAR_",
    "UCX_",
    "FI_",
    "HF_HUB_OFFLINE",
    "HF_HOME",
    "PYTHONPATH",
)  # to other hosts


def _gpus(devices: str | None) -> list[str] | None:
    """Those that were named."""
    if devices in (None, "cuda"):
        return None
    assert devices is not None
    named = [] if devices == "cpu" else devices.split(",")
    if not all(map(str.isdecimal, named)) or len(set(named)) < len(named):
        raise UserError(f"--devices must be cpu, cuda, or different numbers of GPUs such as 0,1, got {devices!r}")
    return named


def _local_hosts(ranks: int | None, devices: str | None, hosts: str | None) -> dict[str, int]:
    gpus = _gpus(devices)
    if hosts:
        counts = parse_hosts(hosts, ranks or (len(gpus) * len(hosts.split(",")) if gpus and ":" not in hosts else None))
    elif devices == "cuda" and (reason := wy.cuda.unavailable_reason()):
        raise UserError(f"--devices cuda: {reason}")
    else:
        gpus = list(map(str, range(wy.cuda.device_count()))) if devices == "cuda" else gpus
        counts = {"localhost": ranks or (wy.cuda.device_count() if gpus is None else len(gpus)) or 1}
    if gpus and max(counts.values()) > len(gpus):
        raise UserError(f"{max(counts.values())} ranks on a host need as many GPUs, but --devices has {len(gpus)}")
    return counts


def launch(
    program: Sequence[str | os.PathLike[str]],
    ranks: int | None = None,
    *,
    devices: str | None = None,
    hosts: str | None = None,
    ray: str | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    max_restarts: int | None = None,
    timeout: float | None = None,
) -> int:
    """Runs `program`, which is what would follow `python`, on several ranks. Returns the exit status of the job."""
    words = [os.fspath(word) for word in program]
    if words in ([], ["-m"]):
        raise UserError("name a script, or a module with -m")
    if words[0] != "-m" and not Path(words[0]).exists():
        raise UserError(f"there is no {'option' if words[0].startswith('-') else 'script'} {words[0]}")
    if (ranks is not None and ranks < 1) or (max_restarts or 0) < 0 or not (timeout is None or 0 < timeout < 1e9):
        raise UserError("-n and --timeout must be positive, and --max-restarts cannot be negative")
    if settings.launched_ranks() > 1:
        raise UserError("this process is already one of several ranks, so it cannot launch more")
    timeout, gpus = timeout or settings.timeout(), _gpus(devices)
    environment = {name: value for name, value in os.environ.items() if name.startswith(_FORWARDED)}
    environment["WHERRY_TIMEOUT"] = f"{timeout:f}"
    if gpus is not None:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)

    with ExitStack() as stack:
        place: Callable[[], list[Site]]
        if ray:
            from .cluster import Cluster

            if hosts or gpus:
                raise UserError(
                    "--ray chooses the hosts and their GPUs; leave out --hosts, and give --devices cpu or cuda"
                )
            place = stack.enter_context(Cluster(ray, ranks, devices, timeout)).place
        else:
            place = partial(on_hosts, _local_hosts(ranks, devices, hosts))
        logs = Path(log_dir or tempfile.mkdtemp(prefix="wherry-launch-"))
        logs.mkdir(parents=True, exist_ok=True)
        for_hosts = RESTARTS_ON_RAY if ray and max_restarts is None else 0
        status = _run(place, words, environment, logs, timeout, max_restarts or for_hosts, bool(for_hosts))
    if not log_dir and not status:
        shutil.rmtree(logs)
    return status


def _run(
    place: Callable[[], list[Site]], program: list[str], environment: dict[str, str], logs: Path, timeout: float,
    max_restarts: int, only_for_hosts: bool,
) -> int:  # fmt: skip
    for restarts in range(max_restarts + 1):
        if restarts:
            print(f"wherry launch: restart {restarts} of at most {max_restarts}", file=sys.stderr)
        attempt = Attempt(place(), logs, timeout)
        with ExitStack() as stack:
            for number in PASSED_ON if threading.current_thread() is threading.main_thread() else ():
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    stack.callback(signal.signal, number, signal.signal(number, attempt.pass_on))
            attempt.run(program, environment | {"WHERRY_RESTARTS": str(restarts)})
        if attempt.ended_by:
            return 128 + attempt.ended_by if attempt.interrupted else 0
        if not attempt.failure:
            return 0
        print(attempt.report(), file=sys.stderr)
        if only_for_hosts and not attempt.lost_a_host:
            break
    assert attempt.failure
    return attempt.failure.status
