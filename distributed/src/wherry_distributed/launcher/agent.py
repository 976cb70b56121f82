"""Starts the ranks of one host, relays what they say, and leaves none of their processes behind.

Messages are lines of JSON. The first to come in describes the job; then [rank, "pmi", text] answers a rank, and
[None, "signal", number] goes to all. Going out are [rank, kind, content], of the kinds stdout, stderr, pmi,
cause and exit.
"""

from __future__ import annotations

import codecs
import ctypes
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from wherry._cores import available_cores

_DIE_WITH_PARENT, _ADOPT_ORPHANS = 1, 36  # options of prctl
_THREAD_SETTINGS = "WHERRY_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"
_prctl = ctypes.CDLL(None).prctl


def _children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(status.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(status.parent.name))
    return found


def _end_descendants() -> None:
    while children := _children():  # the children of those that end become ours
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


class Agent:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._ranks: dict[int, subprocess.Popen[bytes]] = {}
        self._sockets: dict[int, socket.socket] = {}
        self._unread = b""

    def _tell(self, rank: int, kind: str, content: Any) -> None:
        print(json.dumps([rank, kind, content]), flush=True)

    def _start(self, job: dict[str, Any]) -> None:
        threads = os.environ.get("WHERRY_THREADS") or str(max(available_cores() // job["neighbours"], 1))
        shared = dict.fromkeys(_THREAD_SETTINGS, threads) | {"PYTHONUNBUFFERED": "1"} | os.environ | job["environment"]
        for rank in job["ranks"]:
            (self._sockets[rank], pmi), (cause, report) = socket.socketpair(), os.pipe()
            self._ranks[rank] = child = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.rank", str(report), *job["program"]],
                env=shared | {"PMI_FD": str(pmi.fileno()), "PMI_RANK": str(rank)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(pmi.fileno(), report),
                preexec_fn=lambda: _prctl(_DIE_WITH_PARENT, signal.SIGKILL),
            )
            pmi.close()
            os.close(report)
            sources: Any = {"stdout": child.stdout, "stderr": child.stderr, "pmi": self._sockets[rank], "cause": cause}
            for kind, source in sources.items():
                decoder = codecs.getincrementaldecoder("utf-8")("replace")
                self._selector.register(source, selectors.EVENT_READ, (rank, kind, decoder))

    def _obey(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        for rank, kind, content in map(json.loads, lines):
            if kind == "start":
                self._start(content)
            elif kind == "signal":
                for child in self._ranks.values():
                    child.send_signal(content)
            else:
                with suppress(OSError):
                    self._sockets[rank].sendall(content.encode())

    def serve(self) -> None:
        self._selector.register(0, selectors.EVENT_READ)
        while True:
            ended = [rank for rank, child in self._ranks.items() if child.poll() is not None]
            for key, _ in self._selector.select(0 if ended else 0.02):  # a rank's last words go before its end
                data = b""
                with suppress(ConnectionError):
                    data = os.read(key.fd, 1 << 20)
                if key.data is None:
                    if not data:
                        return
                    self._obey(data)
                elif data:
                    self._tell(*key.data[:2], key.data[2].decode(data))  # type: ignore[call-arg]
                else:
                    self._selector.unregister(key.fd)
            for rank in ended:
                self._tell(rank, "exit", self._ranks.pop(rank).returncode)


if __name__ == "__main__":
    _prctl(_ADOPT_ORPHANS, 1)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # the launcher decides, and its end closes our input
    try:
        with suppress(BrokenPipeError):
            Agent().serve()
    finally:
        _end_descendants()
    os._exit(0)  # flushing to a launcher that is gone would only complain
