"""For each text, or pair of texts: one label, any number of labels, or a number."""

from __future__ import annotations

import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.nn import functional as F

from ..data.batches import IGNORED, Batch, Indices, Tensors, padded
from ..data.columns import Columns, Role, expected_names, find_columns
from ..data.examples import Examples, RaggedWriter
from ..data.labels import Labels
from ..data.numbers import as_number, read_numbers
from ..data.packing import PackedTokens, pack
from ..data.readers import Source, read_table
from ..data.table import Row, Table, listing
from ..data.tokens import describe_lengths
from ..job import Job
from ..repetition import compiled_once_repeated
from ..zoo import Pretrained
from ..zoo.config import Config
from ..zoo.encoder import EncoderConfig, SequenceClassifier
from .classifier import LABEL, Classifier, f1
from .correlation import correlations

TEXT = Role.of(
    "text",
    "text sentence content body document message utterance query question review comment tweet input "
    "sentence1 text1 text_a question1 premise",
)
PAIR = Role.of("pair", "text_pair sentence2 text2 text_b question2 hypothesis", optional=True)
SCORE = Role.of("label", "score rating stars similarity")  # where there is no column with a label's name

SINGLE, MULTIPLE, NUMBER = "single-label", "multi-label", "regression"
_PROBLEM_TYPES = {SINGLE: "single_label_classification", MULTIPLE: "multi_label_classification", NUMBER: "regression"}
_SEPARATORS = "[,;|]"
_MOST_NUMERIC_CLASSES = 10  # a column of more numbers than this, some with fractions, is taken for regression


@dataclass
class _Fields:
    table: Table
    columns: dict[str, str]

    @classmethod
    def read(
        cls, source: Source, given: Columns, before: dict[str, str] | None = None, *, labelled: bool = True
    ) -> Self:
        """A second text is looked for only if the first is too. After training, `before` decides if there is one."""
        has_pair = "pair" in given or "pair" in (before or ())
        pair = [PAIR._replace(optional=not has_pair)] * (has_pair or not (before or "text" in given))
        table = read_table(source, expected_names([TEXT, PAIR, LABEL, SCORE], given, before))
        if not (table.require_rows() if labelled else table.first()):
            return cls(table, {})
        label = LABEL if table.matching(LABEL.usual_names) else SCORE
        return cls(table, find_columns(table, [TEXT, *pair, *[label] * labelled], given, before))

    def texts(self) -> Iterator[Any]:
        columns = [self.columns[role] for role in ("text", "pair") if role in self.columns]
        for row in self.table:
            texts = tuple(row.text(column, may_be_empty="label" not in self.columns) for column in columns)
            yield texts if len(texts) > 1 else texts[0]

    def check_texts(self) -> int:
        return sum(1 for _ in self.texts())

    def labels_of(self, row: Row, problem: str) -> list[str]:
        column = self.columns["label"]
        return row.texts(column, _SEPARATORS) if problem == MULTIPLE else [row.text(column)]

    def guess_problem(self) -> str:
        column = self.columns["label"]
        if all(row.sequence(column) is not None for row in self.table):
            return MULTIPLE
        numbers, lead = set[float](), 0  # a stray text among numbers is then named, and does not make them labels
        for row in self.table:
            number = as_number(row.text(column))
            lead += -1 if number is None else 1
            if number is not None and (number % 1 or len(numbers) <= _MOST_NUMERIC_CLASSES):
                numbers.add(number)
            if len(numbers) > 1000:
                break
        is_numeric = lead > 0 and len(numbers) > _MOST_NUMERIC_CLASSES and any(number % 1 for number in numbers)
        return NUMBER if is_numeric else SINGLE

    def targets(self, problem: str, labels: Labels) -> dict[str, Any]:
        if "label" not in self.columns:
            return {}
        column = self.columns["label"]
        if problem == NUMBER:
            return {"values": read_numbers(self.table, column)}
        rows = ([labels.number(label, row, column) for label in self.labels_of(row, problem)] for row in self.table)
        if problem == SINGLE:
            return {"classes": np.fromiter((number for (number,) in rows), np.int64)}
        return {"sets": RaggedWriter.of(rows)}


class TextClassification(Classifier):
    name = "text-classification"
    head = "ForSequenceClassification"
    peft_task = "SEQ_CLS"
    takes = (EncoderConfig,)
    roles = ("text", "pair", "label")
    options = ("max_length", "problem")
    _mean = 0.0  # of the numbers that a regression is trained on

    def __init__(
        self, pretrained: Pretrained, settings: dict[str, Any], labels: Labels | None = None, problem: str | None = None
    ) -> None:
        super().__init__(pretrained, settings, labels)
        if problem is None:
            usual = _PROBLEM_TYPES[NUMBER if len(self.labels) == 1 else SINGLE]
            stored = Config(pretrained.config).choice("problem_type", usual, _PROBLEM_TYPES.values())
            problem = next(name for name, theirs in _PROBLEM_TYPES.items() if theirs == stored)
            if problem == NUMBER and len(self.labels) > 1:
                raise UserError(f"{pretrained.name} predicts {len(self.labels)} numbers; only one is supported")
        self.problem, self.watched = problem, {SINGLE: "accuracy", MULTIPLE: "f1", NUMBER: "loss"}[problem]
        self.picks_one_label = problem == SINGLE
        texts = 1 + ("pair" in settings.get("columns", {}))
        self.encoder = self.text_encoder(pretrained.tokenizer.num_special_tokens_to_add(texts > 1) + texts)

    @classmethod
    def plan(cls, job: Job) -> tuple[Self, Examples, Examples | None]:
        if job.problem not in (None, *_PROBLEM_TYPES):
            raise UserError(f"--problem must be one of {', '.join(_PROBLEM_TYPES)}, got {job.problem!r}")
        train = _Fields.read(job.train, job.columns)
        count, column, problem = train.check_texts(), train.columns["label"], job.problem or train.guess_problem()
        if problem == NUMBER:
            labels = Labels(["LABEL_0"])
            read_numbers(train.table, column)
        else:
            labels = Labels.found_in(
                train.table.source, (x for row in train.table for x in train.labels_of(row, problem))
            )
        if len(labels) > max(10, count // 2) and not (job.label_column or train.table.matching(LABEL.usual_names)):
            raise UserError(
                f"the column {listing([column])} of {train.table.source} has {len(labels):,} different values in "
                f"{count:,} rows, so it may not hold labels. Check that the file starts with a header, "
                "or name the column with --label-column"
            )
        held_out = None if job.eval is None else _Fields.read(job.eval, job.columns, train.columns)
        if held_out:
            held_out.check_texts()
            held_out.targets(problem, labels)

        task = cls(Pretrained(job.model), {"columns": train.columns, "max_length": job.max_length}, labels, problem)
        examples = task._encode(train)
        task._mean = float(examples["values"].mean()) if problem == NUMBER else 0.0
        return task, examples, task._encode(held_out) if held_out else None

    def build(self) -> nn.Module:
        return SequenceClassifier(self.config, len(self.labels))

    def initialise(self, name: str, weight: wy.Tensor, generator: wy.Generator | None) -> None:
        super().initialise(name, weight, generator)
        if name == "classifier.bias":
            weight.add_(self._mean)

    def _encode(self, fields: _Fields) -> Examples:
        ids, seconds, cut, columns = RaggedWriter(), array.array("q"), 0, fields.columns
        for encoding in self.encoder.each(fields.texts(), self.max_length):
            ids.append(encoding.ids)
            seconds.append(sum(encoding.type_ids) if "pair" in columns else 0)
            cut += bool(encoding.overflowing)
        tokens = ids.finish()
        parts = {"ids": tokens} | ({"seconds": np.array(seconds)} if "pair" in columns else {})
        found = [
            f"{len(tokens):,} rows",
            "text in " + " and ".join(repr(columns[r]) for r in ("text", "pair") if r in columns),
        ]
        if "label" in columns:
            kind = "numbers" if self.problem == NUMBER else f"{len(self.labels):,} labels"
            found.append(f"{kind} in {columns['label']!r}" + (f" ({self.problem})" if self.problem != SINGLE else ""))
        summary = ", ".join([*found, describe_lengths(tokens.lengths, cut, self.max_length)])
        return Examples(
            parts | fields.targets(self.problem, self.labels), tokens.lengths, summary, meaning=self.labels.names
        )

    def read(self, source: Source, columns: Columns, *, labelled: bool) -> Examples:
        return self._encode(_Fields.read(source, columns, self.settings.get("columns"), labelled=labelled))

    def _many_hot(self, examples: Examples, rows: Indices) -> Any:
        sets, marks = examples["sets"][rows], np.zeros((len(rows), len(self.labels)), np.float32)
        marks[np.repeat(np.arange(len(rows)), sets.lengths), sets.joined()] = 1
        return marks

    def batch(self, examples: Examples, rows: Indices, filler: bool = False, epoch: int | None = None) -> Batch:
        ids = examples["ids"][rows]
        batch = pack(ids.joined(), ids.lengths, rows, filler)
        count = len(batch["offsets"]) - 1
        if "seconds" in examples.columns:
            firsts = ids.lengths - examples["seconds"][rows]
            types = batch["positions"][: ids.lengths.sum()] >= np.repeat(firsts, ids.lengths)
            batch["types"] = padded(types.astype(np.int64), len(batch["ids"]))
        if "classes" in examples.columns:
            batch["targets"] = padded(examples["classes"][rows], count, IGNORED)
        elif examples.columns.keys() & {"values", "sets"}:
            targets = examples["values"][rows, None] if self.problem == NUMBER else self._many_hot(examples, rows)
            batch |= {"targets": padded(targets, count), "weights": padded(np.ones(len(rows), np.float32), count)}
        return batch

    @compiled_once_repeated
    def logits(self, batch: Tensors) -> wy.Tensor:
        return self.model(PackedTokens.of(batch)).float()

    def loss_of(self, logits: wy.Tensor, batch: Tensors) -> wy.Tensor:
        if self.problem == SINGLE:
            return super().loss_of(logits, batch)
        measure: Any = F.mse_loss if self.problem == NUMBER else F.binary_cross_entropy_with_logits
        return (measure(logits, batch["targets"], reduction="none").mean(1) * batch["weights"]).sum()

    def evaluate(self, examples: Examples) -> dict[str, float]:
        if self.problem == SINGLE:
            return super().evaluate(examples)
        return self._score_numbers(examples) if self.problem == NUMBER else self._score_sets(examples)

    def _score_numbers(self, examples: Examples) -> dict[str, float]:
        truth = examples["values"].astype(float)
        guesses = np.concatenate([logits[:, 0] for _, (logits, _) in self.outputs(examples)])
        errors = np.abs(guesses - truth)
        return correlations(truth, guesses) | {"mae": float(errors.mean()), "loss": float(np.mean(errors**2))}

    def _score_sets(self, examples: Examples) -> dict[str, float]:
        counts, exact, total = np.zeros((3, len(self.labels))), 0, 0.0
        for rows, (logits, loss) in self.outputs(examples):
            truth, guesses = self._many_hot(examples, rows) > 0, logits > 0
            counts += np.sum([truth & guesses, truth, guesses], 1)
            exact, total = exact + int((truth == guesses).all(1).sum()), total + loss
        size = len(examples)
        return {"accuracy": exact / size, "f1": f1(*counts), "micro_f1": f1(*counts.sum(1)), "loss": total / size}

    def predict(self, examples: Examples, rows: Indices) -> list[dict[str, Any]]:
        if self.problem == SINGLE:
            return super().predict(examples, rows)
        logits = self.logits(self.tensors(examples, rows)).cpu()
        if self.problem == NUMBER:
            return [{"score": score} for (score,) in logits.tolist()]
        chances = (dict(zip(self.labels.names, row, strict=True)) for row in logits.sigmoid().tolist())
        return [{"labels": [name for name, p in scores.items() if p > 0.5], "scores": scores} for scores in chances]

    def purpose(self) -> dict[str, Any]:
        return super().purpose() | {"problem": self.problem}

    def exported_config(self) -> dict[str, Any]:
        return super().exported_config() | {"problem_type": _PROBLEM_TYPES[self.problem]}

    def files(self) -> dict[str, bytes]:
        return self.pretrained.tokenizer_files(model_max_length=self.max_length)
