"""The launcher's way to an agent, on this host or through a remote shell."""

from __future__ import annotations

import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from wherry.errors import UserError

from .. import settings

AGENT = ["-m", f"{__package__}.agent"]


class Link(Protocol):
    def write(self, line: str) -> None: ...

    def read(self) -> str:
        """Waits for a line. It is empty once the agent is gone."""

    def close(self) -> None:
        """Ends the agent, and with it its ranks."""


@dataclass(frozen=True)
class Site:
    """Some ranks that one agent runs."""

    host: str
    count: int
    link: Link


class Pipe:
    def __init__(self, command: list[str] | None = None) -> None:
        # In a session of its own, the agent outlives a kill of the launcher's group for long enough to tidy up.
        self._process = subprocess.Popen(
            command or [sys.executable, *AGENT],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1, start_new_session=True,
        )  # fmt: skip
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    def write(self, line: str) -> None:
        with suppress(OSError, ValueError):
            self._input.write(line)

    def read(self) -> str:
        return self._output.readline()

    def close(self) -> None:
        with suppress(OSError):
            self._input.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()


def parse_hosts(text: str, ranks: int | None) -> dict[str, int]:
    """From `a:2,b:2`, or from `a,b` and the number of ranks."""
    entries = [entry.strip().partition(":")[::2] for entry in text.split(",")]
    if not all(host and not host.startswith("-") and (not count or count.isdecimal()) for host, count in entries):
        raise UserError(f"--hosts must be like a,b or a:4,b:4, got {text!r}")
    if len(dict(entries)) < len(entries):
        raise UserError(f"--hosts names a host twice: {text}")
    unsized = [host for host, count in entries if not count]
    left = ranks - sum(int(count or 0) for _, count in entries) if ranks else len(unsized)
    if left < len(unsized) or (left and not unsized):
        raise UserError(f"-n {ranks} does not fit --hosts {text}")
    shares = {host: (left + len(unsized) - 1 - place) // len(unsized) for place, host in enumerate(unsized)}
    if not (hosts := {host: size for host, count in entries if (size := int(count or shares[host]))}):
        raise UserError(f"--hosts {text} has no ranks")
    return hosts


def on_hosts(hosts: dict[str, int]) -> list[Site]:
    """Each must have this Python and this folder under the same paths."""
    remote = f"cd {shlex.quote(str(Path.cwd()))} && exec {shlex.join([sys.executable, *AGENT])}"
    return [
        Site(host, count, Pipe(None if host == "localhost" else [*settings.remote_shell(), host, remote]))
        for host, count in hosts.items()
    ]
