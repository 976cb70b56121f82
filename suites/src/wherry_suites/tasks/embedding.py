"""One vector for each text, such that texts that belong together lie close.

The loss compares all rows of a step with each other. When a step is split, the vectors of all its parts are first
taken without gradients; each part then learns from the slopes that the whole loss has at its own vectors.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

import wherry as wy
from wherry import nn
from wherry.nn import functional as F

from ..data.batches import Batch, Indices, Tensors, on_device
from ..data.columns import Columns, Role, expected_names, find_columns
from ..data.examples import Examples, RaggedWriter
from ..data.numbers import read_numbers
from ..data.packing import PackedTokens, owners, pack
from ..data.readers import Source, read_table
from ..data.table import Table
from ..data.tokens import describe_lengths, in_groups
from ..job import Job
from ..repetition import compiled_once_repeated
from ..training.objective import Call
from ..zoo import Pretrained
from ..zoo.encoder import Embedder, EncoderConfig
from ..zoo.sentence_modules import SentenceModules
from .correlation import correlations
from .task import Task

TEXT = Role.of("text", "anchor query question text sentence sentence1 text1 text_a question1 premise")
PAIR = Role.of("pair", "positive pos passage answer document text_pair sentence2 text2 text_b question2 hypothesis")
NEGATIVE = Role.of("negative", "negative neg", optional=True)
SCORE = Role.of("label", "score label similarity", optional=True)

SHARPNESS = 20.0  # what cosines are multiplied by
_HIDDEN = -1e4  # added to a logit that must not count
_LOSS_ROWS = 32  # that are compared with each other for the loss in an evaluation
_TEXTS = ("text", "pair", "negative")


@dataclass
class _Fields:
    table: Table
    columns: dict[str, str]
    labelled: bool
    scores: dict[str, Any] = field(default_factory=dict)  # as a column of examples, if there are any

    @classmethod
    def read(
        cls, source: Source, given: Columns, before: dict[str, str] | None = None, *, labelled: bool = True
    ) -> Self:
        table = read_table(source, expected_names([TEXT, PAIR, NEGATIVE, SCORE], given, before))
        if not (table.require_rows() if labelled else table.first()):
            return cls(table, {}, labelled)
        lone = TEXT._replace(usual_names=TEXT.usual_names | PAIR.usual_names) if len(table.names) == 1 else TEXT
        roles = [TEXT, PAIR, NEGATIVE, SCORE] if labelled else [lone, PAIR._replace(optional=True)]
        fields = cls(table, find_columns(table, roles, given, before), labelled)
        if "label" in fields.columns and "negative" in fields.columns:
            raise table.require_rows().error(fields.columns["label"], "rows with a negative cannot also have a score")
        for _ in fields.texts():
            pass
        fields.scores = {"scores": read_numbers(table, fields.columns["label"])} if "label" in fields.columns else {}
        if fields.scores and not np.ptp(fields.scores["scores"]):
            raise table.require_rows().error(
                fields.columns["label"], "all scores are equal, so no pair ranks above another; remove the column"
            )
        return fields

    def texts(self) -> Iterator[list[str]]:
        columns = [self.columns[role] for role in _TEXTS if role in self.columns]
        return ([row.text(column, may_be_empty=not self.labelled) for column in columns] for row in self.table)


def _key(ids: list[int]) -> int:
    return int.from_bytes(hashlib.blake2b(np.array(ids, np.int32).data, digest_size=7).digest())


def _comparisons(batch: Batch) -> Batch:
    """What may be compared with what. A text that belongs with a row's first is never its negative."""
    if "scores" in batch:
        return {"hidden": np.where(batch["scores"][:, None] > batch["scores"], 0, _HIDDEN).astype(np.float32)}
    firsts, positives, candidates = batch["keys"][:, 0], batch["keys"][:, 1], batch["keys"][:, 1:].T.ravel()
    belongs = (firsts[:, None] == firsts).astype(np.float32) @ (positives[:, None] == candidates).astype(np.float32) > 0
    belongs |= firsts[:, None] == candidates
    np.fill_diagonal(belongs, False)
    return {"hidden": (belongs * _HIDDEN).astype(np.float32), "targets": np.arange(len(firsts))}


def _ranking_loss(vectors: wy.Tensor, batch: Tensors) -> wy.Tensor:
    """For unit vectors [rows, texts, width]: cross-entropy against the batch's other texts, or with scores CoSENT."""
    firsts = vectors[:, 0] * SHARPNESS
    if "targets" in batch:
        candidates = vectors[:, 1:].transpose(0, 1).flatten(0, 1)
        logits = wy.matmul(firsts, candidates.t(), precision=wy.float32) + batch["hidden"]
        return F.cross_entropy(logits, batch["targets"], reduction="sum")
    cosines = (firsts * vectors[:, 1]).sum(1)
    disorders = (cosines - cosines[:, None] + batch["hidden"]).view(-1)
    return -wy.cat([disorders.new_zeros(1), disorders]).log_softmax(0)[0] * len(vectors)


class Embedding(Task):
    name = "embedding"
    head = "Model"
    peft_task = "FEATURE_EXTRACTION"
    takes = (EncoderConfig,)
    roles = (*_TEXTS, "label")
    carried = "pooler"

    def __init__(self, pretrained: Pretrained, settings: dict[str, Any]) -> None:
        super().__init__(pretrained, settings)
        self.modules = SentenceModules.of(pretrained)
        self.encoder = self.text_encoder(
            pretrained.tokenizer.num_special_tokens_to_add(False) + 1, self.modules.max_length
        )

    @classmethod
    def fits(cls, pretrained: Pretrained) -> bool:
        return pretrained.file("modules.json") is not None

    @classmethod
    def plan(cls, job: Job) -> tuple[Self, Examples, Examples | None]:
        train = _Fields.read(job.train, job.columns)
        held_out = None if job.eval is None else _Fields.read(job.eval, job.columns, train.columns)
        task = cls(Pretrained(job.model), {"columns": train.columns, "max_length": job.max_length})
        task.watched = "spearman" if (held_out or train).scores else "mrr"
        return task, task._encode(train), task._encode(held_out) if held_out else None

    def build(self) -> nn.Module:
        return Embedder(self.config, self.modules.pooling)

    def _encode(self, fields: _Fields) -> Examples:
        ids, sizes, keys, cut = RaggedWriter(), list[int](), list[int](), 0
        count = max(sum(role in fields.columns for role in _TEXTS), 1)
        texts = (text.lower() if self.modules.lowers else text for row in fields.texts() for text in row)
        for row in in_groups(self.encoder.each(texts, self.max_length), count):
            ids.append([token for encoding in row for token in encoding.ids])
            sizes += map(len, row)
            keys += (_key(encoding.ids) for encoding in row)
            cut += any(encoding.overflowing for encoding in row)
        rows = ids.finish()
        columns = {"ids": rows, "pieces": np.reshape(sizes, (-1, count)), "keys": np.reshape(keys, (-1, count))}
        kind = "scored pairs" if fields.scores else "triplets" if count == 3 else "pairs"
        summary = f"{len(rows):,} {kind} in {', '.join(map(repr, fields.columns.values()))}, "
        return Examples(
            columns | fields.scores, rows.lengths, summary + describe_lengths(rows.lengths, cut, self.max_length)
        )

    def read(self, source: Source, columns: Columns, *, labelled: bool) -> Examples:
        return self._encode(_Fields.read(source, columns, self.settings.get("columns"), labelled=labelled))

    def batch(self, examples: Examples, rows: Indices, filler: bool = False, epoch: int | None = None) -> Batch:
        ids = examples["ids"][rows]
        batch = pack(ids.joined(), ids.lengths, rows, filler, examples["pieces"][rows].ravel())
        batch |= {name: examples[name][rows] for name in ("keys", "scores") if name in examples.columns}
        return batch | {"owners": owners(batch["offsets"])} | ({} if epoch is None else _comparisons(batch))

    @compiled_once_repeated
    def vectors(self, batch: Tensors, unit: bool = True) -> wy.Tensor:
        """[rows, texts, width]"""
        keys = batch["keys"]
        vectors = self.model(PackedTokens.of(batch))[: keys.numel()].float()
        return (F.normalize(vectors) if unit else vectors).view(*keys.shape, -1)

    def loss(self, batch: Tensors) -> wy.Tensor:
        vectors = self.vectors(batch)
        if "slopes" not in batch:
            return _ranking_loss(vectors, batch)
        return ((vectors - vectors.detach()) * batch["slopes"]).sum() + batch["share"]

    def link(self, batches: list[Batch], call: Call) -> list[Batch]:
        if len(batches) == 1:
            return batches
        with wy.no_grad():
            vectors = wy.cat([call(self.vectors, batch) for batch in batches]).requires_grad_()
        whole = {
            name: np.concatenate([batch[name] for batch in batches]) for name in batches[0].keys() & {"keys", "scores"}
        }
        with wy.enable_grad():
            loss = _ranking_loss(vectors, on_device(_comparisons(whole), vectors.device))
        slopes = wy.autograd.grad(loss, vectors)[0].cpu().split([len(batch["keys"]) for batch in batches])
        share = np.array(loss.item() / len(batches), np.float32)
        return [batch | {"slopes": own.numpy(), "share": share} for batch, own in zip(batches, slopes, strict=True)]

    def _all_vectors(self, examples: Examples) -> wy.Tensor:
        found = self.for_each_batch(examples, lambda rows: self.vectors(self.tensors(examples, rows)).cpu())
        return wy.cat([vectors for _, vectors in found])

    def evaluate(self, examples: Examples) -> dict[str, float]:
        """Without scores, each first text looks for its own among all the other texts of the data."""
        scored, total, kept = "scores" in examples.columns, 0.0, []
        for start in range(0, len(examples), _LOSS_ROWS):
            rows = np.arange(start, min(start + _LOSS_ROWS, len(examples)))
            part = examples.subset(rows, "")
            vectors = self._all_vectors(part)
            total += _ranking_loss(vectors, on_device(_comparisons(part.columns), "cpu")).item()
            kept.append(((vectors[:, 0] * vectors[:, 1]).sum(1) if scored else vectors).numpy())
        found = np.concatenate(kept)
        scores = correlations(examples["scores"], found) if scored else _retrieval_scores(found, examples["keys"])
        return scores | {"loss": total / len(examples)}

    def predict(self, examples: Examples, rows: Indices) -> list[dict[str, Any]]:
        is_pair = examples["keys"].shape[1] > 1
        vectors = self.vectors(self.tensors(examples, rows), is_pair or self.modules.normalises).cpu()
        if is_pair:
            return [{"score": score} for score in (vectors[:, 0] * vectors[:, 1]).sum(1).tolist()]
        return [{"embedding": vector} for vector in vectors[:, 0].tolist()]

    def exported_name(self, stored_name: str) -> str:
        return self.family.bare(stored_name)

    def files(self) -> dict[str, bytes]:
        return (
            self.pretrained.tokenizer_files(model_max_length=self.max_length)
            | self.pretrained.files("config_sentence_transformers.json")
            | self.modules.files(self.config.width, self.max_length)
        )


def _retrieval_scores(vectors: Any, keys: Indices) -> dict[str, float]:
    """A row's rank counts the different texts that lie at least as close as its positive and do not belong with it."""
    distinct, places = np.unique(keys[:, 1:], return_index=True)
    candidates = wy.from_numpy(vectors[:, 1:].reshape(-1, vectors.shape[2])[places])
    positives, belonging, ranks = np.searchsorted(distinct, keys[:, 1]), dict[int, list[int]](), []
    for first, positive in zip(keys[:, 0], positives, strict=True):
        belonging.setdefault(first, []).append(positive)
    for rows in in_groups(range(len(keys))):
        cosines = wy.matmul(wy.from_numpy(vectors[rows, 0]), candidates.t(), precision=wy.float32).numpy()
        for row, own in zip(rows, cosines, strict=True):
            rivals = (own >= own[positives[row]]) & (distinct != keys[row, 0])
            rivals[belonging[keys[row, 0]]] = False
            ranks.append(1 + rivals.sum())
    return {"accuracy": float(np.mean(np.equal(ranks, 1))), "mrr": float(np.mean(1 / np.array(ranks)))}
