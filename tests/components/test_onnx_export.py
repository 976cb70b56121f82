"""Folders as ONNX files: ONNX Runtime on the file against transformers on the folder."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers as tf

import wherry as wy
import wherry_components
import wherry_suites
from tests.suites.models import (
    MINILM,
    ROWS,
    SIZES,
    TRAIN,
    WHERRY,
    make_decoder,
    make_tiny,
    make_vision,
    run,
    save_random,
)
from wherry.errors import UserError
from wherry_components.onnx import load
from wherry_components.onnx.writing import files

TEXTS = [row["text"] for row in ROWS[:6]] + ["card"]


def answers(path, inputs):
    session = onnxruntime.InferenceSession(path)
    return dict(zip((x.name for x in session.get_outputs()), session.run(None, dict(inputs)), strict=True))


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, 0, 1e-4)


def make_encoder(folder, kind):
    """With BERT's tokenizer, whatever the family."""
    vocabulary = json.loads((make_tiny(folder) / "config.json").read_text())["vocab_size"]
    sizes = {"vocab_size": vocabulary, "max_position_embeddings": 64, "pad_token_id": 0, "num_labels": 3}
    if kind.config_class is tf.DistilBertConfig:
        return save_random(folder, kind, dim=32, n_layers=2, n_heads=4, hidden_dim=64, **sizes)
    return save_random(folder, kind, type_vocab_size=2 if kind.config_class is tf.BertConfig else 1, **SIZES | sizes)


ENCODERS = [
    getattr(tf, f"{family}For{head}Classification")
    for family in ("Bert", "DistilBert", "Roberta", "XLMRoberta")
    for head in ("Sequence", "Token")
]
DECODERS = [tf.GPT2LMHeadModel, tf.LlamaForCausalLM, tf.Qwen2ForCausalLM]


@pytest.mark.parametrize("kind", ENCODERS + DECODERS, ids=lambda kind: kind.__name__)
def test_a_text_model_gives_each_row_what_it_gets_alone(kind, tmp_path):
    folder, path = (make_decoder if kind in DECODERS else make_encoder)(tmp_path / "model", kind), tmp_path / "a.onnx"
    report = wherry_components.export(folder, onnx=path)
    has_types = kind.config_class is tf.BertConfig
    names = ["input_ids", "attention_mask", *["token_type_ids"] * has_types]
    assert report["inputs"] == dict.fromkeys(names, ["batch_size", "sequence_length"])  # noqa: RUF024
    assert list(report["outputs"]) == ["logits"]
    onnx.checker.check_model(path, full_check=True)

    tokenizer, peer = tf.AutoTokenizer.from_pretrained(folder), kind.from_pretrained(folder).eval()
    for side, texts in [("right", TEXTS), ("left", TEXTS[:4]), ("right", TEXTS[-1:])]:
        pairs = texts[::-1] if has_types else None
        batch = tokenizer(texts, pairs, padding=True, padding_side=side, return_token_type_ids=has_types)
        batch = {name: np.array(batch[name]) for name in names}
        logits = answers(path, batch)["logits"]
        for row, real in enumerate(batch["attention_mask"] > 0):
            alone = peer(**{name: torch.tensor(x[row, real])[None] for name, x in batch.items()}).logits[0]
            close(logits[row, real] if logits.ndim == 3 else logits[row], alone.detach())
        imported, tensors = load(path), {name: wy.tensor(x) for name, x in batch.items()}
        with wy.no_grad():
            close(imported(**tensors).numpy(), logits)
    with wy.no_grad():
        close(wy.jit(imported)(**tensors).numpy(), logits)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (tf.ViTForImageClassification, {}),
        (tf.Dinov2ForImageClassification, {"image_size": 56}),  # so that its positions are interpolated
        (tf.ResNetForImageClassification, {}),
    ],
    ids=["vit", "dinov2", "resnet"],
)
def test_an_image_model(kind, options, tmp_path):
    folder, path = make_vision(tmp_path / "model", kind, **options), tmp_path / "a.onnx"
    report, is_free = wherry_components.export(folder, onnx=path), kind.config_class is tf.ResNetConfig
    assert report["inputs"] == {"pixel_values": ["batch_size", 3, *(["height", "width"] if is_free else [32, 32])]}
    assert report["outputs"] == {"logits": ["batch_size", 2]}
    for shape in [(1, 3, 32, 32), (6, 3, 45, 70) if is_free else (6, 3, 32, 32)]:
        pixels = torch.randn(shape)
        expected = kind.from_pretrained(folder).eval()(pixels).logits.detach()
        close(answers(path, {"pixel_values": pixels.numpy()})["logits"], expected)
        close(load(path)(wy.tensor(pixels.numpy())).detach().numpy(), expected)


def predictions(folder, **options):
    return wherry_suites.load(folder, precision="fp32", **options).predict(TEXTS)


@pytest.mark.parametrize("pooling", ["mean", "cls", "hub"])
def test_an_embedding_model(pooling, embedder, tmp_path):
    import shutil

    folder = MINILM if pooling == "hub" else shutil.copytree(embedder, tmp_path / "model")
    if pooling == "cls":
        (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    wherry_components.export(folder, onnx=tmp_path / "a.onnx")
    batch = tf.AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
    found, real = answers(tmp_path / "a.onnx", {name: x.numpy() for name, x in batch.items()}), batch.attention_mask > 0
    states = tf.AutoModel.from_pretrained(folder)(**batch).last_hidden_state.detach()
    close(found["last_hidden_state"][real], states[real])
    close(found["sentence_embedding"], [row["embedding"] for row in predictions(folder)])


def require_the_same_predictions(folder, path):
    batch = tf.AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="np")
    chances = torch.tensor(answers(path, batch)["logits"]).softmax(1)
    names, expected = (
        json.loads((folder / "config.json").read_text())["id2label"],
        predictions(folder),
    )
    assert [names[str(number)] for number in chances.argmax(1).tolist()] == [row["label"] for row in expected]
    close(chances.amax(1), [row["score"] for row in expected])


def test_the_command(classifier, tmp_path):
    path = tmp_path / "new folder" / "modèle.onnx"
    report = json.loads(run([*WHERRY, "export", classifier, "--onnx", path]).stdout)
    assert (report["task"], report["files"]) == ("text-classification", [str(path)])
    assert report["difference"] < 1e-4
    assert list(path.parent.iterdir()) == [path]
    require_the_same_predictions(classifier, path)
    assert "is a folder" in run([*WHERRY, "export", classifier, "--onnx", tmp_path], 1).stderr
    with pytest.raises(UserError, match="not overwritten"):
        wherry_components.export(classifier, onnx=classifier / "model.safetensors")
    with pytest.raises(UserError, match="are for a module"):
        wherry_components.export(classifier, onnx=path, output_names=["scores"])


def test_a_pruned_model(classifier, tmp_path):
    folder = tmp_path / "pruned"
    wherry_components.prune(classifier, train=TRAIN, output=folder, layers=1, channels=24, heads=1, epochs=1)
    wherry_components.export(folder, onnx=tmp_path / "a.onnx")
    require_the_same_predictions(folder, tmp_path / "a.onnx")


def test_a_quantised_folder_is_exported_in_floats_which_onnx_runtime_can_quantise(classifier, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    whole, small = tmp_path / "a.onnx", tmp_path / "int8.onnx"
    wherry_components.quantize(classifier, output=tmp_path / "int8")
    wherry_components.export(tmp_path / "int8", onnx=whole)
    quantize_dynamic(whole, small)
    assert sum(node.op_type == "MatMulInteger" for node in onnx.load(small).graph.node) == 14
    batch = tf.AutoTokenizer.from_pretrained(classifier)(TEXTS, padding=True, return_tensors="np")
    assert (answers(small, batch)["logits"].argmax(1) == answers(whole, batch)["logits"].argmax(1)).all()
    expected = [row["score"] for row in predictions(tmp_path / "int8", floats=True)]
    assert wy.tensor(answers(whole, batch)["logits"]).softmax(1).amax(1).tolist() == pytest.approx(expected, abs=1e-5)


def test_weights_too_large_for_one_file_lie_beside_it(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "LARGEST_FILE", 1000)
    report = wherry_components.export(classifier, onnx=tmp_path / "here" / "a.onnx")
    assert report["files"] == [str(tmp_path / "here" / name) for name in ("a.onnx", "a.onnx.data")]
    path = (tmp_path / "here").rename(tmp_path / "there") / "a.onnx"
    assert any(x.external_data for x in onnx.load(path, load_external_data=False).graph.initializer)
    require_the_same_predictions(classifier, path)
    inputs = dict.fromkeys(report["inputs"], np.ones((2, 5), np.int64))
    close(load(path)(*map(wy.tensor, inputs.values())).detach().numpy(), answers(path, inputs)["logits"])


def test_a_tied_table_is_stored_once(tmp_path):
    folder = make_decoder(tmp_path / "model", tie_word_embeddings=True)
    wherry_components.export(folder, onnx=tmp_path / "a.onnx")
    assert sum(400 in x.dims for x in onnx.load(tmp_path / "a.onnx").graph.initializer) == 1
