"""The segments of GPU memory that native/runtime/gpu.cpp cuts into tensors."""

from __future__ import annotations

import ctypes
import gc
import weakref
from typing import TYPE_CHECKING

from .. import _native
from ._libraries import refuse

if TYPE_CHECKING:
    from ._devices import Gpu

_OUT_OF_MEMORY = 2


class OutOfMemoryError(MemoryError, RuntimeError):
    """A GPU's memory is used up. Tensors that exist stay as they were."""


def _size(count: int) -> str:
    return f"{count / 2**30:,.2f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


class Pool:
    """The memory of one stream, or of graphs that never run at the same time."""

    def __init__(self, memory: Memory) -> None:
        self.native = _native.Pool(memory.gpu.code, memory.grow)
        self.holders: weakref.WeakSet[object] = weakref.WeakSet()  # graphs, which write to its idle blocks too
        memory.pools.append(self)


class Memory:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.pools: list[Pool] = []
        self.reserved = self.peak_reserved = 0
        self.limit: int | None = None
        self.captures = 0  # in progress; freeing would wait for the device, which ends them
        self.default_pool = Pool(self)

    def free_and_total(self) -> tuple[int, int]:
        total = ctypes.c_size_t()
        return self.gpu.driver.get("cuMemGetInfo_v2", ctypes.byref(total)), total.value

    def trim(self) -> None:
        """Gives the driver the segments that nothing uses."""
        for pool in self.pools:
            for start, size in () if pool.holders or self.captures else pool.native.remove_idle():
                self.gpu.driver.cuMemFree_v2(start)
                self.reserved -= size

    def _reserve(self, size: int) -> int:
        if self.limit is not None and self.reserved + size > self.limit:
            return 0
        cuda, start = self.gpu.driver, ctypes.c_uint64()
        if (status := cuda.status("cuMemAlloc_v2", ctypes.byref(start), size)) not in (0, _OUT_OF_MEMORY):
            refuse(cuda.address("cuMemAlloc_v2"), status)
        return 0 if status else start.value

    def grow(self, size: int) -> int:
        if not (start := self._reserve(size)):
            gc.collect()
            self.trim()
            start = self._reserve(size)
        if not start:
            free, total = self.free_and_total()
            held = _native.gpu_usage(self.gpu.code, False)[0]
            limit = "" if self.limit is None else f" This process is limited to {_size(self.limit)}."
            raise OutOfMemoryError(
                f"out of memory on cuda:{self.gpu.index}: could not allocate {_size(size)}. "
                f"Tensors hold {_size(held)}, and {_size(free)} of {_size(total)} are free.{limit} "
                "Use a smaller batch, or delete tensors"
            )
        self.reserved += size
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return start
