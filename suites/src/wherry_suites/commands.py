"""The sub-commands of `wherry`. Progress goes to stderr and results to stdout."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import wherry as wy
import wherry_distributed as dist
from wherry.errors import UserError

from . import finetuning, inference
from .generation import Sampling
from .job import Job
from .tasks import TASKS, task_named
from .zoo.catalogue import CATALOGUE, default_model


def _option(panel: str) -> Any:
    """An option that is None unless it is given, so that it overrides a job file only then."""
    return lambda help, default=False, *names: Option(
        *names, help=help, show_default=default and str(default), rich_help_panel=panel
    )


_data, _recipe, _memory, _ranks, _watching, _column = map(
    _option, ("Data", "Recipe", "Memory", "Several ranks", "Watching", "Columns, if they are not found by name")
)

Model = Annotated[str, Argument(metavar="DIR", help="A fine-tuned model: a folder, or a name on the hub.")]
_PRECISION = Option(metavar="auto|fp32|bf16", help="auto is bf16 where the processor has it.", show_default="auto")
_DEVICE = Option(metavar="auto|cpu|cuda", help="Where to run.", show_default="auto")
Precision = Annotated[str, _PRECISION]
Device = Annotated[str, _DEVICE]
TextColumn = Annotated[str | None, _column("Texts, words or messages.")]
PairColumn = Annotated[str | None, _column("The second text of a pair.")]
NegativeColumn = Annotated[str | None, _column("The third text of a triplet.")]
LabelColumn = Annotated[str | None, _column("Labels, tags or scores.")]
PromptColumn = Annotated[str | None, _column("Prompts.")]
CompletionColumn = Annotated[str | None, _column("Completions.")]
ImageColumn = Annotated[str | None, _column("Paths of images.")]


def finetune(
    task: Annotated[str | None, Argument(help=f"One of: {', '.join(TASKS)}.")] = None,
    model: Annotated[
        str | None, Option(help="A name on the hub, or a folder.", show_default="see `wherry zoo`")
    ] = None,
    output: Annotated[Path | None, Option(help="The folder for the model and its checkpoints.")] = None,
    config: Annotated[Path | None, Option(help="A TOML or YAML file of these options.")] = None,
    train: Annotated[Path | None, _data("The training data: a file, or a folder of images.")] = None,
    eval: Annotated[Path | None, _data("Data to score the model on.")] = None,
    eval_fraction: Annotated[float | None, _data("The share of the training data to hold out for that.")] = None,
    max_length: Annotated[int | None, _data("Tokens of a row, block or window.", "the model's limit")] = None,
    problem: Annotated[str | None, _data("single-label, multi-label or regression.", "from the labels")] = None,
    augment: Annotated[bool | None, _data("Crop and mirror images at random.", "on", "--augment/--no-augment")] = None,
    epochs: Annotated[float | None, _recipe("Passes over the data.", 3)] = None,
    max_steps: Annotated[int | None, _recipe("Steps to train for, in place of --epochs.")] = None,
    batch_size: Annotated[int | None, _recipe("Rows in each step.", Job.batch_size)] = None,
    lr: Annotated[
        float | None, _recipe("The highest learning rate.", f"{Job.lr}; with LoRA {finetuning.LORA_RATE}")
    ] = None,
    seed: Annotated[int | None, _recipe("Decides all that is random.", str(Job.seed))] = None,
    dropout: Annotated[float | None, _recipe("Every dropout rate.", "the model's own")] = None,
    micro_batch_size: Annotated[int | None, _memory("Rows computed at once.")] = None,
    lora_rank: Annotated[int | None, _memory("Train LoRA adapters of this rank in place of the weights.")] = None,
    lora_alpha: Annotated[float | None, _memory("Adapters are scaled by this over the rank.", "the rank")] = None,
    freeze_layers: Annotated[int | None, _memory("Leave the embeddings and this many layers as they are.")] = None,
    checkpoint_activations: Annotated[
        bool | None, _memory("Compute each layer twice.", False, "--checkpoint-activations")
    ] = None,
    ranks: Annotated[int | None, _ranks("Processes on this host, each with a GPU or some cores.", 1, "-n")] = None,
    shard: Annotated[bool | None, _ranks("Divide weights, gradients and optimizer state.", False, "--shard")] = None,
    tensor_parallel: Annotated[int | None, _ranks("Ranks that divide each layer's heads and features.", 1)] = None,
    pipeline_parallel: Annotated[int | None, _ranks("Ranks that each take some of the layers.", 1)] = None,
    eval_every: Annotated[int | None, _watching("Steps between evaluations.", "an epoch, if they are needed")] = None,
    keep_best: Annotated[
        bool | None, _watching("Export the weights that scored best, not the last.", False, "--keep-best")
    ] = None,
    patience: Annotated[int | None, _watching("Stop after this many evaluations with no gain; keep the best.")] = None,
    save_every: Annotated[int | None, _watching("Steps between checkpoints.", "5 minutes")] = None,
    tensorboard: Annotated[
        bool | None, _watching("Write event files into the output folder.", False, "--tensorboard")
    ] = None,
    precision: Annotated[str | None, _PRECISION] = None,
    device: Annotated[str | None, _DEVICE] = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    negative_column: NegativeColumn = None,
    label_column: LabelColumn = None,
    prompt_column: PromptColumn = None,
    completion_column: CompletionColumn = None,
    image_column: ImageColumn = None,
) -> None:
    """Fine-tune a pretrained model on your own file. The same command again resumes."""
    options = {name: value for name, value in locals().items() if name != "ranks"}
    if ranks is not None and ranks != dist.world_size():
        raise Exit(_launch(ranks, device))
    metrics = finetuning.finetune(**options)
    del metrics["train"]["losses"]
    _print(metrics)


def _launch(ranks: int, device: str | None) -> int:
    """Runs this very command on several ranks."""
    from wherry_distributed.launcher.job import launch

    if dist.world_size() > 1:
        raise UserError(f"-n {ranks} contradicts the {dist.world_size()} ranks that were launched; leave it out")
    if device != "cpu" and 0 < wy.cuda.device_count() < ranks:
        raise UserError(f"-n {ranks} needs as many GPUs, and there are {wy.cuda.device_count()}. Or use --device cpu")
    return launch(["-m", "wherry", *sys.argv[1:]], ranks, devices="cpu" if device == "cpu" else None)


def _print(result: Any) -> None:
    if dist.rank() == 0:
        print(json.dumps(result, ensure_ascii=False))


def _columns(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name.endswith("_column")}


def evaluate(
    model: Model,
    data: Annotated[Path, Option(help="Data of the kind that the model was trained on.")],
    precision: Precision = "auto",
    device: Device = "auto",
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    negative_column: NegativeColumn = None,
    label_column: LabelColumn = None,
    prompt_column: PromptColumn = None,
    completion_column: CompletionColumn = None,
    image_column: ImageColumn = None,
) -> None:
    """Score a model on labelled data, as one JSON object."""
    predictor = inference.load(model, precision=precision, device=device, together=True)
    _print(predictor.evaluate(data, **_columns(locals())))


def predict(
    model: Model,
    input: Annotated[Path, Option(help="The rows to predict for: a file, or a folder of images.")],
    precision: Precision = "auto",
    device: Device = "auto",
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    prompt_column: PromptColumn = None,
    image_column: ImageColumn = None,
) -> None:
    """Print a model's prediction for each row, as JSON Lines in the order of the input."""
    predictor = inference.load(model, precision=precision, device=device, together=True)
    for result in predictor.stream(input, **_columns(locals())):
        _print(result)


def generate(
    model: Annotated[str, Argument(metavar="NAME_OR_DIR", help="A language model: a folder, or a name on the hub.")],
    prompt: Annotated[str, Option(help="The text to go on from, or the user's message.")],
    max_new_tokens: Annotated[int, Option(help="The most tokens to add.")] = Sampling.max_new_tokens,
    temperature: Annotated[float, Option(help="0 takes the likeliest token.")] = Sampling.temperature,
    top_k: Annotated[int | None, Option(help="Choose among this many of the likeliest tokens.")] = None,
    top_p: Annotated[float, Option(help="Choose among the likeliest that add up to this chance.")] = Sampling.top_p,
    stop: Annotated[list[str] | None, Option(help="End before this text. It can be given several times.")] = None,
    seed: Annotated[int | None, Option(help="Makes the random choices repeat.")] = None,
    chat: Annotated[bool | None, Option(help="Use the chat template.", show_default="if the model has one")] = None,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Print a language model's new text as it is made."""
    sampling = {name: value for name, value in locals().items() if hasattr(Sampling, name)}
    Sampling.of(sampling)  # a mistake is named before the model loads
    predictor = inference.load(model, precision=precision, device=device)
    for piece in predictor.generate_stream(prompt, chat=chat, **sampling):
        print(piece, end="", flush=True)
    print()


def zoo(task: Annotated[str | None, Argument(help="Only the models for this task.")] = None) -> None:
    """List recommended models. A star marks each task's default."""
    rows = [("task", "  model", "parameters", "licence", "")] + [
        (
            entry.task,
            ("* " if entry.model == default_model(entry.task) else "  ") + entry.model,
            f"{entry.millions}M",
            entry.licence,
            entry.note,
        )
        for entry in CATALOGUE
        if task is None or entry.task == task_named(task).name
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
