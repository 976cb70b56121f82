"""What an earlier release stored still opens, and gives what it gave then."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import wherry as wy
import wherry_suites

FIXTURES = Path(__file__).with_name("fixtures")
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
TEXTS = [row["text"] for row in csv.DictReader((FIXTURES / "rows.csv").read_text().splitlines())]


def test_a_saved_state():
    state = wy.load(FIXTURES / "save-1.safetensors")
    assert state["plain"] == {1: (2.5, None), "text": "naïve", "flag": True, "dtype": wy.bfloat16, "limit": wy.inf}
    assert state["tied"][0] is state["tied"][1]
    assert state["tied"][0].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert len(state["dtypes"]) == 11
    for name, tensor in state["dtypes"].items():
        assert (tensor.dtype.name, tensor.tolist()) == (name, [0, 1])


def test_a_cell(instruction_set):
    cell, x = wy.load_cell(FIXTURES / "cell-1.cell"), wy.arange(48.0).view(4, 2, 6).sin()
    cell(x)  # it counts its calls
    for output, expected in zip(cell(x), EXPECTED["cell-1"], strict=True):
        assert output.flatten().tolist() == pytest.approx(expected, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", ["job-1", "sharded-job-1"])
def test_an_unfinished_job(name, tmp_path, capfd):
    metrics = wherry_suites.finetune(
        "text-classification",
        model=FIXTURES / "bert",
        train=FIXTURES / "rows.csv",
        output=shutil.copytree(FIXTURES / name, tmp_path / name),
        max_steps=20,
        batch_size=4,
        lr=1e-2,
        precision="fp32",
    )
    assert "from step 5 of 20" in capfd.readouterr().err
    assert metrics["train"]["losses"] == pytest.approx(EXPECTED["losses"], abs=1e-3)


@pytest.mark.parametrize("name", ["int8-1", "int4-1"])
def test_a_quantised_classifier(name):
    predictions = wherry_suites.load(FIXTURES / name, precision="fp32").predict(TEXTS[::3])
    for prediction, expected in zip(predictions, EXPECTED[name], strict=True):
        assert prediction["label"] == expected["label"]
        assert prediction["score"] == pytest.approx(expected["score"], abs=5e-3)


def test_a_quantised_language_model():
    assert "transformer.wte.weight_gains" in wy.load(FIXTURES / "language-int8-1/quantized.safetensors")
    model = wherry_suites.load(FIXTURES / "language-int8-1", precision="fp32")
    scores = model.evaluate([{"text": text} for text in TEXTS])
    assert scores["loss"] == pytest.approx(EXPECTED["language-int8-1"]["loss"], rel=5e-3)
