"""Deployments, and their endpoints."""

from __future__ import annotations

import hmac
from functools import partial
from typing import Annotated, Any

import anyio
import sqlalchemy as sql
from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from wherry.errors import UserError

from .. import access, accounts
from ..fields import Form, Id, Name
from ..quotas import require_room
from ..replicas import Wish
from ..tables import Deployment, User, Version
from .context import Caller, ItemView, Page, Paging, Platform, Reference, Server
from .gate import bearer
from .relay import PREDICTION, Relay

routes, endpoints = APIRouter(prefix="/deployments"), APIRouter(prefix="/endpoints")

Replicas = Annotated[int, Field(ge=0, le=1000, description="0 stops it.")]
Cpus = Annotated[int, Field(ge=1, le=1000, description="The threads of a replica. They are not reserved.")]
Gpus = Annotated[float, Field(ge=0, le=1, multiple_of=0.125, description="A replica's share of one GPU.")]


class DeploymentRequest(Form):
    name: Name | None = None
    version: Id
    replicas: Replicas = 1
    cpus: Cpus = 1
    gpus: Gpus = 0


class DeploymentChanges(Form):
    name: Name | None = None
    version: Id | None = None
    replicas: Replicas | None = None
    cpus: Cpus | None = None
    gpus: Gpus | None = None


class DeploymentView(ItemView):
    version: Reference
    task: str
    columns: dict[str, str]
    replicas: int
    cpus: int
    gpus: float
    status: str
    ready_replicas: int
    error: str | None
    requests: int = Field(description="Since the server started.")
    path: str


class Key(BaseModel):
    key: str


class NewDeployment(DeploymentView, Key):
    pass


def _view(server: Platform, deployment: Deployment, kind: type[DeploymentView] = DeploymentView, **more: Any) -> Any:
    pool, version = server.pools.of(deployment.id), deployment.version
    state = {"status": pool.status, "ready_replicas": pool.ready, "error": pool.error, "requests": pool.answered}
    return kind.of(
        deployment, task=version.task, columns=version.columns, path=f"/endpoints/{deployment.id}", **state, **more
    )


def _fall_back(server: Platform, id: str, failed: Wish, kept: Wish) -> None:
    """So that a restart too brings back the version that works."""
    with server.writing() as session:
        deployment, version = session.get(Deployment, id), session.scalar(sql.select(Version).filter_by(key=kept.key))
        if deployment and version and deployment.version.key == failed.key:
            deployment.version, deployment.cpus, deployment.gpus = version, kept.cpus, kept.gpus


def _apply(server: Platform, deployment: Deployment) -> None:
    wish = Wish(deployment.version.key, deployment.cpus, deployment.gpus)
    server.pools.deploy(deployment.id, wish, deployment.replicas, partial(_fall_back, server, deployment.id))


def stop(server: Platform, session: Session, *conditions: Any) -> None:
    for deployment in session.scalars(sql.select(Deployment).where(*conditions)):
        deployment.replicas = 0
        anyio.from_thread.run_sync(_apply, server, deployment)


def restore(server: Platform) -> None:
    with server.reading() as session:
        for deployment in session.scalars(sql.select(Deployment)):
            _apply(server, deployment)


def _change(server: Platform, session: Session, user: User, deployment: Deployment, asked: Form) -> None:
    """The pool changes within the transaction, so that changes reach it in their order."""
    changes = asked.model_dump(exclude_none=True)
    if "version" in changes or changes.get("replicas"):  # it may no longer be shared
        changes["version"] = access.seen_version(session, changes.get("version", deployment.version_id), user)
        if deployment.version and deployment.version.task != changes["version"].task:
            raise HTTPException(409, f"this endpoint's callers expect {deployment.version.task}; make a new deployment")
    replicas, cpus, gpus = (changes.get(name, getattr(deployment, name)) for name in ("replicas", "cpus", "gpus"))
    nodes = server.dispatcher.nodes
    if nodes and replicas and not any(cpus <= node.cpus and gpus <= node.gpus for node in nodes):
        raise UserError(f"no node has {cpus} CPUs{' and a GPU' * bool(gpus)}")
    more = {"replicas": replicas - deployment.replicas, "gpus": replicas * gpus - deployment.replicas * deployment.gpus}
    require_room(session, user, **more)
    for name, value in changes.items():
        setattr(deployment, name, value)
    deployment.name = deployment.name or deployment.version.model.name
    session.add(deployment)
    session.flush()
    anyio.from_thread.run_sync(_apply, server, deployment)


@routes.post("", status_code=201)
def create_deployment(server: Server, user: Caller, asked: DeploymentRequest) -> NewDeployment:
    """The key is shown this once."""
    key = accounts.new_secret()
    with server.writing() as session:
        deployment = Deployment(owner_id=user.id, key_digest=accounts.digest(key), replicas=0, gpus=0)
        _change(server, session, user, deployment, asked)
        return _view(server, deployment, NewDeployment, key=key)


@routes.get("")
def list_deployments(server: Server, user: Caller, paging: Paging) -> Page[DeploymentView]:
    with server.reading() as session:
        return paging.of(session, access.visible(Deployment, user), lambda deployment: _view(server, deployment))


@routes.get("/{id}")
def get_deployment(server: Server, user: Caller, id: Id) -> DeploymentView:
    with server.reading() as session:
        return _view(server, access.seen(session, Deployment, id, user))


@routes.patch("/{id}")
def change_deployment(server: Server, user: Caller, id: Id, changes: DeploymentChanges) -> DeploymentView:
    """The old replicas answer until new ones are ready, and if those cannot load, the change is undone."""
    with server.writing() as session:
        _change(server, session, user, deployment := access.owned(session, Deployment, id, user), changes)
        return _view(server, deployment)


@routes.delete("/{id}", status_code=204)
def delete_deployment(server: Server, user: Caller, id: Id) -> None:
    with server.writing() as session:
        access.delete(session, access.owned(session, Deployment, id, user))
    anyio.from_thread.run_sync(server.pools.remove, id)


@routes.post("/{id}/key")
def replace_key(server: Server, user: Caller, id: Id) -> Key:
    """The old key stops working."""
    key = accounts.new_secret()
    with server.writing() as session:
        access.owned(session, Deployment, id, user).key_digest = accounts.digest(key)
    return Key(key=key)


@routes.post("/{id}/predict", openapi_extra=PREDICTION)
async def try_deployment(server: Server, user: Caller, id: Id) -> Any:
    """With a user's credentials in place of the key."""
    await run_in_threadpool(get_deployment, server, user, id)
    return Relay(server.pools.of(id), "/predict")


def _relay(server: Platform, request: Request, id: str, path: str) -> Relay:
    with server.reading() as session:
        query = sql.select(Deployment.key_digest).where(Deployment.id == id).join(User).where(~User.disabled)
        stored = session.scalar(query) or ""
    if not hmac.compare_digest(stored, accounts.digest(bearer(request))):
        raise HTTPException(401, "send the deployment's key as 'Authorization: Bearer KEY'")
    return Relay(server.pools.of(id), path)


@endpoints.post("/{id}/predict", openapi_extra=PREDICTION)
def predict(server: Server, request: Request, id: str) -> Any:
    """The bearer token is the deployment's key."""
    return _relay(server, request, id, "/predict")


@endpoints.post("/{id}/v1/{route:path}")
def call_openai_route(server: Server, request: Request, id: str, route: str) -> Any:
    """chat/completions, completions or embeddings, as `wherry serve` answers them."""
    return _relay(server, request, id, f"/v1/{route}")


@endpoints.get("/{id}/v1/models")
def list_openai_models(server: Server, request: Request, id: str) -> Any:
    return _relay(server, request, id, "/v1/models")
