"""Models and their versions."""

from __future__ import annotations

import itertools
from pathlib import PurePath
from typing import Any

import sqlalchemy as sql
from sqlalchemy.orm import Session

from .tables import Job, Model, Version, new_id

_OWN_FIELDS = ("layers", "heads", "channels", "temperature", "teacher_share", "bits", "group_size")


def _model_for(session: Session, job: Job, parent: Version | None, task: str) -> Model:
    """A name is joined only by a version for the same task; a name that nobody chose, only with the same data."""
    chosen = job.request.get("model_name") or (parent and parent.model.name) or job.request.get("name")
    wanted = chosen or PurePath(job.inputs.get("dataset", {}).get("name", job.name)).stem or job.name
    for number in itertools.count(1):
        identity = {"owner_id": job.owner_id, "name": wanted if number == 1 else f"{wanted[:190]} ({number})"}
        if not (model := session.scalar(sql.select(Model).filter_by(**identity))):
            break
        data = {version.lineage[0]["inputs"].get("dataset", {}).get("id") for version in model.versions}
        if model.versions[0].task == task and (chosen or job.dataset_id in data):
            return model
    return Model(**identity, last_number=0)


def register(session: Session, job: Job, size: int, facts: dict[str, Any]) -> Version:
    """The job's output as the next version of a model. Its lineage is a copy, which outlasts what it names."""
    parent = session.get_one(Version, job.version_id) if job.version_id else None
    model = _model_for(session, job, parent, facts["task"])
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
