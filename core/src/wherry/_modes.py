"""The dispatcher's keys, each switched on or off for the current thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, Self

from . import _native
from ._dtypes import bfloat16, device, float16
from ._dtypes import dtype as DType

is_grad_enabled = _native.is_grad_enabled


class _Mode:
    """A context manager and decorator that swaps one key in, and back out."""

    def __init__(self, swap: Callable[[Any], Any], value: Any) -> None:
        self._swap = swap
        self._value = value
        self._outer: list[Any] = []

    def __enter__(self) -> Self:
        self._outer.append(self._swap(self._value))
        return self

    def __exit__(self, *error: object) -> None:
        self._swap(self._outer.pop())

    def __call__(self, function: Callable[..., Any]) -> Any:
        swap, value = self._swap, self._value

        def inside(step: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
            outer = swap(value)
            try:
                return step(*arguments, **keywords)
            finally:
                swap(outer)

        def generate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
            generator, sent = function(*arguments, **keywords), None
            try:
                while True:
                    sent = yield inside(generator.send, sent)
            except StopIteration as stop:
                return stop.value
            finally:
                inside(generator.close)

        def call(*arguments: Any, **keywords: Any) -> Any:
            return inside(function, *arguments, **keywords)

        return functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call)


class _GradMode(_Mode):
    enabled = False

    def __new__(cls, function: Any = None, **options: Any) -> Any:
        return cls()(function) if callable(function) else super().__new__(cls)  # @no_grad, without parentheses

    def __init__(self) -> None:
        super().__init__(_native.swap_grad_mode, self.enabled)


class no_grad(_GradMode):
    """Records nothing for backward."""


class enable_grad(_GradMode):
    """Records for backward again, inside `no_grad`."""

    enabled = True


class inference_mode(_GradMode):
    """The same as `no_grad`, which costs no more here."""

    def __init__(self, mode: bool = True) -> None:
        self.enabled = not mode
        super().__init__()


class set_grad_enabled(_Mode):
    """Takes effect at once. As a context manager or decorator it also restores the mode."""

    def __init__(self, mode: bool) -> None:
        super().__init__(_native.swap_grad_mode, mode)
        self._before = self._swap(mode)

    def __enter__(self) -> Self:
        self._swap(self._before)
        return super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Any:
        self._swap(self._before)
        return super().__call__(function)


class autocast(_Mode):
    """Runs matrix products and attention in a 16-bit dtype, and losses in float32."""

    def __init__(self, device_type: str, dtype: DType | None = None, enabled: bool = True) -> None:
        on_gpu = device(device_type).type == "cuda"
        dtype = dtype or (float16 if on_gpu else bfloat16)
        if enabled and dtype not in (bfloat16, float16):
            raise ValueError(f"autocast: the dtype must be bfloat16 or float16, got {dtype}")

        def swap(own: DType | None) -> DType | None:
            dtypes = list(_native.autocast_dtype() or (None, None))
            outer, dtypes[on_gpu] = dtypes[on_gpu], own
            _native.swap_autocast((dtypes[0], dtypes[1]) if any(dtypes) else None)
            return outer

        super().__init__(swap, dtype if enabled else None)


def autocast_dtype(on_gpu: bool) -> DType | None:
    dtypes = _native.autocast_dtype()
    return dtypes and dtypes[on_gpu]


def is_autocast_enabled(device_type: str = "cpu") -> bool:
    return autocast_dtype(device(device_type).type == "cuda") is not None


class tracing(_Mode):
    """Hands each op to `tracer(op, arguments)`, which returns its result. Inside it, every key is off."""

    def __init__(self, tracer: Callable[..., Any] | None) -> None:
        super().__init__(_native.swap_tracer, tracer)
