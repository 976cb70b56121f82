"""Passwords, and the secrets that stand for them. The database holds only hashes of both."""

from __future__ import annotations

import functools
import hashlib
import secrets
import threading
from datetime import timedelta
from urllib.parse import urlencode

import argon2
import sqlalchemy as sql
from sqlalchemy.orm import Session

from .tables import Credential, User, now

SESSION_LIFE = timedelta(days=14)
LINK_LIFE = timedelta(days=7)

_hasher = argon2.PasswordHasher()
_hashing = threading.Semaphore(2)  # each takes 64 MiB


def hash_password(password: str) -> str:
    with _hashing:
        return _hasher.hash(password)


@functools.cache
def _nobodys_hash() -> str:
    return hash_password(new_secret())


def is_password(user: User | None, password: str) -> bool:
    """It takes as long for a user who does not exist."""
    stored = (user and user.password_hash) or _nobodys_hash()
    with _hashing:
        try:
            return _hasher.verify(stored, password)
        except argon2.exceptions.VerifyMismatchError:
            return False


def new_secret() -> str:
    return "wy_" + secrets.token_urlsafe(32)


def digest(secret: str) -> str:
    """A random secret needs no slow hash."""
    return hashlib.sha256(secret.encode()).hexdigest()


def issue(
    session: Session, kind: str, user: User | None, life: timedelta | None, name: str = ""
) -> tuple[Credential, str]:
    session.execute(sql.delete(Credential).where(Credential.expires_at < now()))
    secret = new_secret()
    credential = Credential(
        kind=kind, digest=digest(secret), name=name, user_id=user and user.id, expires_at=life and now() + life
    )
    session.add(credential)
    session.flush()
    return credential, secret


def find(session: Session, kind: str, secret: str) -> Credential | None:
    found = session.scalar(sql.select(Credential).filter_by(kind=kind, digest=digest(secret)))
    is_void = found and ((found.expires_at and found.expires_at < now()) or (found.user and found.user.disabled))
    return None if is_void else found


def revoke(session: Session, user: User | None, *kinds: str) -> None:
    session.execute(sql.delete(Credential).filter_by(user_id=user and user.id).where(Credential.kind.in_(kinds)))


def needs_setup(session: Session) -> bool:
    return session.scalar(sql.select(User.id).limit(1)) is None


def new_link(session: Session, user: User | None) -> str:
    """To a page that sets the password, once. A user's password, sessions and tokens stop working."""
    revoke(session, user, "link", "session", "token")
    if user:
        user.password_hash = None
    _, secret = issue(session, "link", user, LINK_LIFE)
    return "/#/setup?" + urlencode({"token": secret} | ({"name": user.name} if user else {}))
