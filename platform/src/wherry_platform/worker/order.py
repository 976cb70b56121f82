"""What the server and a worker tell each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Upload:
    key: str
    filename: str
    max_unpacked: int


@dataclass(frozen=True)
class Order:
    """The inputs are by their fields in the request."""

    request: dict[str, Any]
    task: str | None
    base: str | None  # a name on the hub, or a folder
    uploads: dict[str, Upload]
    versions: dict[str, str]  # keys in the storage
    names: dict[str, str]


@dataclass(frozen=True)
class Placement:
    """Of one attempt at a job."""

    storage: str
    cpus: int
    gpus: int
    ranks: int
    resume_from: str | None
    checkpoints: str  # how the keys of new ones start
    output: str


@dataclass
class Ending:
    how: Literal["succeeded", "failed", "stopped", "lost"]
    error: str | None = None
    result: dict[str, Any] | None = None
    files: dict[str, int] = field(default_factory=dict)  # with their sizes
    model: dict[str, Any] | None = None  # its task, columns and labels, if the files are a model


@dataclass
class Report:
    """What has happened since the last one."""

    log: str = ""
    progress: list[dict[str, Any]] = field(default_factory=list)
    checkpoint: tuple[str, int] | None = None  # the key and size of the newest that is stored
    ending: Ending | None = None
