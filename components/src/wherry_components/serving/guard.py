"""What a request must pass before its body is read, so that refusing one costs no memory."""

from __future__ import annotations

import hmac
import ipaddress
import time
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from pydantic_core import to_json
from starlette.datastructures import URL, Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wherry.errors import UserError


@dataclass(frozen=True)
class Limits:
    queue: int = 128  # requests that are waiting or running
    rows: int = 256  # in a request
    body_bytes: int = 4 << 20
    new_tokens: int = 1024  # for a prompt

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise UserError(f"the limit on {name.replace('_', ' ')} must be positive, got {value}")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Answer(JSONResponse):
    """Python's own encoder takes longer over an embedding than all the rest of a request's handling."""

    def render(self, content: Any) -> bytes:
        return to_json(content, inf_nan_mode="null")


def refusal(status: int, message: str) -> JSONResponse:
    """In the form that OpenAI's clients show."""
    headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(status)
    return JSONResponse({"error": {"message": message}}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, limits: Limits, key: str | None, registry: CollectorRegistry) -> None:
        self._app, self._limits, self._key, self._admitted = app, limits, key, 0
        self._answers = Counter("wherry_requests", "Requests to the model", ["status"], registry=registry)
        self._seconds = Histogram("wherry_request_seconds", "The time of each admitted request", registry=registry)
        Gauge("wherry_queue", "Requests that are waiting or running", registry=registry).set_function(
            lambda: self._admitted
        )

    def _objection(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self._key is None:
            # Or a web page could reach this server under a name of its own that resolves here.
            if not is_loopback(URL(scope=scope).hostname or ""):
                return refusal(403, "without a key this server answers only to localhost")
        elif not hmac.compare_digest(
            headers.get("authorization", "").encode("latin-1"), f"Bearer {self._key}".encode()
        ):
            return refusal(401, "send the server's key as 'Authorization: Bearer KEY'")
        if scope["method"] == "POST" and self._admitted >= self._limits.queue:
            return refusal(429, f"{self._admitted} requests are already waiting; try again shortly")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] == "/health":
            return await self._app(scope, receive, send)
        if objection := self._objection(scope):
            self._answers.labels(objection.status_code).inc()
            return await objection(scope, receive, send)
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > self._limits.body_bytes:
                raise HTTPException(413, f"a request may have at most {self._limits.body_bytes:,} bytes")
            return message

        async def send_and_count(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._answers.labels(message["status"]).inc()
            await send(message)

        self._admitted, start = self._admitted + 1, time.perf_counter()
        try:
            await self._app(scope, receive_within_limit, send_and_count)
        finally:
            self._admitted -= 1
            self._seconds.observe(time.perf_counter() - start)
