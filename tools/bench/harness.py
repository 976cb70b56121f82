"""Timing, running each side in a process of its own, and printing."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

# glibc settings that keep freed memory and use huge pages. They are worth up to 45% to PyTorch.
TUNED_MALLOC = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 30),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def call_of(function: Callable[..., Any], **arguments: Any) -> list[str]:
    """The command that calls a function of this package. Arguments and result travel as JSON."""
    program = (
        f"import json, sys; from {function.__module__} import {function.__name__} as f;"
        "print(); print(json.dumps(f(**json.loads(sys.argv[1]))))"
    )
    return [sys.executable, "-c", program, json.dumps(arguments)]


def isolated(function: Callable[..., Any], environment: dict[str, str] | None = None, **arguments: Any) -> Any:
    """Calls a function of this package in a new process."""
    command, environment = call_of(function, **arguments), os.environ | (environment or {})
    finished = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(finished.stdout.splitlines()[-1])


def run_process(command: Sequence[Any], environment: dict[str, str] | None = None) -> tuple[str, dict[str, float]]:
    """What it prints, and its seconds and peak megabytes. That peak is at least this process's size."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as errors:
        streams: Any = {"stdout": subprocess.PIPE, "stderr": errors, "text": True}
        with subprocess.Popen(list(map(str, command)), env=os.environ | (environment or {}), **streams) as process:
            output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            raise SystemExit(f"{command} failed:\n{errors.read()}")
    return output, {"seconds": time.perf_counter() - start, "megabytes": usage.ru_maxrss / 1024}


def best_time(function: Callable[[], Any], seconds: float = 0.25, rounds: int = 7, wait: Any = None) -> float:
    """Seconds a call, in the fastest of several rounds. `wait` ends each round, for a device that runs behind."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function()
        if wait:
            wait()
        return (time.perf_counter() - start) / calls

    timed(1)
    calls = max(1, round(seconds / rounds / timed(1)))
    return min(timed(calls) for _ in range(rounds))


def peak_megabytes() -> float:
    """Of this process alone: ru_maxrss would include the parent's peak."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def require_agreement(what: str, ours: Any, theirs: Any, tolerance: float) -> None:
    import numpy as np

    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    if ours.shape != theirs.shape or not np.allclose(
        ours, theirs, tolerance, tolerance * np.abs(theirs).max(initial=0)
    ):
        raise SystemExit(f"{what}: the results differ, so nothing is timed\nours:   {ours}\ntheirs: {theirs}")


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """As Markdown, ready for the docs."""
    widths = [max(len(str(row[column])) for row in (header, *rows)) for column in range(len(header))]
    for row in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    print(flush=True)


def machine(device: str = "cpu") -> str:
    import wherry as wy

    if device != "cpu":
        return wy.cuda.get_device_name()
    return f"{wy.cpu.get_instruction_set()}, {wy.get_num_threads()} threads"
