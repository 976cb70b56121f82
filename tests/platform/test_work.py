"""Each kind of job and model on the embedded Ray, and the commands."""

import base64
import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import openai
import psutil
import pytest

from tests import loopback
from tests.browser import MARKUP
from tests.distributed.ranks import ROOT
from tests.platform.servers import PASSWORD, accept, refused, until
from tests.suites.models import IMAGES, LANGUAGE, MINILM, QUESTIONS, TASK, TEST, TRAIN, WHERRY, run

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def server(start_server, tiny, llama, resnet):
    return start_server("--model", f"llama={llama}", "--model", f"resnet={resnet}", "--model", f"{MINILM}={tiny}")


@pytest.fixture(scope="module")
def client(server):
    return server.admin()


@pytest.fixture(scope="module")
def environment(server, client):
    return os.environ | {"WHERRY_URL": server.url, "WHERRY_TOKEN": client.log_in("admin", PASSWORD)}


@pytest.fixture(scope="module")
def command(environment):
    return lambda *words, **options: run([*WHERRY, "platform", *words], env=environment, **options)


@pytest.fixture(scope="module")
def trained(command):
    dataset = json.loads(command("upload", TRAIN).stdout)["id"]
    fields = f"task={TASK}", "base=tiny", f"dataset={dataset}", "ranks=2", "options.epochs=15", "options.lr=3e-3"
    finished = command("submit", "finetune", *fields, "model_name=007")
    assert "[rank 0] device   2 ranks" in finished.stderr
    return json.loads(finished.stdout)


def test_the_commands_go_from_a_file_to_a_prediction(command, trained):
    deployment = json.loads(command("create", "deployments", f"version={trained['output_version']}").stdout)
    assert (deployment["name"], deployment["status"], deployment["key"][:3]) == ("007", "ready", "wy_")
    assert json.loads(command("predict", "deployments", deployment["id"], "I was charged twice").stdout)["label"]
    command("delete", "deployments", deployment["id"])
    assert command("list", "deployments").stdout == ""
    assert command("show", "jobs", "0" * 12, expected=1).stderr == "error: there is no job 000000000000\n"


def test_the_example_in_the_docs_runs(environment):
    [code] = re.findall(r"```py\n(.*?)```", (ROOT / "docs/platform.md").read_text(), re.DOTALL)
    assert re.search("'accuracy'.*'label'", run([sys.executable, "-c", code], env=environment, cwd=ROOT).stdout)


def test_each_kind_of_job_adds_to_a_lineage(client, trained, tmp_path):
    data, version = {"dataset": trained["request"]["dataset"], "cpus": 1}, trained["output_version"]
    test, training = client.upload(TEST, MARKUP), {"options": {"max_steps": 4}, **data}
    client.change("models", client.get("versions", version)["model"], name=MARKUP)
    held_out = {"max_steps": 4, "eval_fraction": 0.1}
    jobs = [
        client.submit("prune", version=version, layers=1, eval_dataset=test, **training),
        client.submit("distill", version=version, base="tiny", model_name="student", **data, options=held_out),
        client.submit("evaluate", version=version, dataset=test, cpus=1),
        client.submit("export", version=version, cpus=1),
        client.submit("inspect", version=version, **data),
    ]
    pruned, distilled, evaluated, exported, inspected = (client.wait("jobs", job) for job in jobs)
    assert evaluated["metrics"]["accuracy"] == pruned["result"]["before"]["scores"]["accuracy"]
    assert pruned["metrics"]["accuracy"] == pruned["result"]["after"]["scores"]["accuracy"]
    assert len(client.curves(distilled)["loss"]) == 4 and "accuracy" in distilled["metrics"]
    assert "/tmp" not in client.log(pruned)
    client.download("jobs", exported, tmp_path / "model.onnx", "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx")
    report = client.http.get(f"/jobs/{inspected['id']}/files/report.html")
    assert "&lt;img src=x" in report.text and "<img src=x" not in report.text and "wherry-work" not in report.text
    assert report.headers["content-security-policy"].startswith("sandbox; default-src 'none'")

    job = client.submit("quantize", version=pruned["output_version"], dataset=test, bits=4)
    quantized = client.wait("jobs", job)["output_version"]
    client.delete("versions", pruned["output_version"])
    client.delete("datasets", test)
    found = client.get("versions", quantized)
    assert [step["kind"] for step in found["lineage"]] == ["finetune", "prune", "quantize"]
    assert found["lineage"][1]["inputs"]["eval_dataset"] == {key: test[key] for key in ("id", "name", "sha256")}
    assert (found["name"], found["lineage"][2]["options"]) == (f"{MARKUP} v3", {"bits": 4})
    assert client.predict("versions", quantized, ["my card"])[0]["label"] in found["labels"]


def test_images_go_in_as_a_zip_and_are_predicted_from_their_bytes(client, pictures):
    dataset, offered = client.upload(pictures), client.request("GET", "/catalogue")["models"]
    assert next(entry["model"] for entry in offered if entry["task"] in (None, IMAGES)) == "resnet"
    job = client.submit("finetune", task=IMAGES, base="resnet", dataset=dataset, options={"max_steps": 20, "lr": 1e-2})
    version, path = client.wait("jobs", job)["output_version"], pictures / "red" / "0.jpg"
    assert client.predict("versions", version, [base64.b64encode(path.read_bytes()).decode()])[0]["label"] == "red"
    with refused(400, "input 1"):
        client.predict("versions", version, [str(path)])


def test_a_language_model_streams_to_openais_client_also_after_a_bad_change(server, client, trained, tmp_path):
    (tmp_path / "chat.jsonl").write_text("".join(json.dumps(row) + "\n" for row in QUESTIONS))
    dataset = client.upload(tmp_path / "chat.jsonl")
    job = client.submit("finetune", task=LANGUAGE, base="llama", dataset=dataset, options={"max_steps": 2})
    deployment = client.create("deployments", version=client.wait("jobs", job)["output_version"])
    chat = openai.OpenAI(base_url=f"{server.url}{deployment['path']}/v1", api_key=deployment["key"]).chat.completions
    ask = {"model": "any", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8, "temperature": 0}
    whole = chat.create(**ask).choices[0].message.content

    broken = client.wait("jobs", client.clone(job))
    next(server.home.glob(f"files/outputs/{broken['id']}-1/model.safetensors")).write_bytes(b"damaged")
    client.change("deployments", deployment, version=broken["output_version"])
    with pytest.raises(ValueError, match="has failed: the weights of model are damaged"):
        client.wait("deployments", deployment)
    until(lambda: client.get("deployments", deployment)["version"] == deployment["version"])
    with refused(409, "callers expect causal-lm"):
        client.change("deployments", deployment, version=trained["output_version"])
    pieces = [chunk.choices[0].delta.content or "" for chunk in chat.create(**ask, stream=True)]
    assert len(pieces) > 2 and "".join(pieces) == whole


def test_the_embedded_ray_keeps_to_loopback_by_its_own_settings(server, client):
    listening, heads = set(), []
    for process in [server.process, *server.process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            listening |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
            heads += [process.environ()] * any("dashboard.py" in word for word in process.cmdline())
    assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
    for environment in heads:  # of the process that would ask which cloud it is on
        assert environment["HOME"] == str(server.home / "ray")
        assert Path(environment["HOME"], "ray_bootstrap_config.yaml").exists()
    assert heads


def test_other_accounts_of_the_host_can_read_neither_the_files_nor_the_logs_of_ray(server, trained):
    [raylet] = [process for process in server.process.children() if process.name() == "raylet"]
    logs = Path(next(file.path for file in raylet.open_files() if file.path.endswith("raylet.out"))).parent
    files = [*server.home.rglob("*"), *logs.glob("worker-*")]
    assert {"platform.db", "model.safetensors"} < {path.name for path in files}
    assert not [path for path in files if path.stat().st_mode & 0o077]


def test_the_client_of_ray_is_refused(tmp_path):
    words = [*WHERRY, "platform", "serve", "--home", tmp_path, "--port", 0, "--ray", "ray://127.0.0.1:9"]
    assert "--ray takes HOST:PORT or auto" in run(words, expected=1).stderr


def test_under_uv_run_workers_get_no_copy_of_the_working_folder(tmp_path):
    loopback.require_inside()
    (tmp_path / "run").write_text(
        f"import subprocess, sys; sys.exit(subprocess.call([{sys.executable!r}, 'server.py']))"
    )
    (tmp_path / "server.py").write_text(
        "from pathlib import Path; from wherry_platform import cluster\n"
        "with cluster.connected(None, Path('ray').resolve()):\n"
        "    import ray; print(*ray.get_runtime_context().runtime_env)"
    )
    as_uv = ["bash", "-c", 'exec -a uv "$0" run', os.path.realpath(sys.executable)]  # Ray goes by its ancestors' names
    assert run(as_uv, cwd=tmp_path).stdout.split() == ["env_vars"]


def test_a_second_server_is_refused_and_a_lost_password_can_be_reset(server, client):
    words = [*WHERRY, "platform", "serve", "--home", server.home, "--port", 0]
    assert "another server is using" in run(words, expected=1).stderr
    client.create("users", name="ada")
    link = run([*WHERRY, "platform", "reset", "Ada", "--home", server.home]).stdout.strip()
    assert accept(server.url, link, "ada").request("GET", "/me")["name"] == "ada"
