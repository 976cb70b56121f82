"""The application: the API, the deployments' endpoints, and the pages."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from wherry import __version__
from wherry.errors import UserError
from wherry_components.serving.guard import refusal

from . import catalogue, datasets, deployments, jobs, models, sessions, sharing, sweeps, users
from .context import Platform
from .gate import PREFIX, Gate


class Problem(BaseModel):
    message: str


class Refusal(BaseModel):
    error: Problem


async def _refuse(request: Request, error: Exception) -> Response:
    status, message = 422, str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError | ValidationError):
        places = ((".".join(map(str, each["loc"])).removeprefix("body."), each["msg"]) for each in error.errors()[:5])
        message = "; ".join(f"{place[:200]}: {problem[:300]}" for place, problem in places)
    response = refusal(status, message.encode(errors="replace").decode())
    response.headers.update(getattr(error, "headers", None) or {})
    return response


async def _fail(request: Request, error: Exception) -> Response:
    return refusal(500, "the server has failed; its log says why")


def create_app(platform: Platform) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        deployments.restore(platform)
        yield

    refusals: Any = {"4XX": {"model": Refusal}, 503: {"model": Refusal}}
    app = FastAPI(
        title="Wherry platform",
        version=__version__,
        lifespan=lifespan,
        responses=refusals,
        docs_url=None,  # its page would load scripts from another site
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.platform = platform
    app.add_middleware(Gate, platform)
    for kind in (UserError, HTTPException, RequestValidationError, ValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(Exception, _fail)

    described = [Depends(HTTPBearer(auto_error=False))]  # for /openapi.json; the gate does the checking
    app.include_router(sessions.open_routes, prefix=PREFIX)
    for part in (sessions, users, catalogue, datasets, jobs, sweeps, models, deployments, sharing):
        app.include_router(part.routes, prefix=PREFIX, dependencies=described, tags=[part.__name__.split(".")[-1]])
    app.include_router(deployments.endpoints, dependencies=described, tags=["endpoints"])
    app.mount("/", StaticFiles(directory=Path(__file__).parents[1] / "web", html=True))
    return app
