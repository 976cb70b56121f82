"""Logging in, and one's own password and API tokens."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Annotated, Any

import sqlalchemy as sql
from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from wherry.errors import UserError

from .. import accounts
from ..fields import Form, Id, Name, UserName
from ..tables import Credential, User
from .context import Caller, Page, Paging, Reference, Server
from .gate import COOKIE, csrf_token
from .users import UserView

open_routes, routes = APIRouter(tags=["sessions"]), APIRouter()

NewPassword = Annotated[str, Field(min_length=10)]


class Health(BaseModel):
    status: str
    needs_setup: bool


class Me(UserView):
    csrf_token: str | None


class Setup(Form):
    token: str
    name: UserName | None = Field(None, description="Of the first administrator.")
    password: NewPassword


class Login(Form):
    name: str
    password: str


class PasswordChange(Form):
    old: str
    new: NewPassword


class TokenRequest(Form):
    name: Name
    days: int | None = Field(None, ge=1, le=3650, description="Without it, it lasts until it is revoked.")


class TokenView(Reference):
    created_at: datetime
    expires_at: datetime | None


class NewToken(TokenView):
    token: str


def _begin(session: Session, user: User, request: Request, response: Response) -> Any:
    _, secret = accounts.issue(session, "session", user, accounts.SESSION_LIFE)
    seconds, is_secure = int(accounts.SESSION_LIFE.total_seconds()), request.url.scheme == "https"
    response.set_cookie(COOKIE, secret, seconds, secure=is_secure, httponly=True, samesite="strict")
    return Me.read(session, user, csrf_token=csrf_token(secret))


@open_routes.get("/health")
def health(server: Server) -> Health:
    with server.reading() as session:
        return Health(status="ok", needs_setup=accounts.needs_setup(session))


@open_routes.post("/setup")
def set_up(server: Server, setup: Setup, request: Request, response: Response) -> Me:
    """Uses up a one-time link: that which the first start prints, or an invitation."""
    with server.logins.attempt(request, ""):
        password_hash = accounts.hash_password(setup.password)
        with server.writing() as session:
            if not (link := accounts.find(session, "link", setup.token)):
                raise HTTPException(401, "this link has been used or has expired; ask an administrator for another")
            if not (link.user or setup.name):
                raise UserError("choose a name")
            user = link.user or User(name=setup.name, is_admin=True)
            user.password_hash = password_hash
            session.add(user)
            session.delete(link)
            session.flush()
            return _begin(session, user, request, response)


@open_routes.post("/login")
def log_in(server: Server, login: Login, request: Request, response: Response) -> Me:
    """Sets a cookie. A request that changes something must then also send `csrf_token` as X-CSRF-Token."""
    name = login.name.strip().lower()
    with server.logins.attempt(request, name):
        with server.reading() as session:
            user = session.scalar(sql.select(User).filter_by(name=name, disabled=False))
        if accounts.is_password(user, login.password) and user:
            with server.writing() as session:
                if session.get_one(User, user.id).password_hash == user.password_hash:  # or it has just been reset
                    return _begin(session, user, request, response)
        raise HTTPException(401, "the name or the password is wrong")


@routes.post("/logout", status_code=204)
def log_out(server: Server, request: Request, response: Response) -> None:
    with server.writing() as session:
        session.execute(sql.delete(Credential).filter_by(id=request.state.credential, kind="session"))
    response.delete_cookie(COOKIE)


@routes.get("/me")
def me(server: Server, user: Caller, request: Request) -> Me:
    with server.reading() as session:
        return Me.read(session, user, csrf_token=csrf_token(request.state.cookie) if request.state.cookie else None)


@routes.post("/me/password", status_code=204)
def change_password(server: Server, user: Caller, change: PasswordChange, request: Request) -> None:
    """Ends every other session."""
    with server.logins.attempt(request, user.name):
        if not accounts.is_password(user, change.old):
            raise HTTPException(403, "the old password is wrong")
    password_hash = accounts.hash_password(change.new)
    with server.writing() as session:
        session.get_one(User, user.id).password_hash = password_hash
        sessions = sql.delete(Credential).filter_by(user_id=user.id, kind="session")
        session.execute(sessions.where(Credential.id != request.state.credential))


@routes.get("/tokens")
def list_tokens(server: Server, user: Caller, paging: Paging) -> Page[TokenView]:
    with server.reading() as session:
        return paging.of(session, sql.select(Credential).filter_by(user_id=user.id, kind="token"), TokenView.of)


@routes.post("/tokens", status_code=201)
def create_token(server: Server, user: Caller, asked: TokenRequest) -> NewToken:
    """The token is shown this once."""
    with server.writing() as session:
        life = timedelta(asked.days) if asked.days else None
        credential, secret = accounts.issue(session, "token", user, life, asked.name)
        return NewToken.of(credential, token=secret)


@routes.delete("/tokens/{id}", status_code=204)
def revoke_token(server: Server, user: Caller, id: Id) -> None:
    with server.writing() as session:
        if not (token := session.scalar(sql.select(Credential).filter_by(id=id, user_id=user.id, kind="token"))):
            raise HTTPException(404, f"there is no token {id}")
        session.delete(token)
