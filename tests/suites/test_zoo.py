import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import wherry as wy
import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import DISTILBERT, MINILM, TASK, TEST, TRAIN, make_tiny, read_rows, start
from wherry_suites import UserError
from wherry_suites.zoo import PackedTokens

TEXTS = [row["text"] for row in read_rows(TEST)] + ["", "Ünïcödé 東京 [SEP]", "long " * 700]


def open_in_transformers(folder):
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("name", [MINILM, DISTILBERT])
def test_transformers_opens_the_export_and_gives_the_same_logits(name, tmp_path):
    wherry_suites.finetune(TASK, model=name, train=TRAIN, output=tmp_path, max_steps=6, batch_size=8, lr=3e-4)
    model, tokenizer = open_in_transformers(tmp_path)
    inputs = [tokenizer(text, truncation=True, return_tensors="pt") for text in TEXTS]
    with torch.no_grad():
        expected = torch.cat([model(**row).logits for row in inputs])

    predictor = wherry_suites.load(tmp_path, precision="fp32")
    logits = predictor.model(PackedTokens.pack([row["input_ids"][0].tolist() for row in inputs]))
    np.testing.assert_allclose(logits.detach().numpy(), expected.numpy(), 0, 1e-4)
    scores, classes = expected.softmax(1).max(1)
    assert predictor.predict(TEXTS) == [
        {"label": model.config.id2label[number], "score": pytest.approx(score, abs=1e-5)}
        for number, score in zip(classes.tolist(), scores.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"), [(MINILM, "fp32", 1e-4), (DISTILBERT, "fp32", 1e-4), (MINILM, "bf16", 1e-2)]
)
def test_twenty_steps_give_pytorchs_loss_curve(name, precision, tolerance, tmp_path):
    task, trainer = start(name, precision=precision, max_steps=20, batch_size=8, lr=1e-4, dropout=0)
    task.export(tmp_path)
    model, tokenizer = open_in_transformers(tmp_path)
    groups = [{"params": [], "weight_decay": decay} for decay in (0.01, 0.0)]
    for parameter_name, parameter in model.named_parameters():
        groups["bias" in parameter_name or "norm" in parameter_name.lower()]["params"].append(parameter)
    optimizer = torch.optim.AdamW(groups, 1e-4, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 2, 20)

    rows, expected = read_rows(TRAIN), []
    for step in range(20):
        batch = [rows[row] for row in trainer.rows_at(step)]
        labels = torch.tensor([model.config.label2id[row["category"]] for row in batch])
        loss = model(**tokenizer([row["text"] for row in batch], padding=True, return_tensors="pt"), labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert expected[-1] < expected[0] - 0.02
    assert [trainer.advance() for _ in range(20)] == pytest.approx(expected, abs=tolerance)


def edited(tiny, folder, weights=lambda weights: weights, **config):
    shutil.copytree(tiny, folder, dirs_exist_ok=True)
    safetensors.torch.save_file(
        weights(safetensors.torch.load_file(tiny / "model.safetensors")), folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(json.loads((tiny / "config.json").read_text()) | config))
    return folder


def test_legacy_and_prefixed_names_load(tiny, tmp_path):
    def legacy(name):
        return "bert." + name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    def shifted(weights):
        return {name: tensor + 0.5 for name, tensor in weights.items()}

    modern = edited(tiny, tmp_path / "modern", shifted)
    old = edited(modern, tmp_path / "old", lambda weights: {legacy(name): tensor for name, tensor in weights.items()})
    assert_close(start(old)[0].model.state_dict(), start(modern)[0].model.state_dict(), 0)


def test_sharded_weights_and_a_bare_vocabulary_load(tiny, tmp_path):
    transformers.AutoModel.from_pretrained(tiny).save_pretrained(tmp_path, max_shard_size="30KB")
    vocabulary = transformers.AutoTokenizer.from_pretrained(tiny).get_vocab()
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    assert not (tmp_path / "model.safetensors").exists()
    assert start(tmp_path)[1].advance() == start(tiny)[1].advance()


def test_the_export_tokenizes_in_transformers_as_it_did_in_training(tiny, tmp_path):
    folder = edited(tiny, tmp_path / "model")
    options = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps(options | {"do_lower_case": False}))
    text = "My Card " + "my card " * 9
    task, trainer = start(folder, [{"text": text, "label": label} for label in "ab"], max_length=8)
    task.export(tmp_path)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(text, truncation=True)["input_ids"]
    assert trainer.examples["ids"].joined()[:8].tolist() == expected


def test_a_bf16_checkpoint_trains_as_float32_would(tiny, tmp_path):
    folder = edited(
        tiny, tmp_path, lambda weights: {name: x.bfloat16() for name, x in weights.items()}, dtype="bfloat16"
    )
    moves = []
    for precision in ("fp32", "bf16"):
        task, trainer = start(folder, precision=precision, max_steps=5, lr=1e-5, batch_size=100, dropout=0)
        weight = task.model.backbone.norm.weight
        assert weight.dtype is wy.float32
        assert (weight == 1).all()
        for _ in range(5):
            trainer.advance()
        moves.append((weight - 1).abs().detach().numpy())
    assert [np.median(move) for move in moves] == pytest.approx([3e-5, 3e-5], rel=0.02)  # the sum of the five rates


def test_a_stored_head_is_kept_only_for_the_same_labels(tmp_path):
    labels = ["returns", "account", "faults", "billing", "delivery"]
    for names, kept in [
        (labels, True),
        ([f"LABEL_{i}" for i in range(5)], True),
        (list("abcde"), False),
        (["a", "b"], False),
    ]:
        folder = make_tiny(
            tmp_path / "".join(names), transformers.BertForSequenceClassification, id2label=dict(enumerate(names))
        )
        task, _ = start(folder)
        assert (
            wy.equal(task.model.classifier.weight, wy.load(folder / "model.safetensors")["classifier.weight"]) == kept
        )
        assert task.labels.names == (labels if names == labels else sorted(labels))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"weights": lambda w: {k: v for k, v in w.items() if "1.output.dense.bias" not in k}},
            r"lacks .*layer\.1\.output\.dense\.bias",
        ),
        ({"intermediate_size": 48}, r"is \(64, 32\) of float32, but its config calls for \(48, 32\)"),
        ({"model_type": "t5"}, "model type 't5'; the supported ones are bert, distilbert"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type='relative_key'"),
        ({"hidden_act": "mish"}, "hidden_act='mish'"),
        ({"hidden_size": "wide"}, "hidden_size='wide'"),
        ({"num_attention_heads": 5}, "do not divide"),
        ({"vocab_size": 9}, "beyond the model's vocabulary"),
    ],
)
def test_a_model_that_we_cannot_run_is_refused_by_name(tiny, tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        start(edited(tiny, tmp_path, **change))


@pytest.mark.parametrize(
    ("filename", "absent", "damaged"),
    [
        ("config.json", "no config.json", "not valid JSON"),
        ("model.safetensors", "no model.safetensors", "damaged"),
        ("tokenizer.json", "no tokenizer.json", "cannot be read"),
    ],
)
def test_an_absent_or_damaged_file_is_named(tiny, tmp_path, filename, absent, damaged):
    path = edited(tiny, tmp_path) / filename
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=damaged):
        start(tmp_path)
    path.unlink()
    with pytest.raises(UserError, match=absent):
        start(tmp_path)
