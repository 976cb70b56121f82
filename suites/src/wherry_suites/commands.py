"""The sub-commands of `wherry`. Progress goes to stderr and results to stdout."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import finetuning, inference
from .job import Job
from .tasks import TASKS

Model = Annotated[str, Argument(metavar="DIR", help="A fine-tuned model: a folder, or a name on the hub.")]
Precision = Annotated[str, Option(metavar="auto|fp32|bf16", help="auto is bf16 where the processor has it.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where to run.")]
TextColumn = Annotated[str | None, Option(help="The column of texts, if it is not found by itself.")]
LabelColumn = Annotated[str | None, Option(help="The column of labels, if it is not found by itself.")]


def finetune(
    task: Annotated[str, Argument(help=f"One of: {', '.join(TASKS)}.")],
    model: Annotated[str, Option(help="A name on the Hugging Face hub, or a folder.")],
    train: Annotated[Path, Option(help="The training data: CSV or JSON Lines.")],
    output: Annotated[Path, Option(help="The folder for the model and its checkpoints.")],
    eval: Annotated[Path | None, Option(help="Data to score the finished model on.")] = None,
    epochs: Annotated[float | None, Option(help="Passes over the data.", show_default="3")] = None,
    max_steps: Annotated[int | None, Option(help="Steps to train for, in place of --epochs.")] = None,
    batch_size: Annotated[int, Option(help="Rows in each step.")] = Job.batch_size,
    micro_batch_size: Annotated[int | None, Option(help="Rows computed at once. Lower it to save memory.")] = None,
    lr: Annotated[float, Option(help="The highest learning rate.")] = Job.lr,
    max_length: Annotated[int | None, Option(help="Tokens kept of a row.", show_default="the model's limit")] = None,
    seed: Annotated[int, Option(help="Decides the order of rows, the dropout and the new head.")] = Job.seed,
    precision: Precision = "auto",
    device: Device = "auto",
    dropout: Annotated[float | None, Option(help="Every dropout rate.", show_default="the model's own")] = None,
    save_every: Annotated[int | None, Option(help="Steps between checkpoints.", show_default="5 minutes")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Fine-tune a pretrained model on your own file. The same command again resumes."""
    metrics = finetuning.finetune(**locals())
    del metrics["train"]["losses"]
    print(json.dumps(metrics))


def evaluate(
    model: Model,
    data: Annotated[Path, Option(help="Labelled data: CSV or JSON Lines.")],
    precision: Precision = "auto",
    device: Device = "auto",
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
) -> None:
    """Score a model on labelled data, as one JSON object."""
    predictor = inference.load(model, precision=precision, device=device)
    print(json.dumps(predictor.evaluate(data, text_column=text_column, label_column=label_column)))


def predict(
    model: Model,
    input: Annotated[Path, Option(help="The rows to predict for: CSV or JSON Lines.")],
    precision: Precision = "auto",
    device: Device = "auto",
    text_column: TextColumn = None,
) -> None:
    """Print a model's prediction for each row, as JSON Lines in the order of the input."""
    for result in inference.load(model, precision=precision, device=device).stream(input, text_column=text_column):
        print(json.dumps(result, ensure_ascii=False))
