"""Which job is next, and what becomes of a worker's reports."""

import pytest

from tests.platform.servers import invite, refused
from wherry_platform import recording, sweeps
from wherry_platform.cluster import Node
from wherry_platform.queueing import next_jobs
from wherry_platform.tables import Job, now
from wherry_platform.worker.order import Ending, Report

NODES = [Node(4, 0), Node(16, 2)]


@pytest.fixture
def submit(platform):
    platform.dispatcher.nodes = NODES

    def submit(client, name=None, **fields):
        dataset = client.request("POST", "/datasets", params={"filename": "a.csv"}, content=b"x")
        return client.submit("finetune", task="text-classification", dataset=dataset, name=name, **fields)

    return submit


def take(platform, status, on_gpus=False, nodes=NODES):
    with platform.writing() as session:
        for job in next_jobs(session, nodes, on_gpus)[0][:1]:
            job.status, job.started_at = status, now()
            return job.name


@pytest.mark.parametrize("status", ["running", "succeeded"])
def test_users_take_turns_however_many_jobs_each_has_queued(platform, admin, submit, status):
    ada = invite(admin, "ada")
    for client, name in [(admin, "a1"), (admin, "a2"), (admin, "a3"), (ada, "b1"), (ada, "b2")]:
        submit(client, name, gpus=0)
    assert [take(platform, status) for _ in range(6)] == ["a1", "b1", "a2", "b2", "a3", None]


def test_quotas_hold_jobs_back_and_what_cannot_run_holds_up_nothing(platform, admin, submit):
    admin.change("users", admin.request("GET", "/me"), quota={"cpus": 12, "queued_jobs": 4})
    on_gpus = submit(admin, "gpus", ranks=2)
    assert [on_gpus[key] for key in ("cpus", "gpus", "ranks")] == [12, 2, 2]
    for name, cpus in [("large", 10), ("small", 4), ("last", 1)]:
        submit(admin, name, cpus=cpus, gpus=0)
    with refused(409, "quota of 4 queued jobs"):
        submit(admin)
    with refused(409, "larger than your quota of 12 CPUs"):
        submit(admin, cpus=13)
    with refused(422, "none has 16 CPUs and 3 GPUs"):
        submit(admin, cpus=16, gpus=3)
    assert take(platform, "running", nodes=NODES[:1]) == "small"
    assert [take(platform, "running"), take(platform, "running", on_gpus=True)] == [None, None]


def test_a_job_whose_worker_keeps_dying_fails_unless_it_makes_progress(platform, admin, submit):
    job = submit(admin)

    def lose(steps, checkpoint=None):
        progress = [{"step": step, "total_steps": 2000, "loss": float(step)} for step in steps]
        with platform.writing() as session:
            report = Report("", progress, checkpoint, Ending("lost", "it died"))
            recording.record(session, session.get(Job, job["id"]), report)
        return admin.get("jobs", job)["status"]

    assert [lose(range(1, 9)), lose(range(1, 9)), lose(range(1, 7), ("jobs/x/3-step-4", 9))] == ["queued"] * 3
    assert admin.curves(job) == {"loss": [[step, step] for step in range(1, 7)]}
    assert [lose(range(5, 1001)), lose([])] == ["queued", "failed"]
    assert admin.curves(job) == {"loss": [[step, step - 0.5] for step in range(2, 1001, 2)]}


def test_only_related_results_are_versions_of_one_model(platform, admin, submit):
    def name_of(job, task="text-classification"):
        ending = Ending("succeeded", model={"task": task, "columns": {}, "labels": []})
        with platform.writing() as session:
            recording.record(session, session.get(Job, job["id"]), Report(ending=ending))
        return admin.get("versions", admin.get("jobs", job)["output_version"])["name"]

    first = submit(admin)
    assert [name_of(first), name_of(admin.clone(first)), name_of(submit(admin))] == ["a v1", "a v2", "a (2) v1"]
    assert name_of(submit(admin, model_name="a")) == "a v3"
    assert name_of(submit(admin, model_name="a"), "embedding") == "a (3) v1"


def test_a_sweep_tries_every_combination_or_different_ones():
    assert sweeps.choose({"a": [1, 2, 2], "b": ["x"]}, 9) == [{"a": 1, "b": "x"}, {"a": 2, "b": "x"}]
    space = {option: list(range(100)) for option in "abcdefghijkl"}
    assert len({tuple(trial.values()) for trial in sweeps.choose(space, 50)}) == 50
    with pytest.raises(ValueError, match="say how many trials"):
        sweeps.choose(space, None)
