"""What the database holds. A change here needs a migration."""

from __future__ import annotations

import secrets
from datetime import UTC, datetime
from typing import Any, ClassVar

import sqlalchemy as sql
from sqlalchemy import BigInteger, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, declared_attr, mapped_column, relationship

ACTIVE = ("queued", "running")


def new_id() -> str:
    return secrets.token_hex(6)


def now() -> datetime:
    return datetime.now(UTC)


class _Text(sql.TypeDecorator[str]):
    """PostgreSQL stores no NUL, and neither database half of a surrogate pair."""

    impl, cache_ok = sql.Text, True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value and value.replace("\0", "\ufffd").encode(errors="replace").decode()


class _Time(sql.TypeDecorator[datetime]):
    """In UTC, since SQLite keeps no zones."""

    impl, cache_ok = sql.DateTime, True

    def process_bind_param(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Any) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Table(DeclarativeBase):
    metadata = sql.MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: _Text,
        int: BigInteger,
        float: sql.Double,
        datetime: _Time,
        dict[str, Any]: sql.JSON,
        list[Any]: sql.JSON,
    }


class Row(Table):
    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id, sort_order=-1)
    created_at: Mapped[datetime] = mapped_column(default=now, index=True)


class User(Row):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str | None]
    is_admin: Mapped[bool] = mapped_column(default=False)
    may_run_scripts: Mapped[bool] = mapped_column(default=False)
    disabled: Mapped[bool] = mapped_column(default=False)
    quota: Mapped[dict[str, Any]] = mapped_column(default=dict)  # where it differs from the default


class Credential(Row):
    """A session, an API token, or a one-time link. That for the first administrator has no user."""

    __tablename__ = "credentials"

    kind: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str] = mapped_column(default="")
    expires_at: Mapped[datetime | None]
    user_id: Mapped[str | None] = mapped_column(ForeignKey("users.id"), index=True)
    user: Mapped[User | None] = relationship(lazy="joined")


class Item(Row):
    """What has an owner, and can be shared."""

    __abstract__ = True

    name: Mapped[str]
    owner_id: Mapped[str] = mapped_column(ForeignKey("users.id"), index=True)

    @declared_attr
    def owner(cls) -> Mapped[User]:
        return relationship(User, lazy="selectin")


class Share(Table):
    __tablename__ = "shares"

    user_id: Mapped[str] = mapped_column(ForeignKey("users.id"), primary_key=True)
    item_id: Mapped[str] = mapped_column(primary_key=True, index=True)


class Dataset(Item):
    __tablename__ = "datasets"

    filename: Mapped[str]
    status: Mapped[str] = mapped_column(default="uploading", index=True)  # then checking, and ready or failed
    bytes: Mapped[int] = mapped_column(default=0)
    sha256: Mapped[str] = mapped_column(default="")
    error: Mapped[str | None]
    kind: Mapped[str | None]
    rows: Mapped[int | None]
    columns: Mapped[list[Any]] = mapped_column(default=list)
    tasks: Mapped[dict[str, Any]] = mapped_column(default=dict)
    preview: Mapped[dict[str, Any]] = mapped_column(default=dict, deferred=True)

    @property
    def key(self) -> str:
        return f"datasets/{self.id}"


class Sweep(Item):
    __tablename__ = "sweeps"

    space: Mapped[dict[str, Any]]
    early_stopping: Mapped[bool]
    metric: Mapped[str | None]  # the task's own, which its first evaluation tells


class Job(Item):
    """Its inputs are no foreign keys, so that its record outlasts them."""

    __tablename__ = "jobs"
    __table_args__ = (Index(None, "status", "owner_id", "created_at"),)

    kind: Mapped[str]
    task: Mapped[str | None]
    request: Mapped[dict[str, Any]]
    inputs: Mapped[dict[str, Any]]  # the id and name of each, by its field in the request
    dataset_id: Mapped[str | None] = mapped_column(index=True)
    version_id: Mapped[str | None] = mapped_column(index=True)
    sweep_id: Mapped[str | None] = mapped_column(ForeignKey("sweeps.id"), index=True)
    cpus: Mapped[int]
    gpus: Mapped[int]
    ranks: Mapped[int]

    status: Mapped[str] = mapped_column(default="queued")
    stop_as: Mapped[str | None]  # the status that it is to have once it has stopped
    spared: Mapped[bool] = mapped_column(default=False)  # by its sweep, since its owner has resumed it
    attempts: Mapped[int] = mapped_column(default=0)
    workers_lost: Mapped[int] = mapped_column(default=0)  # since its last checkpoint
    checkpoint: Mapped[str | None]  # a key in the storage
    step: Mapped[int] = mapped_column(default=0)
    total_steps: Mapped[int | None]
    log_size: Mapped[int] = mapped_column(default=0)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    error: Mapped[str | None]
    metrics: Mapped[dict[str, Any]] = mapped_column(default=dict)
    result: Mapped[dict[str, Any] | None]
    output_version: Mapped[str | None]
    files: Mapped[list[Any]] = mapped_column(default=list)
    bytes: Mapped[int] = mapped_column(default=0)  # of its files, or until then of its checkpoint

    @property
    def key(self) -> str:
        return f"jobs/{self.id}"

    @property
    def output(self) -> str:
        """Each attempt has its own, so that one which was given up for lost can spoil nothing."""
        return f"outputs/{self.id}-{self.attempts}"


class LogPiece(Table):
    __tablename__ = "log_pieces"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    start: Mapped[int] = mapped_column(primary_key=True)  # in characters
    text: Mapped[str]


class Point(Table):
    __tablename__ = "points"

    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    curve: Mapped[str] = mapped_column(primary_key=True)
    step: Mapped[int] = mapped_column(primary_key=True)
    value: Mapped[float]


class Model(Item):
    __tablename__ = "models"
    __table_args__ = (UniqueConstraint("owner_id", "name"),)

    last_number: Mapped[int] = mapped_column(default=0)
    versions: Mapped[list[Version]] = relationship(
        back_populates="model", order_by="Version.number.desc()", cascade="all, delete", lazy="selectin"
    )


class Version(Row):
    __tablename__ = "versions"

    model_id: Mapped[str] = mapped_column(ForeignKey("models.id"), index=True)
    model: Mapped[Model] = relationship(back_populates="versions", lazy="joined")
    number: Mapped[int]
    key: Mapped[str]  # of its folder in the storage
    bytes: Mapped[int]
    task: Mapped[str]
    columns: Mapped[dict[str, Any]]
    labels: Mapped[list[Any]]
    metrics: Mapped[dict[str, Any]]
    lineage: Mapped[list[Any]]

    @property
    def name(self) -> str:
        return f"{self.model.name} v{self.number}"


class Deployment(Item):
    __tablename__ = "deployments"

    version_id: Mapped[str] = mapped_column(ForeignKey("versions.id"), index=True)
    version: Mapped[Version] = relationship(lazy="selectin")
    key_digest: Mapped[str]
    replicas: Mapped[int]
    cpus: Mapped[int]
    gpus: Mapped[float]
