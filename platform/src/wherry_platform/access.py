"""Who may see what. To others, an item does not exist."""

from __future__ import annotations

from typing import TypeVar

import sqlalchemy as sql
from sqlalchemy.orm import Session
from starlette.exceptions import HTTPException

from .tables import Dataset, Item, Job, Model, Share, User, Version

T = TypeVar("T", bound=Item)


def visible(table: type[T], user: User) -> sql.Select[T]:
    shared = sql.select(Share.item_id).filter_by(user_id=user.id)
    allowed = (table.owner_id == user.id) | table.id.in_(shared)
    if table is Job:
        allowed |= Job.sweep_id.in_(shared)
    if table is Dataset:
        allowed &= Dataset.status != "uploading"
    return sql.select(table).where(allowed)


def seen(session: Session, table: type[T], id: str, user: User) -> T:
    item = session.scalar(visible(table, user).where(table.id == id))
    if item is None:
        raise HTTPException(404, f"there is no {table.__name__.lower()} {id}")
    return item


def owned(session: Session, table: type[T], id: str, user: User) -> T:
    item = seen(session, table, id, user)
    if item.owner_id != user.id:
        raise HTTPException(403, f"only {item.owner.name} can change this {table.__name__.lower()}")
    return item


def seen_version(session: Session, id: str, user: User) -> Version:
    version = session.get(Version, id)
    if not (version and session.scalar(visible(Model, user).where(Model.id == version.model_id))):
        raise HTTPException(404, f"there is no version {id}")
    return version


def delete(session: Session, item: Item) -> None:
    session.execute(sql.delete(Share).filter_by(item_id=item.id))
    session.delete(item)
