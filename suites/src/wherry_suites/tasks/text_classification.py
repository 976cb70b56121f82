"""One label for each text."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.nn import functional as F

from ..data.columns import Role, expected_names, find_columns
from ..data.readers import Source, read_table
from ..data.table import Table, listing
from ..data.tokens import Indices, TokenRows
from ..job import Job
from ..zoo import Pretrained, family_of
from ..zoo.encoder import SequenceClassifier
from ..zoo.family import Config
from ..zoo.pretrained import write_model
from .task import Columns, Task, inference_batches

TEXT = Role(
    "text",
    frozenset(
        "text sentence content body document message utterance query question review comment tweet input".split()
    ),
)
LABEL = Role("label", frozenset("label labels category class intent target sentiment topic tag".split()))


@dataclass
class _Fields:
    table: Table
    columns: dict[str, str]
    texts: list[str]
    labels: list[str]  # empty if they were not asked for

    @classmethod
    def read(
        cls, source: Source, given: Columns, before: dict[str, str] | None = None, *, labelled: bool = True
    ) -> Self:
        table = read_table(source, expected_names([TEXT, LABEL], given, before))
        if not len(table):
            if labelled:
                raise UserError(f"{table.source} has no rows of data")
            return cls(table, {}, [], [])
        columns = find_columns(table, [TEXT, LABEL] if labelled else [TEXT], given, before)
        texts = table.texts(columns["text"], may_be_empty=not labelled)
        return cls(table, columns, texts, table.texts(columns["label"]) if labelled else [])

    def classes(self, known: list[str]) -> Indices:
        numbers = {label: number for number, label in enumerate(known)}
        for row, label in enumerate(self.labels):
            if label not in numbers:
                raise UserError(
                    f"{self.table.place(row, self.columns['label'])}: the label {listing([label])} is not in the "
                    f"training data, whose labels are {listing(known)}"
                )
        return np.array([numbers[label] for label in self.labels], np.int64)


@dataclass
class TextExamples:
    tokens: TokenRows
    classes: Indices
    labels: list[str]
    summary: str

    @property
    def costs(self) -> Indices:
        return self.tokens.lengths

    def scored_items(self, rows: Indices) -> int:
        return len(rows)

    def digest(self) -> str:
        parts = [array.tobytes() for array in (self.tokens.ids, self.costs, self.classes)]
        return hashlib.sha256(b"".join([*parts, repr(self.labels).encode()])).hexdigest()


def _natural_order(label: str) -> tuple[Any, ...]:
    """Puts 2 before 10."""
    return (0, int(label), label) if re.fullmatch(r"-?[0-9]{1,18}", label) else (1, 0, label)


def _stored_labels(pretrained: Pretrained) -> list[str]:
    names = pretrained.config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # transformers omits this default
    if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
        raise UserError(f"id2label in the config of {pretrained.name} must number its labels from 0")
    return [str(names[str(number)]) for number in range(len(names))]


class TextClassification(Task):
    name = "text-classification"
    head = "ForSequenceClassification"

    def __init__(
        self,
        pretrained: Pretrained,
        labels: list[str],
        columns: dict[str, str],
        max_length: int | None,
        dropout: float | None = None,
    ) -> None:
        self.pretrained, self.labels, self.columns = pretrained, labels, columns
        self.family = family_of(pretrained)
        config = self.family.read_config(Config(pretrained.config))
        self.max_length = max_length or config.positions
        shortest = pretrained.tokenizer.num_special_tokens_to_add(False) + 1
        if not shortest <= self.max_length <= config.positions:
            raise UserError(
                f"--max-length must be from {shortest} to {config.positions} for {pretrained.name}, got {max_length}"
            )
        self.tokenizer_files = pretrained.tokenizer_files()
        self.config = config if dropout is None else config.with_dropout(dropout)

    def _load(self, keep_classifier: bool, head_seed: int | None = None) -> None:
        """With a seed, the parts of the head that the checkpoint lacks start at random."""
        with nn.init.skipped():
            self.model = SequenceClassifier(self.config, len(self.labels))
        weights = {
            name: x
            for name, x in self.pretrained.weights().items()
            if keep_classifier or not name.startswith("classifier.")
        }
        missing = self.new_weights = self.family.load(self.model, weights, self.pretrained.name)
        if lost := [
            self.family.stored_name(name) for name in missing if head_seed is None or name.startswith("backbone.")
        ]:
            raise UserError(f"{self.pretrained.name} lacks the weights {listing(lost, 5)}")
        generator = wy.Generator().manual_seed(head_seed or 0)
        for name in missing:
            deviation = self.config.initializer_range * name.endswith("weight")
            nn.init.normal_(self.model.get_parameter(name), 0, deviation, generator)
        count = sum(parameter.numel() for parameter in self.model.parameters())
        new = ", ".join(dict.fromkeys(name.partition(".")[0] for name in missing))
        self.summary = f"{self.pretrained.name}, {count / 1e6:.1f}M parameters" + (f" (new: {new})" if new else "")

    @classmethod
    def begin(cls, job: Job) -> tuple[Self, TextExamples, TextExamples | None]:
        train = _Fields.read(job.train, job.columns)
        labels = sorted(set(train.labels), key=_natural_order)
        if len(labels) < 2:
            raise UserError(
                f"every row of {train.table.source} has the label {listing(labels)}; a classifier needs at least two"
            )
        column = train.columns["label"]
        if len(labels) > max(10, len(train.labels) // 2) and not (
            job.label_column or train.table.matching(LABEL.usual_names)
        ):
            raise UserError(
                f"the column {listing([column])} of {train.table.source} has {len(labels):,} different values in "
                f"{len(train.labels):,} rows, so it may not hold labels. Check that the file starts with a header, "
                "or name the column with --label-column"
            )
        held_out = None if job.eval is None else _Fields.read(job.eval, job.columns, train.columns)
        if held_out:
            held_out.classes(labels)

        pretrained = Pretrained(job.model)
        # A stored classifier is of use only if it is for these labels, or for as many that have no names.
        stored = _stored_labels(pretrained)
        same_labels = cls.fits(pretrained) and sorted(stored) == sorted(labels)
        unnamed = cls.fits(pretrained) and stored == [f"LABEL_{number}" for number in range(len(labels))]
        task = cls(pretrained, stored if same_labels else labels, train.columns, job.max_length, job.dropout)
        examples = task._encode(train), task._encode(held_out) if held_out else None
        task._load(same_labels or unnamed, job.seed)
        return task, *examples

    @classmethod
    def open(cls, pretrained: Pretrained) -> Self:
        labels, settings = _stored_labels(pretrained), pretrained.config.get("wherry", {})
        Config(pretrained.config).require(problem_type="single_label_classification")
        if len(labels) < 2:
            raise UserError(f"{pretrained.name} gives one score and no label; only classifiers are supported")
        task = cls(pretrained, labels, settings.get("columns", {}), settings.get("max_length"))
        task._load(keep_classifier=True)
        return task

    def _encode(self, fields: _Fields) -> TextExamples:
        tokens = TokenRows(self.pretrained.tokenizer, fields.texts, self.max_length)
        if tokens.ids.max(initial=0) >= self.config.vocabulary:
            raise UserError(f"the tokenizer of {self.pretrained.name} gives ids beyond the model's vocabulary")
        summary = f"{len(tokens):,} rows"
        if fields.labels:
            summary += (
                f", text in {fields.columns['text']!r}, "
                f"{len(set(fields.labels)):,} labels in {fields.columns['label']!r}, "
                f"{tokens.lengths.mean():.0f} tokens a row (at most {tokens.lengths.max()})"
            )
        if tokens.truncated:
            summary += f", {tokens.truncated:,} cut to --max-length {self.max_length}"
        return TextExamples(tokens, fields.classes(self.labels), self.labels, summary)

    def read(self, source: Source, columns: Columns, *, labelled: bool) -> TextExamples:
        return self._encode(_Fields.read(source, columns, self.columns, labelled=labelled))

    def _logits(self, examples: TextExamples, rows: Indices) -> Any:
        return self.model(examples.tokens.batch(rows)).float()

    def loss(self, examples: TextExamples, rows: Indices) -> wy.Tensor:
        loss: wy.Tensor = F.cross_entropy(
            self._logits(examples, rows), wy.from_numpy(examples.classes[rows]), reduction="sum"
        )
        return loss

    def evaluate(self, examples: TextExamples) -> dict[str, float]:
        """`f1` is the plain mean over the labels that occur or are predicted."""
        truth, guesses, loss = examples.classes, np.empty_like(examples.classes), 0.0
        for rows in inference_batches(examples):
            logits = self._logits(examples, rows)
            guesses[rows] = logits.argmax(1).numpy()
            loss += F.cross_entropy(logits, wy.from_numpy(truth[rows]), reduction="sum").item()
        right, actual, guessed = (
            np.bincount(x, minlength=len(self.labels)) for x in (truth[truth == guesses], truth, guesses)
        )
        present = actual + guessed > 0
        f1 = np.mean(2 * right[present] / (actual + guessed)[present])
        return {
            "accuracy": int(right.sum()) / len(truth),
            "f1": float(f1),
            "loss": loss / len(truth),
            "rows": len(truth),
        }

    def predict(self, examples: TextExamples, rows: Indices) -> list[dict[str, Any]]:
        scores, classes = self._logits(examples, rows).softmax(1).max(1)
        return [
            {"label": self.labels[number], "score": score}
            for number, score in zip(classes.tolist(), scores.tolist(), strict=True)
        ]

    def export(self, folder: Path) -> None:
        outdated = ("_name_or_path", "_num_labels", "num_labels", "torch_dtype", "auto_map", "finetuning_task")
        config = {key: value for key, value in self.pretrained.config.items() if key not in outdated} | {
            "architectures": [self.family.name + self.head],
            "problem_type": "single_label_classification",
            "id2label": dict(enumerate(self.labels)),
            "label2id": {label: number for number, label in enumerate(self.labels)},
            "dtype": "float32",
            "wherry": {"columns": self.columns, "max_length": self.max_length},
        }
        write_model(folder, config, self.family.export(self.model), self.tokenizer_files, self.max_length)
