"""One label for each image."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

import wherry as wy
from wherry import nn
from wherry.errors import UserError

from ..data import images
from ..data.batches import Batch, Indices, Tensors
from ..data.columns import Columns, Role, expected_names, find_columns
from ..data.examples import Examples
from ..data.labels import Labels
from ..data.readers import Source, read_table
from ..data.table import Row, Table
from ..data.tokens import in_groups
from ..job import Job
from ..repetition import compiled_once_repeated
from ..zoo import Pretrained
from ..zoo.preprocessing import framing_of
from ..zoo.resnet import ResNetConfig
from ..zoo.vision import ImageClassifier, VisionConfig
from .classifier import LABEL, Classifier

IMAGE = Role.of("image", "image image_path img path file filename file_name filepath file_path photo picture")


@dataclass
class _Files:
    table: Table
    columns: dict[str, str]
    paths: Any
    checksums: Indices

    @classmethod
    def read(
        cls, source: Source, given: Columns, before: dict[str, str] | None = None, *, labelled: bool = True
    ) -> Self:
        """Every image is decoded once, so that a corrupt one is named before anything else is done."""
        path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
        if path and os.path.isdir(path):  # noqa: PTH112  (unlike Path.is_dir, it takes a name that is too long)
            table, given = images.read_folder(path, labelled), {"image": "image", "label": "label"}
        else:
            source = [path] if path and images.is_image(path) else source
            table = read_table(source, expected_names([IMAGE, LABEL], given, before), "image")
        has_rows = table.require_rows() if labelled else table.first()
        columns = find_columns(table, [IMAGE, *[LABEL] * labelled], given, before) if has_rows else {}

        def check(row: Row) -> tuple[Path, int]:
            file = table.folder / Path(row.text(columns["image"])).expanduser()
            try:
                return file, images.check_image(file)
            except UserError as error:
                raise (error if table.unit == "file" else row.error(columns["image"], str(error))) from None

        checked = [result for group in in_groups(table) for result in images.decoders().map(check, group)]
        return cls(
            table, columns, np.array([file for file, _ in checked], object), np.array([x for _, x in checked], np.int64)
        )

    def classes(self, labels: Labels) -> Indices:
        column = self.columns["label"]
        return np.array([labels.number(row.text(column), row, column) for row in self.table], np.int64)


class ImageClassification(Classifier):
    name = "image-classification"
    picks_one_label = True
    head = "ForImageClassification"
    takes = (ResNetConfig, VisionConfig)
    roles = ("image", "label")
    options = ("augment",)
    _seed: int | None = None  # of the augmentation, if there is any

    def __init__(self, pretrained: Pretrained, settings: dict[str, Any], labels: Labels | None = None) -> None:
        super().__init__(pretrained, settings, labels)
        self.framing = framing_of(pretrained)
        self._coming: dict[tuple[Any, ...], Future[Any]] = {}

    @classmethod
    def fits(cls, pretrained: Pretrained) -> bool:
        return pretrained.is_timm or super().fits(pretrained)

    @classmethod
    def plan(cls, job: Job) -> tuple[Self, Examples, Examples | None]:
        train = _Files.read(job.train, job.columns)
        labels = Labels.found_in(train.table.source, (row.text(train.columns["label"]) for row in train.table))
        held_out = None if job.eval is None else _Files.read(job.eval, job.columns, train.columns)
        if held_out:
            held_out.classes(labels)
        task = cls(Pretrained(job.model), {"columns": train.columns}, labels)
        task._seed = job.seed if job.augment else None
        return task, task._examples(train), task._examples(held_out) if held_out else None

    def build(self) -> nn.Module:
        return ImageClassifier(self.config, len(self.labels), self.framing.mean, self.framing.deviation)

    def _examples(self, files: _Files) -> Examples:
        columns, (width, height) = {"paths": files.paths, "checksums": files.checksums}, self.framing.size
        summary = f"{len(files.paths):,} images, cut to {width} x {height}"
        if "label" in files.columns:
            columns["classes"] = files.classes(self.labels)
            counts = np.unique(columns["classes"], return_counts=True)[1]
            summary += f", {len(counts):,} labels with {counts.min():,} to {counts.max():,} images each"
        # Batch norm is to see the whole batch, so a ResNet's is split only when memory runs out.
        cost = width * height // self.config.patch**2 if isinstance(self.config, VisionConfig) else 0
        return Examples(columns, np.full(len(files.paths), cost), summary, meaning=self.labels.names)

    def read(self, source: Source, columns: Columns, *, labelled: bool) -> Examples:
        return self._examples(_Files.read(source, columns, self.settings.get("columns"), labelled=labelled))

    def _start(self, examples: Examples, rows: Indices, epoch: int | None) -> dict[tuple[Any, ...], Future[Any]]:
        """The decoding of these rows, which may be under way already."""

        def start(path: Path, row: int, _: Any) -> Future[Any]:
            if epoch is None or self._seed is None:
                return images.decoders().submit(self.framing.centred, path)
            return images.decoders().submit(self.framing.augmented, path, (self._seed, epoch, row))

        keys = [(examples["paths"][row], row, epoch) for row in rows.tolist()]
        return {key: self._coming.get(key) or start(*key) for key in keys}

    def expect(self, examples: Examples, rows: Indices, epoch: int | None) -> None:
        recent = dict(list(self._coming.items())[-len(rows) :])
        self._coming = recent | self._start(examples, rows, epoch)

    def batch(self, examples: Examples, rows: Indices, filler: bool = False, epoch: int | None = None) -> Batch:
        futures = self._start(examples, rows, epoch)
        pixels = np.stack([futures[examples["paths"][row], row, epoch].result() for row in rows.tolist()])
        targets = {"targets": examples["classes"][rows]} if "classes" in examples.columns else {}
        return {"pixels": pixels, "numbers": rows.astype(np.int64), **targets}

    def in_batches(self, examples: Examples) -> Iterator[Indices]:
        size = 8 if self.hardware.device == "cpu" else 64
        batches = [np.arange(start, min(start + size, len(examples))) for start in range(0, len(examples), size)]
        for rows, following in itertools.zip_longest(batches, batches[1:]):
            if self.hardware.team.size == 1:  # or most of them would be for other ranks
                self.expect(examples, rows if following is None else np.append(rows, following), None)
            yield rows

    @compiled_once_repeated
    def logits(self, batch: Tensors) -> wy.Tensor:
        return self.model(batch["pixels"], batch["numbers"]).float()

    def predict(self, examples: Examples, rows: Indices) -> list[dict[str, Any]]:
        results = super().predict(examples, rows)
        return [result | {"image": str(path)} for result, path in zip(results, examples["paths"][rows], strict=True)]

    def exported_config(self) -> dict[str, Any]:
        if not self.pretrained.is_timm:
            return super().exported_config() | {"problem_type": "single_label_classification"}
        kept = {key: value for key, value in self.pretrained.config.items() if key != "label_descriptions"}
        count = {"num_classes": len(self.labels)}
        own = {"label_names": self.labels.names, "pretrained_cfg": kept.get("pretrained_cfg", {}) | count}
        return kept | count | own | {"wherry": self.settings}

    def files(self) -> dict[str, bytes]:
        return {} if self.pretrained.is_timm else self.pretrained.files("preprocessor_config.json")
