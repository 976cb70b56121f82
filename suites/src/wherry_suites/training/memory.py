"""Makes a shortage of memory an error that can be handled, where Linux would kill the process."""

from __future__ import annotations

import functools
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wherry._cores import cgroups
from wherry.errors import UserError

from ..hardware import Hardware

_SHARE = 0.9  # of the available memory


def _field(path: Path, name: str) -> int:
    found = re.search(rf"^{name}:?\s+(\d+)( kB)?", path.read_text(), re.MULTILINE)
    return int(found[1]) * (1024 if found[2] else 1) if found else 0


@functools.cache
def _limited_groups() -> list[tuple[Path, int]]:
    """The cgroups above this process that limit its memory, and their limits."""
    limits = [(group, path.read_text()) for group in cgroups("memory") if (path := group / "memory.max").exists()]
    return [(group, int(limit)) for group, limit in limits if limit.strip().isdigit()]


def _available() -> int:
    machine = sum(_field(Path("/proc/meminfo"), name) for name in ("MemAvailable", "SwapFree"))
    return max(
        0, min([machine, *(limit - _field(group / "memory.stat", "anon") for group, limit in _limited_groups())])
    )


@contextmanager
def within_available_memory(hardware: Hardware) -> Iterator[None]:
    usual, hard = resource.getrlimit(resource.RLIMIT_DATA)
    # A GPU's allocator fails by itself, and its driver maps memory that it never uses, as a rank maps the whole model.
    if hardware.device == "cpu" and hardware.team.size == 1:
        limit = _field(Path("/proc/self/status"), "VmData") + int(_SHARE * _available())
        resource.setrlimit(
            resource.RLIMIT_DATA, (limit if usual == resource.RLIM_INFINITY else min(limit, usual), hard)
        )
    try:
        yield
    except MemoryError:
        raise UserError(
            "the job does not fit in memory, however small its micro-batches. Try --lora-rank 16, "
            "--checkpoint-activations, --freeze-layers, a lower --max-length or a smaller model"
        ) from None
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (usual, hard))
