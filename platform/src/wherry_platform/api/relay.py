"""Passes a request to a replica, and its answer back as it comes."""

from __future__ import annotations

from contextlib import aclosing
from typing import Any

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from wherry_components.serving.app import PredictRequest

from ..replicas import Pool

# For /openapi.json. The replica reads the body, and the server does not.
PREDICTION: dict[str, Any] = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": PredictRequest.model_json_schema()}}}
}


class Relay(Response):
    def __init__(self, pool: Pool, path: str) -> None:
        super().__init__()
        self._pool, self._path = pool, path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        async with aclosing(self._pool.answer(request.method, self._path, await request.body())) as messages:
            async for message in messages:
                await send(message)
                if message.get("more_body") and await request.is_disconnected():
                    break
