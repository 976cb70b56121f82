import json
import shutil
from functools import partial

import numpy as np
import pytest
import transformers

import wherry as wy
import wherry_components as components
import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import GPT2, MINILM, ROWS, TASK, TEST, TRAIN, WHERRY, run
from wherry import nn
from wherry.errors import UserError
from wherry.nn import functional as F
from wherry.nn.integers import IntegerLayer

TEXTS = [row["text"] for row in ROWS]


def error_of(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


def integer_layers(model):
    return [layer for layer in model.modules() if isinstance(layer, IntegerLayer)]


@pytest.fixture(scope="module")
def quantized(classifier, tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    components.quantize(classifier, output=folder, quiet=True)
    return folder


def test_the_command_shrinks_a_real_encoder_and_keeps_its_vectors(tmp_path):
    figures = json.loads(run([*WHERRY, "quantize", MINILM, "--output", tmp_path]).stdout)
    assert figures["after"]["bytes"] < figures["before"]["bytes"] / 3
    assert figures["after"]["parameters"] == figures["before"]["parameters"]
    assert (tmp_path / "quantized.safetensors").stat().st_size < figures["before"]["bytes"] / 3
    small, whole = (wherry_suites.load(model) for model in (tmp_path, MINILM))
    assert all(layer.mild for layer in integer_layers(small.model))
    found, expected = (np.array([row["embedding"] for row in model.predict(TEXTS)]) for model in (small, whole))
    assert (found * expected).sum(1).min() > 0.99


def test_a_real_language_model_keeps_its_loss(tmp_path):
    figures = components.quantize(GPT2, output=tmp_path, eval=TEST, text_column="text", quiet=True)
    before, after = (figures[side]["scores"]["loss"] for side in ("before", "after"))
    assert after != before and after == pytest.approx(before, abs=0.05)
    assert len(wherry_suites.generate(tmp_path, "The parcel", max_new_tokens=5)) > 5


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("kind", ["sets", "numbers", "tags", "pairs", "blocks", "chat", "vit", "resnet"])
def test_every_task_is_calibrated_written_and_read(jobs, kind, bits, tmp_path):
    job = jobs[kind]
    wherry_suites.finetune(**job, output=tmp_path / "whole", max_steps=2, quiet=True)
    figures = components.quantize(
        tmp_path / "whole", output=tmp_path / "small", bits=bits, data=job["train"], quiet=True
    )
    before, after = (figures[side]["scores"]["loss"] for side in ("before", "after"))
    assert after != before and after == pytest.approx(before, rel=0.01 if bits == 8 else 0.05)
    integers, floats = (
        wherry_suites.load(tmp_path / "small", precision="fp32", floats=floats).model for floats in (False, True)
    )
    assert integer_layers(integers) and not integer_layers(floats)
    for name, layer in integers.named_modules():
        if isinstance(layer, IntegerLayer):
            assert_close(layer.weight, floats.get_submodule(name).weight.detach(), 1e-6)


def test_the_other_tools_read_it(quantized, classifier, tmp_path):
    scores, whole = (wherry_suites.load(model).evaluate(TRAIN) for model in (quantized, classifier))
    assert scores["loss"] == pytest.approx(whole["loss"], rel=0.05)
    on_ranks = json.loads(
        run([*WHERRY, "launch", "-n", 2, "-m", "wherry", "evaluate", quantized, "--data", TRAIN]).stdout
    )
    assert on_ranks == pytest.approx(scores, abs=1e-5)
    summary = components.inspect(quantized, against=classifier).summary()
    assert all(summary[figure] == summary["against"][figure] for figure in ("parameters", "flops"))
    assert (
        components.explain(quantized, text=TEXTS[0]).label == wherry_suites.load(quantized).predict(TEXTS)[0]["label"]
    )
    components.prune(quantized, layers=1, train=TRAIN, max_steps=1, output=tmp_path / "pruned", quiet=True)
    components.quantize(tmp_path / "pruned", output=tmp_path / "both", quiet=True)
    wherry_suites.finetune(TASK, model=quantized, train=TRAIN, max_steps=1, output=tmp_path / "tuned", quiet=True)
    transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "tuned")
    with pytest.raises(OSError, match="safetensors"):  # and does not start its layers at random
        transformers.AutoModelForSequenceClassification.from_pretrained(quantized)


@pytest.mark.gpu
def test_a_gpu_gives_the_same_answers(quantized):
    found, expected = (
        wherry_suites.load(quantized, device=x, precision="fp32").predict(TEXTS[:4]) for x in ("cuda", "cpu")
    )
    assert [row["score"] for row in found] == pytest.approx([row["score"] for row in expected], abs=0.01)


@pytest.mark.parametrize("bits", [8, 4])
def test_calibration_lowers_the_error_on_other_inputs(bits):
    mixing = wy.randn(24, 160)
    seen, unseen = (wy.randn(rows, 24) @ mixing + 0.1 * wy.randn(rows, 160) for rows in (2000, 100))
    errors = []
    for calibrated in (False, True):
        wy.manual_seed(1)
        model = nn.Sequential(nn.Linear(160, 50))
        weight = model[0].weight.detach()
        components.quantize_module(model, bits=bits, calibrate=partial(model, seen) if calibrated else None)
        assert model[0].mild
        errors.append(error_of(F.linear(unseen, model[0].weight), F.linear(unseen, weight)))
    assert errors[1] < errors[0] / 3 and errors[0] < (0.02 if bits == 8 else 0.1)


def test_any_module_is_quantised_but_for_what_is_skipped_or_unknown(tmp_path):
    class Doubled(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    def make():
        shared = nn.Linear(32, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 64)
        return nn.Sequential(nn.Embedding(2000, 32), layer, shared, shared, Doubled(32, 32), nn.Linear(32, 3)).eval()

    model, other, ids = make(), make(), wy.randint(2000, (5, 2))
    with wy.no_grad():
        expected = model(ids)
        names = components.quantize_module(model, skip=["5"])
        assert names == ["0", "1.self_attn.out_proj", "1.linear1", "1.linear2", "2"] and model[2] is model[3]
        assert 0 < error_of(model(ids), expected) < 0.05
        wy.save(model.state_dict(), tmp_path / "weights")
        components.quantize_module(other, skip=["5"])
        other.load_state_dict(wy.load(tmp_path / "weights"))
        assert wy.equal(other(ids), model(ids))


@pytest.mark.parametrize("bits", [8, 4])
def test_fake_quantisation_computes_as_the_integers_will_and_trains(bits):
    model, input, target = (
        nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)),
        wy.randn(32, 64),
        wy.randn(32, 4),
    )
    assert components.fake_quantize(model, bits=bits) == ["0", "2"]
    optimizer = wy.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        (loss := F.mse_loss(model(input), target)).backward()
        optimizer.step()
    assert loss.item() < 0.05
    with wy.no_grad():
        simulated = model(input)
        components.quantize_module(model, bits=bits)
        assert error_of(model(input), simulated) < 1e-3


def test_the_command_trains_under_fake_quantisation(classifier, tmp_path):
    words = [*WHERRY, "quantize", classifier, "--bits", 4, "--train", TRAIN, "--eval", TRAIN, "--lr", 1e-3]
    figures = json.loads(run([*words, "--output", tmp_path]).stdout)
    assert figures["after"]["scores"]["loss"] < figures["before"]["scores"]["loss"]
    assert integer_layers(wherry_suites.load(tmp_path).model)


def test_data_without_labels_only_calibrates(classifier, tmp_path, capsys):
    assert "scores" not in components.quantize(classifier, output=tmp_path, data=TEXTS)["after"]
    assert "calibrated" in capsys.readouterr().err


def test_mistakes_are_named_and_change_nothing(classifier, quantized, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for options, message in [
        ({"bits": 3}, "--bits must be 8 or 4"),
        ({"group_size": 12}, "multiple of 8"),
        ({"lr": 0.1}, "--lr has a meaning only with --train"),
        ({"data": []}, "no rows"),
        *(({"output": folder}, "is in use") for folder in (classifier, quantized, tmp_path, tmp_path / "notes.txt")),
    ]:
        with pytest.raises(UserError, match=message):
            components.quantize(classifier, **{"output": tmp_path / "new", "quiet": True} | options)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        ("codes", lambda x: x[:, 1:]),
        ("codes", wy.Tensor.float),
        ("scales", lambda x: x / 0),
        ("scales", lambda x: x[0]),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(quantized, tmp_path, suffix, change):
    folder = shutil.copytree(quantized, tmp_path / "copy")
    weights, name = wy.load(path := folder / "quantized.safetensors"), f"bert.pooler.dense.weight_{suffix}"
    wy.save(weights | {name: change(weights[name])}, path)
    with pytest.raises(UserError, match=r"pooler\.dense\.weight in .* is damaged"):
        wherry_suites.load(folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"wherry_quantized": 2}))
    with pytest.raises(UserError, match="version 2"):
        wherry_suites.load(folder)
