"""A task's model as an ONNX file, with the inputs and outputs that transformers gives it.

A text model runs on packed rows. A padded batch is such rows too, if they are taken to be all of one length, so it
needs only its positions and offsets, and attention that leaves the padding out. The check then holds the file against
the model on the rows as they really are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import wherry as wy
from wherry import nn
from wherry.nn import functional as F
from wherry_suites.tasks.task import Task
from wherry_suites.zoo import PackedTokens
from wherry_suites.zoo.encoder import Embedder, TokenClassifier
from wherry_suites.zoo.resnet import ResNetConfig
from wherry_suites.zoo.vision import ImageClassifier

from .exporter import write_function
from .writing.files import Case

_MASK = "attention_mask"


class _Padded(nn.Module):
    def __init__(self, task: Any) -> None:
        super().__init__()
        self.model = task.model
        self.normalises = isinstance(self.model, Embedder) and task.modules.normalises

    def outputs(self, tokens: PackedTokens, mask: wy.Tensor | None = None) -> dict[str, wy.Tensor]:
        """Each has a line for each token or for each row. With a `mask`, the rows are padded."""
        model = self.model
        if isinstance(model, TokenClassifier):
            return {"logits": model(tokens, wy.arange(len(tokens.ids)))}
        if not isinstance(model, Embedder):
            return {"logits": model(tokens)}
        states = model.backbone(tokens)
        if mask is None:
            vectors = model(tokens)
        elif model.pooling == "cls":
            vectors = states.index_select(0, tokens.offsets[:-1])
        else:
            shares = mask / mask.sum(1, True).clamp_min(1)
            vectors = (shares[:, None] @ states.unflatten(0, mask.shape))[:, 0]
        return {"last_hidden_state": states, "sentence_embedding": F.normalize(vectors) if self.normalises else vectors}

    def forward(self, ids: wy.Tensor, mask: wy.Tensor, types: wy.Tensor | None = None) -> dict[str, wy.Tensor]:
        rows, length = ids.shape
        positions = (mask.cumsum(1) - 1).clamp_min(0).view(-1)
        starts = wy.arange(rows + 1) * length + F.pad(mask.argmax(1), (0, 1))  # after any padding on the left
        tokens = PackedTokens(ids.view(-1), positions, starts, positions, None if types is None else types.view(-1))
        outputs = self.outputs(tokens, mask)
        return {name: x.unflatten(0, ids.shape) if len(x) == ids.numel() else x for name, x in outputs.items()}


def _text_inputs(config: Any, lengths: list[int], generator: wy.Generator) -> dict[str, wy.Tensor]:
    """Every third row is padded on the left."""
    shape = len(lengths), max(lengths)
    mask = (wy.arange(shape[1]) < wy.tensor(lengths)[:, None]).long()
    mask[2::3] = mask[2::3].flip(1)
    inputs = {"input_ids": wy.randint(config.vocabulary, shape, generator=generator), _MASK: mask}
    if getattr(config, "token_types", 0) > 1:
        inputs["token_type_ids"] = wy.randint(2, shape, generator=generator)
    return inputs


def _write_text(task: Task, path: Path) -> dict[str, Any]:
    padded, config, generator = _Padded(task), task.config, wy.Generator().manual_seed(0)

    def cases() -> Iterator[Case]:
        for lengths in ([21, 8, 13, 1], [6]):
            inputs = _text_inputs(config, [min(length, config.positions) for length in lengths], generator)
            real, types = inputs[_MASK].bool(), inputs.get("token_type_ids")
            tokens = PackedTokens.pack([ids[own].tolist() for ids, own in zip(inputs["input_ids"], real, strict=True)])
            outputs = padded.outputs(replace(tokens, types=None if types is None else types[real]))
            yield Case(inputs, list(outputs.values()), real)

    inputs = _text_inputs(config, [32, 32], generator)
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in inputs}
    return write_function(padded, inputs, axes, path, key_mask=_MASK, cases=cases())


class _Normalised(nn.Module):
    """The image processor has scaled the pixels and put their channels first."""

    def __init__(self, model: ImageClassifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: wy.Tensor) -> dict[str, wy.Tensor]:
        return {"logits": self.model.classifier(self.model.backbone(pixel_values))}


def _write_images(task: Any, path: Path) -> dict[str, Any]:
    """A transformer's positions tie it to one size. A ResNet is traced at sizes that its last stage tells apart."""
    is_free = isinstance(task.config, ResNetConfig)
    width, height = (224, 224) if is_free else task.framing.size
    pixels = wy.randn(2, 3, height, width, generator=wy.Generator().manual_seed(0))
    axes = {0: "batch_size"} | ({2: "height", 3: "width"} if is_free else {})
    return write_function(_Normalised(task.model), {"pixel_values": pixels}, {"pixel_values": axes}, path)


def write_task(task: Task, path: Path) -> dict[str, Any]:
    task.model.float()
    return (_write_images if isinstance(task.model, ImageClassifier) else _write_text)(task, path)
