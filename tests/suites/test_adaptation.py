"""LoRA and frozen layers."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers as tf

import wherry as wy
import wherry_suites
from tests.oracle import assert_close
from tests.suites.models import IMAGES, SIZES, gradient_of, make_vision, save_random, start
from wherry_suites import UserError
from wherry_suites.zoo import PackedTokens

KINDS = {
    "labels": tf.AutoModelForSequenceClassification,
    "tags": tf.AutoModelForTokenClassification,
    "pairs": tf.AutoModel,
    "blocks": tf.AutoModelForCausalLM,
    "chat": tf.AutoModelForCausalLM,
    "vit": tf.AutoModelForImageClassification,
}
IDS = [2, 17, 90, 33, 3]


def assert_adapter_and_export_give_the_trained_outputs(options, kind, folder):
    task, trainer = start(**options, lora_rank=4, lora_alpha=6, lr=1e-2, max_steps=3, batch_size=4)
    adapted = [name for name, _ in task.model.named_parameters() if name.endswith("lora_up")]
    assert len(adapted) == task.config.layers * (6 + getattr(task.config, "gated", False))
    pixels = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)

    def outputs():
        with task.inferring():
            if task.name == IMAGES:
                return task.model(wy.tensor(pixels))
            model = task.model.backbone if kind is tf.AutoModel else task.model
            return model(PackedTokens.pack([IDS]), *[wy.arange(5)] * (kind is tf.AutoModelForTokenClassification))

    before = outputs()
    for _ in range(3):
        trainer.advance()
    assert (outputs() - before).abs().max() > 0.01
    task.export(folder)
    inputs = (
        {"pixel_values": torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1}
        if task.name == IMAGES
        else {"input_ids": torch.tensor([IDS])}
    )
    head = {"num_labels": len(task.labels)} if hasattr(task, "labels") else {}
    base = json.loads((folder / "adapter/adapter_config.json").read_text())["base_model_name_or_path"]
    for theirs in (
        kind.from_pretrained(folder),
        peft.PeftModel.from_pretrained(kind.from_pretrained(base, **head), folder / "adapter"),
    ):
        assert_close(outputs(), theirs.eval()(**inputs)[0].flatten(0, -2), 2e-5)


@pytest.mark.parametrize("name", KINDS)
def test_the_adapter_in_peft_and_the_merged_export_give_the_trained_outputs(jobs, name, tmp_path):
    assert_adapter_and_export_give_the_trained_outputs(jobs[name], KINDS[name], tmp_path)


@pytest.mark.parametrize(
    ("kind", "gated"),
    [(tf.RobertaModel, False), (tf.DistilBertModel, False), (tf.Dinov2Model, False), (tf.Dinov2Model, True)],
)
def test_so_they_do_for_the_other_families(kind, gated, tiny, pictures, tmp_path):
    if kind is tf.Dinov2Model:
        options, head = (
            {"task": IMAGES, "model": make_vision(tmp_path / "model", kind, use_swiglu_ffn=gated), "train": pictures},
            KINDS["vit"],
        )
    else:
        tf.AutoTokenizer.from_pretrained(tiny).save_pretrained(tmp_path / "model")
        options, head = {"model": save_random(tmp_path / "model", kind, **SIZES, vocab_size=400)}, KINDS["labels"]
    assert_adapter_and_export_give_the_trained_outputs(options, head, tmp_path / "out")


@pytest.mark.parametrize("change", [{"lora_rank": 2}, {"freeze_layers": 1}])
@pytest.mark.parametrize("name", ["labels", "blocks", "chat"])
def test_checkpointing_over_frozen_inputs_gives_the_same_gradients(jobs, name, change):
    results = []
    for checkpointed in (False, True):
        _, trainer = start(**jobs[name], **change, checkpoint_activations=checkpointed, dropout=0.1, max_steps=5)
        trainer.advance()
        results.append(gradient_of(trainer, [0, 1, 2]))
    assert all(gradient is not None for gradient in results[1][1])
    assert_close(*results, 1e-5)


@pytest.mark.parametrize("name", ["labels", "blocks", "chat", "vit"])
def test_in_bf16_frozen_weights_take_16_bits_and_are_exported_unrounded(jobs, name, tmp_path):
    losses = []
    for precision in ("fp32", "bf16"):
        task, trainer = start(**jobs[name], lora_rank=2, precision=precision, dropout=0, max_steps=3, lr=1e-2)
        task.export(tmp_path / precision)
        losses.append([trainer.advance() for _ in range(3)])
    assert losses[1] == pytest.approx(losses[0], abs=0.02)
    for parameter in task.model.parameters():
        assert parameter.dtype is (wy.bfloat16 if parameter.ndim == 2 and not parameter.requires_grad else wy.float32)
    assert len({(tmp_path / x / "model.safetensors").read_bytes() for x in ("fp32", "bf16")}) == 1


@pytest.mark.parametrize("name", ["labels", "chat", "resnet"])
def test_frozen_layers_stay_as_they_are(jobs, name):
    task, trainer = start(**jobs[name], freeze_layers=1, max_steps=2, batch_size=4)
    before = {key: tensor.clone() for key, tensor in task.model.state_dict().items()}
    trainer.advance()
    changed = {key for key, tensor in task.model.state_dict().items() if not wy.equal(tensor, before[key])}
    late = ("backbone.layers.1", "backbone.final_norm", "pooler", "classifier", "head")
    assert {key for key in before if key.startswith(late) and key.endswith("weight")} <= changed
    assert all(key.startswith(late) for key in changed)


def test_a_checkpoint_holds_only_what_is_trained_and_the_scores_are_the_exports(jobs, tmp_path):
    options = jobs["chat"] | {"eval": jobs["chat"]["train"][:5], "lora_rank": 2, "max_steps": 2}
    metrics = wherry_suites.finetune(**options, output=tmp_path)
    [checkpoint] = tmp_path.glob("checkpoints/step*")
    assert all(".lora_" in name for name in wy.load(checkpoint)["model"])
    assert wherry_suites.load(tmp_path).evaluate(options["eval"])["loss"] == metrics["loss"]
    with pytest.raises(UserError, match="another job, with --lora-rank 2, not 3"):
        wherry_suites.finetune(**options | {"lora_rank": 3}, output=tmp_path)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet", {"lora_rank": 4}, "needs linear layers"),
        ("labels", {"lora_rank": 65}, "at most 64"),
        ("labels", {"freeze_layers": 3}, "at most 2"),
        ("pairs", {"freeze_layers": 2}, "nothing to train"),
        ("labels", {"lora_alpha": 2}, "needs --lora-rank"),
    ],
)
def test_what_cannot_be_adapted_is_refused(jobs, name, options, message):
    with pytest.raises(UserError, match=message):
        start(**jobs[name], **options)
