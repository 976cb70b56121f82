"""The tensor's Python half. Its ops are attached as methods where they are declared, by `public` and `method`."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from . import _native
from ._dtypes import INTEGRAL, device, device_of
from ._formulas.language import parameter_names
from ._shapes import wrap_dim

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}  # become attributes of the package
METHODS: dict[str, Callable[..., Any]] = {}

if TYPE_CHECKING:
    from ._declared import TensorMethods

    class _Base(_native.TensorBase, TensorMethods): ...

else:
    _Base = _native.TensorBase


class RemovableHandle:
    """Returned for a registered hook."""

    _numbers = itertools.count()

    def __init__(self, hooks: dict[int, Any], hook: Any) -> None:
        self._hooks = hooks
        self.id = next(self._numbers)
        hooks[self.id] = hook

    def remove(self) -> None:
        self._hooks.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Tensor(_Base):
    """An array that can record its history."""

    __module__ = "wherry"
    __array_priority__ = 1000  # so that a NumPy scalar on the left leaves the operation to us

    @property
    def device(self) -> device:
        return device_of(self._layout.device)

    @property
    def is_cuda(self) -> bool:
        return self._layout.device > 0

    def size(self, dim: int | None = None) -> Any:
        if dim is None:
            return self.shape
        return self.shape[wrap_dim("size", dim, self.ndim)]

    def stride(self, dim: int | None = None) -> Any:
        strides = self._layout.strides
        return strides if dim is None else strides[wrap_dim("stride", dim, self.ndim)]

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def nelement(self) -> int:
        return self.numel()

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def element_size(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.numel() * self.dtype.itemsize

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return (self[index] for index in range(len(self)))

    def __reversed__(self) -> Iterator[Tensor]:
        return iter(self.flip(0))

    ndimension = _native.TensorBase.dim

    # Leaving the tensor world

    def numpy(self, *, force: bool = False) -> np.ndarray[Any, Any]:
        """The same memory as a NumPy array. bfloat16 becomes `ml_dtypes.bfloat16`. `force` copies from a GPU."""
        if trace := _native.observer():
            return trace.read(self)
        if force and self._layout.device:
            return self.detach().cpu().numpy()
        if self.requires_grad and not force and _native.is_grad_enabled():
            raise RuntimeError("numpy: the tensor requires grad; use tensor.detach().numpy()")
        return _native.to_numpy(self, self.dtype.numpy)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if trace := _native.observer():
            return trace.read(self).__dlpack__(max_version=max_version)
        if self.requires_grad:
            raise BufferError("the tensor requires grad; export tensor.detach()")
        if dl_device not in (None, self.__dlpack_device__()) or not (self.is_cuda or stream in (None, -1)):
            raise BufferError("a tensor is exported to its own device, and on the CPU without a stream")
        exported = self.clone() if copy else self
        if self.is_cuda and stream != -1:
            from .cuda._streams import hand_over

            hand_over(self.device, stream)
        return _native.to_dlpack(exported, max_version is not None and max_version[0] >= 1)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (2, self._layout.device - 1) if self.is_cuda else (1, 0)

    def tolist(self) -> Any:
        return self.numpy(force=True).tolist()

    def item(self) -> Any:
        if self.numel() != 1:
            raise RuntimeError(f"a tensor with {self.numel()} elements cannot be converted to one number")
        if self._layout.device or _native.observer():
            return self.numpy(force=True).item()
        return _native.to_numpy(self, self.dtype.numpy).item()

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise RuntimeError(f"the truth of a tensor with {self.numel()} elements is ambiguous; use any() or all()")
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __contains__(self, element: Any) -> bool:
        return bool((self == element).any())

    def __index__(self) -> int:
        if self.dtype.category > INTEGRAL or self.numel() != 1:
            raise TypeError("only an integer tensor of one element can be an index or a size")
        return int(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if self.ndim == 0 else object.__format__(self, specification)

    # History

    @property
    def grad_fn(self) -> Any:
        """The op that made this tensor, if it was recorded."""
        return _native.origin(self)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Calls `hook(gradient)` once this tensor's whole gradient is known. A result replaces the gradient."""
        if not self.requires_grad:
            raise RuntimeError("register_hook: the tensor does not require grad")
        return RemovableHandle(self._hooks, hook)

    def retain_grad(self) -> None:
        """Fills `.grad` although this is no leaf."""
        watched = weakref.ref(self)

        def keep(gradient: Tensor) -> None:
            if (tensor := watched()) is not None:
                tensor.grad = gradient.clone() if tensor.grad is None else tensor.grad + gradient

        if not self.requires_grad or not (self.is_leaf or self.__dict__.get("retains_grad")):
            self.register_hook(keep)
            self.retains_grad = True

    def detach_(self) -> Self:
        self._forget_history()
        return self

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], Any]) -> RemovableHandle:
        """Calls `hook(tensor)` once in each backward pass, as soon as `.grad` is final."""
        if not (self.requires_grad and self.is_leaf):
            raise RuntimeError("register_post_accumulate_grad_hook: the tensor must be a leaf that requires grad")
        return RemovableHandle(self._final_hooks, hook)


def _with_numpy_spellings(target: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a Python function take `axis` and `keepdims`, as the entry of every op does."""
    if not isinstance(target, FunctionType) or "dim" not in parameter_names(target):
        return target

    @functools.wraps(target)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if keywords and ("axis" in keywords or "keepdims" in keywords):
            renamed = {
                {"axis": "dim", "keepdims": "keepdim"}.get(name, name): value for name, value in keywords.items()
            }
            if len(renamed) < len(keywords):
                raise TypeError(f"{target.__name__}: got two values for one argument, under both of its names")
            keywords = renamed
        return target(*arguments, **keywords)

    return call


def method(target: F, name: str | None = None) -> F:
    """Offers a function as a method of Tensor."""
    METHODS[name or target.__name__] = target
    setattr(Tensor, name or target.__name__, _with_numpy_spellings(target))
    return target


def function(target: F, name: str | None = None) -> F:
    """Offers a function as `wy.name`."""
    FUNCTIONS[name or target.__name__] = _with_numpy_spellings(target)
    return target


def public(target: F, name: str | None = None) -> F:
    """Offers a function both ways."""
    return function(method(target, name), name)
