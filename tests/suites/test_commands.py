import json
import os
import subprocess

import pytest

from tests.suites.models import MINILM, TEST, TICKETS, TRAIN, WHERRY, finetune_command, read_rows, run


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    output = tmp_path_factory.mktemp("tickets")
    return output, run(
        finetune_command(MINILM, output, "--eval", TEST, "--epochs", 8, "--batch-size", 16, "--lr", 3e-4)
    )


def test_finetune_learns_and_reports(finished):
    output, process = finished
    metrics = json.loads(process.stdout)
    assert metrics["accuracy"] >= 0.8
    assert json.loads((output / "metrics.json").read_text())["accuracy"] == metrics["accuracy"]
    for expected in ("100 rows, text in 'text', 5 labels in 'category'", "56/56", "rows/s", "left", "accuracy"):
        assert expected in process.stderr
    assert {path.name for path in output.iterdir()} >= {
        "checkpoints",
        "config.json",
        "model.safetensors",
        "tokenizer.json",
    }


def test_evaluate_and_predict_agree_with_it(finished):
    output, process = finished
    scores = json.loads(run([*WHERRY, "evaluate", output, "--data", TEST]).stdout)
    assert scores == {name: json.loads(process.stdout)[name] for name in ("accuracy", "f1", "loss", "rows")}
    predictions = [json.loads(line) for line in run([*WHERRY, "predict", output, "--input", TEST]).stdout.splitlines()]
    right = [
        prediction["label"] == row["category"] for prediction, row in zip(predictions, read_rows(TEST), strict=True)
    ]
    assert sum(right) / len(right) == scores["accuracy"]
    assert (
        len(
            run(
                [*WHERRY, "predict", output, "--input", TICKETS / "new.jsonl", "--precision", "bf16"]
            ).stdout.splitlines()
        )
        == 5
    )


def test_evaluating_ten_thousand_rows_takes_the_memory_of_a_hundred(finished, tmp_path):
    header, _, body = TRAIN.read_text().partition("\n")
    (tmp_path / "large.csv").write_text(f"{header}\n{body * 100}")
    program = (
        "import atexit, sys, wherry._cli;"
        "peak = lambda: next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line);"
        "atexit.register(lambda: print(peak(), file=sys.stderr));"
        "wherry._cli.main()"
    )
    small, large = (
        run([WHERRY[0], "-c", program, "evaluate", finished[0], "--data", data])
        for data in (TRAIN, tmp_path / "large.csv")
    )
    assert json.loads(large.stdout)["rows"] == 10_000
    assert int(large.stderr) <= 1.1 * int(small.stderr)


def test_a_closed_pipe_ends_predict_quietly(finished, tmp_path):
    (tmp_path / "many.csv").write_text("text\n" + "hello\n" * 20_000)
    command = [*WHERRY, "predict", finished[0], "--input", tmp_path / "many.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--train", "absent.csv"], 1, "there is no file absent.csv"),
        (["--train", TICKETS], 1, "is a folder"),
        (["--train", os.devnull], 1, "no rows"),
        (["--model", "./absent"], 1, "there is no model folder ./absent"),
        (["--model", "not a name"], 1, "neither a folder nor a model"),
        (["--model", "nobody/nothing"], 1, "nobody/nothing is no folder"),
        (["--output", TRAIN], 1, "cannot make the output folder"),
        (["--label-column", "kind"], 1, "no column 'kind'; its columns are 'text', 'category', 'origin'"),
        (["--label-column", "origin"], 1, "needs at least two"),
        (["--batch-size", 0], 1, "--batch-size must be a positive whole number"),
        (["--lr", "nan"], 1, "--lr must be a positive number"),
        (["--epochs", 1, "--max-steps", 1], 1, "not both"),
        (["--max-length", 129], 1, "from 3 to 128"),
        (["--dropout", 1], 1, "--dropout must be"),
        (["--precision", "fp8"], 1, "auto, fp32 or bf16"),
        (["--device", "cuda"], 1, "--device cpu"),
        (["--epoch", 1], 2, "--epochs"),
    ],
)
def test_a_mistake_gets_its_cause_and_writes_nothing(tiny, tmp_path, options, status, message):
    process = run(finetune_command(tiny, tmp_path / "out", *options), status, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert message in process.stderr
    assert not process.stdout
    assert not (tmp_path / "out").exists()


def test_a_model_without_a_head_cannot_predict(tiny):
    assert "train one with `wherry finetune`" in run([*WHERRY, "predict", tiny, "--input", TEST], 1).stderr


def test_help_lists_the_commands_of_every_layer():
    listed = run([*WHERRY, "--help"]).stdout
    assert all(name in listed for name in ("finetune", "evaluate", "predict"))
