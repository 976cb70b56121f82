"""One tag for each word. A text that is too long goes through the model in overlapping windows."""

from __future__ import annotations

import array
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from tokenizers import Encoding
from tokenizers.pre_tokenizers import ByteLevel

import wherry as wy
from wherry import nn
from wherry.errors import UserError

from ..data.batches import IGNORED, Batch, Indices, Tensors, scored_places
from ..data.columns import Columns, Role, expected_names, find_columns
from ..data.conll import is_conll, read_conll
from ..data.examples import Examples, RaggedWriter
from ..data.labels import Labels
from ..data.packing import PackedTokens, pack
from ..data.readers import Source, as_file, read_table
from ..data.table import Row, Table, listing
from ..data.tokens import in_groups
from ..job import Job
from ..repetition import compiled_once_repeated
from ..zoo import Pretrained
from ..zoo.encoder import EncoderConfig, TokenClassifier
from .classifier import Classifier, f1

WORDS = Role.of("text", "tokens words text sentence")
TAGS = Role.of("label", "tags ner_tags labels label ner")

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")  # in text that is not yet split
_TAG = re.compile(r"([BIESLU])[-_](.+)|([BI])")


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """The kind, first word and end of each, as conlleval finds them. A tag with no prefix marks one word."""
    found: list[tuple[str, int, int]] = []
    is_open = False
    for place, tag in enumerate(tags):
        parts = _TAG.fullmatch(tag)
        prefix, kind = (parts[1] or parts[3], parts[2] or "") if parts else ("S", tag)
        if is_open and prefix in "IEL" and found[-1][0] == kind:
            found[-1] = kind, found[-1][1], place + 1
        elif tag != "O":
            found.append((kind, place, place + 1))
        is_open = prefix in "BI"
    return found


def windows(sizes: Sequence[int], room: int) -> Iterator[tuple[range, range]]:
    """For words of these sizes, the words in each window and those that it tags. Each word is tagged by one."""
    edges, start = np.concatenate([[0], np.cumsum(sizes)]), 0
    margin = room // 4  # of context on each side of the tagged words, where the text has it

    def reach(token: int) -> int:
        return int(np.searchsorted(edges, token, "right")) - 1

    while start < len(sizes):
        first = min(int(np.searchsorted(edges, max(edges[start] - margin, edges[start + 1] - room))), start)
        last = reach(edges[first] + room)
        end = last if last == len(sizes) else max(reach(edges[first] + room - margin), start + 1)
        yield range(first, last), range(start, end)
        start = end


@dataclass
class _Sentences:
    table: Table
    columns: dict[str, str]

    @classmethod
    def read(
        cls, source: Source, given: Columns, before: dict[str, str] | None = None, *, labelled: bool = True
    ) -> Self:
        opened = as_file(source)
        if is_conll(opened, labelled):
            table, given, before = read_conll(opened), {}, None
        else:
            table = read_table(opened, expected_names([WORDS, TAGS], given, before))
        if not (table.require_rows() if labelled else table.first()):
            return cls(table, {})
        return cls(table, find_columns(table, [WORDS, *[TAGS] * labelled], given, before))

    def __iter__(self) -> Iterator[tuple[Row, list[str], list[str]]]:
        for row in self.table:
            column = self.columns["text"]
            if "label" not in self.columns:
                is_split = row.sequence(column) is not None
                yield row, row.texts(column, "") if is_split else _WORD.findall(row.text(column, may_be_empty=True)), []
                continue
            words, tags = row.texts(column, r"\s"), row.texts(self.columns["label"], r"\s")
            if len(words) != len(tags) or not words:
                raise row.error(self.columns["label"], f"there are {len(tags)} tags for {len(words)} words")
            yield row, words, tags

    def check(self, labels: Labels) -> None:
        for row, _, tags in self:
            for tag in tags:
                labels.number(tag, row, self.columns["label"])


class TokenClassification(Classifier):
    name = "token-classification"
    head = "ForTokenClassification"
    peft_task = "TOKEN_CLS"
    takes = (EncoderConfig,)
    roles = ("text", "label")
    watched = "f1"

    def __init__(self, pretrained: Pretrained, settings: dict[str, Any], labels: Labels | None = None) -> None:
        super().__init__(pretrained, settings, labels)
        tokenizer = pretrained.tokenizer
        self.encoder = self.text_encoder(tokenizer.num_special_tokens_to_add(False) + 1)
        self._spaced = isinstance(tokenizer.pre_tokenizer, ByteLevel)  # it knows a word by the space before it
        if self._spaced:
            tokenizer.pre_tokenizer.add_prefix_space = True
        [sample] = self.encoder([["?"]], words=True)
        inside = [place for place, word in enumerate(sample.word_ids) if word is not None]
        self._opening, self._closing = sample.ids[: inside[0]], sample.ids[inside[-1] + 1 :]
        self._stand_in = sample.ids[inside[0] : inside[0] + 1]  # for a word that the tokenizer drops

    @classmethod
    def plan(cls, job: Job) -> tuple[Self, Examples, Examples | None]:
        train = _Sentences.read(job.train, job.columns)
        labels = Labels.found_in(train.table.source, (tag for _, _, tags in train for tag in tags))
        if all(len(words) == 1 for _, words, _ in train):
            raise UserError(
                f"each row of {train.table.source} has one word. Give a sentence's words and tags as two lists, "
                "or use a CoNLL file, with a blank line after each sentence"
            )
        if sum(bool(_TAG.fullmatch(name)) for name in labels.names) > len(labels) / 2 - 1 > 0:
            for row, _, tags in train:
                if stray := [tag for tag in tags if tag != "O" and not _TAG.fullmatch(tag)]:
                    raise row.error(
                        train.columns["label"],
                        f"the tag {listing(stray[:1])} has no prefix such as B-, as the others do",
                    )
        held_out = None if job.eval is None else _Sentences.read(job.eval, job.columns, train.columns)
        if held_out:
            held_out.check(labels)
        task = cls(Pretrained(job.model), {"columns": train.columns, "max_length": job.max_length}, labels)
        return task, task._encode(train), task._encode(held_out) if held_out else None

    def build(self) -> nn.Module:
        return TokenClassifier(self.config, len(self.labels))

    def _windows(self, encoding: Encoding, classes: list[int]) -> Iterator[tuple[list[int], list[int]]]:
        """The ids and targets of each. A word's first token stands for it."""
        room = self.max_length - len(self._opening) - len(self._closing)
        words: list[list[int]] = [[] for _ in classes]
        for token, word in zip(encoding.ids, encoding.word_ids, strict=True):
            words[word or 0].append(token)
        words = [tokens[:room] or self._stand_in for tokens in words]
        for seen, tagged in windows(list(map(len, words)), room):
            ids, targets = list(self._opening), [IGNORED] * len(self._opening)
            for word in seen:
                ids += words[word]
                targets += [classes[word] if word in tagged else IGNORED] + [IGNORED] * (len(words[word]) - 1)
            yield ids + self._closing, targets + [IGNORED] * len(self._closing)

    def _encode(self, sentences: _Sentences) -> Examples:
        writers = {name: RaggedWriter() for name in ("ids", "targets", "pieces")} | {"words": RaggedWriter(np.uint8)}
        counts, column = array.array("q"), sentences.columns.get("label")
        for group in in_groups(sentences):
            encodings = self.encoder([words for _, words, _ in group], special=False, words=True)
            for (row, words, tags), encoding in zip(group, encodings, strict=True):
                classes = [self.labels.number(tag, row, column) for tag in tags] if column else [0] * len(words)
                parts = list(self._windows(encoding, classes))
                writers["ids"].append([token for ids, _ in parts for token in ids])
                writers["targets"].append([target for _, targets in parts for target in targets])
                writers["pieces"].append([len(ids) for ids, _ in parts])
                writers["words"].append(np.frombuffer(b"" if column else json.dumps(words).encode(), np.uint8))
                counts.append(len(words))
        columns = {name: writer.finish() for name, writer in writers.items()}
        summary = f"{len(counts):,} rows, {sum(counts):,} words, {len(self.labels):,} tags"
        if all(map(str.isdigit, self.labels.names)):
            summary += " (numbers, so each word is scored alone; for entities give names such as B-PER)"
        if long := np.count_nonzero(columns["pieces"].lengths > 1):
            summary += f", {long:,} rows in several windows of --max-length {self.max_length}"
        return Examples(columns, columns["ids"].lengths, summary, np.array(counts), self.labels.names)

    def read(self, source: Source, columns: Columns, *, labelled: bool) -> Examples:
        return self._encode(_Sentences.read(source, columns, self.settings.get("columns"), labelled=labelled))

    def batch(self, examples: Examples, rows: Indices, filler: bool = False, epoch: int | None = None) -> Batch:
        ids, targets, pieces = (examples[name][rows] for name in ("ids", "targets", "pieces"))
        return pack(ids.joined(), ids.lengths, rows, filler, pieces.joined()) | scored_places(targets.joined(), filler)

    @compiled_once_repeated
    def logits(self, batch: Tensors) -> wy.Tensor:
        return self.model(PackedTokens.of(batch), batch["places"]).float()

    def _by_row(self, examples: Examples, rows: Indices, values: Any) -> list[Any]:
        assert examples.items is not None
        return np.split(values, np.cumsum(examples.items[rows])[:-1])

    def evaluate(self, examples: Examples) -> dict[str, float]:
        """`f1`, `precision` and `recall` count whole entities, and `accuracy` counts words."""
        counts, total, names = Counter[str](), 0.0, np.array(self.labels.names, object)
        for rows, (logits, loss) in self.outputs(examples):
            truth, guesses = examples["targets"][rows].joined(), logits.argmax(1)
            truth, total = truth[truth != IGNORED], total + loss
            counts.update(words=len(truth), tagged=int((truth == guesses).sum()))
            for pair in self._by_row(examples, rows, np.stack([truth, guesses], 1)):
                actual, guessed = (set(entities(names[column].tolist())) for column in pair.T)
                counts.update(right=len(actual & guessed), actual=len(actual), guessed=len(guessed))
        return {
            "f1": f1(counts["right"], counts["actual"], counts["guessed"]),
            "precision": counts["right"] / max(counts["guessed"], 1),
            "recall": counts["right"] / max(counts["actual"], 1),
            "accuracy": counts["tagged"] / counts["words"],
            "loss": total / counts["words"],
            "entities": counts["actual"],
            "words": counts["words"],
        }

    def predict(self, examples: Examples, rows: Indices) -> list[dict[str, Any]]:
        chances = np.zeros((0, len(self.labels)))
        if examples.scored_items(rows):
            chances = self.logits(self.tensors(examples, rows)).softmax(1).cpu().numpy()
        results = []
        for stored, own in zip(examples["words"][rows], self._by_row(examples, rows, chances), strict=True):
            words, tags = json.loads(stored.tobytes()), [self.labels.names[number] for number in own.argmax(1)]
            found = [
                {
                    "label": kind,
                    "text": " ".join(words[start:end]),
                    "start": start,
                    "end": end,
                    "score": float(own[start:end].max(1).mean()),
                }
                for kind, start, end in entities(tags)
            ]
            results.append({"tokens": words, "labels": tags, "entities": found})
        return results

    def files(self) -> dict[str, bytes]:
        spacing = {"add_prefix_space": True} if self._spaced else {}
        return self.pretrained.tokenizer_files(model_max_length=self.max_length, **spacing)
