"""What users do with a running server, on SQLite and on PostgreSQL."""

import json
import os
import re
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import wherry_suites
from tests.browser import MARKUP
from tests.distributed.ranks import ROOT
from tests.platform.servers import hold_after_checkpoint, invite, refused, until
from tests.suites.models import TASK, TEST, TRAIN
from wherry_platform import PlatformError

pytestmark = pytest.mark.system

RECIPE = {"epochs": 15, "lr": 3e-3}
TEXTS = ["I was charged twice", "The app crashes when I open it"]


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def server(request, start_server):
    database = ["--database", request.getfixturevalue("postgres").new_database()] if request.param != "sqlite" else []
    server = start_server(*database)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def admin(server):
    return server.admin()


@pytest.fixture(scope="module")
def ada(admin):
    return invite(admin, "ada")


@pytest.fixture(scope="module")
def data(ada):
    return {"dataset": ada.upload(TRAIN)["id"], "eval_dataset": ada.upload(TEST)["id"]}


@pytest.fixture(scope="module")
def trained(ada, data):
    return ada.wait(
        "jobs", ada.submit("finetune", task=TASK, base="tiny", options=RECIPE, model_name="tickets", **data)
    )


@pytest.fixture(scope="module")
def locally(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("locally")
    return folder, wherry_suites.finetune(
        TASK, model=tiny, train=TRAIN, eval=TEST, output=folder, device="cpu", **RECIPE
    )


def test_a_job_makes_the_model_that_the_command_makes(ada, trained, locally, tmp_path):
    folder, metrics = locally
    assert trained["metrics"]["accuracy"] == metrics["accuracy"]
    assert (trained["step"], trained["total_steps"], trained["attempts"]) == (60, 60, 1)
    assert [loss for _, loss in ada.curves(trained)["loss"]] == pytest.approx(metrics["train"]["losses"])
    assert "100 rows" in ada.log(trained) and "model    tiny," in ada.log(trained) and "/tmp" not in ada.log(trained)

    ada.download("versions", trained["output_version"], tmp_path / "model.zip")
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        assert archive.read("model.safetensors") == (folder / "model.safetensors").read_bytes()
        assert not any("checkpoints" in name for name in archive.namelist())
    found, expected = (
        ada.predict("versions", trained["output_version"], TEXTS),
        wherry_suites.load(folder).predict(TEXTS),
    )
    assert found == [pytest.approx(each) for each in expected]


def test_a_check_names_a_mistake_before_any_job(ada, data):
    request = {"task": TASK, "base": "tiny", **data}
    found = ada.request("POST", "/jobs/check", json=request)
    assert found["columns"] == {"text_column": "text", "label_column": "category"}
    with refused(422, "^train.csv has no column 'topic'"):
        ada.request("POST", "/jobs/check", json=request | {"options": {"label_column": "topic"}})


def test_a_cancelled_job_resumes_and_a_clone_starts_anew(server, ada, data):
    job = ada.submit("finetune", task=TASK, base="tiny", options={"max_steps": 10**6, "save_every": 20}, **data)
    rank, saved = hold_after_checkpoint(ada, job, server.process)
    with refused(409, "has not finished uses train.csv"):
        ada.delete("datasets", data["dataset"])
    with refused(409, "cancel it first"):
        ada.delete("jobs", job)
    assert ada.cancel(job)["stopping"]
    rank.resume()
    stopped = ada.wait("jobs", job)
    assert stopped["status"] == "cancelled" and stopped["step"] >= saved
    assert stopped["checkpoint"] == f"step-{stopped['step']:08d}"

    ada.resume(job)
    until(lambda: f"from step {stopped['step']} of" in ada.log(job))
    ada.cancel(job)
    with pytest.raises(PlatformError, match=r"has failed: train\.csv has no column 'topic'"):
        ada.wait("jobs", ada.clone(job, options={"label_column": "topic", "save_every": None}))
    assert ada.list("jobs", status="failed")[0]["request"]["options"] == {"max_steps": 10**6, "label_column": "topic"}
    ada.wait("jobs", job)
    ada.delete("jobs", job)
    assert not list(server.home.glob(f"files/*/{job['id']}*"))


@pytest.fixture(scope="module")
def sweep(admin, ada, data):
    """One trial at a time, so that the last meets two rivals. It would not end by itself."""
    ada_id = ada.request("GET", "/me")["id"]
    admin.change("users", ada_id, quota={"running_jobs": 1})
    job = {"task": TASK, "base": "tiny", "options": {"lr": 3e-3, "eval_every": 40}, "cpus": 1, **data}
    sweep = ada.wait("sweeps", ada.create("sweeps", name="steps", job=job, space={"max_steps": [60, 80, 10**8]}))
    admin.change("users", ada_id, quota={"running_jobs": 4})
    return sweep


def test_a_sweep_stops_a_hopeless_trial_and_names_the_best(ada, sweep):
    hopeless, *others = ada.list("jobs", sweep=sweep["id"])
    assert (sweep["metric"], sweep["counts"]) == ("accuracy", {"succeeded": 2, "stopped": 1})
    assert (hopeless["name"], hopeless["status"]) == ("steps: max_steps 100000000", "stopped")
    assert sweep["best_score"] == max(trial["metrics"]["accuracy"] for trial in others)
    assert ada.get("jobs", sweep["best_job"])["metrics"]["accuracy"] == sweep["best_score"]
    assert [step for step, _ in ada.curves(others[0])["eval/accuracy"]] == [40, 80]
    assert [version["number"] for version in ada.list("models", search="STEPS")[0]["versions"]] == [2, 1]


@pytest.fixture(scope="module")
def deployment(ada, trained):
    made = ada.create("deployments", version=trained["output_version"])
    return made | ada.wait("deployments", made)


def test_a_change_of_version_fails_no_request(server, ada, trained, sweep, deployment):
    url, done = f"{server.url}{deployment['path']}/predict", threading.Event()
    new = ada.get("jobs", sweep["best_job"])["output_version"]
    ask = {"json": {"inputs": TEXTS[:1]}, "headers": {"Authorization": f"Bearer {deployment['key']}"}, "timeout": 180}

    def scores():
        with httpx.Client() as http:
            found = []
            while not found or not done.is_set():
                found.append(http.post(url, **ask).raise_for_status().json()["outputs"][0]["score"])
            return [*found, http.post(url, **ask).json()["outputs"][0]["score"]]

    [before] = ada.predict("deployments", deployment, TEXTS[:1])
    with ThreadPoolExecutor(3) as threads:
        asking = [threads.submit(scores) for _ in range(3)]
        try:
            until(lambda: ada.get("deployments", deployment)["requests"] > 10)
            assert ada.change("deployments", deployment, version=new)["status"] == "updating"
            ada.wait("deployments", deployment)
        finally:
            done.set()
    [after] = ada.predict("deployments", deployment, TEXTS[:1])
    assert before["score"] != pytest.approx(after["score"], abs=1e-4)
    assert [each.result()[-1] for each in asking] == pytest.approx([after["score"]] * 3, abs=1e-5)
    with refused(409, "a deployment of ada's serves"):
        ada.delete("versions", new)

    assert httpx.post(url, **ask | {"json": {"inputs": 3}}).status_code == 400
    assert httpx.post(url, **ask | {"json": {"inputs": ["x" * (5 << 20)]}}).status_code == 413
    assert httpx.post(url, **ask | {"headers": ada.http.headers}).status_code == 401  # a user's token is no key
    key = ada.request("POST", f"/deployments/{deployment['id']}/key")["key"]
    assert httpx.post(url, **ask).status_code == 401
    assert httpx.post(url, **ask | {"headers": {"Authorization": f"Bearer {key}"}}).status_code == 200


SCRIPT = """
import os, sys, pathlib
import wherry as wy, wherry_distributed as dist
dist.init()
total = dist.all_reduce(wy.tensor(dist.rank() + 1)).item()
if dist.rank() == 0:
    print(total, len(open(os.environ["WHERRY_DATASET"]).readlines()), sys.argv[1], "\\0")
    with open(os.environ["WHERRY_PROGRESS"], "a") as file:
        print('{"step": 3, "loss": 0.5}', "no JSON", '{"step": -1}', sep="\\n", file=file)
    pathlib.Path(os.environ["WHERRY_OUTPUT"], "page.html").write_text(sys.argv[1])
"""


@pytest.fixture(scope="module")
def script(admin, ada, data):
    request = {"script": SCRIPT, "arguments": [MARKUP], "dataset": data["dataset"], "name": MARKUP, "ranks": 2}
    with refused(403, "an administrator must allow"):
        ada.submit("script", **request)
    admin.change("users", ada.request("GET", "/me"), may_run_scripts=True)
    job = ada.wait("jobs", ada.submit("script", **request))
    admin.change("users", ada.request("GET", "/me"), may_run_scripts=False)
    return job


def test_a_script_runs_on_ranks_and_what_it_writes_stays_text(ada, script):
    assert ada.log(script) == f"3 101 {MARKUP} \ufffd\n"
    assert (script["name"], ada.curves(script)) == (MARKUP, {"loss": [[3, 0.5]]})
    for path in ("log.txt", "files/page.html"):
        response = ada.http.get(f"/jobs/{script['id']}/{path}")
        assert MARKUP in response.text and response.headers["content-disposition"].startswith("attachment;")
        assert response.headers["content-type"] == "application/octet-stream"
        assert response.headers["x-content-type-options"] == "nosniff"
    assert ada.http.get(f"/jobs/{script['id']}/files/..%2F..%2F..%2Fplatform.db").status_code == 404
    with refused(403, "an administrator must allow"):
        ada.clone(script)


@pytest.fixture(scope="module")
def ids(ada, data, trained, sweep, deployment, script):
    """One of each kind of thing, all of them Ada's."""
    return {
        "datasets": data["dataset"],
        "jobs": script["id"],
        "sweeps": sweep["id"],
        "versions": trained["output_version"],
        "models": ada.get("versions", trained["output_version"])["model"],
        "deployments": deployment["id"],
        "endpoints": deployment["id"],
        "tokens": ada.list("tokens")[0]["id"],
        "users": ada.request("GET", "/me")["id"],
    }


def walk(server, ids, headers):
    """The status of every route, given Ada's ids and a body that is valid where one is needed."""
    found, http = {}, httpx.Client(base_url=server.url, headers=headers, timeout=180)
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        short = path.removeprefix("/api/v1")
        filled = path.format(id=ids.get(short.split("/")[1]), name="page.html" if "files" in path else "ada", route="x")
        for method in set(methods) if short != "/logout" or not headers else ():
            body = {"inputs": TEXTS} if "predict" in path else {"name": "x"} if "users/" not in path else {}
            response = http.request(method, filled, json=body)
            found[f"{method.upper()} {short}"] = response.status_code
    return found


def test_every_route_refuses_a_stranger(server, ids):
    found = walk(server, ids, {})
    assert len(found) > 60
    answered = {route: status for route, status in found.items() if status != 401}
    assert answered == {"GET /health": 200, "POST /login": 422, "POST /setup": 422}
    assert walk(server, ids, {"Authorization": "Bearer wy_guessed"}).items() <= found.items()


def test_another_user_finds_nothing_until_it_is_shared_and_then_changes_nothing(server, admin, ada, data, ids):
    bob, kinds = invite(admin, "bob"), ["datasets", "jobs", "sweeps", "models", "deployments"]
    headers = {"Authorization": bob.http.headers["Authorization"]}
    hidden = {route: status for route, status in walk(server, ids, headers).items() if "{id}" in route}
    assert hidden == {route: 403 if "users" in route else 401 if "endpoints" in route else 404 for route in hidden}
    assert [client.list(kind) for kind in kinds for client in (bob, admin)] == [[]] * 10
    with refused(404, "there is no dataset"):
        bob.submit("finetune", task=TASK, **data)
    with refused(404, "there is no version"):
        bob.create("deployments", version=ids["versions"])

    for kind in kinds:
        ada.share(kind, ids[kind], "Bob")
    assert [len(bob.list(kind)) for kind in kinds] == [1, 4, 1, 1, 1]  # a sweep comes with its trials
    for route, status in walk(server, ids, headers).items():
        if "{id}" in route and not re.search("users|tokens|endpoints", route):
            assert (route, status) == (route, 200 if re.search("^GET|predict", route) else 403)
    admin.change("users", bob.request("GET", "/me"), quota={"running_jobs": 0})
    job = bob.submit("evaluate", version=ids["versions"], dataset=data["dataset"])
    deployment = bob.create("deployments", version=ids["versions"])
    for kind in kinds:
        ada.share(kind, ids[kind], "bob", False)
    found = [[(item["id"], item["status"]) for item in bob.list(kind)] for kind in kinds]
    assert found == [[], [(job["id"], "cancelled")], [], [], [(deployment["id"], "stopped")]]
    with refused(404, "there is no version"):
        bob.change("deployments", deployment, replicas=1)
    with refused(404, "there is no dataset"):
        bob.resume(job)


def test_schemathesis_finds_no_failure(server, admin, ada, ids, tmp_path):
    """As an administrator with one of everything, and no room to run what it makes up. It comes last."""
    admin.change("users", ids["users"], is_admin=True, quota={"running_jobs": 0, "replicas": 1})
    (tmp_path / "ids.json").write_text(json.dumps(ids | {"users": admin.create("users", name="spare")["id"]}))
    environment = os.environ | {"SCHEMATHESIS_HOOKS": "tests.platform.fuzzing", "PYTHONPATH": str(ROOT)}
    words = [f"{server.url}/openapi.json", "-H", f"Authorization: {ada.http.headers['Authorization']}"]
    words += ["--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing", "--seed", "0"]
    words += [
        "--max-examples",
        os.environ.get("WHERRY_FUZZ_EXAMPLES", "8"),
        "--request-timeout",
        "180",
        "--suppress-health-check",
        "all",
    ]
    words += ["--exclude-operation-id", "try_deployment"]  # 503 is right once it has stopped the deployment
    command = [sys.executable, "-m", "schemathesis.cli", "run", *words]
    finished = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "Traceback" not in server.log.read_text()
    assert ada.request("GET", "/me")["name"] == "ada"
