"""Finding and opening GPUs, and the faults that their kernels report."""

from __future__ import annotations

import ctypes
import functools
import threading
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._dtypes import DeviceLike, device
from ._libraries import Library, Unavailable, library, refuse

_OLDEST_DRIVER = 13000  # the CUDA version that it supports, which came with release 580
_OLDEST_ARCHITECTURE = (8, 0)
_NO_DEVICE = 100
_PORTABLE_AND_MAPPED = 3

# In the order of Fault in _kernels/elements.cuh.
_FAULTS: list[tuple[type[Exception], str]] = [
    (IndexError, "index {} is out of bounds for size {}"),
    (IndexError, "index {} is out of range for size {}"),
    (IndexError, "cross_entropy: target {} is out of bounds for {} classes"),
    (RuntimeError, "ZeroDivisionError: an integer was divided by zero"),
    (RuntimeError, "packed_attention: offsets must rise from 0 to the number of tokens"),
]


@dataclass(frozen=True)
class Properties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


@functools.cache
def driver() -> Library:
    """Started, or else it raises Unavailable."""
    cuda, none = library("cuda"), "the driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"
    if status := cuda.status("cuInit", 0):
        raise Unavailable(
            none if status == _NO_DEVICE else f"the driver does not start ({cuda.describe(status)}); check nvidia-smi"
        )
    if (version := cuda.get("cuDriverGetVersion")) < _OLDEST_DRIVER:
        raise Unavailable(f"the NVIDIA driver is for CUDA {version // 1000}; update it to release 580 or later")
    if not cuda.get("cuDeviceGetCount"):
        raise Unavailable(none)
    for needed in ("nvrtc", "cublasLt"):
        library(needed)
    set_context, copy, launch = map(cuda.address, ("cuCtxSetCurrent", "cuMemcpyAsync", "cuLaunchKernel"))
    _native.gpu_set_driver(set_context, copy, launch, refuse)
    return cuda


@functools.cache
def properties(index: int) -> Properties:
    cuda = driver()
    if not 0 <= index < (count := cuda.get("cuDeviceGetCount")):
        raise Unavailable(f"there is no cuda:{index}; this machine has {count} GPU{'s' * (count > 1)}, counted from 0")
    handle, name = cuda.get("cuDeviceGet", index), ctypes.create_string_buffer(256)
    cuda.cuDeviceGetName(name, len(name), handle)
    major, minor, processors = (cuda.get("cuDeviceGetAttribute", attribute, handle) for attribute in (75, 76, 16))
    if (major, minor) < _OLDEST_ARCHITECTURE:
        raise Unavailable(
            f"the {name.value.decode()} has compute capability {major}.{minor}; use one with 8.0 (Ampere) or later"
        )
    return Properties(name.value.decode(), major, minor, cuda.get("cuDeviceTotalMem_v2", handle), processors)


class Gpu:
    """An open device. It shares its context with CuPy and PyTorch."""

    def __init__(self, index: int) -> None:
        from ._memory import Memory

        self.index, self.code, self.properties = index, index + 1, properties(index)
        self._context = driver().get("cuDevicePrimaryCtxRetain", driver().get("cuDeviceGet", index))
        self.memory = Memory(self)
        _native.gpu_open(self.memory.default_pool.native, self._context)
        self._fault = (ctypes.c_int64 * 3).from_address(self.pin(24))
        self._fault[:] = [0, 0, 0]
        self.faults = ctypes.addressof(self._fault)

    @property
    def driver(self) -> Library:
        """With this device's context made the thread's."""
        cuda = driver()
        cuda.cuCtxSetCurrent(self._context)
        return cuda

    def pin(self, size: int) -> int:
        """New host memory, at an address that holds on every GPU too."""
        return self.driver.get("cuMemHostAlloc", size, _PORTABLE_AND_MAPPED)

    def wait(self, symbol: str, *arguments: Any) -> None:
        """Calls one of the driver's functions that wait, then raises what a kernel has reported."""
        getattr(self.driver, symbol)(*arguments)
        if self._fault[0]:
            code, *values = self._fault
            self._fault[0] = 0
            kind, message = _FAULTS[code - 1]
            raise kind(f"{message.format(*values)}, in an earlier op on cuda:{self.index}")


class _Current(threading.local):
    index = 0


current = _Current()
OPEN: dict[int, Gpu] = {}
_opening = threading.RLock()


def gpu(index: int | None = None) -> Gpu:
    index = current.index if index is None else index
    if index not in OPEN:
        from .._ops.random import default_generator

        with _opening:
            if index not in OPEN:
                OPEN[index] = Gpu(index)
                default_generator(index + 1)
    return OPEN[index]


def index_of(place: DeviceLike | int) -> int:
    if isinstance(place, int):
        return place
    place = device(place or "cuda")
    if place.type != "cuda":
        raise ValueError(f"expected a GPU, such as 'cuda:0', got {str(place)!r}")
    return current.index if place.index is None else place.index
