"""Each family against transformers: on real weights, and on small random ones for the options that those lack."""

import json
import re

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as tf
from PIL import Image

import wherry as wy
import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import (
    GPT2,
    IMAGES,
    LANGUAGE,
    QUESTIONS,
    SIZES,
    SMOL,
    TASK,
    TRAIN,
    make_decoder,
    make_vision,
    save_random,
    start,
)  # fmt: skip
from wherry_suites import UserError, zoo
from wherry_suites.zoo import PackedTokens

TEXTS = ["The capital of France is", "def fibonacci(n):\n    ", "Ünïcödé 東京, and a longer text. " * 9]


def reopened(kind, folder):
    model, report = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values())
    return model.requires_grad_(False)


def assert_within(ours, theirs, distance=1e-4):
    """Absolute for values up to 1, and relative to the largest beyond that."""
    np.testing.assert_allclose(ours.detach().numpy(), theirs, 0, distance * max(1, np.abs(np.asarray(theirs)).max()))


def assert_same_language_model(name, theirs, rows):
    ours = wherry_suites.load(name, precision="fp32").model(PackedTokens.pack(rows))
    with torch.no_grad():
        assert_within(ours, torch.cat([theirs(torch.tensor([row])).logits[0] for row in rows]), 1e-5)


@pytest.mark.parametrize("name", [GPT2, SMOL])
def test_a_language_model_gives_the_same_logits_and_greedy_text(name):
    theirs, tokenizer = (
        tf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
        tf.AutoTokenizer.from_pretrained(name),
    )
    assert_same_language_model(name, theirs, tokenizer(TEXTS)["input_ids"])
    prompts, expected = [TEXTS[0], "Name three fruits.", "Say 東京"], []
    for prompt in prompts:
        chat = [{"role": "user", "content": prompt}]
        ids = (
            tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            if name == SMOL
            else tokenizer.encode(prompt)
        )
        output = theirs.generate(torch.tensor([ids]), max_new_tokens=16, do_sample=False)[0, len(ids) :]
        expected.append(tokenizer.decode(output, skip_special_tokens=True))
    predictor = wherry_suites.load(name, precision="fp32")
    assert predictor.generate(prompts, max_new_tokens=16) == expected
    assert "".join(predictor.generate_stream(prompts[1], max_new_tokens=16)) == expected[1]


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORTER = {"original_max_position_embeddings": 32, "rope_theta": 100.0}
DECODERS = {
    "gpt2": (tf.GPT2LMHeadModel, {"n_inner": 48}),
    "gpt2 untied": (tf.GPT2LMHeadModel, {"tie_word_embeddings": False, "activation_function": "relu"}),
    "llama": (tf.LlamaForCausalLM, {"tie_word_embeddings": True, "pad_token_id": 1}),
    "biases": (tf.LlamaForCausalLM, {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "hidden_act": "gelu"}),
    "linear": (tf.LlamaForCausalLM, {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e3}}),
    "llama3": (tf.LlamaForCausalLM, {"rope_parameters": LLAMA3 | SHORTER}),
    "yarn": (tf.Qwen2ForCausalLM, {"rope_parameters": {"rope_type": "yarn", "factor": 4.0} | SHORTER}),
    "qwen2": (tf.Qwen2ForCausalLM, {}),
}


@pytest.mark.parametrize("variant", DECODERS)
def test_a_decoder_has_the_same_loss_and_gradients_and_its_export_opens(variant, tmp_path):
    kind, options = DECODERS[variant]
    folder = make_decoder(tmp_path / "model", kind, initializer_range=0.2, **options)
    task, trainer = start(folder, QUESTIONS, task=LANGUAGE, dropout=0, lr=1e-2, max_steps=2, batch_size=4)
    [ids], [targets] = (trainer.examples[name][np.array([5])] for name in ("ids", "targets"))
    theirs = kind.from_pretrained(folder)
    expected = torch.nn.functional.cross_entropy(
        theirs(torch.tensor(ids)[None].long()).logits[0], torch.tensor(targets).long()
    )
    expected.backward()
    assert_close(trainer.mean_loss(np.array([5])), expected, 1e-5)
    gradients = task.family.export({name: weight.grad for name, weight in task.model.named_parameters()})
    for name, weight in theirs.named_parameters():
        assert_close(gradients[name], weight.grad, 1e-4)

    trainer.advance()
    task.export(tmp_path / "out")
    assert_same_language_model(tmp_path / "out", reopened(tf.AutoModelForCausalLM, tmp_path / "out"), [ids.tolist()])
    assert_close(wherry_suites.load(tmp_path / "out", precision="fp32").model.state_dict(), task.model.state_dict(), 0)


def test_the_older_form_of_rotary_settings_means_the_same(tmp_path):
    folder = make_decoder(tmp_path, rope_parameters=LLAMA3 | SHORTER)
    expected, config = zoo.backbone(folder).frequencies, json.loads((folder / "config.json").read_text())
    scaling = config.pop("rope_parameters")
    config |= {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    (folder / "config.json").write_text(json.dumps(config))
    assert wy.equal(zoo.backbone(folder).frequencies, expected)


def test_a_tied_weight_loads_from_either_name_and_stays_one(tmp_path):
    folder = make_decoder(tmp_path / "model", tie_word_embeddings=True)
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    weights["lm_head.weight"] = table = weights.pop("model.embed_tokens.weight")
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    task, trainer = start(folder, QUESTIONS, task=LANGUAGE)
    trainer.load_state_dict(trainer.state_dict())
    assert task.model.head_weight is task.model.backbone.words.weight
    assert_close(task.model.head_weight, table, 0)
    safetensors.torch.save_file(weights | {"model.embed_tokens.weight": table + 1}, folder / "model.safetensors")
    with pytest.raises(UserError, match=r"ties lm_head\.weight to .* but they differ"):
        start(folder, QUESTIONS, task=LANGUAGE)


def test_roberta_gives_the_same_states():
    name = "FacebookAI/roberta-base"
    theirs, rows = (
        tf.AutoModel.from_pretrained(name).requires_grad_(False),
        tf.AutoTokenizer.from_pretrained(name)(TEXTS)["input_ids"],
    )
    assert [x.ids for x in zoo.Pretrained(name).tokenizer.encode_batch(TEXTS)] == rows
    expected = torch.cat([theirs(torch.tensor([row])).last_hidden_state[0] for row in rows])
    assert_within(zoo.backbone(name)(PackedTokens.pack(rows)), expected, 1e-5)


@pytest.mark.parametrize("kind", [tf.RobertaForMaskedLM, tf.XLMRobertaModel])
def test_the_export_of_a_roberta_opens(kind, tiny, tmp_path):
    tokenizer = tf.AutoTokenizer.from_pretrained(tiny)
    tokenizer.save_pretrained(tmp_path / "model")
    options = SIZES | {
        "vocab_size": len(tokenizer),
        "pad_token_id": 0,
        "max_position_embeddings": 20,
        "type_vocab_size": 1,
    }
    wherry_suites.finetune(
        TASK, model=save_random(tmp_path / "model", kind, **options), train=TRAIN, output=tmp_path / "out", max_steps=2
    )
    ids = tf.AutoTokenizer.from_pretrained(tmp_path / "out")("my card " * 20, truncation=True, return_tensors="pt")[
        "input_ids"
    ]
    assert ids.shape == (1, 19)
    theirs = reopened(tf.AutoModelForSequenceClassification, tmp_path / "out")
    assert_within(
        wherry_suites.load(tmp_path / "out", precision="fp32").model(PackedTokens.pack(ids.tolist())),
        theirs(ids).logits,
        1e-5,
    )


def logits_for(folder, files):
    task = wherry_suites.load(folder, precision="fp32").task
    with task.inferring():
        return task.logits(task.tensors(task.read(files, {}, labelled=False), np.arange(len(files))))


def assert_same_classifier(folder, files):
    pixels = tf.AutoImageProcessor.from_pretrained(folder, backend="pil")(
        [Image.open(file) for file in files], return_tensors="pt"
    )
    assert_within(
        logits_for(folder, files), reopened(tf.AutoModelForImageClassification, folder)(**pixels).logits, 2e-5
    )


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_an_image_classifier_gives_the_same_logits_from_the_same_files(name, pictures):
    assert_same_classifier(name, sorted(pictures.glob("red/*"))[:2])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("facebook/dinov2-small", None),
        (tf.ViTModel, {"qkv_bias": False}),
        (tf.Dinov2Model, {"use_swiglu_ffn": True, "image_size": 56}),
        (tf.ResNetModel, {"layer_type": "basic", "downsample_in_first_stage": True}),
        (tf.ResNetForImageClassification, {"downsample_in_bottleneck": True}),
    ],
)
def test_the_export_of_an_image_classifier_opens(kind, options, pictures, tmp_path):
    model = kind if options is None else make_vision(tmp_path / "model", kind, **options)
    wherry_suites.finetune(IMAGES, model=model, train=pictures, output=tmp_path / "out", max_steps=1, batch_size=2)
    assert_same_classifier(tmp_path / "out", sorted(pictures.glob("red/*"))[:2])


def in_transformers_layout(name):
    """A timm ResNet's weight."""
    name = re.sub(r"^(conv1|bn1)", r"resnet.embedder.embedder.\1", name).replace("fc.", "classifier.1.")
    name = re.sub(r"layer(\d)\.(\d)", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}.layers.{m[2]}", name)
    name = re.sub(r"(?<=\d\.)(conv|bn)(\d)", lambda m: f"layer.{int(m[2]) - 1}.{m[1]}1", name)
    name = name.replace("downsample.0", "shortcut.conv1").replace("downsample.1", "shortcut.bn1")
    return name.replace("conv1", "convolution").replace("bn1", "normalization")


def test_a_timm_resnet_trains_as_the_same_weights_do_in_pytorch(pictures, tmp_path):
    task, trainer = start("timm/resnet18.a1_in1k", pictures, task=IMAGES, max_steps=2, batch_size=4, lr=1e-4)
    task.export(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["label_names"] == ["blue", "green", "red"]
    config = tf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=3)
    theirs, weights = (
        tf.ResNetForImageClassification(config),
        safetensors.torch.load_file(tmp_path / "model.safetensors"),
    )
    theirs.load_state_dict({in_transformers_layout(name): tensor for name, tensor in weights.items()})
    batch = task.batch(trainer.examples, trainer.rows_at(0), False, 0)
    pixels = (torch.tensor(batch["pixels"]) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    loss = theirs(pixels.permute(0, 3, 1, 2), labels=torch.tensor(batch["targets"])).loss
    loss.backward()
    assert_close(trainer.mean_loss(trainer.rows_at(0)), loss, 1e-4)
    for name, tensor in task.model.state_dict(keep_vars=True).items():
        expected = theirs.state_dict(keep_vars=True)[in_transformers_layout(task.family.stored_name(name))]
        if tensor.requires_grad:  # a ReLU that is all but zero can fall either way, so single elements may differ
            assert np.linalg.norm(tensor.grad.numpy() - expected.grad.numpy()) < 0.01 * expected.grad.norm()
        else:
            assert_close(tensor, expected, 1e-4)
    assert_within(
        task.model.eval()(wy.tensor(batch["pixels"])), theirs.eval()(pixels.permute(0, 3, 1, 2)).logits.detach()
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "llama", "rope_scaling": {"type": "dynamic", "factor": 2}}, "type='dynamic'"),
        ({"model_type": "llama", "partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"model_type": "llama", "quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "llama", "num_key_value_heads": 5}, "5 key heads"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window=True"),
        ({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx=True"),
        ({"model_type": "dinov2", "drop_path_rate": 0.1}, "drop_path_rate=0.1"),
        ({"model_type": "resnet", "num_channels": 1}, "num_channels=1"),
        ({"architecture": "resnet50d"}, "architecture='resnet50d'"),
    ],
)
def test_an_option_that_is_not_implemented_is_refused_by_name(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        zoo.backbone(tmp_path)


def test_a_model_of_the_wrong_kind_is_refused(llama):
    with pytest.raises(UserError, match="is a Llama model, which cannot be used for text-classification"):
        start(llama)
