"""What a user may ask of each kind of job. Data and models are named by id, so no field holds a path."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_type_hints

from pydantic import Field, TypeAdapter, create_model

from wherry_suites.job import Job
from wherry_suites.tasks import TASKS

from .fields import Form, Id, Name

_OURS = ("task", "model", "train", "eval", "output", "device", "tensorboard")  # the platform decides these
OPTIONS = {field.name: get_type_hints(Job)[field.name] for field in fields(Job) if field.name not in _OURS}
INPUTS = ("dataset", "eval_dataset", "version", "against")


def _form(name: str, options: dict[str, Any]) -> Any:
    optional: dict[str, Any] = {option: (kind | None, None) for option, kind in options.items()}
    return create_model(name, __base__=Form, **optional)


if TYPE_CHECKING:
    Options = Form
    Columns = Form
    TaskName = str
else:
    Options = _form("Options", OPTIONS)
    Columns = _form("Columns", {option: kind for option, kind in OPTIONS.items() if option.endswith("_column")})
    TaskName = Literal[tuple(TASKS)]

Count = Annotated[int, Field(ge=1, le=10**6)]


class Request(Form):
    takes_ranks: ClassVar[bool] = False
    takes_gpus: ClassVar[bool] = True

    name: Name | None = None
    cpus: Count | None = Field(None, description="In all. By default a node's, up to 8 for each rank.")
    gpus: int | None = Field(None, ge=0, le=1000, description="None, or one for each rank, which is the default.")
    ranks: Count | None = None


class MakesModel(Request):
    model_name: Name | None = Field(None, description="The model of which the result is to be the next version.")


class Trains(MakesModel):
    dataset: Id
    eval_dataset: Id | None = None
    options: Options = Options()


class Finetune(Trains):
    takes_ranks = True

    kind: Literal["finetune"] = "finetune"
    task: TaskName
    base: Name | None = Field(None, description="A model of the catalogue; by default the task's first.")
    version: Id | None = Field(None, description="A version to start from instead.")


class Prune(Trains):
    kind: Literal["prune"]
    version: Id
    layers: Count | None = None
    heads: Count | None = None
    channels: Count | None = None


class Distill(Trains):
    kind: Literal["distill"]
    version: Id = Field(description="The teacher.")
    base: Name | None = Field(None, description="The student.")
    temperature: float | None = None
    teacher_share: float | None = None


class Quantize(MakesModel):
    takes_gpus = False

    kind: Literal["quantize"]
    version: Id
    dataset: Id | None = Field(None, description="To calibrate on, and without eval_dataset to score on.")
    eval_dataset: Id | None = None
    bits: Literal[4, 8] | None = None
    group_size: Count | None = None
    options: Columns = Columns()


class Evaluate(Request):
    takes_ranks = True

    kind: Literal["evaluate"]
    version: Id
    dataset: Id
    options: Columns = Columns()


class Inspect(Request):
    takes_gpus = False

    kind: Literal["inspect"]
    version: Id
    dataset: Id | None = None
    against: Id | None = None


class Export(Request):
    takes_gpus = False

    kind: Literal["export"]
    version: Id


class Script(MakesModel):
    takes_ranks = True

    kind: Literal["script"]
    script: str = Field(max_length=1 << 18, description="Python source.")
    arguments: list[Annotated[str, Field(pattern=r"^[^\x00]*$")]] = Field([], max_length=100)
    dataset: Id | None = None
    version: Id | None = None


JobRequest = Annotated[
    Finetune | Prune | Distill | Quantize | Evaluate | Inspect | Export | Script, Field(discriminator="kind")
]
parse = TypeAdapter[Request](JobRequest).validate_python


def changed(request: dict[str, Any], changes: dict[str, Any]) -> Any:
    """Options are changed one by one, and a null restores a default."""
    options = {"options": request.get("options", {}) | changes["options"]} if changes.get("options") else {}
    return parse(request | {name: value for name, value in changes.items() if name != "options"} | options)
