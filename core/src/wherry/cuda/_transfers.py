"""Copies between devices, and the pinned host memory that lets them overlap with other work."""

from __future__ import annotations

import ctypes
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np

from .. import _native
from .._native import Layout
from .._ops.copies import allocate, convert
from .._shapes import lies_as, like
from .._tensor import Tensor
from ._devices import gpu
from ._streams import Event, Stream, current_stream


class _PinnedBlock:
    def __init__(self, size: int) -> None:
        self.address = gpu().pin(size)
        self.copies: defaultdict[Stream, Event] = defaultdict(Event)  # the last one on each stream

    def is_idle(self) -> bool:
        return all(event.query() for event in self.copies.values())


_free_blocks: defaultdict[int, deque[_PinnedBlock]] = defaultdict(deque)  # by size, the longest free first


def pinned_like(layout: Layout) -> Tensor:
    """Pinning takes milliseconds, so blocks are used again once their copies are done."""
    layout = like(layout)
    size = 1 << max(layout.numel * layout.dtype.itemsize - 1, 255).bit_length()
    free = _free_blocks[size]
    block = free.popleft() if free and free[0].is_idle() else _PinnedBlock(size)
    memory: Any = (ctypes.c_char * size).from_address(block.address)
    weakref.finalize(memory, free.append, block).atexit = False
    strides = [stride * layout.dtype.itemsize for stride in layout.strides]
    tensor = _native.from_numpy(np.ndarray(layout.shape, layout.dtype.numpy, memory, 0, strides), layout.dtype.code)
    _native.keep_with_storage(tensor, block)
    return tensor


def _transfer(target: Tensor, source: Tensor, non_blocking: bool) -> None:
    """For dense tensors that lie alike."""
    if not target.numel():
        return
    here, other = (target, source) if target.is_cuda else (source, target)
    queue = current_stream(here._layout.device - 1)
    if other.is_cuda:
        queue.wait_stream(current_stream(other.device))
    queue.gpu.driver.cuMemcpyAsync(target.data_ptr(), source.data_ptr(), source.nbytes, queue.cuda_stream)
    if other.is_cuda:
        current_stream(other.device).wait_stream(queue)
    elif non_blocking and other.is_pinned():
        if not queue.gpu.memory.captures:
            _native.kept_with_storage(other).copies[queue].record(queue)
    elif other is target or not non_blocking:  # the driver has read memory that is not pinned before it returns
        queue.synchronize()


def moved(input: Tensor, device: int, non_blocking: bool) -> Tensor:
    layout = like(input._layout)
    if non_blocking and not device:
        target = pinned_like(layout)
    else:
        target = allocate(layout.shape, layout.dtype, layout.strides, device)
    _transfer(target, input if input._layout.dense else convert(input), non_blocking)
    return target


def copy_across(target: Tensor, source: Tensor, non_blocking: bool) -> Any:
    own, other = target._layout, source._layout
    if own.dense and own.shape == other.shape and own.dtype is other.dtype and lies_as(own, other):
        _transfer(target, source, non_blocking)
        return target
    return target.copy_(moved(source, own.device, non_blocking and target.is_cuda))
