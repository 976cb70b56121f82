"""Ranks on a Ray cluster: one placement group, and in each of its bundles an actor that runs an agent."""

from __future__ import annotations

import logging
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from wherry._installation import command_for_extra
from wherry.errors import UserError

from .links import Pipe, Site

try:
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
except ImportError:
    raise UserError(f"--ray needs Ray; run {command_for_extra('distributed', 'ray')}") from None

_PATIENCE = 10.0  # seconds that a restart waits for room, before it looks again at what is left of the cluster


def connect(address: str, **options: Any) -> None:
    """The address "local" starts a cluster."""
    try:
        ray.init(address, logging_level=logging.ERROR, **options)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UserError(f"cannot use the Ray cluster at {address}: {error}") from None


def join(address: str, **options: Any) -> None:
    """Never starts a cluster, which with Ray's defaults would listen on every network."""
    if (os.environ.get("RAY_ADDRESS") if address == "auto" else address) == "local":
        raise UserError("--ray needs the address of a running cluster, not local; for this host alone leave it out")
    connect(address, **options)


class _Host(Pipe):
    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()


class _ActorLink:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def _call(self, method: Any, *arguments: Any, timeout: float | None = None) -> Any:
        with suppress(ray.exceptions.RayError):
            return ray.get(method.remote(*arguments), timeout=timeout)

    def write(self, line: str) -> None:
        self._call(self._actor.write, line, timeout=5)

    def read(self) -> str:
        return self._call(self._actor.read) or ""

    def close(self) -> None:
        self._call(self._actor.close, timeout=5)


class Cluster:
    def __init__(self, address: str, ranks: int | None, devices: str | None, timeout: float) -> None:
        self._address, self._wanted, self._devices, self._timeout = address, ranks, devices, timeout
        self._group: Any = None
        self._cores = 0  # of each rank

    def __enter__(self) -> Self:
        join(self._address, runtime_env={"working_dir": str(Path.cwd())})
        return self

    def __exit__(self, *error: object) -> None:
        self._release()
        ray.shutdown()

    def _release(self) -> None:
        if self._group:
            ray.util.remove_placement_group(self._group)
            self._group = None

    def _bundles(self) -> list[dict[str, float]]:
        """As many as were asked for, or on a restart as many as the nodes that are left can take."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        on_gpus = self._devices == "cuda" or (not self._devices and any("GPU" in node for node in nodes))

        def room(cores: int) -> int:
            fits = [(int(node.get("CPU", 0)) // cores, int(node.get("GPU", 0))) for node in nodes]
            return sum(min(by_cores, gpus) if on_gpus else by_cores for by_cores, gpus in fits)

        self._wanted = self._wanted or (room(1) if on_gpus else sum(node.get("CPU", 0) >= 1 for node in nodes))
        count = min(self._wanted, room(1)) if self._cores else self._wanted
        if not 0 < count <= room(1):
            kind = "GPUs" if on_gpus else "cores"
            raise UserError(f"{self._wanted or 1} ranks need as many {kind}, and the Ray cluster has {room(1)}")
        self._cores = 1
        while room(self._cores + 1) >= count:
            self._cores += 1
        return [{"CPU": self._cores} | ({"GPU": 1} if on_gpus else {})] * count

    def _start(self, bundles: list[dict[str, float]], patience: float) -> list[Site]:
        self._group = ray.util.placement_group(bundles, "PACK")
        ray.get(self._group.ready(), timeout=patience)
        actors = [
            ray.remote(_Host)
            .options(
                num_cpus=bundle["CPU"],
                num_gpus=bundle.get("GPU", 0),
                max_concurrency=2,  # one call is always waiting to read
                runtime_env={"env_vars": {"WHERRY_THREADS": str(self._cores), "WHERRY_WORKING_COPY": "1"}},
                scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, index),
            )
            .remote()
            for index, bundle in enumerate(bundles)
        ]
        nodes = ray.get([actor.node.remote() for actor in actors], timeout=self._timeout)
        sites = [Site(f"node {node[:8]}", 1, _ActorLink(actor)) for node, actor in zip(nodes, actors, strict=True)]
        return sorted(sites, key=lambda site: site.host)

    def place(self) -> list[Site]:
        is_restart, deadline = bool(self._cores), time.monotonic() + self._timeout
        while True:
            self._release()
            bundles = self._bundles()
            try:
                sites = self._start(bundles, _PATIENCE if is_restart else self._timeout)
            except ray.exceptions.RayError as error:
                if time.monotonic() > deadline or not is_restart:
                    raise UserError(f"Ray could not start {len(bundles)} ranks of {bundles[0]}: {error}") from None
                continue
            if len(sites) != self._wanted:
                print(f"wherry launch: the cluster has room for {len(sites)} of {self._wanted} ranks", file=sys.stderr)
            return sites
