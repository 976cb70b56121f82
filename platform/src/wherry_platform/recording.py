"""Writes what a worker reports into the database. Each report is one transaction, so a job ends once."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import sqlalchemy as sql
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from sqlalchemy.orm import Session

from . import registry, sweeps
from .fields import Name
from .tables import Job, LogPiece, Point, Sweep, now
from .worker.order import Ending, Report

MOST_WORKERS_LOST = 3  # with no checkpoint between them


class _Progress(BaseModel):
    """A line of WHERRY_PROGRESS."""

    step: int = Field(ge=0, le=2**53)
    total_steps: int | None = Field(None, ge=0, le=2**53)
    loss: FiniteFloat | None = None
    scores: dict[Name, FiniteFloat | None] = {}
    watched: Name | None = None


def _numbers(scores: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if isinstance(value, float)}


def log(session: Session, job: Job, text: str) -> None:
    if text:
        session.add(LogPiece(job_id=job.id, start=job.log_size, text=text))
        job.log_size += len(text)


def _advance(session: Session, job: Job, lines: list[Any]) -> None:
    entries, curves = [], dict[str, dict[int, float]]()
    for line in lines:
        with suppress(ValidationError):
            entries.append(_Progress.model_validate(line))
    for entry in entries:
        job.step, job.total_steps = entry.step, entry.total_steps or job.total_steps
        job.metrics = _numbers(entry.scores) or job.metrics
        values = {"loss": entry.loss} | {f"eval/{name}": value for name, value in entry.scores.items()}
        for curve, value in _numbers(values).items():
            curves.setdefault(curve, {})[entry.step] = value
    for curve, points in curves.items():  # a job that goes on from a checkpoint takes some steps again
        session.execute(sql.delete(Point).filter_by(job_id=job.id, curve=curve).where(Point.step >= min(points)))
        rows = [{"job_id": job.id, "curve": curve, "step": step, "value": value} for step, value in points.items()]
        session.execute(sql.insert(Point), rows)
    if job.sweep_id and (watched := next((entry.watched for entry in entries if entry.watched), None)):
        sweep = session.get_one(Sweep, job.sweep_id)
        sweep.metric = sweep.metric or watched
        if not job.stop_as and sweeps.is_hopeless(session, sweep, job):
            job.stop_as = "stopped"
            log(session, job, f"sweep    its {sweep.metric} is worse than the other trials' median\n")


def finish(job: Job, status: str, error: str | None = None) -> None:
    job.status, job.error, job.stop_as, job.finished_at = status, error, None, now()


def stop(job: Job) -> None:
    if job.status == "queued":
        finish(job, "cancelled")
    elif job.status == "running":
        job.stop_as = "cancelled"


def requeue(session: Session, job: Job, reason: str) -> None:
    if job.stop_as:
        return finish(job, job.stop_as)
    job.status = "queued"
    log(session, job, f"queued   again, {'from its checkpoint' if job.checkpoint else 'from the start'}: {reason}\n")


def _succeed(session: Session, job: Job, ending: Ending) -> None:
    result = ending.result or {}
    scores = result["after"].get("scores", {}) if "after" in result else result  # some jobs compare two models
    job.result, job.metrics = ending.result, _numbers(scores) or job.metrics
    job.checkpoint, job.bytes = None, 0
    if ending.model:
        job.output_version = registry.register(session, job, sum(ending.files.values()), ending.model).id
    else:
        job.files = [{"name": name, "bytes": size} for name, size in ending.files.items()]
        job.bytes = sum(ending.files.values())
    finish(job, "succeeded")


def record(session: Session, job: Job, report: Report) -> list[str]:
    """Returns the keys in the storage that are of no more use once this is committed."""
    outdated = []
    log(session, job, report.log)
    _advance(session, job, report.progress)
    if report.checkpoint and report.checkpoint[0] != job.checkpoint:
        outdated += [job.checkpoint] if job.checkpoint else []
        (job.checkpoint, job.bytes), job.workers_lost = report.checkpoint, 0
    if not (ending := report.ending):
        return outdated
    if ending.how == "succeeded":
        _succeed(session, job, ending)
        return [job.key]
    job.workers_lost += ending.how == "lost"
    if ending.how == "failed":
        finish(job, "failed", ending.error)
    elif job.workers_lost >= MOST_WORKERS_LOST:
        finish(job, "failed", f"its worker was lost {MOST_WORKERS_LOST} times in a row: {ending.error}")
    else:
        requeue(session, job, ending.error or "the server was stopped")
    return [*outdated, job.output]
