"""Dtypes and how they promote, devices, and shapes."""

from __future__ import annotations

import builtins
import enum
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _native
from ._native import Layout

BOOLEAN, INTEGRAL, FLOATING, COMPLEX = range(4)


class dtype:
    """The type of a tensor's elements."""

    def __init__(self, name: str, category: int, itemsize: int) -> None:
        self.name = name
        self.category = category
        self.itemsize = itemsize
        self.is_floating_point = category == FLOATING
        self.is_complex = category == COMPLEX
        self.is_signed = name not in ("bool", "uint8")
        self.code = len(DTYPES)  # DType in native/abi/kernel.h
        DTYPES[name] = self

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is bfloat16:
            import ml_dtypes  # noqa: F401  (registers the name with NumPy)
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return f"wherry.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype_named, (self.name,)


DTYPES: dict[str, dtype] = {}

bool = dtype("bool", BOOLEAN, 1)
uint8 = dtype("uint8", INTEGRAL, 1)
int8 = dtype("int8", INTEGRAL, 1)
int32 = dtype("int32", INTEGRAL, 4)
int64 = dtype("int64", INTEGRAL, 8)
float16 = dtype("float16", FLOATING, 2)
bfloat16 = dtype("bfloat16", FLOATING, 2)
float32 = dtype("float32", FLOATING, 4)
float64 = dtype("float64", FLOATING, 8)
complex64 = dtype("complex64", COMPLEX, 8)
complex128 = dtype("complex128", COMPLEX, 16)


def dtype_named(name: str) -> dtype:
    if name not in DTYPES:
        raise TypeError(f"the dtype {name} is not supported; the supported ones are {', '.join(DTYPES)}")
    return DTYPES[name]


@functools.cache  # NumPy works out a dtype's name anew each time
def from_numpy_dtype(type: np.dtype[Any]) -> dtype:
    if not type.isnative:
        raise ValueError("the array's byte order is not this machine's; use wherry.tensor to convert it")
    return dtype_named(type.name)


def complex_of(type: dtype) -> dtype:
    return complex128 if type in (float64, complex128) else complex64


def real_of(type: dtype) -> dtype:
    return {complex64: float32, complex128: float64}.get(type, type)


def get_default_dtype() -> dtype:
    return float32


def promote_types(type1: dtype, type2: dtype) -> dtype:
    if type1.is_complex or type2.is_complex:
        return max(complex_of(type1), complex_of(type2), key=lambda type: type.itemsize)
    if type1.category != type2.category:
        return type1 if type1.category > type2.category else type2
    if type1 is not type2 and type1.itemsize == type2.itemsize:
        return float32 if type1.is_floating_point else int32
    return type1 if type1.itemsize > type2.itemsize else type2


def common_dtype(operands: Iterable[Layout]) -> dtype:
    """Tensors decide before 0-d tensors, and those before numbers, unless the later kind is of a higher category."""
    tiers: list[dtype | None] = [None, None, None]
    for operand in operands:
        tier = 2 if operand.is_number else 0 if operand.ndim else 1
        own = (
            {float64: float32, complex128: complex64}.get(operand.dtype, operand.dtype)
            if operand.is_number
            else operand.dtype
        )
        known = tiers[tier]
        tiers[tier] = promote_types(known, own) if known else own
    present = [tier for tier in tiers if tier]
    highest = max(present, key=lambda tier: tier.category)
    return complex_of(present[0]) if highest.is_complex and present[0].is_floating_point else highest


def compute_dtype(stored: dtype) -> dtype:
    """What kernels widen a dtype to."""
    if stored.itemsize >= 4:
        return stored
    return float32 if stored.is_floating_point else int32


class finfo:
    """The limits of a floating dtype."""

    def __init__(self, type: dtype = float32) -> None:
        import ml_dtypes

        if not type.is_floating_point:
            raise TypeError(f"finfo: needs a floating dtype, got {type}; use iinfo")
        limits = ml_dtypes.finfo(type.numpy)  # type: ignore[no-untyped-call]
        self.bits = 8 * type.itemsize
        self.eps, self.min, self.max = float(limits.eps), float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.tiny)


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        if type.category != INTEGRAL:
            raise TypeError(f"iinfo: needs an integer dtype, got {type}")
        limits = np.iinfo(type.numpy)
        self.bits, self.min, self.max = limits.bits, limits.min, limits.max


class device:
    """Where a tensor's memory is."""

    def __init__(self, type: str | device, index: int | None = None) -> None:
        kind, _, number = str(type).partition(":")
        if kind not in ("cpu", "cuda") or (number and not number.isdecimal()):
            raise RuntimeError(f"expected a device such as 'cpu' or 'cuda:0', got {type!r}")
        self.type = kind
        self.index = int(number) if number else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> builtins.bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


CPU: device = device("cpu")
DeviceLike = str | device | None


@functools.cache
def device_of(code: int) -> device:
    """From the number that a layout has for it."""
    return device("cuda", code - 1) if code else CPU


def device_code(place: DeviceLike | int) -> int:
    """The reverse. It opens a GPU that is named for the first time, or says why it cannot."""
    if place is None or place is CPU or place == "cpu":
        return 0
    place = device("cuda", place) if isinstance(place, int) else device(place)
    if place.type == "cpu":
        return 0
    from .cuda._devices import gpu

    return gpu(place.index).code


class memory_format(enum.Enum):
    """An order of the dimensions in memory. It changes no result."""

    preserve_format = enum.auto()
    contiguous_format = enum.auto()
    channels_last = enum.auto()


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def numel(self) -> int:
        return math.prod(self)

    def __repr__(self) -> str:
        return f"wherry.Size({list(self)})"


_native.register_dtypes(list(DTYPES.values()), Size)
