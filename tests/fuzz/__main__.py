"""Feeds damaged files to each reader and wild arguments to each op, and prints the cases that fail."""

import argparse
import faulthandler
import mmap
import os
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import psutil

from . import calls, files

TARGETS = files.TARGETS | calls.TARGETS
MEMORY = 1 << 30  # bytes that the cases may add
FILE_PATIENCE, CALL_PATIENCE = 20, 0.3  # seconds of CPU for one case


def _work(case, seeds, patience, progress, failures):
    def note(text):
        progress[8:] = str(text).encode()[:2000].ljust(len(progress) - 8, b"\0")

    if "asan" not in os.environ.get("LD_PRELOAD", ""):  # which maps terabytes, and has a cap of its own
        limit = psutil.Process().memory_info().data + MEMORY
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    for seed in seeds:
        progress[:8] = seed.to_bytes(8)
        note("")
        signal.setitimer(signal.ITIMER_PROF, patience)
        try:
            case(random.Random(seed), note)
        except BaseException:
            _report(progress, traceback.format_exc(-3), failures)


def _report(progress, cause, failures):
    text = progress[8:].rstrip(b"\0").decode(errors="replace")
    print(f"--- seed {int.from_bytes(progress[:8])}: {text}\n{cause}", flush=True)
    os.write(failures.fileno(), b".")


def fuzz(name, first, count):
    """The number of failures. The cases run in a child, and after one that kills it the rest run in the next."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as failures, mmap.mmap(-1, 2048) as progress:
        case, end, slow = TARGETS[name](Path(folder)), first + count, 0
        while first < end:
            if not (child := os.fork()):
                _work(
                    case,
                    range(first, end),
                    CALL_PATIENCE if name in calls.TARGETS else FILE_PATIENCE,
                    progress,
                    failures,
                )
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status == -signal.SIGPROF and name in calls.TARGETS:  # a caller may ask for a great deal of work
                slow += 1
            elif status:
                _report(progress, signal.strsignal(-status) if status < 0 else f"exit status {status}", failures)
            first = int.from_bytes(progress[:8]) + 1
        print(f"{name}: {count} cases, {failures.tell()} failed, {slow} cut short", flush=True)
        return failures.tell()


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--cases", type=int, default=2000, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    options = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")
    sys.exit(sum(fuzz(name, options.seed, options.cases) for name in options.targets or TARGETS) > 0)
