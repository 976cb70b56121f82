"""Training steps of the reference jobs, beside PyTorch with transformers and PEFT.

Both sides start from the same weights and get the same rows, with AdamW and clipping. The peer's batches are made in
advance and it has the tuned allocator, except in the run that gives its peak memory. Ours are packed, or decoded and
augmented, inside the timed loop.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from .harness import TUNED_MALLOC, isolated, machine, peak_megabytes, print_table, require_agreement

TEXT, LANGUAGE, IMAGES = "text-classification", "causal-lm", "image-classification"
TOKENS, VECTORS = "token-classification", "embedding"
JOBS = {
    "minilm": {"task": TEXT, "model": "sentence-transformers/all-MiniLM-L6-v2", "batch_size": 32},
    "distilbert": {"task": TEXT, "model": "distilbert/distilbert-base-uncased", "batch_size": 32},
    "gpt2": {"task": LANGUAGE, "model": "distilbert/distilgpt2", "batch_size": 8, "max_length": 128},
    "lora": {"task": LANGUAGE, "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "batch_size": 4, "lora_rank": 16},
    "resnet": {"task": IMAGES, "model": "microsoft/resnet-50", "batch_size": 16},
}
WARM_UP = 3
RATE = 5e-5


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", help=f"{', '.join(JOBS)}, or any text classifier's name or folder")
    parser.add_argument("--train", required=True, help="the job's data; see docs/performance.md")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--compile", action="store_true", help="add torch.compile, which takes minutes")
    parser.add_argument("--alone", action="store_true", help="run only Wherry, to profile it")


def begin(job: dict[str, Any]) -> Any:
    """The trainer before its first step, and the held-out examples."""
    from wherry_suites.job import Job
    from wherry_suites.tasks import task_named
    from wherry_suites.training.trainer import Trainer

    options = Job(**{"device": "cpu"} | job, output="")
    task, examples, held_out = task_named(options.task).begin(options)
    return Trainer(task, examples, options, task.hardware), held_out


def start(job: dict[str, Any]) -> Any:
    trainer, _ = begin(job)
    trainer.rate_at = lambda step: RATE
    return trainer


def _padded(rows: list[Any], filler: int) -> Any:
    import numpy as np

    width = max(map(len, rows))
    return np.array([np.pad(row, (0, width - len(row)), constant_values=filler) for row in rows], np.int64)


def peer_batch(task: Any, examples: Any, rows: Any, epoch: int) -> dict[str, Any]:
    """The rows as a model of transformers takes them."""
    import numpy as np

    if task.name == IMAGES:
        batch = task.batch(examples, rows, False, epoch)
        pixels = (batch["pixels"] - np.float32(task.framing.mean)) / np.float32(task.framing.deviation)
        return {"pixel_values": pixels.transpose(0, 3, 1, 2), "labels": batch["targets"]}
    ids = list(examples["ids"][rows])
    if task.name == TEXT:
        labels = examples["classes"][rows]
    elif task.name == TOKENS:
        labels = _padded(list(examples["targets"][rows]), -100)
    elif task.name == VECTORS:  # each row's two texts follow each other
        ids = [
            text for row, sizes in zip(ids, examples["pieces"][rows], strict=True) for text in np.split(row, sizes[:1])
        ]
        labels = examples["scores"][rows]
    else:  # it shifts the targets itself
        targets = list(examples["targets"][rows])
        ids = [np.append(row, max(wanted[-1], 0)) for row, wanted in zip(ids, targets, strict=True)]
        labels = _padded([np.append(-100, wanted) for wanted in targets], -100)
    return {"input_ids": _padded(ids, 0), "attention_mask": _padded(list(map(np.ones_like, ids)), 0), "labels": labels}


def prepare(job: dict[str, Any], folder: str) -> None:
    """Writes the model before its first step, and the peer's batches."""
    import numpy as np

    trainer = start(job)
    task, examples = trainer.objective, trainer.examples
    task.export(Path(folder))
    steps = [trainer.rows_at(step) for step in range(trainer.total_steps)]
    timed = np.concatenate(steps[WARM_UP:])  # these are dealt out again, so that each batch has rows of like length
    grouped = steps[:WARM_UP] + np.array_split(timed[np.argsort(examples.costs[timed])], len(steps) - WARM_UP)
    for name, batches in {"plain": steps, "grouped": grouped}.items():
        for step, rows in enumerate(batches):
            np.savez(f"{folder}/{name}-{step}.npz", **peer_batch(task, examples, rows, step // trainer.steps_per_epoch))


def _measure(step: Any, batches: list[Any], rehearse: bool = False) -> dict[str, Any]:
    losses = [step(batch) for batch in (batches if rehearse else batches[:WARM_UP])]
    start = time.perf_counter()
    for batch in batches[WARM_UP:]:
        step(batch)
    seconds = (time.perf_counter() - start) / max(len(batches) - WARM_UP, 1)
    return {"losses": losses, "seconds": seconds, "megabytes": peak_megabytes()}


def ours(job: dict[str, Any]) -> dict[str, Any]:
    trainer = start(job)
    return _measure(trainer.advance, [None] * trainer.total_steps)


def peer_model(job: dict[str, Any], folder: str) -> Any:
    """The model in an exported folder, and the function from a batch to its loss."""
    import transformers as tf

    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    if job["task"] == VECTORS:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.losses import CoSENTLoss

        loss = CoSENTLoss(SentenceTransformer(folder))
        names = "input_ids", "attention_mask"
        return loss.model, lambda batch: loss([{x: batch[x][i::2] for x in names} for i in (0, 1)], batch["labels"])
    kind = {
        TEXT: tf.AutoModelForSequenceClassification,
        TOKENS: tf.AutoModelForTokenClassification,
        LANGUAGE: tf.AutoModelForCausalLM,
        IMAGES: tf.AutoModelForImageClassification,
    }[job["task"]]
    model = kind.from_pretrained(folder, **({"use_cache": False} if job["task"] == LANGUAGE else {}))
    if "lora_rank" in job:
        import peft

        model = peft.PeftModel.from_pretrained(model, f"{folder}/adapter", is_trainable=True)
    return model, lambda batch: model(**batch).loss


def peer_step(job: dict[str, Any], folder: str, compile_mode: str | None = None) -> Any:
    """A function that takes one step on a batch, and returns its loss as a tensor."""
    import torch

    model, _ = peer_model(job, folder)
    device = job.get("device", "cpu")
    model.to(device, memory_format=torch.channels_last).train(job.get("dropout") != 0 or job["task"] == IMAGES)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, RATE, fused=True)
    forward = torch.compile(model, mode=compile_mode) if compile_mode else model

    def step(batch: dict[str, Any]) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=job["precision"] == "bf16"):
            loss = forward(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def peer_tensors(batch: Any, device: str = "cpu") -> dict[str, Any]:
    import torch

    tensors = {name: torch.from_numpy(array).to(device) for name, array in batch.items()}
    return {name: x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for name, x in tensors.items()}


def peer(job: dict[str, Any], folder: str, order: str = "plain", compiled: bool = False) -> dict[str, Any]:
    import numpy as np
    import torch

    step = peer_step(job, folder, "default" if compiled else None)
    batches = [peer_tensors(np.load(f"{folder}/{order}-{number}.npz")) for number in range(job["max_steps"])]
    masks = [batch.get("attention_mask", torch.ones(len(batch["labels"]))) for batch in batches[WARM_UP:] or batches]
    return _measure(lambda batch: step(batch).item(), batches, rehearse=compiled) | {
        "slots": statistics.mean(mask.numel() for mask in masks),
        "tokens": statistics.mean(mask.sum().item() for mask in masks),
    }


def run(options: argparse.Namespace) -> None:
    from wherry_suites.hardware import Hardware

    precision = Hardware.choose("cpu", options.precision).precision
    job = JOBS.get(options.job, JOBS["minilm"] | {"model": options.job})
    size = options.batch_size or job["batch_size"]
    job = job | {
        "train": options.train,
        "precision": precision,
        "batch_size": size,
        "max_steps": WARM_UP + options.steps,
    }
    if options.alone:
        result = ours(job)
        print(f"{result['seconds']:.4f} s a step, {result['megabytes']:.0f} MB")
        return

    with tempfile.TemporaryDirectory() as folder:
        isolated(prepare, job=job, folder=folder)
        checked = job | {"max_steps": WARM_UP, "dropout": 0}
        losses = isolated(ours, job=checked)["losses"], isolated(peer, job=checked, folder=folder)["losses"]
        require_agreement("the losses with dropout off", *losses, 1e-4 if precision == "fp32" else 5e-3)
        timed = {"job": job, "folder": folder}
        results = {
            "Wherry": isolated(ours, job=job),
            "PyTorch eager": isolated(peer, TUNED_MALLOC, **timed),
            "PyTorch eager, stock allocator": isolated(peer, **timed),
        }
        tokens = results["PyTorch eager"]["tokens"]
        if pads := tokens < results["PyTorch eager"]["slots"]:
            results["PyTorch eager, grouped by length"] = isolated(peer, TUNED_MALLOC, **timed, order="grouped")
        if options.compile:
            results["PyTorch compiled"] = isolated(peer, TUNED_MALLOC, **timed, compiled=True)
        if options.compile and pads:
            results["PyTorch compiled, grouped by length"] = isolated(
                peer, TUNED_MALLOC, **timed, order="grouped", compiled=True
            )

    own = results["Wherry"]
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
