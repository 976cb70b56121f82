"""What surrounds a run: job files, held-out data, early stopping, callbacks, event files and memory."""

import json
import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

import wherry_suites
from tests.suites.models import KINDS, ROWS, TASK, TEST, TRAIN, WHERRY, make_tiny, run, start
from wherry_suites import UserError
from wherry_suites.job import Job
from wherry_suites.tasks import TASKS, task_named
from wherry_suites.zoo.catalogue import default_model


@pytest.mark.parametrize("suffix", ["toml", "yaml"])
def test_a_job_file_gives_the_options_and_the_command_line_overrides_it(tiny, tmp_path, suffix):
    options = {"task": TASK, "model": tiny, "train": TRAIN, "output": tmp_path / "out"}
    lines = [f'{key} = "{value}"' for key, value in options.items()] + ["epochs = 9", "batch-size = 5", "lr = 3e-4"]
    text = "\n".join([*lines, "checkpoint_activations = true"])
    (tmp_path / f"job.{suffix}").write_text(text if suffix == "toml" else text.replace(" = ", ": "), "utf-8-sig")
    run([*WHERRY, "finetune", "--config", tmp_path / f"job.{suffix}", "--max-steps", 2])
    job = json.loads((tmp_path / "out/checkpoints/job.json").read_text())["job"]
    assert (job["steps"], job["--batch-size"], job["--lr"]) == (2, 5, 3e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "no option 'epoch' in .*; did you mean 'epochs'"),
        ("batch-size: 2.5", "batch_size in .* must be a whole number, got 2.5"),
        ("lr: yes", "must be a number, got True"),
        ("train: [a, b]", "must be text"),
        ("a: b: c", "cannot be read"),
        ("!!python/object/apply:print [1]", "cannot be read"),
        ("- 1", "must hold options"),
        ("task: embedding", "--train is required"),
    ],
)
def test_a_mistake_in_a_job_file_is_named(tmp_path, text, message):
    (tmp_path / "job.yml").write_text(text)
    with pytest.raises(UserError, match=message):
        wherry_suites.finetune(config=tmp_path / "job.yml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt_column": "text"}, "text-classification has no --prompt-column"),
        ({"augment": False}, "--augment has no meaning for text-classification"),
        ({"patience": 2}, "--patience needs data to score on"),
        ({"eval": TEST, "eval_fraction": 0.1}, "not both"),
        ({"eval_fraction": 0.999}, "leaves none of the 100 rows"),
        ({"problem": "ranking"}, "--problem must be one of"),
        ({"learning_rate": 1}, "there is no option 'learning_rate'"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(tiny, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        wherry_suites.finetune(TASK, model=tiny, train=TRAIN, output=tmp_path, **options)


def test_the_zoo_lists_a_default_for_each_task():
    starred = [line.split()[:3] for line in run([*WHERRY, "zoo"]).stdout.splitlines() if "*" in line]
    assert sorted(starred) == sorted([task, "*", default_model(task)] for task in TASKS)


def test_a_held_out_split_is_apart_from_the_training_rows_and_follows_the_seed(tiny):
    def split(seed):
        parts = task_named(TASK).begin(Job(task=TASK, model=tiny, train=TRAIN, output="", eval_fraction=0.2, seed=seed))
        return [[(*ids, label) for ids, label in zip(x["ids"], x["classes"], strict=True)] for x in parts[1:]]

    (train, held_out), whole = split(0), start(tiny)[1].examples
    assert len(held_out) == 20
    assert sorted(train + held_out) == sorted((*ids, n) for ids, n in zip(whole["ids"], whole["classes"], strict=True))
    assert held_out == split(0)[1] != split(1)[1]


@pytest.mark.parametrize("count", [1, 101])
@pytest.mark.parametrize("kind", ["labels", "numbers", "tags", "pairs"])
def test_each_row_is_scored_once_and_predicted_in_order_however_it_is_batched(jobs, kind, count, tmp_path):
    start(**jobs[kind])[0].export(tmp_path)
    predictor, train = wherry_suites.load(tmp_path, precision="fp32"), jobs[kind]["train"]
    rows = ((ROWS if kind == "labels" else train) * 2)[:count]
    assert predictor.evaluate(rows)["rows"] == count
    together, alone = predictor.predict(rows), [predictor.predict([row])[0] for row in rows]
    key = "labels" if kind == "tags" else "score"
    assert [row[key] for row in together] == [pytest.approx(row[key], abs=1e-5) for row in alone]


class Killed(Exception):
    pass


def kill_at(step):
    def callback(event):
        if event.step == step:
            raise Killed

    return callback


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_that_is_killed_in_its_second_epoch_ends_with_identical_weights(jobs, kind, tmp_path):
    options = jobs[kind] | {"eval_fraction": 0.2, "eval_every": 2, "keep_best": True, "batch_size": 8, "lr": 1e-3}
    options |= {"dropout": 0.1, "lora_rank": 2 if kind in ("chat", "vit") else None}
    events = []
    expected = wherry_suites.finetune(**options, epochs=2, output=tmp_path / "a", callbacks=[events.append])
    with pytest.raises(Killed):
        wherry_suites.finetune(
            **options, epochs=2, output=tmp_path / "b", save_every=1, callbacks=[kill_at(len(events))]
        )
    resumed = wherry_suites.finetune(**options, epochs=2, output=tmp_path / "b", callbacks=[events.append])
    assert events[-1].step == events[-2].step
    for metrics in (expected, resumed):
        del metrics["train"]["seconds"], metrics["train"]["rows_per_s"]
    assert resumed == expected
    assert (tmp_path / "a/model.safetensors").read_bytes() == (tmp_path / "b/model.safetensors").read_bytes()


def test_it_stops_early_and_exports_the_best_weights(tiny, tmp_path):
    """The held-out numbers lie where training passes by on its way."""
    train, held_out = (
        [{"text": text, "label": value * sign} for text, sign in (("card", 1), ("parcel", -1))] for value in (3, 1)
    )
    options = {
        "model": tiny,
        "train": train,
        "eval": held_out,
        "output": tmp_path,
        "problem": "regression",
        "dropout": 0,
    }
    metrics = wherry_suites.finetune(TASK, **options, max_steps=200, lr=2e-3, eval_every=2, patience=3)
    figures = metrics["train"]
    best = min(figures["evaluations"], key=lambda scores: scores["loss"])
    assert 2 < best["step"] == figures["best_step"] == figures["steps"] - 6
    assert metrics["loss"] == best["loss"] == wherry_suites.load(tmp_path).evaluate(held_out)["loss"]
    (tmp_path / "metrics.json").unlink()
    assert wherry_suites.finetune(TASK, **options, max_steps=200, lr=2e-3, eval_every=2, patience=3) == metrics


def test_callbacks_and_event_files_see_every_step_and_a_callback_can_stop(tiny, tmp_path):
    events = []

    def watch(event):
        events.append(event)
        event.stop = event.step == 6

    metrics = wherry_suites.finetune(
        TASK, model=tiny, train=TRAIN, eval=TEST, output=tmp_path, eval_every=3, callbacks=[watch], tensorboard=True
    )
    assert [event.loss for event in events] == metrics["train"]["losses"]
    assert [event.step for event in events if event.scores] == [3, 6]
    assert events[-1].scores["loss"] == metrics["loss"]

    [file] = (tmp_path / "tensorboard").iterdir()
    content, written = file.read_bytes(), {}
    while content:  # each record is its length, a checksum, itself and a checksum
        [size] = struct.unpack_from("<Q", content)
        record, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        written |= {(value.tag, record.step): value.simple_value for value in record.summary.value}
    assert [written["train/loss", step] for step in range(1, 7)] == pytest.approx(metrics["train"]["losses"])
    assert written["eval/accuracy", 6] == pytest.approx(metrics["accuracy"])


# The command, on a machine that has this many megabytes left when training starts.
SHORT_OF_MEMORY = """
import sys, pathlib, wherry._cli, wherry_suites.training.memory as memory
used = lambda: memory._field(pathlib.Path("/proc/self/status"), "VmData")
room, ends = int(sys.argv.pop(1)) << 20, []
memory._available = lambda: (ends.append(used() + room), max(ends[0] - used(), 0))[1]
wherry._cli.main()
"""


def test_a_job_that_runs_out_of_memory_lowers_its_micro_batch_or_says_what_to_change(tmp_path):
    model = make_tiny(tmp_path / "model", intermediate_size=16384)
    (tmp_path / "long.csv").write_text(
        "text,label\n" + "".join(f"{'my card ' * (55 + n % 7)},{n % 2}\n" for n in range(32))
    )
    options = [
        "finetune",
        TASK,
        "--model",
        model,
        "--train",
        tmp_path / "long.csv",
        "--max-steps",
        2,
        "--precision",
        "fp32",
        "--device",
        "cpu",
    ]
    roomy = run([*WHERRY, *options, "--output", tmp_path / "a"])
    tight = run([WHERRY[0], "-c", SHORT_OF_MEMORY, 400, *options, "--output", tmp_path / "b"])
    assert "ran short, so --micro-batch-size is now" in tight.stderr
    assert "ran short" not in roomy.stderr
    assert json.loads(tight.stdout)["train"]["loss"] == pytest.approx(
        json.loads(roomy.stdout)["train"]["loss"], abs=1e-5
    )
    assert (
        "Try --lora-rank" in run([WHERRY[0], "-c", SHORT_OF_MEMORY, 8, *options, "--output", tmp_path / "c"], 1).stderr
    )


def test_of_equally_accurate_weights_those_with_the_lowest_loss_are_kept(tiny, tmp_path):
    options = {"train": TRAIN, "eval": TRAIN, "batch_size": 100, "dropout": 0, "lr": 1e-6, "max_steps": 4}
    options["precision"] = "fp32"  # steps so small are lost in bf16's rounding
    figures = wherry_suites.finetune(TASK, model=tiny, **options, eval_every=1, keep_best=True, output=tmp_path)[
        "train"
    ]
    assert len({scores["accuracy"] for scores in figures["evaluations"]}) == 1
    assert figures["best_step"] == 4
