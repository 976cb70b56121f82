"""Whose turn it is."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sql
from sqlalchemy.orm import Session

from .cluster import Node
from .quotas import exceeded, usage_of
from .tables import Job, User

_NEVER = datetime.min.replace(tzinfo=UTC)


def next_jobs(session: Session, nodes: Sequence[Node], on_gpus: bool) -> tuple[list[Job], dict[str, str]]:
    """Each user's oldest job, in the order in which they are to start; and the quotas that hold others back.

    First comes the user who has the least running, and of equals the one who has waited longest for a turn.
    """
    placeable = sql.or_(sql.false(), *((Job.cpus <= node.cpus) & (Job.gpus <= node.gpus) for node in set(nodes)))
    queued = sql.select(Job).filter_by(status="queued").where(placeable, Job.gpus > 0 if on_gpus else Job.gpus == 0)
    turns, held = [], {}
    for user in session.scalars(
        sql.select(User).where(User.id.in_(sql.select(Job.owner_id).filter_by(status="queued")))
    ):
        if job := session.scalar(queued.filter_by(owner_id=user.id).order_by(Job.created_at).limit(1)):
            usage = usage_of(session, user)
            if limit := exceeded(user, usage, running_jobs=1, cpus=job.cpus, gpus=job.gpus):
                held[job.id] = f"room in its owner's {limit}"
            else:
                last = session.scalar(sql.select(sql.func.max(Job.started_at)).filter_by(owner_id=user.id))
                turns.append(((usage.gpus if on_gpus else usage.cpus, last or _NEVER, job.created_at), job))
    return [job for _, job in sorted(turns, key=lambda turn: turn[0])], held
