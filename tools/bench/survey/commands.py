"""Whole processes, from start to exit, beside scripts that do the same with transformers, in the same precision."""

import argparse
import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..harness import TUNED_MALLOC, call_of, run_process
from .cases import MODELS, Result, workshop

WHERRY = [sys.executable, "-m", "wherry"]


def _rows(path: str) -> list[list[str]]:
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def peer_finetune(model: str, train: str, eval: str, output: str, steps: int, dtype: str) -> float:
    """Wherry's default recipe in transformers' Trainer."""
    import transformers as tf

    tokenizer, names = tf.AutoTokenizer.from_pretrained(model), sorted({label for _, label in _rows(train)})

    def examples(path: str) -> list[dict[str, Any]]:
        texts, labels = zip(*_rows(path), strict=True)
        rows = zip(tokenizer(list(texts), truncation=True).input_ids, labels, strict=True)
        return [{"input_ids": ids, "label": names.index(label)} for ids, label in rows]

    recipe = {"learning_rate": 3e-4, "weight_decay": 0.01, "warmup_steps": 0.1, "num_train_epochs": 3}
    recipe["bf16"] = dtype == "bfloat16"
    sizes = {"per_device_train_batch_size": 32, "per_device_eval_batch_size": 32, "max_steps": steps}
    trainer = tf.Trainer(
        tf.AutoModelForSequenceClassification.from_pretrained(model, id2label=dict(enumerate(names))),
        tf.TrainingArguments(output, report_to="none", disable_tqdm=True, use_cpu=True, **recipe, **sizes),
        train_dataset=examples(train),
        processing_class=tokenizer,
        compute_metrics=lambda found: {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()},
    )
    trainer.train()
    trainer.save_model()
    return trainer.evaluate(examples(eval))["eval_accuracy"]


def peer_predict(model: str, data: str, dtype: str) -> None:
    import transformers as tf

    for result in tf.pipeline("text-classification", model, dtype=dtype)(
        [row[0] for row in _rows(data)], batch_size=32
    ):
        print(json.dumps(result))


def peer_generate(model: str, prompt: str, dtype: str) -> str:
    import transformers as tf

    generator = tf.pipeline("text-generation", model, dtype=dtype)
    return generator([{"role": "user", "content": prompt}], max_new_tokens=32, do_sample=False)[0]["generated_text"]


def _repeated(source: Path, target: Path, times: float) -> str:
    rows = _rows(str(source))
    with target.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "category"], *(rows * 10)[: round(times * len(rows))]])
    return str(target)


def _cases(data: Path, folder: Path, model: str, dtype: str) -> dict[str, tuple[list[Any], list[Any]]]:
    train, test = data / "banking77/train.csv", data / "banking77/test.csv"
    one, story = _repeated(test, folder / "one.csv", 1 / 3080), "Write a long story about ships."

    def finetune(train: Any, eval: Any, steps: int = -1) -> tuple[list[Any], list[Any]]:
        given = {"model": MODELS["MiniLM"], "train": str(train), "eval": str(eval)}
        ours = [*WHERRY, "finetune", "text-classification", *(x for k, v in given.items() for x in (f"--{k}", v))]
        ours += ["--batch-size", 32, "--lr", 3e-4, "--output", tempfile.mkdtemp(dir=folder)]
        peer = call_of(peer_finetune, **given, output=tempfile.mkdtemp(dir=folder), steps=steps, dtype=dtype)
        return [*ours, *(["--epochs", 3] if steps < 0 else ["--max-steps", steps])], peer

    def predict(data: Any, command: str = "predict", flag: str = "--input") -> tuple[list[Any], list[Any]]:
        return [*WHERRY, command, model, flag, data], call_of(peer_predict, model=model, data=str(data), dtype=dtype)

    return {
        "predict, one row": predict(one),
        "predict, 3,080 rows": predict(test),
        "evaluate, 30,800 rows": predict(_repeated(test, folder / "tests.csv", 10), "evaluate", "--data"),
        "generate, 32 tokens": (
            [*WHERRY, "generate", MODELS["SmolLM2"], "--prompt", story, "--max-new-tokens", 32],
            call_of(peer_generate, model=MODELS["SmolLM2"], prompt=story, dtype=dtype),
        ),
        "finetune: load, one step, save": finetune(train, one, 1),
        "the same on 100,030 rows": finetune(_repeated(train, folder / "trains.csv", 10), one, 1),
        "finetune Banking77, 3 epochs": finetune(train, test),
    }


def results(options: argparse.Namespace) -> Iterator[Result]:
    data, dtype = Path(options.data), {"fp32": "float32", "bf16": "bfloat16"}[options.precision]
    with workshop(options) as kept, tempfile.TemporaryDirectory() as folder:
        words = ["--model", MODELS["MiniLM"], "--train", data / "banking77/train.csv", "--max-steps", 1]
        run_process([*WHERRY, "finetune", "text-classification", *words, "--output", kept / "classifier"])
        for name, (ours, peer) in _cases(data, Path(folder), str(kept / "classifier"), dtype).items():
            if options.only.search(name):
                own, first = run_process([*ours, "--precision", options.precision, "--device", "cpu"])
                theirs, second = run_process(peer, TUNED_MALLOC)
                if name.endswith("epochs"):
                    print(f"accuracy: {json.loads(own)['accuracy']:.4f}, Trainer's {theirs.splitlines()[-1]}")
                yield Result(name, {"Wherry": first, "transformers": second})
