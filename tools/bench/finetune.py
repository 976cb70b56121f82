"""Training steps of the text classification jobs, beside PyTorch with transformers.

Both sides start from one folder and get the same rows, with AdamW and clipping. The peer's batches are made in advance
and it has the tuned allocator, except in the run that gives its peak memory; ours are packed inside the timed loop.
"""

import argparse
import csv
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from .harness import TUNED_MALLOC, isolated, machine, peak_megabytes, print_table, require_agreement

JOBS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "distilbert": "distilbert/distilbert-base-uncased"}
WARM_UP = 3
RATE = 5e-5


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", help=f"{', '.join(JOBS)}, or any model name or folder")
    parser.add_argument("--train", required=True, help="a CSV file of text and label, such as Banking77's train.csv")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--compile", action="store_true", help="add torch.compile, which takes minutes")
    parser.add_argument("--alone", action="store_true", help="run only Wherry, to profile it")


def read_rows(train: str) -> list[list[str]]:
    with Path(train).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def add_head(model: str, train: str, folder: str) -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    labels = dict(enumerate(sorted({label for _, label in read_rows(train)})))
    transformers.AutoModelForSequenceClassification.from_pretrained(model, id2label=labels).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(folder)


def _measure(step: Any, batches: list[Any], rehearse: bool = False) -> dict[str, Any]:
    losses = [step(batch) for batch in (batches if rehearse else batches[:WARM_UP])]
    start = time.perf_counter()
    for batch in batches[WARM_UP:]:
        step(batch)
    seconds = (time.perf_counter() - start) / max(len(batches) - WARM_UP, 1)
    return {"losses": losses, "seconds": seconds, "megabytes": peak_megabytes()}


def ours(folder: str, train: str, batches: list[list[int]], precision: str, dropout: bool) -> dict[str, Any]:
    import numpy as np

    from wherry_suites.hardware import Hardware
    from wherry_suites.job import Job
    from wherry_suites.tasks import task_named
    from wherry_suites.training.trainer import Trainer

    job = Job(task="text-classification", model=folder, train=train, output="", dropout=None if dropout else 0)
    task, examples, _ = task_named(job.task).begin(job)
    trainer = Trainer(task.model, task.loss, examples, job, Hardware(precision))
    trainer.rate_at = lambda step: RATE
    return _measure(trainer.advance, [np.array(batch) for batch in batches])


def peer(
    folder: str,
    train: str,
    batches: list[list[int]],
    precision: str,
    dropout: bool,
    grouped: bool = False,
    compiled: bool = False,
) -> dict[str, Any]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).train(dropout)
    tokenizer, rows = transformers.AutoTokenizer.from_pretrained(folder), read_rows(train)
    classes = {label: number for number, label in model.config.id2label.items()}
    if grouped:  # the timed rows are dealt out again, so that each batch has rows of like length
        timed = sorted(
            (row for batch in batches[WARM_UP:] for row in batch), key=lambda row: len(tokenizer.encode(rows[row][0]))
        )
        size = len(batches[0])
        batches = batches[:WARM_UP] + [timed[start : start + size] for start in range(0, len(timed), size)]
    inputs = [
        dict(
            tokenizer(
                [rows[row][0] for row in batch],
                padding=True,
                truncation=True,
                return_tensors="pt",
                return_token_type_ids=False,
            ),
            labels=torch.tensor([classes[rows[row][1]] for row in batch]),
        )
        for batch in batches
    ]
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    forward = torch.compile(model) if compiled else model

    def step(batch: dict[str, Any]) -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    masks = [batch["attention_mask"] for batch in inputs[WARM_UP:] or inputs]
    return _measure(step, inputs, rehearse=compiled) | {
        "slots": statistics.mean(mask.numel() for mask in masks),
        "tokens": statistics.mean(mask.sum().item() for mask in masks),
    }


def run(options: argparse.Namespace) -> None:
    from wherry_suites.hardware import Hardware

    precision, size = Hardware.choose("cpu", options.precision).precision, options.batch_size
    count, draw = len(read_rows(options.train)), random.Random(0)
    batches = [draw.sample(range(count), size) for _ in range(WARM_UP + options.steps)]
    model = JOBS.get(options.job, options.job)
    timed = {"train": options.train, "precision": precision, "batches": batches, "dropout": True}
    if options.alone:
        result = ours(model, **timed)
        print(f"{result['seconds']:.4f} s a step, {result['megabytes']:.0f} MB")
        return

    with tempfile.TemporaryDirectory() as folder:
        isolated(add_head, model=model, train=options.train, folder=folder)
        timed["folder"] = folder
        checked = timed | {"batches": batches[:WARM_UP], "dropout": False}
        losses = [isolated(side, **checked)["losses"] for side in (ours, peer)]
        require_agreement("the losses with dropout off", *losses, 1e-4 if precision == "fp32" else 5e-3)
        results = {
            "Wherry": isolated(ours, **timed),
            "PyTorch eager": isolated(peer, TUNED_MALLOC, **timed),
            "PyTorch eager, stock allocator": isolated(peer, **timed),
            "PyTorch eager, grouped by length": isolated(peer, TUNED_MALLOC, **timed, grouped=True),
        }
        if options.compile:
            results["PyTorch compiled, grouped by length"] = isolated(
                peer, TUNED_MALLOC, **timed, grouped=True, compiled=True
            )

    own, tokens = results["Wherry"], results["PyTorch eager"]["tokens"]
    print(f"{options.job}: batch {size}, {precision}, {options.steps} steps, {machine()}\n")
    print_table(
        ["side", "slots a step", "s a step", "rows/s", "Wherry's speed-up", "peak MB", "Wherry's share"],
        [
            [
                name,
                f"{result.get('slots', tokens):.0f}",
                f"{result['seconds']:.3f}",
                f"{size / result['seconds']:.1f}",
                f"{result['seconds'] / own['seconds']:.2f}x",
                f"{result['megabytes']:.0f}",
                f"{own['megabytes'] / result['megabytes']:.0%}",
            ]
            for name, result in results.items()
        ],
    )
