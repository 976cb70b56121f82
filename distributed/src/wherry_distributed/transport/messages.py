"""CPU tensors and Python objects as MPI's messages.

MPI only moves bytes here and NumPy adds them up, so every dtype works and every rank gets the same bits. All calls are
non-blocking ones, since a blocking one spins on its core and cannot give up.
"""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from wherry import Tensor
from wherry._native import to_numpy

from ..errors import mismatch
from .interface import Bounds, even_bounds, sizes_of
from .watch import Watch

Array = NDArray[Any]

_UFUNCS: dict[str, Any] = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum, "product": np.multiply}
_LARGEST = 1 << 26  # bytes of a round, which bounds the scratch memory and keeps counts within 32 bits
_SMALL = 1 << 16  # bytes of all ranks together, for which latency matters more than traffic
_HEADER, _DATA = 1, 2


def array_of(tensor: Tensor) -> Array:
    return to_numpy(tensor, tensor.dtype.numpy).ravel("K")


@np.errstate(all="ignore")
def combine(terms: Sequence[Array], op: str, out: Array) -> None:
    """`out` may be one of the first two terms. 16-bit floats are rounded once, at the end."""
    ufunc = _UFUNCS[op]
    total = out if out.itemsize != 2 else np.empty(len(out), np.float32)
    ufunc(terms[0], terms[1], total, dtype=total.dtype)
    for term in terms[2:]:
        ufunc(total, term, total, dtype=total.dtype)
    if op == "mean":
        total *= 1 / len(terms)
    if total is not out:
        out[:] = total


def pieces(array: Array, bounds: Bounds, length: int) -> list[list[Array]]:
    """For each round, the next `length` elements of each rank's part. There is always a round."""
    parts = [array[start:end] for start, end in pairwise(bounds)]
    return [[part[at : at + length] for part in parts] for at in range(0, max(1, *map(len, parts)), length)]


class Messages:
    def __init__(self, comm: Any, ranks: Sequence[int], channel: Hashable, watch: Watch) -> None:
        self.comm, self.ranks, self.channel, self.watch = comm, ranks, channel, watch
        self.rank, self.size = comm.rank, comm.size
        self.peers = [(self.rank + step) % self.size for step in range(1, self.size)]

    def _complete(self, call: str, *requests: Any) -> None:
        turn = self.watch.turns[self.channel] = self.watch.turns[self.channel] + 1
        self.watch.until(lambda: MPI.Request.Testall(requests), call, self.ranks, self.channel, turn)

    def _gathered(self, call: str, own: Array) -> Array:
        everyone = np.empty((self.size, len(own)), own.dtype)
        self._complete(call, self.comm.Iallgather(own.view(np.uint8), everyone.view(np.uint8)))
        return everyone

    def _exchange(self, call: str, sent: Sequence[Array], received: Sequence[Array]) -> None:
        requests = [self.comm.Irecv(received[r].view(np.uint8), r, 0) for r in self.peers if len(received[r])]
        requests += [self.comm.Isend(sent[r].view(np.uint8), r, 0) for r in self.peers if len(sent[r])]
        self._complete(call, *requests)

    def _objects(self, call: str, value: Any) -> list[Any]:
        own = np.frombuffer(pickle.dumps(value), np.uint8)
        sizes = self._gathered(call, np.array([len(own)]))[:, 0].tolist()
        everyone = np.empty(sum(sizes), np.uint8)
        self._complete(call, self.comm.Iallgatherv(own, (everyone, sizes)))
        return [pickle.loads(part.data) for part in np.split(everyone, np.cumsum(sizes)[:-1])]

    def refuse(self, call: str) -> None:
        raise mismatch(dict(zip(self.ranks, self._objects(call, call), strict=True)))

    def agree(self, call: str) -> None:
        """A barrier that only ranks with the same call get through."""
        digests = self._gathered(call, np.array([zlib.crc32(call.encode())]))
        if (digests != digests[0]).any():
            self.refuse(call)

    def gather_objects(self, call: str, value: Any) -> list[Any]:
        self.agree(call)
        return self._objects(call, value)

    def all_reduce(self, call: str, tensor: Tensor, op: str) -> None:
        if tensor.nbytes * self.size <= _SMALL:
            self.agree(call)
            array = array_of(tensor)
            return combine(list(self._gathered(call, array)), op, array)
        bounds = even_bounds(tensor.numel(), self.size)
        self.reduce_parts(call, tensor, bounds, op)
        self.gather_parts(call, tensor, bounds)

    def reduce_parts(self, call: str, tensor: Tensor, bounds: Bounds, op: str) -> None:
        self.agree(call)
        array = array_of(tensor)
        for parts in pieces(array, bounds, _LARGEST // array.itemsize // self.size):
            own = parts[self.rank]
            arrived = list(np.empty((self.size, len(own)), own.dtype))
            self._exchange(call, parts, arrived)
            combine([own, *(arrived[peer] for peer in self.peers)], op, own)

    def gather_parts(self, call: str, tensor: Tensor, bounds: Bounds) -> None:
        self.agree(call)
        array, sizes = array_of(tensor), sizes_of(bounds)
        for parts in pieces(array, bounds, _LARGEST // array.itemsize):
            if len(array) in sizes:  # one rank has it all, and a tree spreads it sooner
                root = sizes.index(len(array))
                self._complete(call, self.comm.Ibcast(parts[root].view(np.uint8), root))
            else:
                self._exchange(call, [parts[self.rank]] * self.size, parts)

    def all_to_all(self, call: str, source: Tensor, sent: Bounds, target: Tensor, received: Bounds) -> None:
        self.agree(call)
        outgoing, incoming = np.split(array_of(source), sent[1:-1]), np.split(array_of(target), received[1:-1])
        incoming[self.rank][:] = outgoing[self.rank]
        self._exchange(call, outgoing, incoming)

    # Between two ranks

    def _turn(self, peer: int, sends: bool) -> tuple[Sequence[int], Hashable, int]:
        """Takes this rank's turn, and returns the peer's that matches it."""
        own = self.channel, self.rank, peer, sends
        turn = self.watch.turns[own] = self.watch.turns[own] + 1
        return [self.ranks[peer]], (self.channel, peer, self.rank, not sends), turn

    def send_object(self, what: str, value: Any, peer: int, data: Array | None = None) -> None:
        requests = [self.comm.isend((what, value), peer, _HEADER)]
        if data is not None:
            requests.append(self.comm.Isend(data.view(np.uint8), peer, _DATA))
        call = f"send({what}) to rank {self.ranks[peer]}"
        self.watch.until(lambda: MPI.Request.Testall(requests), call, *self._turn(peer, True))

    def receive_object(self, what: str, peer: int, data: Array | None = None) -> Any:
        call, turn = f"recv({what}) from rank {self.ranks[peer]}", self._turn(peer, False)
        self.watch.until(lambda: self.comm.iprobe(peer, _HEADER), call, *turn)
        sent, value = self.comm.recv(None, peer, _HEADER)
        if sent != what:
            raise mismatch({self.ranks[self.rank]: call, self.ranks[peer]: f"send({sent})"})
        if data is not None:
            self.watch.until(self.comm.Irecv(data.view(np.uint8), peer, _DATA).Test, call, *turn)
        return value

    def send(self, what: str, tensor: Tensor, peer: int) -> None:
        self.send_object(what, None, peer, array_of(tensor))

    def receive(self, what: str, tensor: Tensor, peer: int) -> None:
        self.receive_object(what, peer, array_of(tensor))
