import json

import numpy as np
import pytest
import torch
import transformers

import wherry as wy
import wherry_components as components
import wherry_suites
from tests.suites.models import PAIRS, ROWS, TAGGED, TRAIN, WHERRY, make_tiny, make_vision, run
from wherry_suites import UserError

TEXTS = [row["text"] for row in ROWS]
QUIETLY = {"device": "cpu", "quiet": True}
UNCHANGED = {"max_steps": 1, "lr": 1e-12, **QUIETLY}


def predicted(folder, field="label"):
    return [result[field] for result in wherry_suites.load(folder, device="cpu").predict(TEXTS)]


def test_pruning_removes_the_parts_that_do_nothing(classifier, tmp_path):
    task = wherry_suites.load(classifier, precision="fp32", device="cpu").task
    heads, channels = task.config.heads, task.config.inner_width
    with wy.no_grad():
        for number, layer in enumerate(task.model.backbone.layers):
            layer.down.weight[:, number % 2 :: 2] = 0
            layer.output.weight.unflatten(1, (heads, -1))[:, number] = 0
    (tmp_path / "idle").mkdir()
    task.export(tmp_path / "idle")

    sizes = components.prune(
        tmp_path / "idle", heads=heads - 1, channels=channels // 2, train=TRAIN, output=tmp_path / "cut", **UNCHANGED
    )
    assert sizes["after"]["parameters"] < sizes["before"]["parameters"]
    np.testing.assert_allclose(predicted(tmp_path / "cut", "score"), predicted(tmp_path / "idle", "score"), atol=1e-2)
    exact = [wherry_suites.load(tmp_path / name, precision="fp32", device="cpu") for name in ("cut", "idle")]
    assert exact[0].evaluate(TRAIN)["loss"] == pytest.approx(exact[1].evaluate(TRAIN)["loss"], abs=1e-5)


def test_a_pruned_model_recovers_and_opens_in_transformers(classifier, tmp_path):
    options = ["--layers", "1", "--channels", "16", "--epochs", "15", "--lr", "3e-3", "--device", "cpu"]
    command = [*WHERRY, "prune", classifier, "--train", TRAIN, "--eval", TRAIN, "--output", tmp_path, *options]
    before, after = json.loads(run(command).stdout).values()
    assert after["bytes"] < before["bytes"]
    assert after["scores"]["accuracy"] >= before["scores"]["accuracy"] - 0.1
    assert "already finished" in run(command).stderr

    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert (theirs.config.num_hidden_layers, theirs.config.intermediate_size) == (1, 16)
    with torch.no_grad():
        inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS, padding=True, return_tensors="pt")
        scores = theirs(**inputs).logits.softmax(1).amax(1)
    ours = wherry_suites.load(tmp_path, precision="fp32", device="cpu").predict(TEXTS)
    np.testing.assert_allclose([result["score"] for result in ours], scores, atol=1e-4)


@pytest.mark.parametrize(("task", "train"), [("embedding", PAIRS), ("token-classification", TAGGED)])
def test_models_that_cannot_teach_are_pruned_too(task, train, tmp_path):
    model = make_tiny(tmp_path / "tiny", transformers.RobertaModel)
    wherry_suites.finetune(task, model=model, train=train, output=tmp_path / "whole", **UNCHANGED)
    options = {"train": train, "eval_fraction": 0.25, "output": tmp_path / "cut", **UNCHANGED}
    sizes = components.prune(tmp_path / "whole", layers=1, heads=1, **options)
    assert sizes["after"]["parameters"] < sizes["before"]["parameters"]
    assert sizes["after"]["scores"]


def test_rows_that_are_held_out_score_only_the_new_model(classifier, tmp_path):
    options = {"train": TRAIN, "eval_fraction": 0.25, "output": tmp_path, **UNCHANGED}
    before, after = components.prune(classifier, layers=1, **options).values()
    assert "scores" not in before
    assert after["scores"]["rows"] == round(len(ROWS) / 4)
    assert after["scores"]["accuracy"] == json.loads((tmp_path / "metrics.json").read_text())["accuracy"]


def test_rows_that_are_held_out_do_not_choose_the_cuts(classifier, tmp_path):
    held_out = wy.randperm(len(ROWS), generator=wy.Generator().manual_seed(3))[: len(ROWS) // 2].tolist()
    labels = [row["category"] for row in ROWS]
    mislabelled = [row | {"category": labels[0]} if i in held_out else row for i, row in enumerate(ROWS)]
    for name, rows in {"true": ROWS, "false": mislabelled}.items():
        options = {"train": rows, "eval_fraction": 0.5, "seed": 3, "output": tmp_path / name, **UNCHANGED}
        components.prune(classifier, channels=8, **options)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("true", "false")}) == 1


def test_a_student_follows_its_teacher_where_the_labels_are_wrong(classifier, tmp_path):
    shifted = [{"text": row["text"], "label": other["category"]} for row, other in zip(ROWS, ROWS[::-1], strict=True)]
    student = make_tiny(tmp_path / "tiny")
    options = {"train": shifted, "output": tmp_path / "out", "epochs": 60, "dropout": 0, "lr": 3e-3, **QUIETLY}
    components.distill(classifier, student=student, teacher_share=1, **options)
    assert np.mean(np.equal(predicted(tmp_path / "out"), predicted(classifier))) > 0.9
    with pytest.raises(UserError, match="training data"):
        components.distill(classifier, student=student, teacher_share=0.5, **options)


def test_a_vision_transformer_learns_from_a_resnet(seer, pictures, tmp_path):
    options = {"train": pictures, "eval": pictures, "output": tmp_path / "out", "max_steps": 30, "lr": 3e-3}
    result = components.distill(seer, student=make_vision(tmp_path / "vit"), teacher_share=1, **options, **QUIETLY)
    assert result["after"]["scores"]["accuracy"] >= result["before"]["scores"]["accuracy"] - 0.1


def test_mistakes_are_named(classifier, embedder, seer, tmp_path):
    options = {"train": TRAIN, "output": tmp_path / "out", **QUIETLY}
    with pytest.raises(UserError, match="say what to keep"):
        components.prune(classifier, **options)
    with pytest.raises(UserError, match="--layers must be from 1 to 2"):
        components.prune(classifier, layers=0, **options)
    with pytest.raises(UserError, match="ResNet model"):
        components.prune(seer, layers=1, **options)
    with pytest.raises(UserError, match="cannot teach"):
        components.distill(embedder, student=classifier, **options)
    others = [{"text": "a", "label": "yes"}, {"text": "b", "label": "no"}]
    with pytest.raises(UserError, match="the same labels"):
        components.distill(classifier, student=classifier, **options | {"train": others})
    assert not (tmp_path / "out").exists()
