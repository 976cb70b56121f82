"""Starts everything, in an order in which a mistake in the options is named before Ray has started."""

from __future__ import annotations

import fcntl
import os
import socket
import sys
from contextlib import ExitStack, closing, suppress

import uvicorn

from wherry.errors import UserError

from . import accounts, cluster
from .database import Database
from .settings import Settings
from .storage import Storage

_SECONDS_TO_FINISH = 30


def _open_storage(settings: Settings) -> Storage:
    storage = Storage(settings.storage_url)
    try:
        with storage.create("README") as file:
            file.write(b"The files of a Wherry platform. Its database says what they are.\n")
    except Exception as error:  # each kind of store raises its own
        raise UserError(f"cannot write to the storage: {error}") from None
    return storage


def serve(settings: Settings, host: str, port: int) -> None:
    """Runs until Ctrl-C or SIGTERM."""
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        stack.callback(os.umask, inherited_mask := os.umask(0o077))  # for the database, the files and Ray's logs
        settings.home.mkdir(0o700, parents=True, exist_ok=True)
        try:
            fcntl.flock(stack.enter_context((settings.home / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another server is using {settings.home}") from None
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = stack.enter_context(socket.create_server((host, port), family=family, backlog=2048))
        except (OSError, OverflowError) as error:
            raise UserError(f"cannot listen on {host} at port {port}: {error}; choose another --port") from None
        database = stack.enter_context(closing(Database(settings.database_url)))
        database.claim()
        database.migrate()
        if settings.ray:  # whose workers may belong to another account
            os.umask(inherited_mask)
        storage = _open_storage(settings)
        stack.enter_context(cluster.connected(settings.ray, settings.home / "ray"))

        from .api.app import create_app
        from .api.context import Platform

        platform = Platform(settings, database, storage)
        app = create_app(platform)
        platform.dispatcher.start()
        stack.callback(platform.dispatcher.close)
        shown = {"0.0.0.0": socket.gethostname(), "::": socket.gethostname()}.get(host, host)
        address = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}"
        with database.writing() as session:
            link = accounts.needs_setup(session) and accounts.new_link(session, None)
        if link:
            print(f"setup    open this link to become the administrator: {address}{link}", file=sys.stderr)
        print(f"serving  {address}", file=sys.stderr, flush=True)
        options = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
        uvicorn.Server(options).run([listener])
