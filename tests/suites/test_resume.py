import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import time

import pytest

import wherry_suites
from tests.suites.models import TASK, TRAIN, finetune_command, read_rows, run
from wherry_suites import UserError
from wherry_suites.hardware import Hardware

OPTIONS = ["--epochs", 40, "--batch-size", 8, "--lr", 1e-3, "--dropout", 0.1]
STEPS_PER_EPOCH = 13


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    run(finetune_command(tiny, output, *OPTIONS))
    return output


def saved_steps(output):
    return sorted(int(path.stem.removeprefix("step-")) for path in output.glob("checkpoints/step-*.safetensors"))


@contextlib.contextmanager
def running(command, until):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not until():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.0005)
            yield process
        finally:
            process.kill()


def assert_same_result(output, unbroken):
    assert (output / "model.safetensors").read_bytes() == (unbroken / "model.safetensors").read_bytes()
    curves = [json.loads((folder / "metrics.json").read_text())["train"]["losses"] for folder in (output, unbroken)]
    assert curves[0] == curves[1]
    assert sorted(path.name for path in output.rglob("*")) == sorted(path.name for path in unbroken.rglob("*"))


def test_kills_at_any_moment_end_in_identical_weights(tiny, tmp_path, unbroken):
    """With a save after every step, most kills land inside one."""
    command = finetune_command(tiny, tmp_path, *OPTIONS, "--save-every", 1)
    for round in range(6):
        goal = max([STEPS_PER_EPOCH, *saved_steps(tmp_path)]) + 2
        with running(command, lambda goal=goal: max(saved_steps(tmp_path), default=0) >= goal):
            time.sleep(round * 0.0013)
        assert saved_steps(tmp_path)
    finished = run(finetune_command(tiny, tmp_path, *OPTIONS), env=os.environ | {"WHERRY_THREADS": "1"})
    assert "resume" in finished.stderr
    assert_same_result(tmp_path, unbroken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint_and_says_how_to_go_on(tiny, tmp_path, unbroken, number):
    command = finetune_command(tiny, tmp_path, *OPTIONS)
    with running(command, lambda: True) as process:
        next(line for line in process.stderr if line.startswith("step"))
        process.send_signal(number)
        assert process.wait() == 128 + number
        message = process.stderr.read()
    [step] = saved_steps(tmp_path)
    assert f"at step {step} of 520" in message
    assert "run the same command again" in message
    assert "Traceback" not in message
    assert f"from step {step} of 520" in run(command).stderr
    assert_same_result(tmp_path, unbroken)


def test_a_full_disk_or_a_damaged_file_costs_only_the_newest_checkpoint(tiny, tmp_path, unbroken):
    command = finetune_command(tiny, tmp_path, *OPTIONS, "--save-every", 20)
    with running(command, lambda: saved_steps(tmp_path)):
        pass
    whole = saved_steps(tmp_path)
    failed = run(command, 1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    assert "could not write" in failed.stderr
    assert "Earlier checkpoints are intact" in failed.stderr
    assert saved_steps(tmp_path) == whole

    (tmp_path / "checkpoints/step-00000500.safetensors").write_bytes(b"cut short")
    finished = run(command)
    assert "step-00000500.safetensors is damaged" in finished.stderr
    assert f"from step {whole[-1]} " in finished.stderr
    assert_same_result(tmp_path, unbroken)


def test_a_job_resumes_with_other_micro_batches(tiny, tmp_path, unbroken):
    with running(finetune_command(tiny, tmp_path, *OPTIONS, "--save-every", 5), lambda: saved_steps(tmp_path)):
        pass
    run(finetune_command(tiny, tmp_path, *OPTIONS, "--micro-batch-size", 3))
    curves = [
        json.loads((folder / "metrics.json").read_text())["train"]["losses"][:60] for folder in (tmp_path, unbroken)
    ]
    assert curves[0] == pytest.approx(curves[1], abs=1e-4 if Hardware.choose().precision == "fp32" else 2e-2)


def test_a_finished_job_exits_at_once_and_an_unfinished_export_is_done_again(tiny, tmp_path, unbroken):
    output = shutil.copytree(unbroken, tmp_path / "moved")
    command = finetune_command(tiny, output, *OPTIONS, train=shutil.copy(TRAIN, tmp_path))
    finished = run(command)
    assert "already finished" in finished.stderr
    assert json.loads(finished.stdout)["train"]["steps"] == 520
    for name in ("metrics.json", "model.safetensors"):
        (output / name).unlink()
    assert "from step 520 of 520" in run(command).stderr
    assert_same_result(output, unbroken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 2e-3}, "--lr 0.001, not 0.002"),
        ({"epochs": 41}, "steps 520, not 533"),
        ({"seed": 1}, "--seed 0, not 1"),
        ({"max_length": 5}, "other training data"),
        ({"train": read_rows(TRAIN)[::-1]}, "other training data"),
    ],
)
def test_another_job_is_refused_by_name(tiny, unbroken, change, message):
    options = {"train": TRAIN, "epochs": 40, "batch_size": 8, "lr": 1e-3, "dropout": 0.1} | change
    with pytest.raises(UserError, match=f"holds another job, with {message}"):
        wherry_suites.finetune(TASK, model=tiny, output=unbroken, **options)


def test_other_weights_under_the_same_name_are_another_job(tiny, tmp_path):
    options = {
        "model": shutil.copytree(tiny, tmp_path / "model"),
        "train": TRAIN,
        "output": tmp_path / "out",
        "max_steps": 1,
    }
    wherry_suites.finetune(TASK, **options)
    shutil.copy(tmp_path / "out/model.safetensors", tmp_path / "model")
    with pytest.raises(UserError, match="other model weights"):
        wherry_suites.finetune(TASK, **options)


def test_a_folder_with_other_files_is_left_alone(tiny):
    before = {path: path.read_bytes() for path in tiny.iterdir()}
    with pytest.raises(UserError, match="already holds files"):
        wherry_suites.finetune(TASK, model=tiny, train=TRAIN, output=tiny)
    assert {path: path.read_bytes() for path in tiny.iterdir()} == before


def test_two_jobs_cannot_write_one_folder(tiny, tmp_path):
    command = finetune_command(tiny, tmp_path, "--epochs", 10_000)
    with running(command, (tmp_path / "checkpoints").exists):
        assert "another job is writing" in run(command, 1).stderr
