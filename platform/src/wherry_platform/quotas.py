"""What a user may have at once, and has."""

from __future__ import annotations

from typing import Any

import sqlalchemy as sql
from pydantic import Field
from sqlalchemy.orm import Session
from starlette.exceptions import HTTPException

from .fields import Form
from .settings import GB
from .tables import Dataset, Deployment, Job, Model, User, Version

_UNITS = {"cpus": "CPUs", "gpus": "GPUs", "storage_bytes": "bytes of storage"}


class Quota(Form):
    running_jobs: int = Field(default=4, ge=0, le=10**6)
    queued_jobs: int = Field(default=200, ge=0, le=10**6)
    cpus: int = Field(default=64, ge=0, le=10**6, description="Of running jobs.")
    gpus: float = Field(default=8, ge=0, le=10**6, description="Of running jobs and deployments.")
    replicas: int = Field(default=8, ge=0, le=10**6)
    storage_bytes: int = Field(default=100 * GB, ge=0, le=2**53)


def quota_of(user: User) -> Quota:
    return Quota(**user.quota)


def _sums(session: Session, user: User, table: Any, *values: Any, **filters: Any) -> list[Any]:
    query = sql.select(*map(sql.func.sum, values)).select_from(table).filter_by(owner_id=user.id, **filters)
    return [float(total or 0) for total in session.execute(query).one()]


def stored_bytes(session: Session, user: User) -> int:
    versions = session.scalar(sql.select(sql.func.sum(Version.bytes)).join(Model).where(Model.owner_id == user.id))
    return int(versions or 0) + int(sum(_sums(session, user, table, table.bytes)[0] for table in (Dataset, Job)))


def usage_of(session: Session, user: User) -> Quota:
    running, cpus, gpus = _sums(session, user, Job, 1, Job.cpus, Job.gpus, status="running")
    replicas, held = _sums(session, user, Deployment, Deployment.replicas, Deployment.replicas * Deployment.gpus)
    return Quota.model_construct(
        running_jobs=int(running),
        queued_jobs=int(_sums(session, user, Job, 1, status="queued")[0]),
        cpus=int(cpus),
        gpus=gpus + held,
        replicas=int(replicas),
        storage_bytes=stored_bytes(session, user),
    )


def exceeded(user: User, usage: Quota, **more: float) -> str | None:
    """The first of these limits that so much more would pass, in words."""
    quota = quota_of(user)
    for name, amount in more.items():
        if amount > 0 and getattr(usage, name) + amount > getattr(quota, name):
            return f"quota of {getattr(quota, name):,.15g} {_UNITS.get(name) or name.replace('_', ' ')}"
    return None


def require_room(session: Session, user: User, **more: float) -> None:
    if limit := exceeded(user, usage_of(session, user), **more):
        raise HTTPException(409, f"that would pass your {limit}; make room, or ask an administrator for more")
