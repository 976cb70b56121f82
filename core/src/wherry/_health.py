"""`wherry env`. A layer adds a line of its own through the entry point group "wherry.checks"."""

import platform
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import NamedTuple

import typer

from . import __version__, _native, cpu
from ._cores import available_cores
from ._installation import LAYERS, advice_for_layer, version_of

_LIBRARIES = "numpy safetensors llvmlite mpi4py huggingface_hub tokenizers onnx ray cupy-cuda13x".split()


class Finding(NamedTuple):
    text: str
    problem: str | None = None  # with its cure


def _layer(name: str) -> Finding:
    version = version_of(f"wherry-{name}")
    if version is None:
        return Finding(f"not installed; {advice_for_layer(name)}")
    mismatch = f"the {name} layer is of version {version}, but the core of {__version__}; {advice_for_layer(name)}"
    return Finding(version, mismatch if version != __version__ else None)


def _instruction_set() -> Finding:
    used, best = cpu.get_instruction_set(), _native.instruction_sets()[-1]
    text = used + (", with fast bfloat16" if cpu.is_bf16_supported() else "")
    cure = "unset WHERRY_ISA" if best in cpu.instruction_sets() else "build the core without WHERRY_KERNELS"
    return Finding(text, f"this processor can run the faster {best} kernels; {cure}" if used != best else None)


def _threads() -> Finding:
    threads, cores = cpu.get_num_threads(), available_cores()
    crowded = "there are more threads than cores, which is slow; unset WHERRY_THREADS"
    return Finding(f"{threads}, on {cores} available cores", crowded if threads > cores else None)


def _gpu() -> Finding:
    from . import cuda

    if not cuda.is_present():
        return Finding("none: there is no NVIDIA driver")
    if reason := cuda.unavailable_reason():
        return Finding("not usable", reason)
    cards = map(cuda.get_device_properties, range(cuda.device_count()))
    return Finding(", ".join(f"{card.name} ({card.total_memory / 2**30:.0f} GiB)" for card in cards))


def findings() -> Iterator[tuple[str, Finding]]:
    yield "Python", Finding(f"{platform.python_version()} at {sys.executable}, on {platform.platform()}")
    yield from ((name, _layer(name)) for name in LAYERS)
    yield "libraries", Finding(", ".join(f"{name} {found}" for name in _LIBRARIES if (found := version_of(name))))
    yield "kernels", _instruction_set()
    yield "threads", _threads()
    yield "GPU", _gpu()
    yield from ((check.name, check.load()()) for check in entry_points(group="wherry.checks"))


def env() -> None:
    """Show the versions, kernels, threads, GPU and MPI, and what is wrong with them."""
    problems = []
    for name, (text, problem) in findings():
        print(f"{name:12} {text}")
        problems += [f"problem: {problem}"] * bool(problem)
    print("", *problems or ["No problems found."], sep="\n")
    raise typer.Exit(bool(problems))
