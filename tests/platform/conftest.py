import pytest

from tests.platform.servers import Postgres, Server
from tests.suites.conftest import llama, pictures, resnet, tiny  # noqa: F401


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    server = Postgres(tmp_path_factory.mktemp("postgres"))
    yield server
    server.stop()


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
