"""The actor that holds a model, with the application of `wherry serve` around it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from typing import Any

from starlette.types import Message

import wherry as wy
import wherry_suites
from wherry.errors import UserError
from wherry_components.serving import create_app

from ..storage import Storage
from .scratch import Scratch


class Replica:
    async def load(self, storage: str, key: str, cpus: int, gpus: float) -> str | None:
        """What went wrong, if anything did."""
        self._scratch = Scratch()
        wy.set_num_threads(cpus)
        os.environ["WHERRY_THREADS"] = str(cpus)
        try:
            folder = Storage(storage).get(key, self._scratch.path / "model")
            self._app = create_app(wherry_suites.load(folder, device="cuda" if gpus else "cpu"))
        except (UserError, OSError, MemoryError) as error:
            return self._scratch.hidden_in(str(error))
        return None

    async def live(self) -> None:
        """Never returns, so its caller learns at once when this process dies."""
        await asyncio.Event().wait()

    async def answer(self, method: str, path: str, body: bytes) -> AsyncIterator[list[Message]]:
        """The response as ASGI's messages, of which the first comes together with some of the body."""
        headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
        scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": headers}
        incoming, outgoing = asyncio.Queue[Message](), asyncio.Queue[Any]()
        incoming.put_nowait({"type": "http.request", "body": body})
        answering = asyncio.create_task(self._app(scope, incoming.get, outgoing.put))
        answering.add_done_callback(lambda _: outgoing.put_nowait(None))
        try:
            held = []
            while message := await outgoing.get():
                held.append(message)
                if message["type"] == "http.response.body":
                    yield held
                    held = []
        finally:
            answering.cancel()
