"""Waiting for other ranks: without hogging a core, and never for ever.

Whatever ranks do together has a channel, and each rank counts the turns that it has taken on each. A rank that has
waited for a while asks the others for their counts and what they are doing; a thread of theirs answers. That tells a
deadlock, which is reported at once, from a rank that is slow, which is named when the timeout is over.
"""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from mpi4py import MPI

from .. import settings
from ..errors import StallError, mismatch, name_ranks
from ..work import Background

_QUESTION, _ANSWER = 1, 2
_FIRST_QUESTION = 1.0  # seconds; each later one comes after twice as long
_TIME_TO_ANSWER = 2.0


class Wait(NamedTuple):
    call: str
    ranks: Sequence[int]  # in the world
    channel: Hashable
    turn: int  # that they must have taken


class _Status(NamedTuple):
    turns: Counter[Hashable]
    blocked: Wait | None  # if nothing else on that rank can take a turn until this wait ends
    stack: str


class Watch:
    def __init__(self, comm: Any, background: Background) -> None:
        self._comm, self.rank, self.timeout = comm, comm.rank, settings.timeout()
        self.turns: Counter[Hashable] = Counter()
        self._background = background
        self.spins = False  # whether each rank has a core of its own
        self._main = threading.main_thread().ident
        self._blocked: Wait | None = None
        self._statuses: dict[int, _Status] = {}
        self._sending: list[Any] = []
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._answer, name="wherry-watch", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _status(self) -> _Status:
        blocked = self._blocked  # before the turns, which must be no older
        frames = traceback.extract_stack(sys._current_frames().get(self._main or 0), 12)
        own = [frame for frame in frames if "runpy" not in frame.filename]
        return _Status(self.turns.copy(), blocked, "".join(traceback.format_list(own)))

    def _answer(self) -> None:
        envelope, answers = MPI.Status(), list[Any]()
        while not self._closed.wait(0.25):
            answers = [request for request in answers if not request.Test()]
            while message := self._comm.improbe(status=envelope):
                peer, tag, content = envelope.source, envelope.tag, message.recv()
                if tag == _QUESTION:
                    answers.append(self._comm.isend(self._status(), peer, _ANSWER))
                else:
                    self._statuses[peer] = content

    def _ask(self, ranks: Sequence[int]) -> None:
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending += [self._comm.isend(None, peer, _QUESTION) for peer in ranks]

    def _absent(self, wait: Wait) -> list[int]:
        known = self._statuses
        return [
            r for r in wait.ranks if r != self.rank and (r not in known or known[r].turns[wait.channel] < wait.turn)
        ]

    def _refuse_deadlock(self, wait: Wait) -> None:
        """An old answer will do: a rank that waited for a turn which this one has not taken is waiting still."""
        calls = {}
        for peer in self._absent(wait):
            other = self._statuses[peer].blocked if peer in self._statuses else None
            if other and self.rank in other.ranks and self.turns[other.channel] < other.turn:
                calls[peer] = other.call
        if calls:
            calls = {peer: call + " in another group" * (call == wait.call) for peer, call in calls.items()}
            raise mismatch(calls | {self.rank: wait.call})

    def _stall(self, wait: Wait) -> StallError:
        absent = self._absent(wait) or [rank for rank in wait.ranks if rank != self.rank]
        lines = [f"{name_ranks(absent)} did not join rank {self.rank} in {wait.call} within {self.timeout:g} s"]
        for peer in absent[:4]:
            status = self._statuses.get(peer)
            lines.append(f"rank {peer} is at:\n{status.stack.rstrip()}" if status else f"rank {peer} does not answer")
        return StallError("\n".join([*lines, "If that takes so long by design, raise --timeout or WHERRY_TIMEOUT."]))

    def until(self, done: Callable[[], Any], call: str, ranks: Sequence[int], channel: Hashable, turn: int) -> None:
        start, is_main = time.monotonic(), threading.get_ident() == self._main
        # It spins and then sleeps. Yielding would give a shared core away for a whole time slice.
        has_core = self.spins and (is_main or self._background.is_awaited)
        eager = start + (3e-4 if has_core else 3e-5)
        while time.monotonic() < eager:
            if done():
                return

        wait, question, last = Wait(call, ranks, channel, turn), _FIRST_QUESTION, False
        try:
            while not done():
                waited = time.monotonic() - start
                time.sleep(min(waited / 16, 2e-3))
                if waited > self.timeout and not last:
                    self._statuses.clear()
                    question, last = 0, True
                if waited > question:
                    self._ask(self._absent(wait))
                    question = 2 * waited + _TIME_TO_ANSWER * last
                if waited > _FIRST_QUESTION and self._background.holds_up_all(is_main):
                    self._blocked = wait
                    self._refuse_deadlock(wait)
                if waited > self.timeout + _TIME_TO_ANSWER and not done():
                    raise self._stall(wait)
        finally:
            if self._blocked is wait:
                self._blocked = None
