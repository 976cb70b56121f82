"""Training steps on other models and shapes than the reference jobs', by the method of `finetune`."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .. import finetune
from ..finetune import IMAGES, LANGUAGE, TEXT, TOKENS, WARM_UP
from ..harness import TUNED_MALLOC, isolated
from .cases import MODELS, Result

BANKING, PLAYS, PHOTOS = "banking77/train.csv", "tinyshakespeare/input.txt", "clothing/train"
LONG = "long.jsonl"  # made here: passages that are all cut to the same length

JOBS = {  # task, model, data, batch size, timed steps, other options
    "MiniLM, batch 1": (TEXT, "MiniLM", BANKING, 1, 20, {}),
    "MiniLM, batch 256": (TEXT, "MiniLM", BANKING, 256, 1, {}),
    "MiniLM, 32 rows of 8": (TEXT, "MiniLM", LONG, 32, 8, {"max_length": 8}),
    "MiniLM, 3 rows of 512": (TEXT, "MiniLM", LONG, 3, 2, {"max_length": 512}),
    "RoBERTa, 5 rows of 61": (TEXT, "RoBERTa", LONG, 5, 2, {"max_length": 61}),
    "MiniLM, tagging": (TOKENS, "MiniLM", "wnut17/wnut17train.conll", 16, 4, {}),
    "DistilGPT-2, 1 block of 8": (LANGUAGE, "DistilGPT-2", PLAYS, 1, 4, {"max_length": 8}),
    "SmolLM2, 1 block of 200": (LANGUAGE, "SmolLM2", PLAYS, 1, 2, {"max_length": 200}),
    "SmolLM2 with LoRA, 1 block of 2,048": (LANGUAGE, "SmolLM2", PLAYS, 1, 1, {"max_length": 2048, "lora_rank": 8}),
    "ResNet-50, batch 2": (IMAGES, "ResNet-50", PHOTOS, 2, 3, {}),
    "DINOv2, batch 3": (IMAGES, "DINOv2", PHOTOS, 3, 2, {}),
}


def _write_passages(data: Path, path: Path) -> None:
    text = (data / PLAYS).read_text()
    rows = ({"text": text[i * 2500 :][:2500], "label": "ab"[i % 2]} for i in range(400))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def results(options: argparse.Namespace) -> Iterator[Result]:
    for name, (task, model, data, size, steps, more) in JOBS.items():
        if not options.only.search(name):
            continue
        with tempfile.TemporaryDirectory() as folder:
            train = Path(folder if data == LONG else options.data, data)
            if data == LONG:
                _write_passages(Path(options.data), train)
            job = {"task": task, "model": MODELS[model], "train": str(train), "batch_size": size} | more
            job |= {"precision": options.precision, "max_steps": WARM_UP + steps}
            isolated(finetune.prepare, job=job, folder=folder)
            peer = isolated(finetune.peer, TUNED_MALLOC, job=job, folder=folder)
            yield Result(name, {"Wherry": isolated(finetune.ours, job=job), "PyTorch": peer})
