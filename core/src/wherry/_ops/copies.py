"""New tensors with given contents: empty, filled, or a copy in another dtype, order or device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _dtypes, _native
from .._dtypes import DeviceLike, device_code, memory_format
from .._dtypes import dtype as DType
from .._native import Layout
from .._op import Operand, op
from .._plans import Library, Plan, copying, kernel
from .._shapes import Shape, channels_last, lies_as, like
from .._tensor import Tensor, method, public


@op(differentiable=0)
def allocate(shape: Shape, dtype: DType, strides: Shape | None = None, device: int = 0) -> Plan:
    """`device` is numbered as in a layout."""
    return kernel("nothing", [Layout(shape, dtype, strides).on(device)])


@op(differentiable=0)
def filled(value: Operand, shape: Shape, dtype: DType, strides: Shape | None = None, device: int = 0) -> Plan:
    if value.ndim:
        raise RuntimeError(f"full: the value must be a number or a 0-d tensor, got {value.ndim} dimensions")
    return copying(value, Layout(shape, dtype, strides).on(device))


def zeros_beside(other: Tensor, shape: Shape) -> Any:
    """In the dtype and on the device of `other`."""
    return filled(0, shape, other.dtype, None, other._layout.device)


@op()
def convert(input: Layout, dtype: DType | None = None, strides: Shape | None = None) -> Plan:
    """A copy, by default in the input's dtype and memory order."""
    return copying(input, like(input, dtype) if strides is None else Layout(input.shape, dtype or input.dtype, strides))


convert.derive(input=lambda grad: grad)


@op()
def move(input: Layout, device: int, non_blocking: bool) -> Plan:
    """A copy on another device, in the input's memory order."""
    from ..cuda._transfers import moved

    return Library(moved, [like(input).on(device)], across=True)


move.derive(input=lambda grad: grad)  # the engine brings a gradient to its tensor's device


def on_device(input: Tensor, device: int) -> Any:
    return input if input._layout.device == device else move(input, device, False)


def copy_like(input: Tensor, layout: Layout) -> Any:
    return convert(input, None, like(layout).strides)


def _strides_for(input: Tensor, order: memory_format) -> Shape | None:
    if order is memory_format.channels_last and input.ndim != 4:
        raise RuntimeError(f"channels_last: needs 4 dimensions, got {input.ndim}")
    if order is memory_format.preserve_format:
        return None
    return (channels_last if order is memory_format.channels_last else Layout)(input.shape, input.dtype).strides


@public
def clone(input: Tensor, *, memory_format: memory_format | None = None) -> Tensor:
    return convert(input, None, memory_format and _strides_for(input, memory_format))


@method
def is_contiguous(input: Tensor, memory_format: memory_format | None = None) -> bool:
    if memory_format is _dtypes.memory_format.channels_last:
        return input.ndim == 4 and lies_as(input._layout, channels_last(input.shape, input.dtype))
    return input._layout.contiguous


@method
def contiguous(input: Tensor, memory_format: memory_format | None = None) -> Tensor:
    if is_contiguous(input, memory_format):
        return input
    return convert(input, None, _strides_for(input, memory_format or _dtypes.memory_format.contiguous_format))


def parse_target(targets: tuple[Any, ...], dtype: DType | None, device: DeviceLike) -> tuple[DType | None, int | None]:
    """The dtype and the device that the arguments of a `to` ask for, if any."""
    for target in targets:
        if isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        elif isinstance(target, DType):
            dtype = target
        else:
            device = target
    return dtype, None if device is None else device_code(device)


@method
def to(
    input: Tensor,
    *targets: Any,
    dtype: DType | None = None,
    device: DeviceLike = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    if memory_format not in (None, _dtypes.memory_format.preserve_format):
        input = contiguous(input, memory_format)
    exact = len(targets) == 1 and device is None and isinstance(targets[0], DType)
    dtype, code = (targets[0], None) if exact else parse_target(targets, dtype, device)
    if code is not None and code != input._layout.device:
        if not code and dtype not in (None, input.dtype):  # it may not have arrived when the CPU converts it
            input = convert(input, dtype)
        input, copy = move(input, code, non_blocking), False
    return convert(input, dtype) if copy or dtype not in (None, input.dtype) else input


@method
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return to(input, other)


@method
def type(input: Tensor, dtype: Any) -> Tensor:
    """Takes a dtype, or a constructor such as `FloatTensor`."""
    return to(input, dtype=getattr(dtype, "dtype", dtype))


@method
def cpu(input: Tensor) -> Tensor:
    return on_device(input, 0)


@method
def cuda(input: Tensor, device: DeviceLike | int = None, non_blocking: bool = False) -> Tensor:
    if device is None and input.is_cuda:
        return input
    return to(input, "cuda" if device is None else device, non_blocking=non_blocking)


@method
def pin_memory(input: Tensor) -> Tensor:
    """A copy in memory that a GPU reads and writes by itself, so that `non_blocking` copies overlap with other work."""
    from ..cuda._transfers import pinned_like

    if input.is_cuda:
        raise RuntimeError("pin_memory: only a tensor on the CPU can be pinned")
    return input if is_pinned(input) else pinned_like(input._layout).copy_(input)


@method
def is_pinned(input: Tensor) -> bool:
    return not input.is_cuda and _native.kept_with_storage(input) is not None


@method
def record_stream(input: Tensor, stream: Any) -> None:
    """Keeps the tensor's memory from being used again until `stream` is done with it."""
    from ..cuda._streams import record_use

    record_use(input, stream)


def _cast_to(dtype: DType) -> Callable[[Tensor], Tensor]:
    return lambda input: input if input.dtype is dtype else convert(input, dtype)


for _name, _dtype in {
    "bool": _dtypes.bool,
    "byte": _dtypes.uint8,
    "char": _dtypes.int8,
    "int": _dtypes.int32,
    "long": _dtypes.int64,
    "half": _dtypes.float16,
    "bfloat16": _dtypes.bfloat16,
    "float": _dtypes.float32,
    "double": _dtypes.float64,
}.items():
    method(_cast_to(_dtype), _name)
