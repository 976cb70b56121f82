"""NVIDIA GPUs: devices, streams, events, graphs and memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .. import _native
from .._dtypes import DeviceLike
from .._ops.random import default_generator, seed_gpus
from .._tensor import Tensor
from ._devices import OPEN, Properties, current, driver, gpu, index_of, properties
from ._graphs import CUDAGraph, graph, graph_pool_handle
from ._libraries import CudaError, Unavailable, library
from ._memory import OutOfMemoryError
from ._rounding import round_weights
from ._streams import Event, Stream, current_stream, default_stream, set_stream, stream

__all__ = [
    "CUDAGraph",
    "CudaError",
    "Event",
    "OutOfMemoryError",
    "Stream",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "graph",
    "graph_pool_handle",
    "is_available",
    "is_bf16_supported",
    "is_present",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "round_weights",
    "set_device",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_stream",
    "stream",
    "synchronize",
    "unavailable_reason",
]  # fmt: skip

Place = DeviceLike | int


def unavailable_reason() -> str | None:
    """Why no GPU can be used, and what to do about it; None if one can."""
    try:
        properties(current.index)
    except Unavailable as error:
        return str(error)
    return None


def is_present() -> bool:
    """Whether the machine has an NVIDIA driver, be its GPU usable or not."""
    try:
        return library("cuda") is not None
    except Unavailable:
        return False


def is_available() -> bool:
    return unavailable_reason() is None


def is_bf16_supported() -> bool:
    return is_available()


def device_count() -> int:
    return driver().get("cuDeviceGetCount") if is_available() else 0


def current_device() -> int:
    return current.index


def set_device(device: Place) -> None:
    """Chooses the GPU that "cuda" means in this thread."""
    current.index = gpu(index_of(device)).index


@contextmanager
def device(device: Place) -> Iterator[None]:
    outer = current.index
    set_device(device)
    try:
        yield
    finally:
        current.index = outer


def get_device_properties(device: Place = None) -> Properties:
    return properties(index_of(device))


def get_device_name(device: Place = None) -> str:
    return get_device_properties(device).name


def get_device_capability(device: Place = None) -> tuple[int, int]:
    return get_device_properties(device).major, get_device_properties(device).minor


def synchronize(device: Place = None) -> None:
    """Waits for all work on a GPU, and raises what its kernels found wrong, such as an index out of bounds."""
    gpu(index_of(device)).wait("cuCtxSynchronize")


def manual_seed(seed: int) -> None:
    if is_available():
        default_generator(gpu().code).manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    seed_gpus(seed)


def get_rng_state(device: Place = None) -> Tensor:
    return default_generator(gpu(index_of(device)).code).get_state().cpu()


def set_rng_state(new_state: Tensor, device: Place = None) -> None:
    default_generator(gpu(index_of(device)).code).set_state(new_state)


def memory_allocated(device: Place = None) -> int:
    """Bytes that tensors hold now."""
    return _native.gpu_usage(index_of(device) + 1, False)[0]


def max_memory_allocated(device: Place = None) -> int:
    return _native.gpu_usage(index_of(device) + 1, False)[1]


def memory_reserved(device: Place = None) -> int:
    """Bytes taken from the driver, whether in use or kept for reuse."""
    return OPEN[index].memory.reserved if (index := index_of(device)) in OPEN else 0


def max_memory_reserved(device: Place = None) -> int:
    return OPEN[index].memory.peak_reserved if (index := index_of(device)) in OPEN else 0


def reset_peak_memory_stats(device: Place = None) -> None:
    owner = gpu(index_of(device))
    _native.gpu_usage(owner.code, True)
    owner.memory.peak_reserved = owner.memory.reserved


def mem_get_info(device: Place = None) -> tuple[int, int]:
    """The bytes that are free on a GPU, and all that it has."""
    return gpu(index_of(device)).memory.free_and_total()


def set_per_process_memory_fraction(fraction: float, device: Place = None) -> None:
    if not 0 <= fraction <= 1:
        raise ValueError(f"the fraction of memory must be from 0 to 1, got {fraction}")
    owner = gpu(index_of(device))
    owner.memory.limit = None if fraction == 1 else int(fraction * owner.properties.total_memory)


def empty_cache() -> None:
    """Returns unused memory to the driver."""
    for owner in OPEN.values():
        owner.memory.trim()
