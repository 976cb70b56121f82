"""Ranks that go wrong. The arguments are the way in which they do, and a folder for their process ids."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import wherry as wy
import wherry_distributed as dist

fault, folder = sys.argv[1], Path(sys.argv[2])
if fault == "never joins" and os.environ["PMI_RANK"] == "1":
    sys.exit()
dist.init()
helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
(folder / f"{dist.rank()}.pids").write_text(f"{os.getppid()} {os.getpid()} {helper.pid}")
if fault == "handles signals":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved") or 0))
dist.barrier()
print(f"{wy.get_num_threads()} threads, {sys.argv[3:]}")


def dawdle():
    time.sleep(600)


if dist.rank() == 1:
    match fault:
        case "raises":
            raise ZeroDivisionError("the true cause")
        case "exits":
            sys.exit(7)
        case "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        case "fails once" if os.environ["WHERRY_RESTARTS"] == "0":
            sys.exit(7)
        case "ends early":
            sys.exit()
        case "vanishes":
            os._exit(0)
        case "receives":
            dist.recv(wy.ones(2), 0)
        case "stalls":
            dawdle()
if fault == "has fewer batches":
    model = dist.DataParallel(wy.nn.Linear(1, 1))
    for _ in range(2 - dist.rank()):
        model(wy.ones(1)).backward()
if fault in ("sleeps", "handles signals", "exits"):
    dawdle()
dist.all_reduce(wy.ones(3))
