"""Fine-tuning and inference on a GPU, against the CPU."""

import pytest

import wherry as wy
import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import KINDS, TASK, TEST, TRAIN, start

pytestmark = pytest.mark.gpu


def trainers(options, **changes):
    options = options | {"batch_size": 4, "max_steps": 5, "lr": 1e-3} | changes
    return [start(**options, device=device)[1] for device in ("cuda", "cpu")]


def run(trainer):
    while trainer.step < trainer.total_steps:
        trainer.begin_next()
    return trainer.losses


@pytest.mark.parametrize("kind", KINDS)
def test_replayed_steps_follow_the_cpu_even_with_dropout(jobs, kind):
    ours, expected = trainers(jobs[kind], **({} if kind == "resnet" else {"dropout": 0.1}))
    assert run(ours) == pytest.approx(run(expected), rel=2e-4)
    assert ours._replay._graphs


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("labels", {"micro_batch_size": 3}),
        ("pairs", {"micro_batch_size": 2}),
        ("chat", {"lora_rank": 4, "checkpoint_activations": True, "dropout": 0.1}),
    ],
)
def test_micro_batches_adapters_and_checkpointing_replay_too(jobs, kind, changes):
    ours, expected = trainers(jobs[kind], **changes)
    assert run(ours) == pytest.approx(run(expected), rel=2e-4)


@pytest.mark.parametrize(("kind", "changes"), [("labels", {}), ("chat", {"lora_rank": 8}), ("resnet", {})])
def test_bf16_follows_the_cpu(jobs, kind, changes):
    ours, expected = trainers(jobs[kind], precision="bf16", **changes)
    assert run(ours) == pytest.approx(run(expected), rel=5e-2)


def test_a_step_waits_only_for_the_loss_of_an_earlier_one(jobs, monkeypatch):
    trainer, waits = trainers(jobs["blocks"], max_steps=9)[0], []
    for _ in range(3):
        trainer.begin_next()
    gpu = wy.cuda.current_stream().gpu
    monkeypatch.setattr(gpu, "wait", lambda symbol, handle, wait=gpu.wait: (waits.append(symbol), wait(symbol, handle)))
    trainer.begin_next()
    assert waits == ["cuEventSynchronize"]
    assert (trainer.step, len(trainer.known_losses)) == (4, 2)


def test_running_out_of_memory_halves_the_micro_batch(jobs, monkeypatch):
    ours, expected = trainers(jobs["labels"])
    ours.advance()
    ours.advance()
    loss = ours.objective.loss

    def hungry(batch):
        result = loss(batch)
        wy.empty(1 << 40 if len(batch["targets"]) > 10 else 0, device="cuda")
        return result

    monkeypatch.setattr(ours.objective, "loss", hungry)
    ours._replay._graphs.clear()
    assert run(ours) == pytest.approx(run(expected), rel=2e-4)
    assert ours.micro_batch_size == 2


def test_a_job_takes_the_gpu_by_itself_and_resumes_on_the_cpu(tiny, tmp_path, capsys):
    def interrupt(event):
        if event.step == 4:
            raise ConnectionError

    options = {"model": tiny, "train": TRAIN, "eval": TEST, "max_steps": 6, "batch_size": 4, "precision": "fp32"}
    whole = wherry_suites.finetune(TASK, output=tmp_path / "whole", **options)
    assert f"cuda:0 ({wy.cuda.get_device_name()}" in capsys.readouterr().err
    with pytest.raises(ConnectionError):
        wherry_suites.finetune(TASK, output=tmp_path / "cut", save_every=3, callbacks=[interrupt], **options)
    resumed = wherry_suites.finetune(TASK, output=tmp_path / "cut", device="cpu", **options)
    assert resumed["train"]["losses"] == pytest.approx(whole["train"]["losses"], rel=2e-4)
    assert resumed["loss"] == pytest.approx(whole["loss"], rel=2e-4)


@pytest.mark.parametrize("kind", ["tags", "pairs", "chat", "vit"])
def test_scores_and_predictions_are_the_cpus(jobs, kind):
    def use(trainer):
        task, examples = trainer.objective, trainer.examples.subset(trainer.rows_at(0), "")
        return wy.tensor(list(task.score(examples).values()))

    assert_close(*map(use, trainers(jobs[kind])), 1e-3)


def test_generation_is_the_cpus(llama):
    options = {"max_new_tokens": 6, "temperature": 0, "precision": "fp32"}
    texts = [wherry_suites.generate(llama, ["my card", "where"], device=own, **options) for own in ("cuda", "cpu")]
    assert texts[0] == texts[1]
