"""Runs the programs of this folder on real ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAUNCH = [sys.executable, "-m", "wherry_distributed"]


def command(ranks, program, *arguments, options=(), launcher=LAUNCH):
    return list(map(str, [*launcher, "-n", ranks, *options, "-m", f"tests.distributed.programs.{program}", *arguments]))


def run(words, expected=0, timeout=300, cwd=ROOT, **environment):
    finished = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=timeout, cwd=cwd, env=os.environ | environment
    )
    assert expected is None or finished.returncode == expected, finished.stdout + finished.stderr
    return finished


def results(words, **options):
    """What `Checks` printed: for each check, the errors of the ranks."""
    return json.loads(run(words, **options).stdout.splitlines()[-1])
