import socket
import threading
from contextlib import closing

import pytest
import uvicorn

from tests.platform.servers import Postgres, Server, accept
from tests.suites.conftest import llama, pictures, resnet, tiny  # noqa: F401
from wherry_platform import Client, accounts
from wherry_platform.api.app import create_app
from wherry_platform.api.context import Platform
from wherry_platform.database import Database
from wherry_platform.settings import Settings
from wherry_platform.storage import Storage


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("postgres"))
    yield server
    server.stop()


DATABASES = ["sqlite", pytest.param("postgresql", marks=pytest.mark.system)]


@pytest.fixture(params=DATABASES)
def database_url(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/platform.db" if is_sqlite else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def platform(database_url, tmp_path):
    """A server's parts in this process, without Ray: uploads stay unchecked, and jobs queued."""
    settings = Settings(tmp_path, database_url, max_upload=5 << 20)
    with closing(Database(database_url)) as database:
        database.migrate()
        yield Platform(settings, database, Storage(settings.storage_url))


@pytest.fixture
def connect(platform):
    """Makes clients of that platform's application, which listens on a port of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(platform), log_level="warning"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield lambda token=None: Client(url, token)
        server.should_exit = True
        thread.join()


@pytest.fixture
def link(platform):
    with platform.writing() as session:
        return accounts.new_link(session, None)


@pytest.fixture
def admin(connect, link):
    return accept(connect().url, link, "admin")


@pytest.fixture(scope="module")
def start_server(tmp_path_factory, tiny):  # noqa: F811
    """Each is new, offers the base model `tiny`, and is stopped after the module."""
    servers = []

    def start(*options, **environment):
        servers.append(Server(tmp_path_factory.mktemp("server"), "--model", f"tiny={tiny}", *options, **environment))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
