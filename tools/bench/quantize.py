"""A text classifier in int8, beside ONNX Runtime's dynamic int8."""

import argparse
import csv
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .harness import TUNED_MALLOC, best_time, isolated, machine, print_table

ROUNDS = 3


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the folder of a fine-tuned BERT")
    parser.add_argument("--eval", required=True, help="a CSV file: texts, then labels")


def export_for_peer(model: str, folder: str) -> list[str]:
    """As exported, and with its attention and norms fused by ONNX Runtime's optimiser for transformers."""
    import onnx
    import torch
    import transformers
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    module = transformers.AutoModelForSequenceClassification.from_pretrained(model, attn_implementation="eager").eval()
    ids, names = torch.ones(2, 8, dtype=torch.int64), ["input_ids", "attention_mask"]
    axes = {name: {0: "rows", 1: "length"} for name in names}
    torch.onnx.export(module, (ids, ids), f"{folder}/plain", input_names=names, dynamic_axes=axes, dynamo=False)
    sizes = {"num_heads": module.config.num_attention_heads, "hidden_size": module.config.hidden_size}
    optimize_model(f"{folder}/plain", "bert", **sizes).save_model_to_file(f"{folder}/fused")
    for form in ("plain", "fused"):
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(f"{folder}/{form}", f"{folder}/{form}.onnx", extra_options=options)
    return [f"{folder}/plain.onnx", f"{folder}/fused.onnx"]


def peer(path: str) -> Any:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)

    def prepare(rows: list[list[int]]) -> Any:
        ids = np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])
        feed = {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64)}
        return lambda: session.run(None, feed)[0]

    return prepare


def ours(path: str) -> Any:
    import wherry as wy
    import wherry_suites
    from wherry_suites.zoo import PackedTokens

    wy.set_grad_enabled(False)
    model = wherry_suites.load(path, device="cpu").model

    def prepare(rows: list[list[int]]) -> Any:
        tokens = PackedTokens.pack(rows)
        call = wy.jit(model) if len(rows) == 1 else model  # as `predict` does once a shape repeats
        return lambda: call(tokens).numpy()

    return prepare


def measure(path: str, model: str, data: str, scored: bool) -> dict[str, float]:
    from wherry_suites.zoo import Pretrained

    pretrained, prepare = Pretrained(model), (peer if path.endswith(".onnx") else ours)(path)
    pretrained.tokenizer.no_padding()
    with Path(data).open(newline="", encoding="utf-8") as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    rows = [encoding.ids for encoding in pretrained.tokenizer.encode_batch(list(texts))]
    one = [next(row for row in rows if len(row) == 16)]
    figures = {"1": best_time(prepare(one), 0.5), "64": best_time(prepare(rows[:64]), 0.7)}
    if scored:
        guesses = np.concatenate([prepare(rows[i : i + 32])().argmax(1) for i in range(0, len(rows), 32)])
        figures["accuracy"] = float(np.mean(guesses == [pretrained.config["label2id"][label] for label in labels]))
    return figures


def run(options: argparse.Namespace) -> None:
    import wherry_components

    with tempfile.TemporaryDirectory() as folder:
        wherry_components.quantize(options.model, output=f"{folder}/int8", quiet=True)
        plain, fused = isolated(export_for_peer, model=options.model, folder=folder)
        sides = {"Wherry int8": f"{folder}/int8", "Wherry fp32": options.model}
        sides |= {"ONNX Runtime int8": plain, "the same, after its optimiser for transformers": fused}
        rounds = [
            [isolated(measure, TUNED_MALLOC, path=path, model=options.model, data=options.eval, scored=not number)
             for path in sides.values()]
            for number in range(ROUNDS)
        ]  # fmt: skip
        sizes = [next(Path(path).glob("*.safetensors"), Path(path)).stat().st_size for path in sides.values()]
    times = np.min([[(side["1"], side["64"]) for side in each] for each in rounds], 0) * 1e3
    table = [
        [
            name,
            f"{first['accuracy']:.2%}",
            f"{size / 1e6:.1f}",
            *(f"{t:.2f} ({r:.2f}x)" for t, r in zip(own, own / times[0], strict=True)),
        ]
        for name, first, size, own in zip(sides, rounds[0], sizes, times, strict=True)
    ]
    print(machine(), "\n")
    print_table(["side", "accuracy", "MB", "ms for a row of 16 tokens", "for 64 rows"], table)
