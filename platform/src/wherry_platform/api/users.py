"""What administrators do."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import sqlalchemy as sql
from fastapi import APIRouter, Depends, HTTPException
from sqlalchemy.orm import Session

from .. import accounts, recording
from ..fields import Form, Id, UserName
from ..quotas import Quota, quota_of, usage_of
from ..tables import ACTIVE, Deployment, Job, User
from . import deployments
from .context import Caller, Page, Paging, Reference, Server


async def _require_admin(user: Caller) -> None:
    if not user.is_admin:
        raise HTTPException(403, "only an administrator can do this")


routes = APIRouter(prefix="/users", dependencies=[Depends(_require_admin)])


class UserView(Reference):
    created_at: datetime
    is_admin: bool
    may_run_scripts: bool
    disabled: bool
    has_password: bool
    quota: Quota
    usage: Quota

    @classmethod
    def read(cls, session: Session, user: User, **more: Any) -> Any:
        facts = {"has_password": bool(user.password_hash), "quota": quota_of(user), "usage": usage_of(session, user)}
        return cls.of(user, **facts, **more)


class Invited(UserView):
    link: str


class Invitation(Form):
    name: UserName
    is_admin: bool = False
    may_run_scripts: bool = False


class UserChanges(Form):
    is_admin: bool | None = None
    may_run_scripts: bool | None = None
    disabled: bool | None = None
    quota: Quota = Quota()


def _user(session: Session, id: str) -> User:
    if not (user := session.get(User, id)):
        raise HTTPException(404, f"there is no user {id}")
    return user


@routes.get("")
def list_users(server: Server, paging: Paging) -> Page[UserView]:
    with server.reading() as session:
        return paging.of(session, sql.select(User), lambda user: UserView.read(session, user))


@routes.post("", status_code=201)
def invite_user(server: Server, invitation: Invitation) -> Invited:
    """The user chooses a password at the link, which works once."""
    with server.writing() as session:
        if session.scalar(sql.select(User).filter_by(name=invitation.name)):
            raise HTTPException(409, f"there is already a user {invitation.name}")
        session.add(user := User(**invitation.model_dump()))
        session.flush()
        return Invited.read(session, user, link=accounts.new_link(session, user))


@routes.patch("/{id}")
def change_user(server: Server, caller: Caller, id: Id, changes: UserChanges) -> UserView:
    """What the user may no longer run is stopped. Only the limits that are given change."""
    with server.writing() as session:
        user = _user(session, id)
        if user.id == caller.id and (changes.disabled or changes.is_admin is False):
            raise HTTPException(409, "another administrator must do that, so that one always remains")
        for name, value in changes.model_dump(exclude_none=True, exclude={"quota"}).items():
            setattr(user, name, value)
        user.quota = user.quota | changes.quota.model_dump(exclude_unset=True)
        for job in session.scalars(sql.select(Job).filter_by(owner_id=id).where(Job.status.in_(ACTIVE))):
            if user.disabled or (job.kind == "script" and not user.may_run_scripts):
                recording.stop(job)
        if user.disabled:
            deployments.stop(server, session, Deployment.owner_id == id)
        view = UserView.read(session, user)
    server.dispatcher.wake()
    return view


@routes.post("/{id}/reset")
def reset_user(server: Server, caller: Caller, id: Id) -> Invited:
    """Ends the user's password, sessions and tokens, and gives a link at which to choose a new password."""
    if id == caller.id:
        raise HTTPException(409, "that would lock you out; change your own password instead")
    with server.writing() as session:
        link = accounts.new_link(session, user := _user(session, id))
        return Invited.read(session, user, link=link)
