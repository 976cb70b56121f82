"""The sub-commands of `wherry`. Progress goes to stderr and results to stdout."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from wherry_suites.commands import Device, Model, Precision
from wherry_suites.job import Job

from . import distilling, explaining, exporting, inspection, pruning, quantization

Train = Annotated[Path, Option(help="The training data.")]
Output = Annotated[Path, Option(help="The folder for the new model and its checkpoints.")]
Eval = Annotated[Path | None, Option(help="Data to score both models on.")]
Epochs = Annotated[float | None, Option(help="Passes over the data.", show_default="3")]
Rate = Annotated[float | None, Option(help="The highest learning rate.", show_default=str(Job.lr))]
JobDevice = Annotated[str | None, Option(metavar="auto|cpu|cuda", show_default="auto")]
Config = Annotated[Path | None, Option(help="A TOML or YAML file of other options of `wherry finetune`.")]


def inspect(
    model: Model,
    data: Annotated[Path | None, Option(help="Labelled data to run it on and to score it by.")] = None,
    against: Annotated[str | None, Option(help="Another model, to show beside it.")] = None,
    html: Annotated[Path | None, Option(help="Write the whole report as one page.")] = None,
    trace: Annotated[Path | None, Option(help="Write the time of each op as a trace for Perfetto.")] = None,
) -> None:
    """Summarise a model's size, cost and scores as one JSON object."""
    report = inspection.inspect(model, data=data, against=against)
    if html:
        report.save(html)
    if trace:
        report.save_trace(trace)
    print(json.dumps(report.summary(), ensure_ascii=False))


def explain(
    model: Model,
    text: Annotated[str | None, Option(help="The text to explain.")] = None,
    image: Annotated[Path | None, Option(help="The image to explain.")] = None,
    method: Annotated[
        str | None,
        Option(metavar="|".join(explaining.METHODS), show_default="grad-cam for a ResNet, else integrated-gradients"),
    ] = None,
    label: Annotated[str | None, Option(help="The label to explain.", show_default="the predicted one")] = None,
    html: Annotated[Path | None, Option(help="Also write a page that shows it.")] = None,
    device: Device = "auto",
) -> None:
    """Show which words or pixels decided a classifier's prediction, as one JSON object."""
    explanation = explaining.explain(model, text=text, image=image, method=method, label=label, device=device)
    if html:
        explanation.save(html)
    print(json.dumps(explanation.summary(), ensure_ascii=False))


def quantize(
    model: Model,
    output: Annotated[Path, Option(help="The folder for the new model.")],
    bits: Annotated[int, Option(metavar="8|4", help="Of each weight. Activations have 8.")] = 8,
    group_size: Annotated[
        int | None,
        Option(help="Inputs that share a scale.", show_default="all; 64 in a language model; 32 with 4 bits"),
    ] = None,
    data: Annotated[Path | None, Option(help="Data to calibrate on, and without --eval to score by.")] = None,
    eval: Eval = None,
    train: Annotated[Path | None, Option(help="First train on this data under fake quantisation.")] = None,
    epochs: Epochs = None,
    lr: Rate = None,
    config: Config = None,
) -> None:
    """Round a model's weights to integers, which makes it smaller, and faster on a CPU."""
    print(json.dumps(quantization.quantize(**locals())))


def prune(
    model: Model,
    train: Train,
    output: Output,
    layers: Annotated[int | None, Option(help="Layers to keep.")] = None,
    channels: Annotated[int | None, Option(help="Feed-forward channels to keep in each layer.")] = None,
    heads: Annotated[int | None, Option(help="Heads to keep in each layer. Only Wherry opens the result.")] = None,
    eval: Eval = None,
    epochs: Epochs = None,
    lr: Rate = None,
    config: Config = None,
    device: JobDevice = None,
) -> None:
    """Remove an encoder's least important parts, and train what is left. The same command again resumes."""
    print(json.dumps(pruning.prune(**locals())))


def distill(
    teacher: Model,
    student: Annotated[str, Option(help="The model to train: a name on the hub, or a folder.")],
    train: Train,
    output: Output,
    temperature: Annotated[float, Option(help="Divides the logits of both models.")] = 2.0,
    teacher_share: Annotated[float, Option(help="The teacher's share of the loss; the labels have the rest.")] = 0.5,
    eval: Eval = None,
    epochs: Epochs = None,
    lr: Rate = None,
    config: Config = None,
    device: JobDevice = None,
) -> None:
    """Train a small classifier on a larger one's answers. The same command again resumes."""
    print(json.dumps(distilling.distill(**locals())))


def export(model: Model, onnx: Annotated[Path, Option(help="The file to write.")]) -> None:
    """Write a model as an ONNX file, checked against ONNX Runtime, and describe it as one JSON object."""
    print(json.dumps(exporting.export(model, onnx=onnx), ensure_ascii=False))


def serve(
    model: Model,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    key: Annotated[
        str | None, Option(envvar="WHERRY_API_KEY", help="What clients must send as a bearer token.")
    ] = None,
    max_queue: Annotated[int | None, Option(help="Requests at once; more get 429.", show_default="128")] = None,
    max_rows: Annotated[int | None, Option(help="Inputs in a request.", show_default="256")] = None,
    max_bytes: Annotated[int | None, Option(help="The size of a request.", show_default="4 MiB")] = None,
    max_new_tokens: Annotated[int | None, Option(help="What a prompt may ask for.", show_default="1024")] = None,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Answer predictions over HTTP, and for language and embedding models also OpenAI's routes."""
    from . import serving

    given = {"queue": max_queue, "rows": max_rows, "body_bytes": max_bytes, "new_tokens": max_new_tokens}
    limits = serving.Limits(**{name: value for name, value in given.items() if value is not None})
    serving.serve(model, host=host, port=port, key=key, limits=limits, precision=precision, device=device)
