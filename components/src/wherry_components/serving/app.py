"""The application, and the server that runs it."""

from __future__ import annotations

import asyncio
import gc
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

import wherry_suites
from wherry.errors import UserError

from . import openai
from .batching import Batcher
from .guard import Answer, Guard, Limits, is_loopback, refusal
from .model import Model

_SECONDS_TO_FINISH = 30


class PredictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    inputs: list[str | dict[str, Any]]


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):  # without the input, which may be large
        problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5])
        error = UserError("; ".join(problems))
    return refusal(400, str(error).encode(errors="replace").decode())


def create_app(predictor: wherry_suites.Predictor, *, key: str | None = None, limits: Limits | None = None) -> FastAPI:
    """An ASGI application. Without a key it answers only requests that are addressed to localhost."""
    limits, registry, name = limits or Limits(), CollectorRegistry(), Path(predictor.task.pretrained.name).name
    ProcessCollector(registry=registry)
    sizes = Histogram(
        "wherry_batch_rows", "Rows computed together", buckets=[2**n for n in range(9)], registry=registry
    )
    batcher = Batcher(sizes.observe)
    model = Model(predictor, batcher, limits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(batcher.close)

    # The pages of the interactive docs would load their scripts from another site.
    app = FastAPI(title=f"Wherry: {name}", lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, limits, key, registry)
    for kind in (UserError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)

    @app.post("/predict")
    async def predict(request: PredictRequest) -> Response:
        return Answer({"outputs": await model.predict(request.inputs)})

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    app.include_router(openai.routes(model, name))
    return app


def serve(
    model: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    key: str | None = None,
    limits: Limits | None = None,
    precision: str = "auto",
    device: str = "auto",
) -> None:
    """Runs until Ctrl-C or SIGTERM, and then answers the requests that it has taken."""
    if not (key or is_loopback(host)):
        raise UserError(f"others can reach {host}, so it needs a key; set WHERRY_API_KEY to a long random text")
    predictor = wherry_suites.load(model, precision=precision, device=device)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on {host} at port {port}: {error}; choose another --host or --port") from None
    with listener, suppress(KeyboardInterrupt):
        app = create_app(predictor, key=key or None, limits=limits)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"serving  {predictor.task.name} at {address}, on {predictor.task.hardware}", file=sys.stderr, flush=True)
        settings = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
        gc.freeze()  # or each full collection would walk all that has been imported
        uvicorn.Server(settings).run([listener])
