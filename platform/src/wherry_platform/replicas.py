"""Keeps models running on Ray, and passes requests to them. All of it runs in the server's event loop."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray
from starlette.exceptions import HTTPException
from starlette.types import Message

from wherry_components.serving import Limits

from . import cluster
from .worker.replica import Replica

_logger = logging.getLogger(__name__)
_SECONDS_FOR_A_REPLICA = 120  # that a request waits
_SECONDS_TO_DRAIN = 300
_SECONDS_AFTER_FAILURE = 15
_TRIES = 3  # of a request whose replicas die under it
_TRIED_MODELS, _SECONDS_IDLE = 4, 300  # the versions that are loaded only to be tried


class Wish(NamedTuple):
    """What a replica is to be."""

    key: str  # of the model in the storage
    cpus: int = 1
    gpus: float = 0


@dataclass(eq=False)
class _Member:
    wish: Wish
    actor: Any = None
    life: asyncio.Task[None] | None = None
    is_ready: bool = False
    requests: int = 0  # that it is answering
    last_used: float = 0


class Pool:
    """The replicas of one deployment. An outdated one goes only when a new one is ready, and finishes its requests."""

    def __init__(self, storage: str, wish: Wish, fell_back: Callable[[Wish, Wish], None] | None = None) -> None:
        """`fell_back` is told, in a thread, of a wish that has failed and of the one that stays in its place."""
        self._fell_back = fell_back
        self._storage, self._wish, self._count = storage, wish, 0
        self._members: list[_Member] = []
        self._changed, self._draining = asyncio.Event(), set[asyncio.Task[None]]()
        self._retry: asyncio.TimerHandle | None = None
        self.error: str | None = None
        self.answered = self.pending = 0
        self.last_used = time.monotonic()

    @property
    def ready(self) -> int:
        return sum(member.is_ready for member in self._members)

    @property
    def status(self) -> str:
        if not self._count or self.error:
            return "failed" if self._count else "stopped"
        if any(member.wish != self._wish for member in self._members if member.is_ready):
            return "updating"
        return "ready" if self.ready >= self._count else "starting"

    def want(self, wish: Wish, count: int) -> None:
        self._wish, self._count, self.error = wish, count, None
        self._try_again()

    def _try_again(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._retry = None
        self._settle()

    def _settle(self) -> None:
        by_readiness = sorted(self._members, key=lambda member: not member.is_ready)
        current = [member for member in by_readiness if member.wish == self._wish][: self._count]
        gap = self._count - sum(member.is_ready for member in current)
        stopgaps = [member for member in self._members if member.wish != self._wish and member.is_ready][:gap]
        for member in set(self._members).difference(current, stopgaps):
            self._draining.add(task := asyncio.create_task(self._retire(member)))
            task.add_done_callback(self._draining.discard)
        self._members = current + stopgaps
        for _ in range(0 if self._retry else self._count - len(current)):
            self._members.append(member := _Member(self._wish))
            member.life = asyncio.create_task(self._live(member))
        self._changed.set()
        self._changed = asyncio.Event()

    async def _retire(self, member: _Member) -> None:
        deadline = time.monotonic() + _SECONDS_TO_DRAIN
        while member.requests and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        if member.life:
            member.life.cancel()

    async def _live(self, member: _Member) -> None:
        """A replica reserves no core: it is idle between requests, and would keep a job off its node for ever."""
        error = "a replica died while it was loading the model"
        try:
            kind = cluster.remote(Replica, num_cpus=0, num_gpus=member.wish.gpus, scheduling_strategy="SPREAD")
            member.actor = kind.remote()
            if not (error := await member.actor.load.remote(self._storage, *member.wish)):
                member.is_ready, self.error = True, None
                self._settle()
                await member.actor.live.remote()
        except (ray.exceptions.RayError, HTTPException) as cause:
            _logger.warning("a replica of %s has ended: %s", member.wish.key, cause)
        finally:
            if member.actor:
                ray.kill(member.actor)
        if member in self._members and error:
            self._fail(error)
        self._forget(member)

    def _fail(self, error: str) -> None:
        loop = asyncio.get_running_loop()
        old = next((member.wish for member in self._members if member.is_ready and member.wish != self._wish), None)
        if old and self._fell_back:
            loop.run_in_executor(None, self._fell_back, self._wish, old)
            self._wish, self.error = old, f"{error}; the change has been undone"
        else:
            self._retry, self.error = self._retry or loop.call_later(_SECONDS_AFTER_FAILURE, self._try_again), error

    def _forget(self, member: _Member) -> None:
        if member in self._members:
            self._members.remove(member)
            self._settle()

    async def _choose(self) -> _Member:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_FOR_A_REPLICA):
                while self._count and not self.ready and not self.error:
                    await self._changed.wait()
        if not self.ready:
            reason = self.error or ("no replica is ready yet" if self._count else "it has been stopped")
            raise HTTPException(503, f"the model cannot answer: {reason}")
        ready = (member for member in self._members if member.is_ready)
        return min(ready, key=lambda member: (member.requests, member.last_used))

    async def answer(self, method: str, path: str, body: bytes) -> AsyncGenerator[Message]:
        """Until some of the response has been passed on, another replica can take over from one that dies."""
        if self.pending >= Limits.queue * max(self.ready, 1):
            raise HTTPException(429, f"{self.pending} requests are already waiting; try again shortly")
        self.pending += 1
        try:
            for _ in range(_TRIES):
                member, has_begun = await self._choose(), False
                member.requests, member.last_used = member.requests + 1, time.monotonic()
                stream = member.actor.answer.remote(method, path, body)
                try:
                    async for part in stream:
                        for message in await part:
                            has_begun = True
                            yield message
                    self.answered += 1
                    return
                except ray.exceptions.RayError as error:
                    if has_begun or isinstance(error, ray.exceptions.RayTaskError):
                        raise
                    ray.kill(member.actor)
                    self._forget(member)
                except GeneratorExit:
                    ray.cancel(stream)
                    raise
                finally:
                    member.requests -= 1
            raise HTTPException(503, f"{_TRIES} replicas died while they were answering this request")
        finally:
            self.pending, self.last_used = self.pending - 1, time.monotonic()


class Pools:
    def __init__(self, storage: str) -> None:
        self._storage = storage
        self._deployed: dict[str, Pool] = {}
        self._tried: dict[str, Pool] = {}

    def deploy(self, id: str, wish: Wish, count: int, fell_back: Callable[[Wish, Wish], None]) -> None:
        self._deployed.setdefault(id, Pool(self._storage, wish, fell_back)).want(wish, count)

    def of(self, id: str) -> Pool:
        """That of a deployment which has just been deleted is stopped."""
        return self._deployed.get(id) or Pool(self._storage, Wish(""))

    def remove(self, id: str) -> None:
        if pool := self._deployed.pop(id, None):
            pool.want(Wish(""), 0)

    def _unload(self, key: str) -> None:
        self._tried.pop(key).want(Wish(key), 0)

    def _unload_idle(self) -> None:
        for key, pool in list(self._tried.items()):
            if not pool.pending and time.monotonic() - pool.last_used >= _SECONDS_IDLE:
                self._unload(key)
        if self._tried:
            asyncio.get_running_loop().call_later(_SECONDS_IDLE / 5, self._unload_idle)

    def to_try(self, key: str) -> Pool:
        """One replica on a CPU, for as long as it is being used."""
        if key not in self._tried:
            if not self._tried:
                asyncio.get_running_loop().call_later(_SECONDS_IDLE, self._unload_idle)
            if len(self._tried) >= _TRIED_MODELS:
                if not (idle := [key for key, pool in self._tried.items() if not pool.pending]):
                    raise HTTPException(429, "too many models are being tried; try again shortly")
                self._unload(min(idle, key=lambda key: self._tried[key].last_used))
            self._tried[key] = Pool(self._storage, Wish(key))
            self._tried[key].want(Wish(key), 1)
        return self._tried[key]
