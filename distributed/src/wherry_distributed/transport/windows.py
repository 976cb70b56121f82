"""Collectives among the ranks of one host, through a shared window of MPI.

Each rank has two slots, and fills them in turn: it writes one, raises its flag, waits for all flags, and reads the
others' slots. No rank can be two meetings ahead of another, so a slot is never written while it is read. A flag holds
the call's digest, so checking that the ranks agree costs nothing. Tensors pass through in pieces that stay in cache.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from wherry import Tensor

from .interface import Bounds, even_bounds
from .messages import Array, Messages, array_of, combine, pieces
from .watch import Watch

_SLOT = 1 << 20  # bytes
_FLAGS = 128  # bytes before a rank's slots, so that no two ranks' flags share a cache line
_SMALL = 1 << 14  # bytes, up to which every rank adds up everything, to save a meeting
_SPINS = range(200)


@functools.lru_cache(4096)
def _digest(call: str) -> int:
    return zlib.crc32(call.encode())


class Windows(Messages):
    def __init__(self, comm: Any, ranks: Sequence[int], channel: Hashable, watch: Watch) -> None:
        super().__init__(comm, ranks, channel, watch)
        self._window = MPI.Win.Allocate_shared(_FLAGS + 2 * _SLOT, comm=comm)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        buffers: list[Any] = [self._window.Shared_query(rank)[0] for rank in range(self.size)]
        self._memory = [np.frombuffer(buffer, np.uint8) for buffer in buffers]
        self._memory[self.rank][:_FLAGS] = 0
        self._flags = [memory[:16].view(np.int64).data for memory in self._memory]
        self._fence, self._meetings = self._window.Sync, 0
        self._slots = functools.lru_cache(256)(self._views)
        self._fence()
        super().agree("the start of a group")

    def close(self) -> None:
        self._window.Unlock_all()
        self._window.Free()

    def _views(self, side: int, dtype: Any, length: int | None = None) -> list[Array]:
        start = _FLAGS + side * _SLOT
        return [memory[start : start + _SLOT].view(dtype)[:length] for memory in self._memory]

    def agree(self, call: str) -> None:
        side, self._meetings = self._meetings & 1, self._meetings + 1
        number = self._meetings & 0x7FFFFFFF
        flag = number << 32 | _digest(call)
        turn = self.watch.turns[self.channel] = self.watch.turns[self.channel] + 1
        self._fence()
        self._flags[self.rank][side] = flag
        for flags in self._flags:
            for _ in _SPINS:
                if flags[side] == flag:
                    break
            else:
                self.watch.until(
                    lambda: all(each[side] >> 32 == number for each in self._flags),
                    call,
                    self.ranks,
                    self.channel,
                    turn,
                )
                if flags[side] != flag:
                    self.refuse(call)
        self._fence()

    def all_reduce(self, call: str, tensor: Tensor, op: str) -> None:
        array = array_of(tensor)
        if array.nbytes <= _SMALL:
            slots = self._slots(self._meetings & 1, array.dtype, len(array))
            slots[self.rank][:] = array
            self.agree(call)
            return combine(slots, op, array)
        length = _SLOT // array.itemsize // self.size * self.size
        for start in range(0, len(array), length):
            piece = array[start : start + length]
            [parts] = pieces(piece, even_bounds(len(piece), self.size), length)
            self._reduce(call, parts, op)
            self._gather(call, parts)

    def _reduce(self, call: str, parts: list[Array], op: str) -> None:
        own = parts[self.rank]
        slots, room = self._slots(self._meetings & 1, own.dtype), _SLOT // own.itemsize // self.size
        for peer in self.peers:
            slots[self.rank][peer * room :][: len(parts[peer])] = parts[peer]
        self.agree(call)
        combine([own, *(slots[peer][self.rank * room :][: len(own)] for peer in self.peers)], op, own)

    def _gather(self, call: str, parts: list[Array]) -> None:
        own = parts[self.rank]
        slots = self._slots(self._meetings & 1, own.dtype)
        slots[self.rank][: len(own)] = own
        self.agree(call)
        for peer in self.peers:
            parts[peer][:] = slots[peer][: len(parts[peer])]

    def reduce_parts(self, call: str, tensor: Tensor, bounds: Bounds, op: str) -> None:
        array = array_of(tensor)
        for parts in pieces(array, bounds, _SLOT // array.itemsize // self.size):
            self._reduce(call, parts, op)

    def gather_parts(self, call: str, tensor: Tensor, bounds: Bounds) -> None:
        array = array_of(tensor)
        for parts in pieces(array, bounds, _SLOT // array.itemsize):
            self._gather(call, parts)
