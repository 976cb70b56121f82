"""The registry."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sql
from fastapi import APIRouter, HTTPException
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from sqlalchemy.orm import Session

from .. import access
from ..fields import Id
from ..storage import Storage
from ..submitting import require_unused
from ..tables import Deployment, Model, User, Version
from .context import Caller, Download, ItemView, Page, Paging, Platform, Reference, Renaming, Server
from .relay import PREDICTION, Relay

routes = APIRouter()


class Origin(BaseModel):
    version: Reference
    kind: str
    job: Reference
    base: str | None
    inputs: dict[str, dict[str, str]]
    options: dict[str, Any]


class VersionView(ItemView):
    model: str
    number: int
    task: str
    kind: str
    job: str
    metrics: dict[str, float | None]
    bytes: int
    columns: dict[str, str]
    labels: list[str]
    lineage: list[Origin]


class ModelView(ItemView):
    versions: list[VersionView]


def _version_view(version: Version) -> Any:
    model, origin = version.model, version.lineage[-1]
    return VersionView.of(version, model=model.id, owner=model.owner, kind=origin["kind"], job=origin["job"]["id"])


def _view(model: Model) -> Any:
    return ModelView.of(model, versions=list(map(_version_view, model.versions)))


def _release(session: Session, version: Version) -> None:
    """Others' deployments of it go with it, once the end of its sharing has stopped them."""
    require_unused(session, version)
    for deployment in session.scalars(sql.select(Deployment).filter_by(version_id=version.id)):
        if deployment.replicas or deployment.owner_id == version.model.owner_id:
            raise HTTPException(409, f"a deployment of {deployment.owner.name}'s serves {version.name}")
        access.delete(session, deployment)


def _version(server: Platform, user: User, id: str) -> Version:
    with server.reading() as session:
        return access.seen_version(session, id, user)


class _Pieces(list[bytes]):
    """A file that is only written to."""

    def write(self, piece: bytes) -> int:
        self.append(bytes(piece))
        return len(piece)

    def flush(self) -> None:
        pass


def _zipped(storage: Storage, key: str) -> Iterator[bytes]:
    """Without compression, which gains little on weights."""
    pieces: Any = _Pieces()
    with zipfile.ZipFile(pieces, "w") as archive:
        for name in storage.sizes(key):
            with archive.open(name, "w", force_zip64=True) as entry:
                for block in storage.blocks(f"{key}/{name}"):
                    entry.write(block)
                    yield from pieces
                    pieces.clear()
    yield from pieces


@routes.get("/models")
def list_models(server: Server, user: Caller, paging: Paging) -> Page[ModelView]:
    with server.reading() as session:
        return paging.of(session, access.visible(Model, user), _view)


@routes.get("/models/{id}")
def get_model(server: Server, user: Caller, id: Id) -> ModelView:
    with server.reading() as session:
        return _view(access.seen(session, Model, id, user))


@routes.patch("/models/{id}")
def rename_model(server: Server, user: Caller, id: Id, renaming: Renaming) -> ModelView:
    with server.writing() as session:
        model = access.owned(session, Model, id, user)
        if session.scalar(sql.select(Model.id).filter_by(owner_id=user.id, name=renaming.name)) not in (None, id):
            raise HTTPException(409, f"you already have a model named {renaming.name}")
        model.name = renaming.name
        return _view(model)


@routes.delete("/models/{id}", status_code=204)
def delete_model(server: Server, user: Caller, id: Id) -> None:
    with server.writing() as session:
        for version in (model := access.owned(session, Model, id, user)).versions:
            _release(session, version)
        access.delete(session, model)
    server.storage.remove(*(version.key for version in model.versions))


@routes.get("/versions/{id}")
def get_version(server: Server, user: Caller, id: Id) -> VersionView:
    with server.reading() as session:
        return _version_view(access.seen_version(session, id, user))


@routes.delete("/versions/{id}", status_code=204)
def delete_version(server: Server, user: Caller, id: Id) -> None:
    """A model goes with its last version."""
    with server.writing() as session:
        version = access.seen_version(session, id, user)
        model = access.owned(session, Model, version.model_id, user)
        _release(session, version)
        access.delete(session, model) if len(model.versions) == 1 else session.delete(version)
    server.storage.remove(version.key)


@routes.get("/versions/{id}/download", response_class=Download, status_code=200)
def download_version(server: Server, user: Caller, id: Id) -> Any:
    """A zip file of the model's folder."""
    version = _version(server, user, id)
    return Download.of(_zipped(server.storage, version.key), f"{version.name}.zip")


@routes.post("/versions/{id}/predict", openapi_extra=PREDICTION)
async def try_version(server: Server, user: Caller, id: Id) -> Any:
    """Without a deployment. The first request loads the model."""
    return Relay(server.pools.to_try((await run_in_threadpool(_version, server, user, id)).key), "/predict")
