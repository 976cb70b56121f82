"""Max pooling and resampling."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

from ..._dtypes import compute_dtype
from .._devices import Gpu
from .._program import Buffer, Program, blocks, lowers, type_name
from .elementwise import THREADS


def _by_pixels(program: Program, name: str, written: Buffer, *arguments: Any) -> None:
    channels, width = written.layout.shape[1], 16 // written.dtype.itemsize
    threads = written.layout.numel // channels * blocks(channels, width)
    kernel = f"{name}<{written.type}, {type_name(compute_dtype(written.dtype))}, {width}>"
    program.launch("pooling", kernel, blocks(threads, THREADS), THREADS, *arguments, *program.operands)


@lowers("max_pool")
def _(program: Program, settings: Sequence[Any]) -> None:
    _by_pixels(program, "max_pool", program.operands[1], settings)


@lowers("max_pool_backward")
def _(program: Program, settings: Sequence[Any]) -> None:
    _by_pixels(program, "max_pool_backward", program.operands[2], settings)


@functools.cache
def _table(gpu: Gpu, words: tuple[int, ...]) -> int:
    """Its address on the GPU. It is never freed, since a captured graph may read it."""
    cuda, content = gpu.driver, (ctypes.c_int64 * len(words))(*words)
    address: int = cuda.get("cuMemAlloc_v2", ctypes.sizeof(content))
    cuda.cuMemcpyAsync(address, content, ctypes.sizeof(content), 0)
    cuda.cuStreamSynchronize(0)
    return address


@lowers("resample")
def _(program: Program, settings: Sequence[Any]) -> None:
    images, channels, *sizes = program.operands[0].layout.shape
    axes, at = [], 0
    for size in sizes:
        outputs = settings[at]
        end = at + 2 + outputs + 2 * settings[at + 1 + outputs]
        axes.append((size, outputs, _table(program.gpu, tuple(settings[at + 1 : end]))))
        at = end
    _by_pixels(program, "resample", program.operands[1], *axes, images, channels)
