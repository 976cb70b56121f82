"""What every request passes before its body is read, and the headers that every response gets.

Credentials are checked here and not by each route, so that no route can forget to.
"""

from __future__ import annotations

import hmac

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wherry_components.serving import Limits
from wherry_components.serving.guard import refusal

from .. import accounts
from .context import Platform

PREFIX = "/api/v1"
OPEN = {f"{PREFIX}/{name}" for name in ("health", "login", "setup")}
COOKIE = "wherry_session"

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def bearer(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def csrf_token(session_secret: str) -> str:
    return accounts.digest(f"csrf {session_secret}")


class Gate:
    def __init__(self, app: ASGIApp, platform: Platform) -> None:
        self._app, self._platform = app, platform

    def _admit(self, request: Request) -> None:
        token, changes = bearer(request), request.method not in ("GET", "HEAD")
        cookie = "" if token else request.cookies.get(COOKIE, "")
        if request.scope["path"] not in OPEN:
            with self._platform.reading() as session:
                credential = accounts.find(session, "token" if token else "session", token or cookie)
            if not credential:
                raise HTTPException(401, "log in, or send an API token as 'Authorization: Bearer TOKEN'")
            request.state.user, request.state.credential, request.state.cookie = credential.user, credential.id, cookie
            sent = request.headers.get("x-csrf-token", "").encode()
            if changes and cookie and not hmac.compare_digest(sent, csrf_token(cookie).encode()):
                raise HTTPException(403, "send the session's csrf_token as X-CSRF-Token")
        if changes and not token and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise HTTPException(403, "another site's page may not make this request")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        is_api, received = scope["path"].startswith(PREFIX), 0

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in (_HEADERS | {"Cache-Control": "no-store" if is_api else "no-cache"}).items():
                    headers.setdefault(name, value)
            await send(message)

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > Limits.body_bytes:
                raise HTTPException(413, f"a request may have at most {Limits.body_bytes:,} bytes")
            return message

        if is_api:
            try:
                await run_in_threadpool(self._admit, Request(scope))
            except HTTPException as error:
                return await refusal(error.status_code, error.detail)(scope, receive, send_with_headers)
        is_upload = scope["path"] == f"{PREFIX}/datasets"  # which has limits of its own
        await self._app(scope, receive if is_upload else receive_within_limit, send_with_headers)
