"""One run of the ranks, from their start until the last has ended."""

from __future__ import annotations

import json
import math
import queue
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .links import Site
from .pmi import Directory

_GRACE = 3.0  # seconds that the others get after a rank has failed
_GRACE_AFTER_SIGNAL = 60.0  # they may be saving
_ENDING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
# MPI and NCCL would listen on every interface, and authenticate nobody, even if all ranks are on one host.
_OFF_THE_NETWORK = {"UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo", "NCCL_SOCKET_IFNAME": "lo"}

PASSED_ON = *_ENDING, signal.SIGUSR1, signal.SIGUSR2


@dataclass
class Failure:
    rank: int
    status: int  # for the launcher to exit with
    how: str


class Attempt:
    def __init__(self, sites: Sequence[Site], logs: Path, timeout: float) -> None:
        self._sites, self._logs, self._timeout = sites, logs, timeout
        self._homes = [site for site in sites for _ in range(site.count)]  # of each rank
        self._running = set(range(len(self._homes)))
        hosts = [site.host for site in self._homes]
        self._directory = Directory([hosts.count(host) for host in dict.fromkeys(hosts)])
        self._events: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._unfinished: defaultdict[tuple[int, str], str] = defaultdict(str)  # lines
        self._causes: defaultdict[int, str] = defaultdict(str)
        self._deadline = self._meeting_deadline = math.inf
        self.failure: Failure | None = None
        self.lost_a_host = False
        self.ended_by: int | None = None  # a signal to the launcher

    def _send(self, site: Site, rank: int | None, kind: str, content: Any) -> None:
        site.link.write(json.dumps([rank, kind, content]) + "\n")

    def _listen(self, site: Site) -> None:
        while line := site.link.read():
            try:
                self._events.put(json.loads(line))
            except ValueError:  # such as a login script's greeting
                print(f"[{site.host}] {line}", end="", file=sys.stderr)
        for rank, home in enumerate(self._homes):
            if home is site:
                self._events.put([rank, "lost", None])

    def pass_on(self, number: int, frame: Any = None) -> None:
        self._events.put([None, "signal", number])

    def _signal(self, number: int) -> None:
        for site in self._sites:
            self._send(site, None, "signal", number)

    def _fail(self, rank: int, status: int, how: str) -> None:
        if not self.failure:
            self.failure = Failure(rank, status, how)
            self._deadline = time.monotonic() + (_GRACE_AFTER_SIGNAL if self.ended_by else _GRACE)
            if not self.ended_by:
                self._signal(signal.SIGTERM)

    def _line(self, rank: int, kind: str, line: str) -> None:
        if kind == "pmi":
            try:
                for each, reply in self._directory.answer(rank, line):
                    self._send(self._homes[each], each, "pmi", reply)
            except LookupError:
                self._fail(rank, 1, f"ended the job through MPI ({line})")
            return
        self._files[rank].write(line + "\n")
        if self.failure and self.failure.rank != rank and not self.ended_by and kind == "stderr":
            return  # what follows from the failure would bury its cause
        label = "" if (rank, kind) == (0, "stdout") else f"[rank {rank}] "  # so that results can be piped
        with suppress(BrokenPipeError):
            print(label + line, file=getattr(sys, kind), flush=True)

    def _handle(self, rank: int, kind: str, content: Any) -> None:
        if kind == "signal":
            self._signal(signal.SIGTERM if content == signal.SIGHUP else content)
            if content in _ENDING:
                self._deadline = min(self._deadline, time.monotonic() + _GRACE) if self.ended_by else self._deadline
                self.ended_by = content
        elif kind == "cause":
            self._files[rank].write(content)
            self._causes[rank] += content
            self._fail(rank, 1, "failed")
        elif kind in ("stdout", "stderr", "pmi"):
            *lines, self._unfinished[rank, kind] = (self._unfinished[rank, kind] + content).split("\n")
            for line in lines:
                self._line(rank, kind, line)
        elif rank in self._running:
            self._running.remove(rank)
            for stream in ("stdout", "stderr"):
                if rest := self._unfinished.pop((rank, stream), ""):
                    self._line(rank, stream, rest)
            if kind == "lost":
                self.lost_a_host = True
                self._fail(rank, 1, "was lost with its host")
            elif content < 0:
                name = next((known.name for known in signal.Signals if known == -content), f"signal {-content}")
                self._fail(rank, 128 - content, f"was killed by {name}" + " (out of memory?)" * (name == "SIGKILL"))
            elif content:
                self._fail(rank, content, f"exited with status {content}")
            elif rank in self._directory.joined - self._directory.left and self._running:
                self._fail(rank, 1, "exited without leaving the job")

    def _check_meeting(self) -> None:
        """MPI's start waits for every rank, and for ever."""
        joined = self._directory.joined
        if joined and (absent := set(range(len(self._homes))) - joined):
            self._meeting_deadline = min(self._meeting_deadline, time.monotonic() + self._timeout)
            if gone := absent - self._running:
                self._fail(min(gone), 1, "ended while the others were waiting for it in dist.init()")
            elif time.monotonic() > self._meeting_deadline:
                self._fail(min(absent), 1, f"did not reach dist.init() within {self._timeout:g} s of the others")

    def run(self, program: Sequence[str], environment: dict[str, str]) -> None:
        with ExitStack() as stack:
            for site in self._sites:
                stack.callback(site.link.close)
            self._files = [stack.enter_context(self._log(rank).open("a", 1, "utf-8")) for rank in sorted(self._running)]
            environment = environment | {"PMI_SIZE": str(len(self._homes))}
            if len({site.host for site in self._sites}) == 1:
                environment = _OFF_THE_NETWORK | environment
            for site in self._sites:
                ranks = [rank for rank, home in enumerate(self._homes) if home is site]
                neighbours = sum(home.host == site.host for home in self._homes)
                job = {"program": program, "environment": environment, "ranks": ranks, "neighbours": neighbours}
                self._send(site, None, "start", job)
                threading.Thread(target=self._listen, args=[site], daemon=True).start()
            while self._running and time.monotonic() < self._deadline:
                with suppress(queue.Empty):
                    self._handle(*self._events.get(timeout=0.1))
                self._check_meeting()
            self.lost_a_host |= bool(self._running)  # or so it seems, since they do not answer

    def _log(self, rank: int) -> Path:
        return self._logs / f"rank-{rank}.log"

    @property
    def cause(self) -> str:
        """The traceback or the last words of the rank that failed first."""
        return self._causes[self.failure.rank] if self.failure else ""

    def report(self) -> str:
        assert self.failure
        rank, host = self.failure.rank, self._homes[self.failure.rank].host
        place = "" if host == "localhost" else f" on {host}"
        return f"{self.cause}wherry launch: rank {rank}{place} {self.failure.how}; its log is {self._log(rank)}"

    @property
    def interrupted(self) -> bool:
        return bool(self.failure or self._running)
