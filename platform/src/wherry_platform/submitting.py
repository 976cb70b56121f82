"""From a request to a job in the queue, and from that to what a worker is told."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql
from sqlalchemy.orm import Session
from starlette.exceptions import HTTPException

from wherry.errors import UserError
from wherry_suites.finetuning import job_from
from wherry_suites.job import chosen_columns
from wherry_suites.tasks import task_named
from wherry_suites.zoo.catalogue import CATALOGUE, default_model

from . import access
from .cluster import Node
from .job_requests import INPUTS, Distill, Finetune, Request, Script, Trains
from .quotas import Quota, exceeded, quota_of, require_room
from .settings import Settings
from .tables import ACTIVE, Dataset, Job, User, Version
from .worker.order import Order, Upload

_USUAL_CPUS = 8  # of a rank


def fits(job: Job, nodes: Sequence[Node]) -> bool:
    return any(job.cpus <= node.cpus and job.gpus <= node.gpus for node in nodes)


def _size(request: Request, quota: Quota, nodes: Sequence[Node]) -> dict[str, int]:
    ranks = request.ranks or request.gpus or 1
    has_gpus = request.takes_gpus and ranks <= min(quota.gpus, max((node.gpus for node in nodes), default=0))
    gpus = ranks * has_gpus if request.gpus is None else request.gpus
    largest = max((node.cpus for node in nodes if node.gpus >= gpus), default=0)
    cpus = request.cpus or max(min(largest, _USUAL_CPUS * ranks, quota.cpus), ranks)
    if (ranks > 1 and not request.takes_ranks) or (gpus and not request.takes_gpus):
        raise UserError(f"this kind of job runs in one process{'' if request.takes_gpus else ', on the CPU'}")
    if cpus < ranks or gpus not in (0, ranks):
        raise UserError("each rank needs a CPU at least, and either each has a GPU or none has")
    return {"cpus": cpus, "gpus": gpus, "ranks": ranks}


def _inputs(session: Session, user: User, asked: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for field in filter(asked.get, INPUTS):
        if field.endswith("dataset"):
            found[field] = dataset = access.seen(session, Dataset, asked[field], user)
            if dataset.status == "failed":
                raise HTTPException(409, f"the dataset {dataset.name} cannot be used: {dataset.error}")
        else:
            found[field] = access.seen_version(session, asked[field], user)
    return found


def _base(request: Request, task: str | None, settings: Settings) -> str | None:
    """The name of the pretrained model that it starts from, if any."""
    if not isinstance(request, Finetune | Distill):
        return None
    if isinstance(request, Finetune) and request.version:
        if request.base:
            raise UserError("give a base model or a version to start from, not both")
        return None
    base = request.base or default_model(str(task))
    if base not in settings.models and all(base != entry.model for entry in CATALOGUE):
        raise UserError(f"{base} is not in the catalogue; the server's --model adds to it")
    return base


def plan(session: Session, user: User, request: Request, settings: Settings, nodes: Sequence[Node]) -> Job:
    """Makes every check that needs no look at the data."""
    if isinstance(request, Script) and not user.may_run_scripts:
        raise HTTPException(403, "scripts are not isolated, so an administrator must allow you to run them")
    asked = request.model_dump(exclude_none=True)
    inputs = _inputs(session, user, asked)
    task = asked.get("task") or (inputs["version"].task if "version" in inputs else None)
    if base := _base(request, task, settings):
        asked["base"] = base
    if options := asked.get("options"):
        columns = chosen_columns({option: name for option, name in options.items() if option.endswith("_column")})
        task_named(str(task)).require_roles(columns)
        if isinstance(request, Trains):
            job_from(options | {"task": task, "train": "", "output": "", "eval": request.eval_dataset})
    subject = inputs.get("dataset" if isinstance(request, Finetune) else "version")
    job = Job(
        name=request.name or (f"{asked['kind']} {subject.name}"[:200] if subject else "script"),
        owner_id=user.id,
        kind=asked["kind"],
        task=task,
        request=asked,
        inputs={
            field: {"id": item.id, "name": item.name} | ({"sha256": item.sha256} if isinstance(item, Dataset) else {})
            for field, item in inputs.items()
        },
        dataset_id=asked.get("dataset"),
        version_id=asked.get("version"),
        **_size(request, quota_of(user), nodes),
    )
    if nodes and not fits(job, nodes):
        raise UserError(
            f"a job runs on one node, and none has {job.cpus} CPUs and {job.gpus} GPUs; "
            f"the largest has {max(nodes).cpus} and {max(nodes).gpus}"
        )
    if limit := exceeded(user, Quota(cpus=0, gpus=0), cpus=job.cpus, gpus=job.gpus):
        raise HTTPException(409, f"this job is larger than your {limit}")
    return job


def enqueue(session: Session, user: User, *jobs: Job) -> None:
    require_room(session, user, queued_jobs=len(jobs), storage_bytes=1)
    for job in jobs:
        job.status, job.error, job.finished_at, job.workers_lost = "queued", None, None, 0
        session.add(job)
        session.flush()


def jobs_using(*ids: str) -> sql.Select[Job]:
    """Of those that have not finished."""
    uses = sql.or_(*(Job.request[field].as_string().in_(ids) for field in INPUTS))
    return sql.select(Job).where(Job.status.in_(ACTIVE), uses)


def require_unused(session: Session, item: Dataset | Version) -> None:
    if job := session.scalar(jobs_using(item.id).limit(1)):
        raise HTTPException(409, f"a job of {job.owner.name}'s that has not finished uses {item.name}")


def upload_of(dataset: Dataset, settings: Settings) -> Upload:
    return Upload(dataset.key, dataset.filename, settings.max_unpacked)


def order_for(session: Session, job: Job, settings: Settings) -> Order:
    ids, base = {field: given["id"] for field, given in job.inputs.items()}, job.request.get("base")
    datasets = {field: session.get_one(Dataset, id) for field, id in ids.items() if field.endswith("dataset")}
    return Order(
        request=job.request,
        task=job.task,
        base=settings.models.get(base, base) if base else None,
        uploads={field: upload_of(dataset, settings) for field, dataset in datasets.items()},
        versions={field: session.get_one(Version, id).key for field, id in ids.items() if field not in datasets},
        names={field: given["name"] for field, given in job.inputs.items()},
    )
