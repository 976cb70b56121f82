"""Models and data for the suites' tests."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import torch
import transformers

from wherry_suites.hardware import Hardware
from wherry_suites.job import Job
from wherry_suites.tasks import task_named
from wherry_suites.training.trainer import Trainer

TASK = "text-classification"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
TICKETS = Path(__file__).parents[2] / "examples" / "tickets"
TRAIN, TEST = TICKETS / "train.csv", TICKETS / "test.csv"
WHERRY = [sys.executable, "-m", "wherry"]


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def make_tiny(folder, kind=transformers.BertModel, **options):
    words = sorted(set(re.findall(r"\w+|\S", TRAIN.read_text().lower())))
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), max_position_embeddings=128, initializer_range=0.1, **sizes, **options
    )
    torch.manual_seed(0)
    kind(config).save_pretrained(folder)
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    return folder


def start(model, train=TRAIN, precision="fp32", **options):
    """The task and trainer of a job, before its first step."""
    job = Job(task=TASK, model=model, train=train, output="", **options)
    task, examples, _ = task_named(TASK).begin(job)
    return task, Trainer(task.model, task.loss, examples, job, Hardware(precision))


def finetune_command(model, output, *options, train=TRAIN):
    return [
        *WHERRY,
        "finetune",
        TASK,
        "--model",
        str(model),
        "--train",
        str(train),
        "--output",
        str(output),
        *map(str, options),
    ]


def run(command, expected=0, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert finished.returncode == expected, finished.stderr
    assert "Traceback" not in finished.stderr
    return finished
