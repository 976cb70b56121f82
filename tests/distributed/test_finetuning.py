"""Jobs on several ranks, with dropout on, against the same jobs in one process."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest

import wherry as wy
import wherry_suites
from tests.distributed.programs.jobs import run as run_alone
from tests.distributed.ranks import command, results, run
from tests.suites.models import KINDS, ROWS, TASK, TEST, TRAIN, WHERRY, finetune_command, make_decoder
from wherry_distributed.checkpoint import load_state

TENSOR, PIPELINE, SHARD = {"tensor_parallel": 2}, {"pipeline_parallel": 2}, {"shard": True}
LORA = {"lora_rank": 2, "lr": 3e-3}
UNEVEN = [{"prompt": "my", "completion": " card" * length} for length in (10, 100, 10)]

# By the number of ranks: the kind of job, what one process is given too, and how the ranks divide it.
CASES = {
    2: {
        f"{kind}, {name}": (kind, {}, layout)
        for kind in ("labels", "chat")
        for name, layout in {"data": {}, "sharded": SHARD, "tensor": TENSOR, "pipeline": PIPELINE}.items()
    }
    | {
        "rows of 11 and 101 tokens, and a short last batch": ("chat", {"train": UNEVEN, "batch_size": 2}, {}),
        "a NaN on one rank": ("chat", {"poisoned": 2}, SHARD),
        "a stage with nothing to train": ("labels", {"freeze_layers": 1, "keep_best": True, "eval_every": 1}, PIPELINE),
        "adapters": ("blocks", LORA, TENSOR),
        "adapters on whole replicas": ("chat", LORA, {}),
        "images in a pipeline": ("vit", {}, PIPELINE),
    },
    3: {kind: (kind, {}, SHARD if number % 2 else {"micro_batch_size": 9}) for number, kind in enumerate(KINDS)}
    | {
        "fewer rows than ranks": ("labels", {"batch_size": 2, "eval": ROWS[:1]}, SHARD),
        "batch norm with an idle rank": ("resnet", {"batch_size": 2}, SHARD),
        "negatives from other micro-batches": ("pairs", {}, {"micro_batch_size": 1}),
    },
    8: {
        "labels": ("labels", {}, TENSOR | PIPELINE),
        "chat": ("chat", {}, TENSOR | PIPELINE),
        "tied and sharded": ("tied", {"checkpoint_activations": True}, TENSOR | PIPELINE | SHARD),
        "adapters": ("pairs", LORA, TENSOR | PIPELINE | SHARD),
    },
}


@pytest.fixture(scope="module")
def options_of(jobs, tmp_path_factory):
    tied = jobs["chat"] | {"model": make_decoder(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)}

    def options(kind, *more):
        job = (jobs | {"tied": tied})[kind]
        usual = {"eval": job["train"], "max_steps": 4, "batch_size": 8, "lr": 1e-4, "dropout": 0.1, "precision": "fp32"}
        job = job | usual | {"device": "cpu", "output": tmp_path_factory.mktemp("output")}
        return json.loads(json.dumps(job | {key: value for each in more for key, value in each.items()}, default=str))

    return options


def on_ranks(ranks, jobs, folder):
    (folder / "jobs.json").write_text(json.dumps(jobs))
    return results(command(ranks, "jobs", folder / "jobs.json", options=["--devices", "cpu"]))


def require_same(metrics, output, alone):
    expected = run_alone(dict(alone))
    losses = [np.array(each["train"]["losses"], float) for each in (metrics, expected)]
    np.testing.assert_allclose(*losses, rtol=1e-5, atol=1e-5)
    assert metrics["train"].get("best_step") == expected["train"].get("best_step")
    assert {**metrics, "train": 0} == pytest.approx({**expected, "train": 0}, rel=1e-4, abs=1e-5)
    ours, theirs = (wy.load(f"{folder}/model.safetensors") for folder in (output, alone["output"]))
    assert ours.keys() == theirs.keys()
    # Adam turns the rounding noise of a gradient that is zero in theory, as a key's bias has, into whole steps.
    assert np.mean(np.concatenate([(ours[name] - theirs[name]).abs().flatten().numpy() for name in ours]) > 1e-5) < 0.01


@pytest.fixture(scope="module")
def finished(options_of, tmp_path_factory):
    found = {}

    def of(ranks):
        if ranks not in found:
            found[ranks] = None
            given = {name: options_of(*case) for name, case in CASES[ranks].items()}
            found[ranks] = given, on_ranks(ranks, given, tmp_path_factory.mktemp("launch"))
        return found[ranks]

    return of


@pytest.mark.parametrize(("ranks", "case"), [(ranks, case) for ranks in CASES for case in CASES[ranks]])
def test_ranks_follow_one_process(finished, options_of, ranks, case):
    given, metrics = finished(ranks)
    require_same(metrics[case], given[case]["output"], options_of(*CASES[ranks][case][:2]))
    assert metrics[case]["train"]["skipped_steps"] == ("NaN" in case)


def test_a_job_resumes_under_any_layout(options_of, tmp_path):
    recipe = {"max_steps": 7, "save_every": 1, "keep_best": True, "eval_every": 1}
    job = options_of("tied", recipe)
    assert run_alone(job | {"until": 2}) is None
    layouts = [SHARD, {}, TENSOR, PIPELINE]
    assert not any(on_ranks(2, {n: job | each | {"until": n} for n, each in enumerate(layouts, 3)}, tmp_path).values())
    checkpoints = tmp_path.joinpath(job["output"], "checkpoints")
    assert sorted(path.name for path in checkpoints.iterdir()) == ["job.json", "step-00000005"]
    (checkpoints / "step-00000006").mkdir()  # as a kill during a save leaves it
    steps = []
    metrics = wherry_suites.finetune(**job, callbacks=[lambda event: steps.append(event.step)])
    assert steps == [6, 7]
    require_same(metrics, job["output"], options_of("tied", recipe))


def test_the_commands(tiny, tmp_path):
    output, rows = tmp_path / "model", tmp_path / "rows.jsonl"
    finished = run(
        finetune_command(tiny, output, "-n", 2, "--shard", "--max-steps", 2, "--eval", TEST, "--device", "cpu")
    )
    assert json.loads(finished.stdout)["rows"] == 25
    assert finished.stderr.count("2 ranks (2 sharded)") == 1
    rows.write_text("".join(json.dumps({"text": row["text"] * 3}) + "\n" for row in [*ROWS, ROWS[0]]))
    launch = [*WHERRY, "launch", "-n", 3, "--devices", "cpu", "-m", "wherry"]
    predictions = list(map(json.loads, run([*launch, "predict", output, "--input", rows]).stdout.splitlines()))
    expected = wherry_suites.load(output, device="cpu").predict(rows)
    assert len(predictions) == 101
    assert predictions == [pytest.approx(each) for each in expected]

    refused = run(finetune_command(tiny, output, "-n", 2, "--lr", 1, "--device", "cpu"), 1)
    assert refused.stderr.count("holds another job") == 1
    assert "Traceback" not in refused.stderr


def test_a_layout_that_does_not_fit_is_refused(tiny, tmp_path):
    with pytest.raises(ValueError, match="needs -n to be a multiple of 2, got 1"):
        wherry_suites.finetune(TASK, model=tiny, train=TRAIN, output=tmp_path, tensor_parallel=2)


def test_a_signal_stops_all_ranks_at_one_step(tiny, tmp_path):
    words = finetune_command(tiny, tmp_path, "-n", 2, "--shard", "--max-steps", 100_000, "--device", "cpu")
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as job:
        assert any(line.startswith("[rank 0] step") for line in job.stderr)
        job.terminate()
        step = int(re.search(r"at step (\d+)", job.stderr.read())[1])
    assert job.returncode == 128 + signal.SIGTERM
    assert len(load_state(tmp_path / "checkpoints" / f"step-{step:08d}")["losses"]) == step
