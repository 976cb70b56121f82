"""What the routes share: the parts of the server, the caller, and the shape of a list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import quote

import sqlalchemy as sql
from fastapi import Depends, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, BeforeValidator, ConfigDict
from sqlalchemy.orm import Session

from ..database import Database
from ..dispatcher import Dispatcher
from ..fields import Form, Name
from ..replicas import Pools
from ..settings import Settings
from ..storage import Storage
from ..tables import User
from .logins import Logins

T = TypeVar("T")


class Platform:
    def __init__(self, settings: Settings, database: Database, storage: Storage) -> None:
        self.settings, self.storage = settings, storage
        self.reading, self.writing = database.reading, database.writing
        self.dispatcher, self.pools = Dispatcher(settings, database, storage), Pools(storage.url)
        self.logins = Logins()
        self.busy = Counter[tuple[str, str]]()  # each user's slow requests, by their kind


async def _platform(request: Request) -> Platform:
    return request.app.state.platform


async def _caller(request: Request) -> User:
    return request.state.user


Server = Annotated[Platform, Depends(_platform)]
Caller = Annotated[User, Depends(_caller)]


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    @classmethod
    def of(cls, row: Any, **more: Any) -> Any:
        return cls(**{name: getattr(row, name) for name in cls.model_fields if name not in more}, **more)


class Reference(View):
    id: str
    name: str


class ItemView(Reference):
    owner: Annotated[str, BeforeValidator(lambda owner: getattr(owner, "name", owner))]
    created_at: datetime


class Renaming(Form):
    name: Name


class Page(BaseModel, Generic[T]):
    items: list[T]
    total: int


@dataclass
class _Paging:
    limit: Annotated[int, Query(ge=1, le=200)] = 50
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0
    search: Annotated[str, Query(max_length=200, description="A part of the name.")] = ""

    def of(self, session: Session, query: Any, view: Callable[[Any], Any]) -> Any:
        """The newest first."""
        table = query.column_descriptions[0]["entity"]
        if self.search:
            query = query.where(table.name.icontains(self.search, autoescape=True))
        total = session.scalar(query.with_only_columns(sql.func.count(table.id)))
        # The ids are sorted alone, since a sort carries along every column that it is given.
        ids = query.with_only_columns(table.id).order_by(table.created_at.desc()).limit(self.limit).offset(self.offset)
        rows = session.scalars(sql.select(table).where(table.id.in_(ids)).order_by(table.created_at.desc())).all()
        return {"items": list(map(view, rows)), "total": total}


Paging = Annotated[_Paging, Depends()]


class Download(StreamingResponse):
    """Bytes that a browser saves, and never shows."""

    media_type = "application/octet-stream"

    @classmethod
    def of(cls, content: Iterable[bytes | str], filename: str, size: int | None = None) -> Download:
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}"}
        return cls(content, headers=headers | ({} if size is None else {"Content-Length": str(size)}))


@contextmanager
def one_of_few(server: Platform, user: User, kind: str, most: int) -> Iterator[None]:
    """For the event loop."""
    if server.busy[user.id, kind] >= most:
        raise HTTPException(429, f"you have {most} {kind} under way; wait for one to end")
    server.busy[user.id, kind] += 1
    try:
        yield
    finally:
        server.busy[user.id, kind] -= 1
