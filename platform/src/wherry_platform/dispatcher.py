"""Hands jobs and uploads to Ray, and follows them.

Ray decides where a job runs and when there is room. For the job whose turn it is, the dispatcher keeps one request for
an actor open, and gives the actor its order only once it is placed. So a turn can still pass to someone else, and a
large job is never overtaken for ever. Jobs on GPUs have a queue of their own, and hold up no others.

Every actor ends with the server that made it, so a new server can queue again whatever the database has as running.
"""

from __future__ import annotations

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import ray
import sqlalchemy as sql

from . import cluster, recording
from .database import Database
from .queueing import next_jobs
from .settings import Settings
from .storage import Storage
from .submitting import order_for, upload_of
from .tables import Dataset, Job, now
from .worker.examining import examine
from .worker.order import Ending, Placement, Report
from .worker.runner import Runner

_logger = logging.getLogger(__name__)
_SECONDS_TO_CLOSE = 60
_TRIES = 3  # at an upload whose workers die


class _Offer(NamedTuple):
    size: cluster.Node
    actor: Any
    placed: Any


class Dispatcher:
    def __init__(self, settings: Settings, database: Database, storage: Storage) -> None:
        self._settings, self._database, self._storage = settings, database, storage
        self.nodes: list[cluster.Node] = []
        self.reasons: dict[str, str] = {}  # for which the jobs at the front are waiting
        self._offers: dict[bool, _Offer] = {}
        self._changed, self._closing = threading.Event(), threading.Event()
        self._examiners: ThreadPoolExecutor | None = None
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        with self._database.writing() as session:
            leftovers = []
            for job in session.scalars(sql.select(Job).filter_by(status="running")):
                recording.requeue(session, job, "the server was restarted")
                leftovers.append(job.output)
            for dataset in session.scalars(sql.select(Dataset).filter_by(status="uploading")):
                session.delete(dataset)
                leftovers.append(dataset.key)
            unchecked = session.scalars(sql.select(Dataset).filter_by(status="checking")).all()
        self._storage.remove(*leftovers)
        self.nodes, self._examiners = cluster.nodes(), ThreadPoolExecutor(2)
        for dataset in unchecked:
            self.examine(dataset)
        self._spawn(self._dispatch)

    def close(self) -> None:
        """Running jobs save a checkpoint, and go back into the queue."""
        self._closing.set()
        self.wake()
        if self._examiners:
            self._examiners.shutdown(wait=False, cancel_futures=True)
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        while self._threads:
            self._threads.pop(0).join(max(deadline - time.monotonic(), 0))

    def wake(self) -> None:
        self._changed.set()

    def _spawn(self, function: Any, *arguments: Any) -> None:
        thread = threading.Thread(target=function, args=arguments, daemon=True)
        thread.start()
        self._threads[:] = [*filter(threading.Thread.is_alive, self._threads), thread]

    def examine(self, dataset: Dataset) -> None:
        if self._examiners:
            self._examiners.submit(self._examine, dataset)

    def _examine(self, dataset: Dataset) -> None:
        facts = {"status": "failed", "error": f"reading {dataset.filename} ended its worker; it may be too large"}
        for _ in range(_TRIES):
            pending = cluster.task(examine).remote(self._storage.url, upload_of(dataset, self._settings))
            while not ray.wait([pending], timeout=0.5)[0]:
                if self._closing.is_set():
                    return
            try:
                facts = ray.get(pending)
                break
            except ray.exceptions.RayError:
                _logger.exception("cannot examine the dataset %s", dataset.id)
        with self._database.writing() as session:
            session.execute(sql.update(Dataset).filter_by(id=dataset.id).values(facts))

    def _dispatch(self) -> None:
        while not self._closing.is_set():
            self._changed.clear()
            try:
                self.nodes = cluster.nodes()
                self.reasons = self._offer(on_gpus=True) | self._offer(on_gpus=False)
            except Exception:
                _logger.exception("cannot dispatch jobs; trying again")
            self._changed.wait(5)

    def _offer(self, on_gpus: bool) -> dict[str, str]:
        with self._database.reading() as session:
            jobs, reasons = next_jobs(session, self.nodes, on_gpus)
        size, offer = jobs and cluster.Node(jobs[0].cpus, jobs[0].gpus), self._offers.pop(on_gpus, None)
        if offer and offer.size != size:
            ray.kill(offer.actor)
            offer = None
        if not size:
            return reasons
        if not offer:
            actor = cluster.remote(Runner, num_cpus=size.cpus, num_gpus=size.gpus).remote()
            offer = _Offer(size, actor, actor.is_placed.remote().future())
            offer.placed.add_done_callback(lambda _: self.wake())
        if not offer.placed.done():
            self._offers[on_gpus] = offer
            return reasons | {jobs[0].id: "a worker"}
        if error := offer.placed.exception():
            raise error
        self._begin(jobs[0].id, offer.actor)
        self.wake()
        return reasons

    def _begin(self, id: str, actor: Any) -> None:
        with self._database.writing() as session:
            job = session.get(Job, id)
            if not job or job.status != "queued":
                return
            job.status, job.attempts, job.started_at = "running", job.attempts + 1, now()
            order = order_for(session, job, self._settings)
        placement = Placement(
            self._storage.url, job.cpus, job.gpus, job.ranks, job.checkpoint, f"{job.key}/{job.attempts}", job.output
        )
        actor.start.remote(order, placement)
        self._spawn(self._follow, id, actor)

    def _record(self, id: str, report: Report) -> Job:
        """It waits for a database that is away."""
        while True:
            try:
                with self._database.writing() as session:
                    outdated = recording.record(session, job := session.get_one(Job, id), report)
                break
            except sql.exc.OperationalError:
                _logger.exception("cannot record the job %s; trying again", id)
                time.sleep(2)
        with suppress(Exception):  # files that stay behind only take room
            self._storage.remove(*outdated)
        return job

    def _follow(self, id: str, actor: Any) -> None:
        report, stop = Report(), False
        try:
            while not report.ending:
                try:
                    report = ray.get(actor.report.remote(stop or self._closing.is_set()))
                except ray.exceptions.RayError as error:
                    lack = isinstance(error, ray.exceptions.OutOfMemoryError)
                    report = Report(ending=Ending("lost", "its node ran out of memory" if lack else "its worker died"))
                stop = bool(self._record(id, report).stop_as)
        except Exception:
            _logger.exception("cannot follow the job %s", id)
            self._record(id, Report(ending=Ending("failed", "the server could not record it; its log says why")))
        finally:
            ray.kill(actor)
            self.wake()
