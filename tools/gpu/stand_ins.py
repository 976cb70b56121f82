"""The reference jobs with no network: models of their sizes with random weights, and data of their lengths."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..bench.finetune import IMAGES, JOBS

CONFIGS = {
    "minilm": ("Bert", "ForSequenceClassification", {
        "hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_labels": 77}),
    "distilbert": ("DistilBert", "ForSequenceClassification", {"num_labels": 77}),
    "gpt2": ("GPT2", "LMHeadModel", {"n_layer": 6}),
    "lora": ("Llama", "ForCausalLM", {
        "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9,
        "num_key_value_heads": 3, "vocab_size": 49152, "max_position_embeddings": 8192, "tie_word_embeddings": True}),
    "resnet": ("ResNet", "ForImageClassification", {"num_labels": 10}),
}  # fmt: skip

# The tokens of a row at these quantiles, in Banking77 and in GSM8K as a conversation.
QUANTILES = (0, 0.05, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 1)
BANKING77 = (4, 8, 11, 13, 17, 28, 37, 53, 73, 98)
GSM8K = (97, 129, 165, 204, 255, 312, 350, 425, 508, 570)
GSM8K_PROMPT_SHARE = 0.416


def _write_tokenizer(folder: Path, config: Any) -> None:
    """Token n is written as the number n."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(config.vocab_size)}, "0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "2"}))


def _rows(name: str, vocabulary: int) -> list[dict[str, Any]]:
    random = np.random.default_rng(0)

    def words(count: float) -> str:
        """Frequent and rare ones, by Zipf's law."""
        return " ".join(map(str, (2 + (vocabulary - 2) ** random.random(round(count))).astype(int)))

    if name == "gpt2":
        return [{"text": words(128 * 1000 - 1)}]
    if name == "lora":
        lengths = np.interp(random.random(1500), QUANTILES, GSM8K)
        return [
            {"prompt": words(n * GSM8K_PROMPT_SHARE) + " ", "completion": words(n * (1 - GSM8K_PROMPT_SHARE))}
            for n in lengths
        ]
    lengths = np.interp(random.random(10000), QUANTILES, BANKING77)
    return [{"text": words(n), "label": f"LABEL_{row % 77}"} for row, n in enumerate(lengths)]


def _write_pictures(folder: Path) -> None:
    from PIL import Image

    random = np.random.default_rng(0)
    for number in range(256):
        path = folder / f"LABEL_{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (20, 15, 3), np.uint8)).resize((400, 533)).save(path)


def write(name: str, folder: Path) -> dict[str, Any]:
    """Returns the job's options."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    family, head, sizes = CONFIGS[name]
    config, model, train = getattr(transformers, f"{family}Config")(**sizes), folder / "model", folder / "train"
    torch.manual_seed(0)
    made = getattr(transformers, family + head)(config)
    for key, weight in made.state_dict().items():
        # With its branches at full strength, a random ResNet turns one rounding into 1% of the loss in four steps.
        if key.endswith("layer.2.normalization.weight"):
            weight.fill_(0.1)
    made.save_pretrained(model)
    if JOBS[name]["task"] == IMAGES:
        (model / "preprocessor_config.json").write_text(json.dumps({"size": 224, "crop_pct": 0.875}))
        _write_pictures(train)
    else:
        _write_tokenizer(model, config)
        train = train.with_suffix(".jsonl")
        train.write_text("".join(json.dumps(row) + "\n" for row in _rows(name, config.vocab_size)))
    return JOBS[name] | {"model": str(model), "train": str(train), "precision": "bf16", "device": "cuda"}
