"""One thread runs the model. What arrives while it is busy makes its next batch, so a lone request never waits."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

_ROWS_AT_ONCE = 256
_END = object()


@dataclass(eq=False)
class Ticket:
    """One request. Those of the same `run` and `kind` may be computed together."""

    run: Callable[[Sequence[Ticket]], None]  # sends each its results, or raises before it has sent any
    kind: Hashable
    rows: Sequence[Any]
    abandoned: bool = False  # by its client
    started: bool = False  # whether it has been sent anything
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    _results: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)

    def send(self, result: Any) -> None:
        self.started = True
        self._loop.call_soon_threadsafe(self._results.put_nowait, result)


class Batcher:
    def __init__(self, observe: Callable[[int], None]) -> None:
        """`observe` is told the rows of each batch."""
        self._observe, self._waiting, self._changed = observe, deque[Ticket](), threading.Condition()
        self._closing = False
        self._thread = threading.Thread(target=self._work, name="wherry-model", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()

    async def results(self, ticket: Ticket) -> AsyncIterator[Any]:
        with self._changed:
            self._waiting.append(ticket)
            self._changed.notify()
        try:
            while (result := await ticket._results.get()) is not _END:
                if isinstance(result, Exception):
                    raise result
                yield result
        finally:
            ticket.abandoned = True

    def _next_batch(self) -> list[Ticket]:
        """The oldest ticket, and those like it. Empty once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            batch, room = list[Ticket](), _ROWS_AT_ONCE
            for ticket in list(self._waiting):
                if not batch or (
                    (ticket.run, ticket.kind) == (batch[0].run, batch[0].kind) and len(ticket.rows) <= room
                ):
                    batch.append(ticket)
                    self._waiting.remove(ticket)
                    room -= len(ticket.rows)
            return batch

    def _work(self) -> None:
        while batch := self._next_batch():
            if wanted := [ticket for ticket in batch if not ticket.abandoned]:
                self._observe(sum(len(ticket.rows) for ticket in wanted))
                self._run(wanted)

    def _run(self, batch: list[Ticket]) -> None:
        outcome = _END
        try:
            batch[0].run(batch)
        except Exception as error:
            if len(batch) > 1 and not any(ticket.started for ticket in batch):  # so that a bad request fails alone
                self._run(batch[: len(batch) // 2])
                return self._run(batch[len(batch) // 2 :])
            outcome = error
        for ticket in batch:
            ticket.send(outcome)
