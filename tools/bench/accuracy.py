"""What each task learns on public data, beside the same recipe in PyTorch.

The peer starts from the same weights and gets the same rows in the same order. Its model, loss, dropout, optimizer and
schedule are those of transformers, PEFT and sentence-transformers. Both results are scored by the same code.
"""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

from .finetune import IMAGES, JOBS, TEXT, TOKENS, VECTORS, begin, peer_batch, peer_model
from .harness import isolated, print_table

MINILM, MULTILINGUAL = JOBS["minilm"]["model"], "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RECIPES = {
    "banking77": {"task": TEXT, "model": MINILM, "max_steps": 100, "lr": 5e-4},
    "wnut17": {"task": TOKENS, "model": MINILM, "epochs": 2, "lr": 5e-4},
    "jsts": {"task": VECTORS, "model": MULTILINGUAL, "max_steps": 40, "lr": 1e-4},
    "tinyshakespeare": JOBS["gpt2"] | {"max_steps": 20, "batch_size": 4, "lr": 2e-4, "eval_fraction": 0.02},
    "gsm8k": JOBS["lora"] | {"max_steps": 20, "lr": 1e-3, "eval_fraction": 0.01},
    "clothing": {"task": IMAGES, "model": "facebook/dinov2-small", "max_steps": 30, "batch_size": 16, "lr": 5e-5},
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", choices=RECIPES)
    parser.add_argument("--train", required=True)
    parser.add_argument("--eval", help="unless the recipe holds out some of the training data")
    parser.add_argument("--seed", type=int, default=0)


def ours(job: dict[str, Any], folder: str) -> dict[str, Any]:
    import wherry_suites

    return wherry_suites.finetune(**job, output=folder, device="cpu")


def peer(job: dict[str, Any], folder: str) -> list[dict[str, Any]]:
    """The scores before and after training."""
    import torch
    import transformers

    from wherry_suites.zoo import Pretrained

    trainer, held_out = begin(job)
    task = trainer.objective
    before = task.score(held_out)
    task.export(Path(folder))
    torch.manual_seed(job["seed"])
    model, loss_of = peer_model(job, folder)
    parameters = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in parameters if (p.ndim > 1) == wide], "weight_decay": 0.01 * wide} for wide in (1, 0)
    ]
    optimizer = torch.optim.AdamW(groups, job["lr"], fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, trainer.total_steps // 10, trainer.total_steps)
    for step in range(trainer.total_steps):
        batch = peer_batch(task, trainer.examples, trainer.rows_at(step), step // trainer.steps_per_epoch)
        loss_of({name: torch.from_numpy(array) for name, array in batch.items()}).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    trained = model.merge_and_unload() if "lora_rank" in job else model[0].auto_model if task.name == VECTORS else model
    trained.to(memory_format=torch.contiguous_format).save_pretrained(f"{folder}/trained")
    shutil.move(f"{folder}/trained/model.safetensors", f"{folder}/model.safetensors")
    return [before, task.open(Pretrained(folder), task.hardware).score(held_out)]


def run(options: argparse.Namespace) -> None:
    job = RECIPES[options.data] | {
        "train": options.train,
        "eval": options.eval,
        "seed": options.seed,
        "precision": "fp32",
    }
    with tempfile.TemporaryDirectory() as folder:
        own = isolated(ours, job=job, folder=f"{folder}/ours")
        before, theirs = isolated(peer, job=job, folder=f"{folder}/peer")
    names = [name for name, value in before.items() if isinstance(value, float)]
    print(f"{options.data}: {RECIPES[options.data]}, {before['rows']} rows scored\n")
    sides = {"before training": before, "Wherry": own, "PyTorch": theirs}
    print_table(
        ["side", *names], [[side, *(f"{scores[name]:.4f}" for name in names)] for side, scores in sides.items()]
    )
