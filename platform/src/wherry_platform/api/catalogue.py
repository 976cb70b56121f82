"""What this server offers. The suites declare the tasks, their options and the models."""

from __future__ import annotations

import functools
from typing import get_args, get_type_hints

import sqlalchemy as sql
from fastapi import APIRouter
from pydantic import BaseModel

from wherry.errors import UserError
from wherry_suites import commands
from wherry_suites.tasks import TASKS
from wherry_suites.zoo import Pretrained, family_of
from wherry_suites.zoo.catalogue import CATALOGUE

from ..job_requests import OPTIONS
from ..tables import Job
from .context import Server

routes = APIRouter()

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_CHOICES = {"precision": ["auto", "fp32", "bf16"], "problem": ["single-label", "multi-label", "regression"]}


class TaskEntry(BaseModel):
    name: str
    roles: list[str]
    options: list[str]


class ModelEntry(BaseModel):
    model: str
    task: str | None = None
    millions: int | None = None
    licence: str | None = None
    note: str = ""


class OptionEntry(BaseModel):
    name: str
    type: str
    help: str
    default: str | None
    group: str
    choices: list[str] | None


class Catalogue(BaseModel):
    tasks: list[TaskEntry]
    models: list[ModelEntry]
    options: list[OptionEntry]


class NodeEntry(BaseModel):
    cpus: int
    gpus: int


class Cluster(BaseModel):
    nodes: list[NodeEntry]
    running_jobs: int
    queued_jobs: int
    max_upload_bytes: int


@functools.cache
def _options() -> list[OptionEntry]:
    declared = get_type_hints(commands.finetune, include_extras=True)
    return [
        OptionEntry(
            name=name,
            type=_TYPES[(get_args(kind) or [kind])[0]],
            help=(option := get_args(declared[name])[1]).help,
            default=option.show_default if isinstance(option.show_default, str) else None,
            group=option.rich_help_panel or "Recipe",
            choices=_CHOICES.get(name),
        )
        for name, kind in OPTIONS.items()
    ]


def _tasks() -> list[TaskEntry]:
    own = {name: [*task.options, *(f"{role}_column" for role in task.roles)] for name, task in TASKS.items()}
    common = [option for option in OPTIONS if not any(option in options for options in own.values())]
    return [TaskEntry(name=name, roles=list(task.roles), options=common + own[name]) for name, task in TASKS.items()]


@functools.cache
def _tasks_for(model: str) -> list[str | None]:
    """None stands for any, if its config cannot be had."""
    try:
        config = family_of(Pretrained(model)).config
    except UserError:
        return [None]
    return [name for name, task in TASKS.items() if isinstance(config, task.takes)]


@routes.get("/catalogue")
def catalogue(server: Server) -> Catalogue:
    added = [ModelEntry(model=name, task=task) for name, x in server.settings.models.items() for task in _tasks_for(x)]
    return Catalogue(tasks=_tasks(), models=added + [ModelEntry(**x._asdict()) for x in CATALOGUE], options=_options())


@routes.get("/cluster")
def cluster(server: Server) -> Cluster:
    with server.reading() as session:
        running, queued = (
            session.execute(sql.select(sql.func.count()).where(Job.status == status)).scalar_one()
            for status in ("running", "queued")
        )
    nodes = [NodeEntry(**node._asdict()) for node in server.dispatcher.nodes]
    return Cluster(nodes=nodes, running_jobs=running, queued_jobs=queued, max_upload_bytes=server.settings.max_upload)
