"""SQLite or PostgreSQL, at the newest schema."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from alembic import command, config, util
from sqlalchemy.orm import Session

from wherry.errors import UserError

_SERVER_LOCK = int.from_bytes(b"wherry")


def _to_json(value: Any) -> str:
    """NaN is no JSON, so it becomes null."""
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(finite, ensure_ascii=False).encode(errors="replace").decode()


def _set_up_sqlite(connection: Any, record: Any) -> None:
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")


class Database:
    def __init__(self, url: str) -> None:
        try:
            parts = sql.make_url(url)
        except (sql.exc.ArgumentError, ValueError):
            parts = sql.URL.create("")
        if parts.drivername in ("postgres", "postgresql"):
            parts = parts.set(drivername="postgresql+psycopg")
        if parts.drivername not in ("sqlite", "postgresql+psycopg") or parts.database == ":memory:":
            raise UserError("--database must be like postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE")
        self.engine = sql.create_engine(parts, json_serializer=_to_json, pool_pre_ping=True, hide_parameters=True)
        if parts.drivername == "sqlite":
            sql.event.listen(self.engine, "connect", _set_up_sqlite)
        self._writer = threading.Lock()
        try:
            self._first = self.engine.connect()
        except sql.exc.DBAPIError as error:
            raise UserError(f"cannot open the database {parts}: {error.orig}") from None

    def claim(self) -> None:
        """For one server, which takes whatever is running for what an earlier one has left."""
        if self.engine.name == "postgresql":
            if not self._first.scalar(sql.select(sql.func.pg_try_advisory_lock(_SERVER_LOCK))):
                raise UserError("another server is using this database")
            self._first.commit()

    def migrate(self) -> None:
        options = config.Config(attributes={"connection": self._first})
        options.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        try:
            with self._first.begin():
                if self.engine.name == "sqlite":  # its driver would leave changes of the schema outside the transaction
                    self._first.exec_driver_sql("BEGIN")
                command.upgrade(options, "head")
        except util.CommandError as error:
            raise UserError(f"the database was written by a newer version of Wherry ({error})") from None

    def close(self) -> None:
        self._first.close()
        self.engine.dispose()

    def reading(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction at a time, so that what it has checked still holds when it commits."""
        with self._writer, self.reading() as session, session.begin():
            yield session
