"""NVIDIA's driver and libraries, opened at run time.

Plans call them from C++ by address, so Python needs only the few functions that set those calls up.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from ..errors import UserError

_ERROR_TEXTS = {"nvrtc": "nvrtcGetErrorString", "cublasLt": "cublasLtGetStatusString", "cudnn": "cudnnGetErrorString"}
_OWNERS: dict[int, tuple[Library, str]] = {}  # of each function, by its address


class Unavailable(UserError, RuntimeError):
    """No GPU can be used. The message gives the cause and the cure."""


class CudaError(RuntimeError):
    """A call into the driver or a library failed."""


def not_installed(cause: str) -> Unavailable:
    from .._installation import command_for_extra

    return Unavailable(f"{cause}; run {command_for_extra('core', 'cuda')}")


def open_symbols(name: str) -> Callable[[str], int]:
    """From the name of a function in this library to its address."""
    if name == "cuda":
        try:
            opened = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise Unavailable(
                "no NVIDIA driver is installed (libcuda.so.1 was not found); install one, "
                "or in a container pass the GPU in with --gpus all"
            ) from None
    else:
        try:
            from cuda.pathfinder import load_nvidia_dynamic_lib

            opened = ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
        except (ImportError, RuntimeError):
            raise not_installed(f"GPU support is not installed ({name} was not found)") from None
    return lambda symbol: ctypes.cast(getattr(opened, symbol), ctypes.c_void_p).value or 0


class Library:
    """`library.function(...)` takes integers, bytes and ctypes pointers, and raises unless the status is 0."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._symbols = open_symbols(name)

    @functools.cache  # noqa: B019  (a library is never closed)
    def address(self, symbol: str) -> int:
        address = self._symbols(symbol)
        _OWNERS[address] = self, symbol
        return address

    def status(self, symbol: str, *arguments: Any) -> int:
        # No two threads may use a handle of cuDNN's at once. Plans use it under the GIL, so these calls keep that too.
        return _function(self.address(symbol), len(arguments), keeps_gil=self.name == "cudnn")(*arguments)

    def __getattr__(self, symbol: str) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            if status := self.status(symbol, *arguments):
                refuse(self.address(symbol), status)

        setattr(self, symbol, call)
        return call

    def get(self, symbol: str, *arguments: Any, type: Any = ctypes.c_uint64) -> Any:
        """Calls a function that writes its result through its first argument."""
        result = type()
        getattr(self, symbol)(ctypes.byref(result), *arguments)
        return result.value

    def make(self, owner: object, create: str, destroy: str, *arguments: Any) -> int:
        """A handle that lasts as long as `owner`."""
        handle: int = self.get(create, *arguments)
        weakref.finalize(owner, self.status, destroy, handle).atexit = False
        return handle

    def describe(self, status: int) -> str:
        if self.name == "cuda":
            text = ctypes.c_char_p()
            self.status("cuGetErrorString", status, ctypes.byref(text))
            return (text.value or b"unknown error").decode()
        return _function(self.address(_ERROR_TEXTS[self.name]), 1, ctypes.c_char_p)(status).decode()


library = functools.cache(Library)


@functools.cache
def _function(address: int, count: int, result: Any = ctypes.c_int, keeps_gil: bool = False) -> Any:
    return (ctypes.PYFUNCTYPE if keeps_gil else ctypes.CFUNCTYPE)(result, *[ctypes.c_void_p] * count)(address)


def refuse(address: int, status: int) -> NoReturn:
    owner, symbol = _OWNERS[address]
    hint = {
        3: "; a forked process cannot use its parent's GPU, so start it with 'spawn'",
        **dict.fromkeys((900, 901, 906), "; nothing may wait for the GPU, or read from it, while a graph is captured"),
    }.get(status if owner.name == "cuda" else 0, "")
    raise CudaError(f"{symbol}: {owner.describe(status)} ({status}){hint}")
