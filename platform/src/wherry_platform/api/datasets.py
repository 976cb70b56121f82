"""Uploads, and what has been found in them."""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from wherry.errors import UserError

from .. import access
from ..fields import Id, Name
from ..quotas import quota_of, require_room, stored_bytes
from ..submitting import require_unused
from ..tables import Dataset, User
from .context import Caller, Download, ItemView, Page, Paging, Platform, Renaming, Server, one_of_few

routes = APIRouter(prefix="/datasets")

_UPLOADS_AT_ONCE = 4  # of a user
_SECONDS_OF_SILENCE = 120
_BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class DatasetView(ItemView):
    filename: str
    bytes: int
    sha256: str
    status: str
    error: str | None
    kind: str | None
    rows: int | None
    columns: list[str]
    tasks: dict[str, dict[str, str]]


class Preview(BaseModel):
    columns: list[str]
    rows: list[list[str]] = []
    images: list[str] = []
    values: dict[str, dict[str, int]] = {}


async def _next_block(chunks: AsyncIterator[bytes]) -> bytearray:
    """Empty at the end."""
    block = bytearray()
    while len(block) < 1 << 20:
        with anyio.move_on_after(_SECONDS_OF_SILENCE) as silence:
            chunk = await anext(chunks, b"")
        if silence.cancelled_caught:
            raise HTTPException(408, f"nothing has arrived for {_SECONDS_OF_SILENCE} seconds")
        if not chunk:
            break
        block += chunk
    return block


def _receive(server: Platform, user: User, dataset: Dataset, request: Request) -> None:
    """The row comes first, so that a new server knows which files are those of broken uploads."""
    stated, checksum, size, chunks = (
        int(request.headers.get("content-length", 0)),
        hashlib.sha256(),
        0,
        request.stream(),
    )

    def require_within_limits(size: int) -> None:
        if size > server.settings.max_upload:
            raise HTTPException(413, f"an upload may have at most {server.settings.max_upload:,} bytes")
        if size > room:
            raise HTTPException(413, f"your quota has room for {max(room, 0):,} more bytes; delete something first")

    with server.writing() as session:
        room, dataset.bytes = quota_of(user).storage_bytes - stored_bytes(session, user), stated
        require_within_limits(stated)
        session.add(dataset)
    try:
        with server.storage.create(f"{dataset.key}/data") as file:
            while block := anyio.from_thread.run(_next_block, chunks):
                require_within_limits(size := size + len(block))
                checksum.update(block)
                file.write(block)
        if not size:
            raise UserError("the file is empty")
        with server.writing() as session:
            require_room(session, user, storage_bytes=size - stated)
            session.add(dataset)
            dataset.status, dataset.bytes, dataset.sha256 = "checking", size, checksum.hexdigest()
    except BaseException as error:
        server.storage.remove(dataset.key)
        with server.writing() as session:
            session.delete(session.get_one(Dataset, dataset.id))
        if isinstance(error, OSError):
            raise HTTPException(503, f"the storage cannot take the file: {error.strerror}") from error
        raise


@routes.post("", status_code=201, openapi_extra={"requestBody": {"required": True, "content": _BINARY}})
async def upload_dataset(
    server: Server,
    user: Caller,
    request: Request,
    filename: Annotated[Name, Query(description="Its ending tells the kind of file.")],
    name: Name | None = None,
) -> DatasetView:
    """The body is the file itself. It is safely stored when this answers, and is then checked."""
    if "/" in filename or filename in (".", "..") or len(filename.encode()) > 255:
        raise UserError("filename must be the name of a file, without its folder, in at most 255 bytes")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise UserError("send the file itself as the body and not in a form, as curl does with --data-binary")
    dataset = Dataset(name=name or filename, filename=filename, owner_id=user.id)
    with one_of_few(server, user, "uploads", _UPLOADS_AT_ONCE):
        await anyio.to_thread.run_sync(_receive, server, user, dataset, request, limiter=anyio.CapacityLimiter(1))
    server.dispatcher.examine(dataset)
    return await run_in_threadpool(get_dataset, server, user, dataset.id)


@routes.get("")
def list_datasets(server: Server, user: Caller, paging: Paging) -> Page[DatasetView]:
    with server.reading() as session:
        return paging.of(session, access.visible(Dataset, user), DatasetView.of)


@routes.get("/{id}")
def get_dataset(server: Server, user: Caller, id: Id) -> DatasetView:
    with server.reading() as session:
        return DatasetView.of(access.seen(session, Dataset, id, user))


@routes.patch("/{id}")
def rename_dataset(server: Server, user: Caller, id: Id, renaming: Renaming) -> DatasetView:
    with server.writing() as session:
        (dataset := access.owned(session, Dataset, id, user)).name = renaming.name
        return DatasetView.of(dataset)


@routes.delete("/{id}", status_code=204)
def delete_dataset(server: Server, user: Caller, id: Id) -> None:
    with server.writing() as session:
        require_unused(session, dataset := access.owned(session, Dataset, id, user))
        access.delete(session, dataset)
    server.storage.remove(dataset.key)


@routes.get("/{id}/preview")
def preview_dataset(server: Server, user: Caller, id: Id) -> Preview:
    with server.reading() as session:
        dataset = access.seen(session, Dataset, id, user)
        return Preview(columns=dataset.columns, **dataset.preview)


@routes.get("/{id}/download", response_class=Download, status_code=200)
def download_dataset(server: Server, user: Caller, id: Id) -> Any:
    with server.reading() as session:
        dataset = access.seen(session, Dataset, id, user)
    return Download.of(server.storage.blocks(f"{dataset.key}/data"), dataset.filename, dataset.bytes)
