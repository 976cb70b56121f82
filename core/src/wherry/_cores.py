"""How many cores this process may keep busy, and the cgroups that limit it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def available_cores(root: Path = Path("/")) -> int:
    """The smaller of the affinity mask and the CPU quota of every enclosing cgroup, and at least 1."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *_quotas(root)]))


def cgroups(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """The folders of this process's groups and of those above them, in version 1 or 2."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        # A container sees its own group at the top, whatever the path says, so the top is read too.
        for level in (group, *group.parents):
            yield root / "sys/fs/cgroup" / (controller if controllers else "") / level


def _quotas(root: Path) -> Iterator[int]:
    for folder in cgroups("cpu", root):
        for files in (["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]):
            with suppress(OSError):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota not in ("max", "-1"):
                    yield int(quota) // int(period)
