"""Which words or pixels decided a fine-tuned classifier's prediction."""

from __future__ import annotations

import base64
import io
import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import wherry as wy
import wherry_suites
from wherry.errors import UserError
from wherry.files import write_bytes
from wherry_suites.data.table import listing
from wherry_suites.zoo import PackedTokens
from wherry_suites.zoo.resnet import ResNetConfig

from . import attribution
from .surgery import tap

METHODS = ("integrated-gradients", "occlusion", "grad-cam")
_GRID = 14  # cells along each side of an image
_LISTED = 10  # words, for the label or against it


@dataclass
class Explanation:
    label: str
    method: str
    parts: list[dict[str, Any]]  # words, or cells of an image, each with its share of the label's logit
    change: float | None = None  # of that logit from the baseline, which integrated gradients add up to
    text: str | None = None
    image: Image.Image | None = None  # as the model saw it

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and name != "image"}

    def html(self) -> str:
        """A page that needs no other file."""
        import jinja2

        picture = io.BytesIO()
        if self.image:
            self.image.save(picture, "PNG")
        template = Path(__file__).with_name("explanation.html").read_text("utf-8")
        page = jinja2.Environment(autoescape=True).from_string(template)
        strongest = sorted(self.parts, key=lambda part: -abs(part["value"]))[:_LISTED]
        largest, encoded = abs(strongest[0]["value"]) or 1, base64.b64encode(picture.getvalue()).decode()
        return page.render(vars(self), strongest=strongest, largest=largest, picture=encoded)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_bytes(path, self.html().encode())


def _label_number(task: Any, logits: wy.Tensor, label: str | None) -> int:
    if label is not None and label not in task.labels.names:
        raise UserError(f"the model has no label {label!r}; its labels are {listing(task.labels.names)}")
    return int(logits.argmax()) if label is None else task.labels.names.index(label)


def _explain_text(task: Any, text: str, method: str, label: str | None) -> Explanation:
    """The baseline keeps the special tokens, and has padding for all others."""
    if "pair" in task.settings.get("columns", {}):
        raise UserError("this model takes pairs of texts, which explain does not")
    if text.encode(errors="replace").decode() != text:
        raise UserError("the text is not valid; give it in UTF-8")
    task.encoder([text := text.strip()], task.max_length)  # checks it, and sets the tokenizer up to cut it
    encoding, device = task.encoder.tokenizer.encode(text), task.hardware.device
    words = [
        None if special else word for word, special in zip(encoding.word_ids, encoding.special_tokens_mask, strict=True)
    ]
    blank = [token if word is None else task.config.padding_id for token, word in zip(encoding.ids, words, strict=True)]
    input, baseline = task.model.backbone.words(wy.tensor([encoding.ids, blank], device=device)).detach().float()

    def logits(vectors: wy.Tensor) -> wy.Tensor:
        with tap(task.model, "backbone.words", lambda _: vectors.flatten(0, 1)):
            return task.model(PackedTokens.pack([encoding.ids] * len(vectors), device))

    number, change = _label_number(task, logits(input[None]), label), None
    present = list(dict.fromkeys(word for word in words if word is not None))
    owners = wy.tensor([-1 if word is None else present.index(word) for word in words], device=device)
    if not present:
        raise UserError("the text has no words")
    if method == "occlusion":
        values = attribution.occlusion(lambda x: logits(x)[:, number], input, baseline, owners[:, None])
    else:
        by_token, change = attribution.integrated_gradients(lambda x: logits(x)[:, number], input, baseline)
        values = input.new_zeros(len(present)).index_add(0, owners.clamp_min(0), by_token.sum(1))
    parts = [
        {"word": text[start:end], "start": start, "end": end, "value": value}
        for (start, end), value in zip(map(encoding.word_to_chars, present), values.tolist(), strict=True)
    ]
    return Explanation(task.labels.names[number], method, parts, change, text)


def _explain_image(task: Any, path: Path, method: str, label: str | None) -> Explanation:
    """The baseline has the mean colour of the model's training images."""
    pixels = task.framing.centred(path)
    input = wy.tensor(pixels, dtype=wy.float32, device=task.hardware.device)
    baseline, number = task.model.mean.expand(input.shape), _label_number(task, task.model(input[None]), label)
    down, across = (np.arange(size) * min(_GRID, size) // size for size in pixels.shape[:2])
    shape, change = (down[-1] + 1, across[-1] + 1), None
    cells = wy.tensor(down[:, None] * shape[1] + across, device=input.device)

    def score(images: wy.Tensor) -> wy.Tensor:
        return task.model(images)[:, number]

    if method == "grad-cam":
        values = attribution.grad_cam(score, input, task.model, f"backbone.layers.{len(task.config.depths) - 1}")
    elif method == "occlusion":
        values = attribution.occlusion(score, input, baseline, cells[..., None]).view(shape)
    else:
        by_pixel, change = attribution.integrated_gradients(score, input, baseline)
        values = input.new_zeros(shape[0] * shape[1]).index_add(0, cells.view(-1), by_pixel.sum(2).view(-1)).view(shape)
    (rows, columns), grid = values.shape, values.tolist()
    parts = [
        {"top": y / rows, "left": x / columns, "height": 1 / rows, "width": 1 / columns, "value": grid[y][x]}
        for y, x in itertools.product(range(rows), range(columns))
    ]
    return Explanation(task.labels.names[number], method, parts, change, image=Image.fromarray(pixels))


def explain(
    model: str | os.PathLike[str],
    *,
    text: str | None = None,
    image: str | os.PathLike[str] | None = None,
    method: str | None = None,
    label: str | None = None,
    device: str = "auto",
) -> Explanation:
    """Why the model gives a text or an image its likeliest label, or would give it `label`."""
    if method not in (None, *METHODS):
        raise UserError(f"--method must be one of {', '.join(METHODS)}, got {method!r}")
    # Rounding would swamp small differences.
    task = wherry_suites.load(model, precision="fp32", device=device, floats=True).task
    needed = {"text-classification": "text", "image-classification": "image"}.get(task.name)
    if not needed:
        raise UserError(f"{task.pretrained.name} is a model for {task.name}; explain takes text and image classifiers")
    if [name for name, given in (("text", text), ("image", image)) if given is not None] != [needed]:
        raise UserError(f"{task.pretrained.name} is a model for {task.name}, so give --{needed}, and only that")
    convolves = isinstance(task.config, ResNetConfig)
    if method == "grad-cam" and not convolves:
        raise UserError("grad-cam is for convolutional models; use integrated-gradients or occlusion")
    method = method or ("grad-cam" if convolves else "integrated-gradients")
    task.model.requires_grad_(False)
    return (
        _explain_text(task, text or "", method, label)
        if image is None
        else _explain_image(task, Path(image), method, label)
    )
