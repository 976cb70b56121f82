"""The server's connection to Ray. Ray reads its settings as it is imported, so that is done only once they are made."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from wherry._cores import available_cores
from wherry.errors import UserError

_OBJECT_STORE = 256 << 20  # only requests and reports pass through it
_ALWAYS = {
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call after the end would start a cluster with Ray's defaults
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` workers would get a copy of the server's working folder
}
_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what makes it listen on loopback alone
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program would starve jobs and replicas
}


class Node(NamedTuple):
    cpus: int
    gpus: int


@contextmanager
def connected(address: str | None, folder: Path) -> Iterator[None]:
    """Without an address it starts a Ray of its own, which ends with this process however that ends."""
    if address and "://" in address:
        raise UserError(
            f"--ray takes HOST:PORT or auto, on a node of the cluster; Ray Client ({address}) cannot stream"
        )
    os.environ.update(_ALWAYS)
    if address:
        from wherry_distributed.launcher.cluster import join

        join(address, log_to_driver=False)
    else:
        _start(folder)
    import ray

    try:
        yield
    finally:
        ray.shutdown()


def _start(folder: Path) -> None:
    if "ray" in sys.modules:
        raise RuntimeError("Ray has been imported already, so it cannot be kept to loopback")
    home = {"HOME": str(Path.home())}
    # Without this file in its home, Ray asks the metadata addresses of three clouds which one it is on.
    folder.mkdir(exist_ok=True)
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(_EMBEDDED, HOME=str(folder), RAY_AUTH_TOKEN=secrets.token_hex(32))
    try:
        from wherry_distributed.launcher.cluster import connect

        connect(
            "local",
            log_to_driver=False,
            num_cpus=available_cores(),
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE,
            runtime_env={"env_vars": home},  # where workers find cached models and credentials
        )
    finally:
        os.environ.update(home)


def remote(target: Any, **options: Any) -> Any:
    """A task or a kind of actor. Left to itself, Ray would start a cluster with its own defaults at their first use."""
    import ray

    if not ray.is_initialized():
        raise HTTPException(503, "the server is not connected to Ray")
    return ray.remote(**options)(target)


def task(function: Callable[..., Any]) -> Any:
    """It reserves no core, so that it does not wait for a job to end.

    Ray is not to try it again: given any retries, it gives further ones to a task that has used up the node's memory.
    """
    return remote(function, num_cpus=0, max_calls=1, max_retries=0)


def nodes() -> list[Node]:
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in alive]
