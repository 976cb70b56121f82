"""New tensors with given contents: empty, filled, or a copy in another dtype or order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _dtypes
from .._dtypes import DeviceLike, memory_format, require_cpu
from .._dtypes import dtype as DType
from .._native import Layout
from .._op import Operand, op
from .._plans import Plan, copying, kernel
from .._shapes import Shape, channels_last, lies_as, like
from .._tensor import Tensor, method, public


@op(differentiable=0)
def allocate(shape: Shape, dtype: DType, strides: Shape | None = None) -> Plan:
    return kernel("nothing", [Layout(shape, dtype, strides)])


@op(differentiable=0)
def filled(value: Operand, shape: Shape, dtype: DType, strides: Shape | None = None) -> Plan:
    if value.ndim:
        raise RuntimeError(f"full: the value must be a number or a 0-d tensor, got {value.ndim} dimensions")
    return copying(value, Layout(shape, dtype, strides))


@op()
def convert(input: Layout, dtype: DType | None = None, strides: Shape | None = None) -> Plan:
    """A copy, by default in the input's dtype and memory order."""
    return copying(input, like(input, dtype) if strides is None else Layout(input.shape, dtype or input.dtype, strides))


convert.derive(input=lambda grad: grad)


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


def parse_target(targets: tuple[Any, ...], dtype: DType | None, device: DeviceLike) -> DType | None:
    """The dtype that the arguments of a `to` ask for, if any."""
    for target in targets:
        if isinstance(target, DType | Tensor):
            dtype = target if isinstance(target, DType) else target.dtype
        else:
            require_cpu(target)
    require_cpu(device)
    return dtype


@method
def to(
    input: Tensor,
    *targets: Any,
    dtype: DType | None = None,
    device: DeviceLike = None,
    non_blocking: bool = False,  # a copy within the CPU has nothing to overlap with
    copy: bool = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    if memory_format not in (None, _dtypes.memory_format.preserve_format):
        input = contiguous(input, memory_format)
    exact = len(targets) == 1 and device is None and isinstance(targets[0], DType)
    dtype = targets[0] if exact else parse_target(targets, dtype, device)
    return convert(input, dtype) if copy or dtype not in (None, input.dtype) else input


@method
def type_as(input: Tensor, other: Tensor) -> Tensor:
    return to(input, other.dtype)


@method
def type(input: Tensor, dtype: Any) -> Tensor:
    """Takes a dtype, or a constructor such as `FloatTensor`."""
    return to(input, dtype=getattr(dtype, "dtype", dtype))


@method
def cpu(input: Tensor) -> Tensor:
    return input


@method
def cuda(input: Tensor) -> Tensor:
    return to(input, "cuda")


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
