"""Models and their versions."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

import sqlalchemy as sql
from sqlalchemy.orm import Session

from .tables import Job, Model, Version, new_id

_OWN_FIELDS = ("layers", "heads", "channels", "temperature", "teacher_share")


def _model_name(job: Job, parent: Version | None) -> str:
    if name := job.request.get("model_name"):
        return name
    if parent:
        return parent.model.name
    return job.request.get("name") or PurePath(job.inputs.get("dataset", {}).get("name", job.name)).stem or job.name


def register(session: Session, job: Job, size: int, facts: dict[str, Any]) -> Version:
    """The job's output as the next version of a model. Its lineage is a copy, which outlasts what it names."""
    parent = session.get_one(Version, job.version_id) if job.version_id else None
    identity = {"owner_id": job.owner_id, "name": _model_name(job, parent)}
    model = session.scalar(sql.select(Model).filter_by(**identity)) or Model(**identity, last_number=0)
    model.last_number += 1
    version = Version(
        id=new_id(), model=model, number=model.last_number, key=job.output, bytes=size, metrics=job.metrics, **facts
    )
    step = {
        "version": {"id": version.id, "name": version.name},
        "kind": job.kind,
        "job": {"id": job.id, "name": job.name},
        "base": job.request.get("base"),
        "inputs": job.inputs,
        "options": job.request.get("options", {}) | {x: job.request[x] for x in _OWN_FIELDS if x in job.request},
    }
    version.lineage = [*(parent.lineage if parent else []), step]
    session.add(version)
    return version
