"""Groups of ranks, and joining and leaving the job."""

from __future__ import annotations

import atexit
import math
import os
import re
import sys
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import wherry as wy
from wherry.errors import UserError

from . import settings
from .errors import MismatchError, StallError
from .transport.interface import Transport
from .transport.nccl import Nccl
from .work import Background, Lane, Work

if TYPE_CHECKING:
    from .transport.messages import Messages
    from .transport.watch import Watch


class _Process:
    """What this process knows of the job."""

    world: Group | None = None
    watch: Watch | None = None
    hosts: Sequence[int] = (0,)  # for each rank, the first rank on its host
    failed = False

    def __init__(self) -> None:
        self.groups: list[Group] = []
        self.background = Background()
        self.id = os.getpid()


process = _Process()


class Group:
    """Ranks that call collectives together. `rank` counts within the group, and `ranks` are those in the world."""

    def __init__(self, comm: Any, ranks: Sequence[int], name: tuple[Hashable, ...] = ()) -> None:
        self.ranks, self.size, self.rank = tuple(ranks), len(ranks), comm.rank if len(ranks) > 1 else 0
        self._name, self._splits = (*name, self.ranks[0]), 0
        self._lanes: dict[Hashable, Lane] = {}
        self._gpus: Nccl | None = None
        self.is_on_one_host = self.size == 1 or len({process.hosts[rank] for rank in ranks}) == 1
        self.hosts: Messages | None = None  # the transport between the ranks' CPUs
        if self.size > 1:
            from .transport.messages import Messages
            from .transport.windows import Windows

            assert process.watch
            kind = Windows if self.is_on_one_host else Messages
            self.hosts = kind(comm, self.ranks, self._name, process.watch)
        process.groups.append(self)

    def __repr__(self) -> str:
        return f"Group(ranks={list(self.ranks)})"

    def split(self, key: Hashable = None) -> Group:
        """Every rank calls it, and gets the group of those with the same key."""
        if not self.hosts:
            return self
        self.lane().drain()
        keys, self._splits = self.hosts.gather_objects("split", key), self._splits + 1
        members = [rank for rank, other in zip(self.ranks, keys, strict=True) if other == key]
        return Group(self.hosts.comm.Split(keys.index(key), self.rank), members, (*self._name, self._splits))

    def lane(self, name: Hashable = None) -> Lane:
        """Collectives share one, and each direction between two ranks has its own."""
        if name not in self._lanes:
            self._lanes[name] = Lane(process.background)
        return self._lanes[name]

    def transport(self, tensor: wy.Tensor) -> Transport | None:
        """None if there is nothing to move."""
        if not tensor.is_cuda:
            return self.hosts
        if tensor.device.index != wy.cuda.current_device():
            raise RuntimeError(f"this rank's GPU is cuda:{wy.cuda.current_device()}, got a tensor on {tensor.device}")
        self._gpus = self._gpus or Nccl(self.hosts)
        return self._gpus

    def run(self, job: Callable[[Transport], Any], tensor: wy.Tensor, background: bool, lane: Hashable = None) -> Work:
        if transport := self.transport(tensor):
            if background:
                return self.lane(lane).start(lambda: job(transport), tensor)
            self.lane(lane).drain()
            job(transport)
        return Work()

    def _close(self) -> None:
        if self._gpus:
            self._gpus.close()
        getattr(self.hosts, "close", lambda: None)()


def init() -> None:
    """Joins the job that `wherry launch`, `mpiexec` or `srun` started, and takes this rank's GPU and cores.

    A process that was started alone is a job of one rank, and never starts MPI.
    """
    if process.world:
        return
    if settings.launched_ranks() == 1:
        process.world = Group(None, [0])
        return
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # MPICH's own waits then let a shared core go
    import mpi4py

    mpi4py.rc.finalize = False  # it would make a rank that has failed wait for the others
    from mpi4py import MPI

    from .transport.watch import Watch

    comm, process.id = MPI.COMM_WORLD, os.getpid()
    if comm.size != settings.launched_ranks() or MPI.Query_thread() != MPI.THREAD_MULTIPLE:
        raise UserError(
            f"{settings.launched_ranks()} ranks were started, but {MPI.get_vendor()[0]} cannot join them with threads. "
            "Use `wherry launch`, `srun --mpi=pmi2`, or the mpiexec of the MPI that mpi4py loads"
        )
    settings.forget_launch()
    local = comm.Split_type(MPI.COMM_TYPE_SHARED, comm.rank)
    neighbours, cores = zip(*local.allgather((comm.rank, os.sched_getaffinity(0))), strict=True)
    process.hosts, process.watch = comm.allgather(neighbours[0]), Watch(comm.Dup(), process.background)
    _unlink_shared_memory()
    share = wy._cores.available_cores() // sum(bool(other & cores[local.rank]) for other in cores)
    process.watch.spins = share > 0
    if not wy._settings.threads():
        wy.set_num_threads(max(share, 1))
    if wy.cuda.is_available():
        wy.cuda.set_device(local.rank % wy.cuda.device_count())
    process.world = Group(comm.Dup(), range(comm.size))

    def note_failure(*error: Any) -> None:
        process.failed = True
        report(*error)

    report, sys.excepthook = sys.excepthook, note_failure
    atexit.register(_leave)


def _unlink_shared_memory() -> None:
    """All ranks have it mapped by now. MPICH would remove its name only at a clean end."""
    for name in re.findall(r"(?m) (/dev/shm/mpich_shm_\w+)$", Path("/proc/self/maps").read_text(errors="replace")):
        Path(name).unlink(missing_ok=True)


def _leave() -> None:
    from mpi4py import MPI

    if os.getpid() != process.id or MPI.Is_finalized():  # a forked child is no rank
        return
    assert process.watch
    sys.stdout.flush()
    hosts, trouble = world().hosts, None
    if hosts and not process.failed:
        try:
            for group in process.groups:
                for lane in group._lanes.values():
                    lane.drain()
            process.watch.timeout = math.inf  # the others may have work of their own to finish
            hosts.agree("the end of the program")
        except (MismatchError, StallError) as error:
            print(trouble := f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    process.watch.close()
    if not (process.failed or trouble):
        for group in process.groups:
            group._close()
        MPI.Finalize()
    elif settings.restarts() is None:  # another launcher might leave the others waiting
        MPI.COMM_WORLD.Abort(1)
    elif trouble:
        os._exit(1)  # nothing else changes the status this late


def world() -> Group:
    """The group of all ranks."""
    if not process.world:
        init()
    assert process.world
    return process.world


def rank() -> int:
    return world().rank


def world_size() -> int:
    return world().size


def local_rank() -> int:
    """This rank's place among those of its host."""
    own = rank()
    return list(process.hosts[:own]).count(process.hosts[own])


def new_group(ranks: Sequence[int]) -> Group | None:
    """Every rank calls it. Those that are not among `ranks` get None."""
    if not ranks or not set(ranks) <= set(range(world_size())):
        raise ValueError(f"new_group: needs some of the ranks 0 to {world_size() - 1}, got {list(ranks)}")
    group = world().split(tuple(sorted(ranks)) if rank() in ranks else rank())
    return group if rank() in ranks else None
