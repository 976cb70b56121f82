"""The long tail of ops: CuPy on the tensors' own memory, stream and allocator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._creation import from_dlpack
from .._dtypes import uint8
from .._native import Layout
from .._ops.copies import allocate, on_device
from .._tensor import Tensor
from ._libraries import not_installed
from ._streams import current_stream


def call_with_arrays(
    function: Callable[..., Any], arguments: Sequence[Any], outputs: Sequence[Layout | None], device: int
) -> Any:
    try:
        import cupy
        import cupyx
    except ImportError:
        raise not_installed("this op needs CuPy on a GPU") from None
    queue = current_stream(device - 1)
    if queue.gpu.memory.captures:
        raise RuntimeError("an op that runs through CuPy, such as sort or linalg's, cannot be captured in a graph")

    def pointer_to(tensor: Tensor) -> Any:
        size = tensor._layout.span * tensor.dtype.itemsize
        return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(tensor.data_ptr(), size, tensor, device - 1), 0)

    def as_array(argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        tensor = on_device(argument, device)
        strides = [stride * tensor.dtype.itemsize for stride in tensor.stride()]
        return cupy.ndarray(tuple(tensor.shape), tensor.dtype.numpy, pointer_to(tensor), strides)

    def as_tensor(result: Any, layout: Layout | None) -> Tensor:
        array = cupy.array(result, layout.dtype.numpy if layout else None, order="C")  # it may be a view of an input
        return from_dlpack(array.reshape(layout.shape) if layout else array)

    with (
        cupy.cuda.Device(device - 1),
        cupy.cuda.Stream.from_external(queue),
        cupy.cuda.using_allocator(lambda size: pointer_to(allocate((size,), uint8, None, device))),
        cupyx.errstate(linalg="raise"),
    ):
        results = function(*map(as_array, arguments))
        if isinstance(results, tuple):
            return tuple(map(as_tensor, results, outputs or [None] * len(results)))
        return as_tensor(results, outputs[0] if outputs else None)
