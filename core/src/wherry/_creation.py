"""Making tensors: from data, from other libraries' memory, and filled with constants."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _dtypes, _native
from ._dtypes import DeviceLike, device_code, float32, from_numpy_dtype, int64
from ._dtypes import dtype as DType
from ._native import Layout
from ._op import op
from ._ops.copies import allocate, convert, filled, on_device
from ._plans import Plan, kernel, library
from ._shapes import Shape, like, sizes_of
from ._tensor import Tensor, function, method

_PYTHON_DEFAULTS = {np.dtype(float): float32, np.dtype(complex): _dtypes.complex64}
_DLPACK_CUDA = 2


def _place(device: DeviceLike, otherwise: Tensor) -> int:
    return otherwise._layout.device if device is None else device_code(device)


def finish(tensor: Tensor, device: DeviceLike, requires_grad: bool) -> Tensor:
    if device is not None:
        tensor = on_device(tensor, device_code(device))
    if requires_grad:
        tensor.requires_grad = True
    return tensor


@function
def from_numpy(array: np.ndarray[Any, Any]) -> Tensor:
    """A tensor on the array's memory."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(array).__name__}")
    tensor = _native.from_numpy(array, from_numpy_dtype(array.dtype).code)
    return trace.adopt(tensor, array) if (trace := _native.observer()) else tensor


@function
def from_dlpack(source: Any) -> Tensor:
    """A tensor on the memory of any array, on the CPU or a GPU, that supports DLPack."""
    if hasattr(source, "__dlpack__"):
        (kind, index), options = source.__dlpack_device__(), {}
        if kind == _DLPACK_CUDA:
            from .cuda import current_stream

            options["stream"] = current_stream(index).cuda_stream or 1  # DLPack's number for the default stream
        source = source.__dlpack__(max_version=(1, 0), **options)
    return _native.from_dlpack(source, device_code)


def _brings_dtype(data: Any) -> bool:
    """Python's own numbers bring none."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, np.ndarray | np.generic | Tensor)


def _on_the_cpu(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_on_the_cpu(item) for item in data]
    return data.cpu() if isinstance(data, Tensor) else data


@function
def tensor(data: Any, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor."""
    if isinstance(data, Tensor):
        return finish(convert(data.detach(), dtype), device, requires_grad)
    recording = _native.swap_grad_mode(False)  # lists may hold tensors that require grad
    try:
        array = np.asarray(data)
    except TypeError:  # some are on a GPU
        array = np.asarray(_on_the_cpu(data))
    finally:
        _native.swap_grad_mode(recording)
    if array.dtype.kind in "OSU":
        raise TypeError(
            f"tensor: the data must be numbers that fit in 64 bits, got {type(data).__name__} of {array.dtype}"
        )
    if dtype is None and not _brings_dtype(data):
        dtype = _PYTHON_DEFAULTS.get(array.dtype)
    stored = dtype.numpy if dtype and array.dtype.kind in "iu" else array.dtype.newbyteorder("=")
    if stored != array.dtype or not (array.flags.c_contiguous and array.flags.aligned):
        array = np.array(array, stored, order="C")
    return finish(convert(from_numpy(array), dtype), device, requires_grad)


@function
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Shares the memory, and a tensor's history, where it can."""
    if isinstance(data, np.ndarray) and data.dtype.name in _dtypes.DTYPES and min(data.strides, default=0) >= 0:
        data = from_numpy(data)
    return data.to(device=device, dtype=dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@method
def __array_wrap__(
    self: Tensor, array: np.ndarray[Any, Any], context: Any = None, return_scalar: bool = False
) -> Tensor:
    """So that `tensor + array` is a tensor."""
    return as_tensor(array)


function(Tensor.is_floating_point)
function(Tensor.is_complex)


@function
def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def family(name: str, make: Callable[..., Tensor], *, has_new: bool = True) -> tuple[Callable[..., Tensor], ...]:
    """Offers `name`, `name_like` and `Tensor.new_name` for make(shape, dtype, strides, device, **options)."""

    def plain(
        *size: Any, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False, **options: Any
    ) -> Tensor:
        shape = options.pop("size") if not size and "size" in options else sizes_of(size)
        return finish(make(shape, dtype or float32, None, device_code(device), **options), None, requires_grad)

    def alike(
        input: Tensor, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
    ) -> Tensor:
        layout = input._layout
        strides = None if layout.contiguous else like(layout).strides
        return finish(make(layout.shape, dtype or layout.dtype, strides, _place(device, input)), None, requires_grad)

    def new(
        self: Tensor, *size: Any, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
    ) -> Tensor:
        return finish(make(sizes_of(size), dtype or self.dtype, None, _place(device, self)), None, requires_grad)

    plain.__name__, alike.__name__, new.__name__ = name, f"{name}_like", f"new_{name}"
    function(plain)
    function(alike)
    if has_new:
        method(new)
    return plain, alike


empty, empty_like = family("empty", allocate)
zeros, zeros_like = family("zeros", lambda shape, dtype, strides, device: filled(0, shape, dtype, strides, device))
ones, ones_like = family("ones", lambda shape, dtype, strides, device: filled(1, shape, dtype, strides, device))


@function
def full(
    size: Shape, fill_value: Any, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    dtype = (
        dtype or {bool: _dtypes.bool, int: int64, float: float32}.get(type(fill_value)) or as_tensor(fill_value).dtype
    )
    return finish(filled(fill_value, size, dtype, None, device_code(device)), device, requires_grad)


@function
def full_like(
    input: Tensor,
    fill_value: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    return finish(
        filled(fill_value, input.shape, dtype or input.dtype, like(input._layout).strides, _place(device, input)),
        device,
        requires_grad,
    )


@method
def new_full(
    self: Tensor,
    size: Shape,
    fill_value: Any,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    return finish(filled(fill_value, size, dtype or self.dtype, None, _place(device, self)), device, requires_grad)


@method
def new_tensor(
    self: Tensor, data: Any, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    return tensor(
        data, dtype=dtype or self.dtype, device=self.device if device is None else device, requires_grad=requires_grad
    )


@op(name="counting", differentiable=0)
def _counting(count: int, device: int) -> Plan:
    output = Layout((count,), int64).on(device)
    return kernel("counting", [output]) if device else library(lambda *_: np.arange(count), output)


@function
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    start, end = (0, start) if end is None else (start, end)
    start, end, step = (x.item() if isinstance(x, Tensor | np.generic) else x for x in (start, end, step))
    if step == 0 or not math.isfinite(end - start) or (end - start) * step < 0:
        raise RuntimeError(f"arange: the step must lead from start to end, got {start}, {end} and {step}")
    if isinstance(start + end + step, int):
        count, wide, usual = len(range(start, end, step)), int64, int64
    else:
        count, wide, usual = math.ceil((end - start) / step), _dtypes.float64, float32
    result = _counting(count, device_code(device)).to(wide)
    result = (result if (start, step) == (0, 1) else result * step + start).to(dtype or usual)
    return finish(result, device, requires_grad)


@function
def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    return tensor(
        np.linspace(float(start), float(end), steps), dtype=dtype or float32, device=device, requires_grad=requires_grad
    )


@function
def eye(
    n: int, m: int | None = None, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    result = filled(0, (n, n if m is None else m), dtype or float32, None, device_code(device))
    result.as_strided((min(result.shape),), (result.shape[1] + 1,)).fill_(1)
    return finish(result, device, requires_grad)


@function
def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    return tensor(
        np.logspace(start, end, steps, base=base), dtype=dtype or float32, device=device, requires_grad=requires_grad
    )


def _typed_constructor(dtype: DType) -> Callable[..., Tensor]:
    """PyTorch's older way: sizes give an empty tensor, and anything else is data."""

    def construct(*arguments: Any) -> Tensor:
        if all(isinstance(argument, int) for argument in arguments) or isinstance(arguments[0], _dtypes.Size):
            return allocate(sizes_of(arguments or (0,)), dtype)
        [data] = arguments
        return tensor(data, dtype=dtype)

    construct.dtype = dtype  # type: ignore[attr-defined]  # for Tensor.type
    return construct


for _name, _dtype in {
    "Float": float32,
    "Double": _dtypes.float64,
    "Long": int64,
    "Int": _dtypes.int32,
    "Bool": _dtypes.bool,
    "Byte": _dtypes.uint8,
}.items():
    function(_typed_constructor(_dtype), f"{_name}Tensor")


def _new_tensor(kind: type[Tensor], *arguments: Any) -> Tensor:
    is_tensor = len(arguments) == 1 and isinstance(arguments[0], Tensor)
    return _native.TensorBase.__new__(kind, arguments[0] if is_tensor else _typed_constructor(float32)(*arguments))


Tensor.__new__ = staticmethod(_new_tensor)  # type: ignore[assignment]


def _rebuild(
    kind: type[Tensor],
    array: np.ndarray[Any, Any],
    requires_grad: bool,
    attributes: dict[str, Any],
    device: str = "cpu",
) -> Tensor:
    result = _native.TensorBase.__new__(kind, tensor(array, device=device))
    result.__dict__.update(attributes)
    return result.requires_grad_(requires_grad)


@method
def __reduce_ex__(self: Tensor, protocol: int) -> tuple[Any, ...]:
    return _rebuild, (type(self), self.numpy(force=True), self.requires_grad, self.__dict__, str(self.device))


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    import copy

    if not self.is_leaf:
        raise RuntimeError("only a leaf tensor can be deep-copied; use detach() or clone()")
    result = _native.TensorBase.__new__(type(self), convert(self.detach())).requires_grad_(self.requires_grad)
    memo[id(self)] = result
    result.grad = copy.deepcopy(self.grad, memo)
    result.__dict__.update(copy.deepcopy(self.__dict__, memo))
    return result
