"""Jobs, and what they show and leave."""

from __future__ import annotations

import asyncio
from datetime import datetime
from typing import Annotated, Any, Literal

import ray
import sqlalchemy as sql
from fastapi import APIRouter, HTTPException, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from wherry.errors import UserError

from .. import access, cluster, job_requests, recording, submitting
from ..fields import Form, Id, Name
from ..job_requests import Count, Finetune, JobRequest, Options, Request
from ..tables import ACTIVE, Job, LogPiece, Point, User
from ..worker.examining import rehearse
from .context import Caller, Download, ItemView, Page, Paging, Platform, Renaming, Server, one_of_few

routes = APIRouter(prefix="/jobs")

Status = Literal["queued", "running", "succeeded", "failed", "cancelled", "stopped"]

_POINTS = 500  # of a curve
_SECONDS_TO_CHECK = 300
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"


class File(BaseModel):
    name: str
    bytes: int


class JobView(ItemView):
    kind: str
    task: str | None
    status: Status
    stopping: bool
    waiting_for: str | None
    error: str | None
    request: dict[str, Any]
    inputs: dict[str, dict[str, str]]
    cpus: int
    gpus: int
    ranks: int
    attempts: int
    step: int
    total_steps: int | None
    checkpoint: str | None = Field(description="The one from which it would go on.")
    started_at: datetime | None
    finished_at: datetime | None
    sweep: str | None
    metrics: dict[str, float | None]
    result: dict[str, Any] | None
    output_version: str | None
    files: list[File]


class Rehearsal(BaseModel):
    train: str
    eval: str | None
    columns: dict[str, str]


class JobChanges(Form):
    name: Name | None = None
    options: Options | None = None
    cpus: Count | None = None
    gpus: int | None = None
    ranks: Count | None = None


class Log(BaseModel):
    text: str
    next: int


def _view(server: Platform, job: Job) -> Any:
    reason = None
    if job.status == "queued":
        reason = server.dispatcher.reasons.get(job.id, "its turn")
        if not submitting.fits(job, server.dispatcher.nodes):
            reason = f"a node with {job.cpus} CPUs and {job.gpus} GPUs"
    checkpoint = job.checkpoint and job.checkpoint.partition("-")[2]
    return JobView.of(job, checkpoint=checkpoint, stopping=bool(job.stop_as), waiting_for=reason, sweep=job.sweep_id)


def plan(server: Platform, session: Session, user: User, request: Request) -> Job:
    return submitting.plan(session, user, request, server.settings, server.dispatcher.nodes)


@routes.post("", status_code=201)
def submit_job(server: Server, user: Caller, request: JobRequest) -> JobView:
    with server.writing() as session:
        submitting.enqueue(session, user, job := plan(server, session, user, request))
        view = _view(server, job)
    server.dispatcher.wake()
    return view


@routes.post("/check")
async def check_job(server: Server, user: Caller, request: Finetune) -> Rehearsal:
    """Makes a fine-tuning job's checks of its data, without training."""

    def begin() -> Any:
        with server.reading() as session:
            order = submitting.order_for(session, plan(server, session, user, request), server.settings)
        return cluster.task(rehearse).remote(server.storage.url, order)

    with one_of_few(server, user, "checks", 2):
        pending = await run_in_threadpool(begin)
        try:
            found = await asyncio.wait_for(pending, _SECONDS_TO_CHECK)
        except ray.exceptions.RayTaskError:
            raise
        except (TimeoutError, ray.exceptions.RayError):  # its worker or its node is gone
            ray.cancel(pending, force=True)
            raise HTTPException(503, "the data may be too large for a quick check; the job will check it") from None
    if "error" in found:
        raise UserError(found["error"])
    return Rehearsal(**found)


@routes.get("")
def list_jobs(
    server: Server,
    user: Caller,
    paging: Paging,
    status: Status | None = None,
    kind: Name | None = None,
    sweep: Id | None = None,
    dataset: Id | None = None,
    version: Id | None = None,
) -> Page[JobView]:
    filters = {"status": status, "kind": kind, "sweep_id": sweep, "dataset_id": dataset, "version_id": version}
    query = access.visible(Job, user).filter_by(**{name: value for name, value in filters.items() if value})
    with server.reading() as session:
        return paging.of(session, query, lambda job: _view(server, job))


@routes.get("/{id}")
def get_job(server: Server, user: Caller, id: Id) -> JobView:
    with server.reading() as session:
        return _view(server, access.seen(session, Job, id, user))


@routes.patch("/{id}")
def rename_job(server: Server, user: Caller, id: Id, renaming: Renaming) -> JobView:
    with server.writing() as session:
        (job := access.owned(session, Job, id, user)).name = renaming.name
        return _view(server, job)


def forget(session: Session, job: Job) -> list[str]:
    """Returns the keys of its files. A version that it made stays."""
    if job.status in ACTIVE:
        raise HTTPException(409, f"{job.name} is {job.status}; cancel it first")
    access.delete(session, job)
    return [job.key] if job.output_version else [job.key, job.output]


@routes.delete("/{id}", status_code=204)
def delete_job(server: Server, user: Caller, id: Id) -> None:
    with server.writing() as session:
        keys = forget(session, access.owned(session, Job, id, user))
    server.storage.remove(*keys)


@routes.post("/{id}/cancel")
def cancel_job(server: Server, user: Caller, id: Id) -> JobView:
    """A running job saves a checkpoint first, and is `stopping` until it has."""
    with server.writing() as session:
        job = access.owned(session, Job, id, user)
        if job.status not in (*ACTIVE, "cancelled"):
            raise HTTPException(409, f"this job has already {job.status}")
        recording.stop(job)
        view = _view(server, job)
    server.dispatcher.wake()
    return view


@routes.post("/{id}/resume")
def resume_job(server: Server, user: Caller, id: Id) -> JobView:
    """It goes on from its checkpoint, if it has one."""
    with server.writing() as session:
        job = access.owned(session, Job, id, user)
        if job.status not in ("cancelled", "failed", "stopped"):
            raise HTTPException(409, "only a job that was cancelled, was stopped or has failed can be resumed")
        plan(server, session, user, job_requests.parse(job.request | {"cpus": job.cpus, "gpus": job.gpus}))
        job.spared |= job.status == "stopped"
        submitting.enqueue(session, user, job)
        view = _view(server, job)
    server.dispatcher.wake()
    return view


@routes.post("/{id}/clone", status_code=201)
def clone_job(server: Server, user: Caller, id: Id, changes: JobChanges | None = None) -> JobView:
    """A new job with the same request, but for these changes. A null restores a default."""
    with server.reading() as session:
        request = access.seen(session, Job, id, user).request
    given = changes.model_dump(exclude_unset=True) if changes else {}
    return submit_job(server, user, job_requests.changed(request, given))


@routes.get("/{id}/log")
def read_log(server: Server, user: Caller, id: Id, after: Annotated[int, Query(ge=0, le=2**53)] = 0) -> Log:
    """Ask again with `next` as `after` to get what is new."""
    with server.reading() as session:
        access.seen(session, Job, id, user)
        query = sql.select(LogPiece).filter_by(job_id=id).where(LogPiece.start >= after).order_by(LogPiece.start)
        pieces = session.scalars(query).all()
    end = pieces[-1].start + len(pieces[-1].text) if pieces else after
    return Log(text="".join(piece.text for piece in pieces), next=end)


@routes.get("/{id}/log.txt", response_class=Download, status_code=200)
def download_log(server: Server, user: Caller, id: Id) -> Any:
    return Download.of([read_log(server, user, id).text], f"job-{id}.log")


@routes.get("/{id}/curves")
def read_curves(server: Server, user: Caller, id: Id) -> dict[str, list[list[int | float]]]:
    """Steps and values. In a long run, each point is the mean of several steps."""
    with server.reading() as session:
        width = -(-max(access.seen(session, Job, id, user).step, 1) // _POINTS)
        stretch, last = (Point.step - 1) // sql.literal(width, literal_execute=True), sql.func.max(Point.step)
        query = sql.select(Point.curve, last, sql.func.avg(Point.value)).where(Point.job_id == id)
        curves: dict[str, list[list[int | float]]] = {}
        for curve, step, value in session.execute(query.group_by(Point.curve, stretch).order_by(last)):
            curves.setdefault(curve, []).append([step, value])
    return curves


@routes.get("/{id}/files/{name:path}", response_class=Download, status_code=200)
def download_file(server: Server, user: Caller, id: Id, name: str) -> Any:
    """The report of an inspect job is a page that can run no script. All else is a download."""
    with server.reading() as session:
        job = access.seen(session, Job, id, user)
    if (size := next((file["bytes"] for file in job.files if file["name"] == name), None)) is None:
        raise HTTPException(404, "this job has no such file")
    content = server.storage.blocks(f"{job.output}/{name}")
    if job.kind == "inspect":
        return StreamingResponse(content, headers={"Content-Security-Policy": _REPORT_POLICY}, media_type="text/html")
    return Download.of(content, name.rpartition("/")[2], size)
