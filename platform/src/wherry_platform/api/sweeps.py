"""Sweeps. Each trial is an ordinary job."""

from __future__ import annotations

from collections import Counter
from typing import Annotated, Any

import sqlalchemy as sql
from fastapi import APIRouter
from pydantic import Field
from sqlalchemy.orm import Session

from wherry.errors import UserError
from wherry_suites.job import require_known

from .. import access, job_requests, recording, submitting, sweeps
from ..fields import Form, Id, Name
from ..job_requests import OPTIONS, Finetune
from ..tables import ACTIVE, Dataset, Job, Sweep
from . import jobs
from .context import Caller, ItemView, Page, Paging, Renaming, Server

routes = APIRouter(prefix="/sweeps")

Values = Annotated[list[bool | int | float | str | None], Field(min_length=1, max_length=100)]


class SweepRequest(Form):
    name: Name | None = None
    job: Finetune
    space: dict[str, Values] = Field(min_length=1, description="The values to try for each option, or for `base`.")
    trials: int | None = Field(None, ge=1, le=sweeps.MOST_TRIALS, description="By default, every combination.")
    early_stopping: bool = True


class SweepView(ItemView):
    status: str
    space: dict[str, list[Any]]
    early_stopping: bool
    metric: str | None
    counts: dict[str, int]
    best_job: str | None
    best_score: float | None


def _view(session: Session, sweep: Sweep) -> Any:
    trials = session.execute(
        sql.select(Job.id, Job.status, Job.metrics).filter_by(sweep_id=sweep.id).order_by(Job.created_at)
    ).all()
    metric, counts = sweep.metric or "", Counter(trial.status for trial in trials)
    scored = {id: scores for id, status, scores in trials if status == "succeeded" and scores.get(metric) is not None}
    merits = {id: (sweeps.merit(metric, own[metric]), -(own.get("loss") or 0)) for id, own in scored.items()}
    best = max(merits, key=merits.__getitem__, default=None)  # of equals, that with the lower loss
    status = "running" if counts.keys() & ACTIVE else "finished"
    return SweepView.of(sweep, status=status, counts=counts, best_job=best, best_score=best and scored[best][metric])


def _trials(session: Session, sweep: Sweep) -> list[Job]:
    return list(session.scalars(sql.select(Job).filter_by(sweep_id=sweep.id)))


@routes.post("", status_code=201)
def submit_sweep(server: Server, user: Caller, asked: SweepRequest) -> SweepView:
    """Trials are scored after each epoch and keep their best weights, unless their options say otherwise."""
    require_known(asked.space, ["base", *OPTIONS])
    request = asked.job.model_dump(exclude_none=True)
    if not (asked.job.eval_dataset or "eval_fraction" in request["options"] | asked.space):
        raise UserError("a sweep needs data to score on: give eval_dataset, or the option eval_fraction")
    request["options"].setdefault("keep_best", True)
    with server.writing() as session:
        chosen, dataset = asked.name or asked.job.name, access.seen(session, Dataset, asked.job.dataset, user)
        name = chosen or f"sweep {dataset.name}"[:200]
        session.add(sweep := Sweep(name=name, owner_id=user.id, space=asked.space, early_stopping=asked.early_stopping))
        session.flush()
        trials = []
        for options in sweeps.choose(asked.space, asked.trials):
            changes = {"name": None, "model_name": asked.job.model_name or chosen, "options": options}
            title = ", ".join(f"{option} {value}" for option, value in options.items())
            changes |= {"base": options.pop("base")} if "base" in options else {}
            trial = jobs.plan(server, session, user, job_requests.changed(request, changes))
            trial.name, trial.sweep_id = f"{name[:80]}: {title}"[:200], sweep.id
            trials.append(trial)
        submitting.enqueue(session, user, *trials)
        view = _view(session, sweep)
    server.dispatcher.wake()
    return view


@routes.get("")
def list_sweeps(server: Server, user: Caller, paging: Paging) -> Page[SweepView]:
    with server.reading() as session:
        return paging.of(session, access.visible(Sweep, user), lambda sweep: _view(session, sweep))


@routes.get("/{id}")
def get_sweep(server: Server, user: Caller, id: Id) -> SweepView:
    with server.reading() as session:
        return _view(session, access.seen(session, Sweep, id, user))


@routes.patch("/{id}")
def rename_sweep(server: Server, user: Caller, id: Id, renaming: Renaming) -> SweepView:
    with server.writing() as session:
        (sweep := access.owned(session, Sweep, id, user)).name = renaming.name
        return _view(session, sweep)


@routes.post("/{id}/cancel")
def cancel_sweep(server: Server, user: Caller, id: Id) -> SweepView:
    with server.writing() as session:
        for trial in _trials(session, sweep := access.owned(session, Sweep, id, user)):
            recording.stop(trial)
        view = _view(session, sweep)
    server.dispatcher.wake()
    return view


@routes.delete("/{id}", status_code=204)
def delete_sweep(server: Server, user: Caller, id: Id) -> None:
    """With its trials. The versions that they made stay."""
    with server.writing() as session:
        sweep = access.owned(session, Sweep, id, user)
        keys = [key for trial in _trials(session, sweep) for key in jobs.forget(session, trial)]
        session.flush()
        access.delete(session, sweep)
    server.storage.remove(*keys)
