import json
import math
from collections import OrderedDict

import numpy as np
import pytest

import wherry as wy
import wherry_components as components
import wherry_suites
from tests.browser import MARKUP, check_layout, opened
from tests.suites.models import KINDS, MINILM, ROWS, TASK, TRAIN, WHERRY, make_tiny, run
from wherry import nn
from wherry_components.inspection.roofline import Roofline


def test_a_module_is_measured_and_left_as_it_was():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4 * 6 * 6, 5))
    model[3].weight.data[0, 0] = float("nan")
    report = components.inspect(model, wy.randn(2, 3, 8, 8))
    layers = report.models[0].layers
    assert [layers[name].total("flops") for name in "03"] == [2 * (2 * 4 * 6 * 6) * 27, 2 * 2 * 144 * 5]
    assert [layers[name].shape for name in "023"] == [(2, 4, 6, 6), (2, 144), (2, 5)]
    assert (layers["0"].parameters, layers["0"].bytes, sum(layers["0"].weights.counts)) == (112, 448, 108)
    assert (layers["3"].weights.not_finite, layers["3"].activations.not_finite) == (1, 2)
    assert layers["1"].steps[0].sources[0].module == "0"
    assert "1 not finite" in report.html()
    product = max(layers["0"].steps, key=lambda step: step.flops)
    assert Roofline(1, math.inf).raised_by([product]).floor([product]) == pytest.approx(product.seconds)
    assert model[1].training
    assert not model[1].running_mean.any()


def test_the_command_writes_its_page_without_a_warning(classifier, tmp_path):
    assert run([*WHERRY, "inspect", classifier, "--html", tmp_path / "page.html"]).stderr == ""
    assert "<svg" in (tmp_path / "page.html").read_text()


def test_the_mistakes_are_those_of_predict(classifier):
    results = wherry_suites.load(classifier, precision="fp32", device="cpu").predict(TRAIN)
    wrong = [
        (own["score"], n)
        for n, (own, row) in enumerate(zip(results, ROWS, strict=True), 1)
        if own["label"] != row["category"]
    ]
    found = components.inspect(classifier, data=TRAIN).models[0]
    assert [own["row"] for own in found.mistakes.surest] == [n for _, n in sorted(wrong, reverse=True)[:20]]
    assert sum(count for (label, guess), count in found.mistakes.confusion.items() if label != guess) == len(wrong)
    assert np.mean([own["f1"] for own in found.mistakes.classes]) == pytest.approx(found.scores["f1"])
    assert sum(accuracy * rows for _, accuracy, rows in found.mistakes.calibration) == pytest.approx(
        len(ROWS) - len(wrong)
    )


@pytest.mark.system
def test_the_command_compares_two_models_and_keeps_users_text_as_text(tmp_path):
    labels = ["<script>alert(1)</script>", MARKUP]
    data = tmp_path / "rows.jsonl"
    data.write_text("\n".join(json.dumps({"text": "the same", "label": label}) for label in labels))
    model, first, second = make_tiny(tmp_path / "tiny"), tmp_path / MARKUP, tmp_path / "second"
    for folder in (first, second):
        wherry_suites.finetune(TASK, model=model, train=data, output=folder, device="cpu", quiet=True)
    files = ["--html", tmp_path / "page.html", "--trace", tmp_path / "trace.json"]
    summary = json.loads(run([*WHERRY, "inspect", first, "--against", second, "--data", data, *files]).stdout)
    assert summary["accuracy"] == summary["against"]["accuracy"] == 0.5

    with opened(tmp_path / "page.html") as page:
        assert page.title() == page.locator("h1").inner_text() == f"{first} and {second}"
        assert not page.locator("script, img, b").count()
        shown = page.locator("body").inner_text()
        assert all(text in shown for text in [*labels, "Training", "Calibration", "backbone.layers.0"])
        check_layout(page, "report")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(own["dur"] for own in events if own["ph"] == "X" and own["pid"] == 1) == pytest.approx(
        summary["ms"] * 1000, abs=1
    )


@pytest.mark.system
def test_rows_and_many_labels_stay_text_in_the_report(tmp_path):
    rows = [{"text": "<b>card</b>", "label": f"{MARKUP}{number}"} for number in range(13)]
    wherry_suites.finetune(TASK, model=MINILM, train=rows, output=tmp_path, max_steps=1, device="cpu", quiet=True)
    components.inspect(tmp_path, data=rows).save(tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        assert page.get_by_role("cell", name="< b > card < / b >").count() == 12
        cells = page.locator("rect title").all_text_contents()
        assert {cell.split(" → ")[0] for cell in cells} == {row["label"] for row in rows}
        assert not page.locator("img, b").count()
        check_layout(page, "report-labels")


@pytest.mark.system
def test_a_modules_name_stays_text_in_the_graph(tmp_path):
    name = MARKUP + r"\N"
    model = nn.Sequential(OrderedDict({name: nn.Linear(3, 3), "last": nn.ReLU()}))
    components.inspect(model, wy.randn(2, 3)).save(tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        assert page.locator("details text").all_text_contents() == [f"{name}: Linear", "last: ReLU"]
        assert not page.locator("img, b").count()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_is_inspected_with_and_without_data(jobs, kind, tmp_path):
    job = jobs[kind]
    wherry_suites.finetune(**{"task": TASK} | job, output=tmp_path, max_steps=1, device="cpu", quiet=True)
    for data in (None, job["train"]):
        report = components.inspect(tmp_path, data=data)
        assert report.summary()["flops"] > 0
        assert ("loss" in report.summary()) == (data is not None)
        assert "<h2>Layers</h2>" in report.html()
