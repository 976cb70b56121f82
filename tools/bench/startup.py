"""How long imports take, and how long `wherry finetune` takes to finish its first step."""

import argparse
import subprocess
import sys
import tempfile
import time

from .finetune import JOBS, TEXT
from .harness import machine, print_table

ROUNDS = 5


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--train", required=True, help="a file of texts and labels")


def to_import(module: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {module}"], check=True)
    return time.perf_counter() - start


def to_first_step(model: str, train: str) -> float:
    with tempfile.TemporaryDirectory() as output:
        command = [
            sys.executable,
            "-m",
            "wherry",
            "finetune",
            "text-classification",
            "--model",
            model,
            "--train",
            train,
        ]
        start = time.perf_counter()
        with subprocess.Popen([*command, "--output", output], stderr=subprocess.PIPE, text=True) as job:
            reached = any(line.startswith("step") for line in job.stderr)
            seconds = time.perf_counter() - start
            job.kill()
    if not reached:
        raise SystemExit(f"the job on {model} failed before its first step")
    return seconds


def run(options: argparse.Namespace) -> None:
    rows = [
        [f"import {module}", min(to_import(module) for _ in range(ROUNDS))] for module in ("numpy", "wherry", "torch")
    ]
    for name, model in ((name, job["model"]) for name, job in JOBS.items() if job["task"] == TEXT):
        rows.append(
            [f"{name}: launch to the end of step 1", min(to_first_step(model, options.train) for _ in range(ROUNDS))]
        )
    print(f"seconds of a whole process, the best of {ROUNDS}, models cached, {machine()}\n")
    print_table(["case", "seconds"], [[name, f"{seconds:.3f}"] for name, seconds in rows])
