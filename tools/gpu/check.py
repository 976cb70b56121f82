"""Runs the parts, each in a process of its own."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from ..bench.finetune import JOBS

BUILD = Path("build/gpu").resolve()
SITE = BUILD / "site"
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short", "-m", "gpu"]
JOB_PARTS = ("curves", "bench", "compile", "profile")


def _is_installed() -> bool:
    return importlib.util.find_spec("wherry") is not None


def build() -> list[list[str]]:
    """A checkout that `make install` has set up needs nothing more."""
    if _is_installed():
        return []
    import pybind11

    options = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", f"-DPython_EXECUTABLE={sys.executable}"]
    return [
        ["cmake", "-Score", f"-B{BUILD}", *options, f"-Dpybind11_DIR={pybind11.get_cmake_dir()}", "--log-level=ERROR"],
        ["cmake", "--build", str(BUILD), "--", "--quiet"],
        ["cmake", "--install", str(BUILD), "--prefix", str(SITE)],
    ]


def commands(part: str, jobs: list[str]) -> list[list[str]]:
    if part.split()[0] in JOB_PARTS:
        return [[sys.executable, "-m", "tools.gpu.jobs", *part.split(), *jobs]]
    if part == "build":
        return build()
    if part == "sanitize":
        tools = {"memcheck": "kernels", "racecheck": "attention or norm or reductions or softmax"}
        sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no", "--kernel-name=kns=wherry"]
        return [
            [*sanitizer, f"--tool={tool}", *PYTEST, "tests/gpu/test_kernels.py", "-k", chosen]
            for tool, chosen in tools.items()
        ]
    if part == "tests":
        return [
            [
                *PYTEST,
                "-n",
                str(min(len(os.sched_getaffinity(0)), 12)),
                "tests/core",
                "tests/gpu",
                "tests/distributed/test_nccl.py",
                "tests/suites/test_gpu.py",
            ]
        ]
    if part == "launches":
        return [[sys.executable, "-m", "tools.bench", "small-ops", "--device", "cuda"]]
    return [[sys.executable, "-m", "tools.gpu.catalogue"]]


def main(usage: str) -> None:
    parser = argparse.ArgumentParser(
        "tools/gpu_check", description=usage, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="PART or JOB")
    parser.add_argument("--compile-only", action="store_true")
    options = parser.parse_args()
    usual = ["build", "tests", "sanitize", "curves", "bench", "launches"]
    if unknown := set(options.words) - {*usual, *JOB_PARTS, *JOBS}:
        parser.error(f"{unknown.pop()} is neither a part nor one of the jobs: {', '.join(JOBS)}")
    jobs = [word for word in options.words if word in JOBS] or list(JOBS)
    parts = ["build", "catalogue"] if options.compile_only else [word for word in options.words if word not in JOBS]

    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    if not _is_installed():
        for layer in ("core", "distributed", "suites"):
            shutil.copytree(f"{layer}/src", SITE, dirs_exist_ok=True)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")]))
    parts, failed = parts or usual, []
    together = " ".join(part for part in parts if part in JOB_PARTS)  # they share their models
    for part in dict.fromkeys(together if part in JOB_PARTS else part for part in parts):
        start = time.monotonic()
        threads = {"WHERRY_THREADS": "1", "OMP_NUM_THREADS": "1"} if part == "tests" else {}
        if any([subprocess.run(command, env=environment | threads).returncode for command in commands(part, jobs)]):  # noqa: C419
            failed.append(part)
        if not options.compile_only:
            print(
                f"== {part} {'FAILED' if part in failed else 'passed'} in {time.monotonic() - start:.0f} s", flush=True
            )
        if failed == ["build"]:
            break
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
