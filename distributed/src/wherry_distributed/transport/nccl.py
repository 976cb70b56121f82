"""GPU tensors through NCCL, on the current stream.

The hosts first agree on each call, which does not wait for a GPU.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import wherry as wy
from wherry import Tensor
from wherry._installation import command_for_extra
from wherry.errors import UserError

from .interface import Bounds, sizes_of

if TYPE_CHECKING:
    from .messages import Messages

# As nccl.h numbers them.
_BYTES = 1
_TYPES = {
    wy.int8: 0,
    wy.uint8: 1,
    wy.int32: 2,
    wy.int64: 4,
    wy.float16: 6,
    wy.float32: 7,
    wy.float64: 8,
    wy.bfloat16: 9,
}
_OPS = {"sum": 0, "product": 1, "max": 2, "min": 3, "mean": 4}
_LARGEST_BROADCAST = 1 << 30  # bytes, since CuPy may take this count as an int


@functools.cache
def _library() -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("nccl")
        from cupy.cuda import nccl

        nccl.get_version()
    except (ImportError, RuntimeError, AttributeError) as error:
        raise UserError(f"NCCL cannot be loaded ({error}); run {command_for_extra('distributed', 'cuda')}") from None
    return nccl


@contextmanager
def _fused() -> Iterator[None]:
    _library().groupStart()
    try:
        yield
    finally:
        _library().groupEnd()


def _address(tensor: Tensor, element: int) -> int:
    return tensor.data_ptr() + element * tensor.dtype.itemsize


def _stream() -> int:
    return wy.cuda.current_stream().cuda_stream


def _reduction(tensor: Tensor, op: str) -> tuple[int, int]:
    if tensor.dtype is wy.bool:
        return _BYTES, _OPS["max" if op in ("sum", "max") else "min"]
    return _TYPES[tensor.dtype], _OPS[op]


def _connect(size: int, identity: Any, rank: int) -> Any:
    import cupy

    try:
        with cupy.cuda.Device(wy.cuda.current_device()):
            return _library().NcclCommunicator(size, identity, rank)
    except _library().NcclError as error:
        raise UserError(
            f"NCCL could not connect {size} ranks ({error}). Each needs a GPU of its own, and this one sees "
            f"{wy.cuda.device_count()}; NCCL_DEBUG=WARN tells more"
        ) from None


class Nccl:
    def __init__(self, hosts: Messages | None) -> None:
        """Without `hosts` it is a group of one."""
        self._hosts = hosts
        self._rank: int = hosts.rank if hosts else 0
        self._size: int = hosts.size if hosts else 1
        self._everyone: Any = None
        self._links: dict[tuple[int, bool], Any] = {}  # by peer and direction, so that neither way blocks the other

    def close(self) -> None:
        wy.cuda.synchronize()
        for communicator in filter(None, [self._everyone, *self._links.values()]):
            communicator.abort()  # it is idle, and unlike destroy() this waits for no other rank

    def _begin(self, call: str) -> Any:
        if self._hosts:
            self._hosts.agree(call)
        if self._everyone is None:
            identity = None if self._rank else _library().get_unique_id()
            identity = self._hosts.gather_objects(call, identity)[0] if self._hosts else identity
            self._everyone = _connect(self._size, identity, self._rank)
        self._everyone.check_async_error()
        return self._everyone

    def all_reduce(self, call: str, tensor: Tensor, op: str) -> None:
        start = tensor.data_ptr()
        self._begin(call).allReduce(start, start, tensor.numel(), *_reduction(tensor, op), _stream())

    def reduce_parts(self, call: str, tensor: Tensor, bounds: Bounds, op: str) -> None:
        nccl, sizes, how = self._begin(call), sizes_of(bounds), _reduction(tensor, op)
        if len(set(sizes)) == 1:
            nccl.reduceScatter(tensor.data_ptr(), _address(tensor, bounds[self._rank]), sizes[0], *how, _stream())
            return
        with _fused():
            for root, size in enumerate(sizes):
                start = _address(tensor, bounds[root])
                nccl.reduce(start, start, size, *how, root, _stream())

    def gather_parts(self, call: str, tensor: Tensor, bounds: Bounds) -> None:
        nccl, sizes = self._begin(call), [size * tensor.dtype.itemsize for size in sizes_of(bounds)]
        if len(set(sizes)) == 1:
            nccl.allGather(_address(tensor, bounds[self._rank]), tensor.data_ptr(), sizes[0], _BYTES, _stream())
            return
        with _fused():
            for root, size in enumerate(sizes):
                for done in range(0, size, _LARGEST_BROADCAST):
                    start = _address(tensor, bounds[root]) + done
                    nccl.broadcast(start, start, min(size - done, _LARGEST_BROADCAST), _BYTES, root, _stream())

    def all_to_all(self, call: str, source: Tensor, sent: Bounds, target: Tensor, received: Bounds) -> None:
        nccl, width = self._begin(call), source.dtype.itemsize
        with _fused():
            for peer, (going, coming) in enumerate(zip(sizes_of(sent), sizes_of(received), strict=True)):
                nccl.send(_address(source, sent[peer]), going * width, _BYTES, peer, _stream())
                nccl.recv(_address(target, received[peer]), coming * width, _BYTES, peer, _stream())

    def send(self, what: str, tensor: Tensor, peer: int) -> None:
        assert self._hosts
        identity = None if (peer, True) in self._links else _library().get_unique_id()
        self._hosts.send_object(what, identity, peer)
        if identity:
            self._links[peer, True] = _connect(2, identity, 0)
        self._links[peer, True].send(tensor.data_ptr(), tensor.nbytes, _BYTES, 1, _stream())

    def receive(self, what: str, tensor: Tensor, peer: int) -> None:
        assert self._hosts
        if identity := self._hosts.receive_object(what, peer):
            self._links[peer, False] = _connect(2, identity, 1)
        self._links[peer, False].recv(tensor.data_ptr(), tensor.nbytes, _BYTES, 0, _stream())
