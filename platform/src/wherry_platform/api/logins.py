"""How often a password may be guessed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter
from starlette.exceptions import HTTPException
from starlette.requests import Request

_MINUTES = 5
_FOR_A_PAIR, _FOR_EITHER = RateLimitItemPerMinute(10, _MINUTES), RateLimitItemPerMinute(100, _MINUTES)


class Logins:
    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())

    @contextmanager
    def attempt(self, request: Request, name: str) -> Iterator[None]:
        """It is counted before it is judged, so that many at once gain nothing. The wider limits count failures."""
        address, limiter = request.client.host if request.client else "", self._limiter
        wider = ("from", address), ("as", name)
        if not (limiter.hit(_FOR_A_PAIR, address, name) and all(limiter.test(_FOR_EITHER, *key) for key in wider)):
            raise HTTPException(429, f"too many attempts; try again in {_MINUTES} minutes", {"Retry-After": "300"})
        try:
            yield
        except HTTPException:
            for key in wider:
                limiter.hit(_FOR_EITHER, *key)
            raise
        limiter.clear(_FOR_A_PAIR, address, name)
