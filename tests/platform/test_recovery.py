"""Whatever is killed, a job ends once, with the weights of an unbroken run."""

import io
import os
import re
import signal
import subprocess
import sys
import zipfile

import psutil
import pytest

import wherry_suites
from tests import loopback
from tests.platform.servers import commands_below, has_ended, hold_after_checkpoint, until
from tests.suites.models import TASK, TRAIN, run

pytestmark = pytest.mark.system

STEPS = 2500
RECIPE = {"max_steps": STEPS, "batch_size": 4, "lr": 1e-3, "save_every": 30}


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    wherry_suites.finetune(TASK, model=tiny, train=TRAIN, output=folder, device="cpu", **RECIPE)
    return (folder / "model.safetensors").read_bytes()


def require_whole(client, job, saved, unbroken):
    job = client.wait("jobs", job)
    assert (job["status"], job["attempts"]) == ("succeeded", len(saved) + 1)
    assert re.findall(r"resume +from step (\d+)", client.log(job)) == list(map(str, saved))
    assert [step for step, _ in client.curves(job)["loss"]] == list(range(5, STEPS + 1, 5))
    [model] = client.list("models")
    assert [version["id"] for version in model["versions"]] == [job["output_version"]]
    with zipfile.ZipFile(io.BytesIO(client.http.get(f"/versions/{job['output_version']}/download").content)) as archive:
        assert archive.read("model.safetensors") == unbroken
    return job


def test_kills_of_a_rank_a_worker_a_replica_and_the_server_lose_nothing(start_server, unbroken):
    server = start_server()
    client, saved = server.admin(), []
    job = client.submit("finetune", task=TASK, base="tiny", dataset=client.upload(TRAIN), options=RECIPE, cpus=1)
    for victim in ("rank", "worker", "server"):
        rank, step = hold_after_checkpoint(client, job, server.process)
        saved.append(step)
        if victim == "server":
            late = client.request("POST", "/datasets", params={"filename": "a.csv"}, content=TRAIN.read_bytes())
            server.stop(signal.SIGKILL)
            server.start()
        else:
            (rank if victim == "rank" else rank.parent().parent()).kill()
        until(lambda: has_ended(rank))  # noqa: B023
    job = require_whole(client, job, saved, unbroken)
    assert client.wait("datasets", late)["rows"] == 100 and server.setup_link is None
    assert not any(server.home.glob("files/jobs/*"))

    deployment = client.create("deployments", version=job["output_version"])
    expected = client.predict("deployments", deployment, ["I was charged twice"])
    [replica] = [process for process, words in commands_below(server.process).items() if "ray::Replica" in words]
    replica.kill()
    assert client.predict("deployments", deployment, ["I was charged twice"]) == expected
    server.stop(signal.SIGKILL)
    server.start()
    assert client.predict("deployments", deployment, ["I was charged twice"]) == expected

    endless = client.clone(job, options={"max_steps": 10**6, "save_every": None})
    until(lambda: client.get("jobs", endless)["step"])
    server.stop()  # with SIGTERM, on which a job saves
    server.start()
    assert client.predict("deployments", deployment, ["I was charged twice"]) == expected
    until(lambda: "resume   from step" in client.log(endless))
    client.cancel(endless)
    server.stop()


@pytest.fixture
def s3(tmp_path):
    """The environment in which s3://wherry is a bucket of a local stand-in."""
    import boto3
    from moto.server import ThreadedMotoServer

    loopback.require_inside()
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    boto3.client("s3", "us-east-1", endpoint_url=url, **keys).create_bucket(Bucket="wherry")
    yield {name.upper(): key for name, key in keys.items()} | {
        "AWS_ENDPOINT_URL": url,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    server.stop()


def test_a_job_outlives_its_node_and_the_server_on_a_cluster_that_shares_no_disk(
    start_server, postgres, s3, unbroken, tmp_path
):
    shared = s3 | {"RAY_AUTH_TOKEN": os.urandom(32).hex(), "RAY_worker_niceness": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | loopback.settings(tmp_path) | shared
    with subprocess.Popen([sys.executable, "-m", "tests.platform.cluster"], env=environment, **pipes) as ray:
        options = ["--ray", ray.stdout.readline().strip(), "--database", postgres.new_database()]
        server = start_server(*options, "--storage", "s3://wherry/files", **shared)
        client, nodes = server.admin(), psutil.Process(ray.pid)
        job = client.submit("finetune", task=TASK, base="tiny", dataset=client.upload(TRAIN), options=RECIPE, cpus=1)

        rank, first = hold_after_checkpoint(client, job, nodes)
        print("remove\nadd", file=ray.stdin, flush=True)
        until(lambda: has_ended(rank))
        rank, second = hold_after_checkpoint(client, job, nodes)
        server.stop(signal.SIGKILL)
        until(lambda: has_ended(rank))
        server.start()
        require_whole(client, job, [first, second], unbroken)
        assert [path.name for path in server.home.iterdir()] == ["lock"]
        server.stop()


WITHOUT_MEMORY = """
import sys, time
from pathlib import Path
from wherry_platform import cluster

with cluster.connected(None, Path(sys.argv[1])):
    import ray

    try:
        ray.get(cluster.task(lambda: time.sleep(600)).remote(), timeout=180)
    except ray.exceptions.RayError as error:
        print(type(error).__name__)
"""


def test_a_task_that_ray_ends_for_lack_of_memory_is_not_tried_for_ever(tmp_path):
    loopback.require_inside()
    full = os.environ | {"RAY_memory_usage_threshold": "0.0001", "RAY_min_memory_free_bytes": "-1"}
    assert run([sys.executable, "-c", WITHOUT_MEMORY, tmp_path], env=full).stdout == "OutOfMemoryError\n"
