"""What a model's files say about its input: how images are framed, and how conversations are written out."""

from __future__ import annotations

from typing import Any

from wherry.errors import UserError

from ..data.chat import ChatTemplate
from ..data.images import Framing
from .config import Config
from .pretrained import Pretrained

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}  # Pillow's numbers
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def _size(config: Config, key: str, square: bool) -> Any:
    """Columns and rows, or the shorter side."""
    if not isinstance(config.values.get(key), dict):
        return (config.count(key, 224),) * 2 if square else config.count(key, 224)
    size = config.section(key)
    size.require(longest_edge=None)
    return size.count("shortest_edge", 0, least=0) or (size.count("width", 0), size.count("height", 0))


def _timm_framing(config: Config) -> Framing:
    config.require(crop_mode="center")
    _, rows, columns = config.numbers("input_size", (3, 224, 224), 3)
    mean, deviation = (
        tuple(255 * x for x in config.numbers(key, usual, 3))
        for key, usual in zip(("mean", "std"), _IMAGENET, strict=True)
    )
    side, name = int(rows / config.number("crop_pct", 0.875)), config.choice("interpolation", "bicubic", _FILTERS)
    return Framing((columns, rows), side, _FILTERS[name], mean, deviation, rounds=True)


def framing_of(pretrained: Pretrained) -> Framing:
    if pretrained.is_timm:
        return _timm_framing(Config(pretrained.config).section("pretrained_cfg"))
    config = Config(pretrained.json("preprocessor_config.json"))
    if not config.values:
        raise UserError(f"{pretrained.name} has no preprocessor_config.json; save its image processor beside it")
    config.require(do_resize=True, do_pad=False)
    usual = {"resnet": "ConvNext", "dinov2": "Bit"}.get(pretrained.config["model_type"], "ViT")
    name = str(config.values.get("image_processor_type") or config.values.get("feature_extractor_type") or usual)
    kind = Config({"processor": name.partition("ImageProcessor")[0].partition("FeatureExtractor")[0]}).choice(
        "processor", None, ("ViT", "ConvNext", "Bit")
    )
    size: Any
    size = resized = _size(config, "size", square=kind == "ViT")
    if kind == "ConvNext" and isinstance(size, int):
        resized = int(size / config.number("crop_pct", 0.875)) if size < 384 else (size, size)
        size = size, size
    elif config.flag("do_center_crop", kind == "Bit"):
        size = _size(config, "crop_size", square=True)
    if isinstance(size, int):
        raise UserError(f"the image processor of {pretrained.name} gives images of many sizes; it needs a crop_size")
    scale = config.number("rescale_factor", 1 / 255) if config.flag("do_rescale", True) else 1
    mean, deviation = _CLIP if kind == "Bit" else ((0.5,) * 3,) * 2
    mean, deviation = config.numbers("image_mean", mean, 3), config.numbers("image_std", deviation, 3)
    if not config.flag("do_normalize", True):
        mean, deviation = (0,) * 3, (1,) * 3
    filter = config.choice("resample", 2 if kind == "ViT" else 3, range(6))
    return Framing(size, resized, filter, tuple(x / scale for x in mean), tuple(x / scale for x in deviation))


def chat_template_of(pretrained: Pretrained) -> ChatTemplate | None:
    own_file = pretrained.file("chat_template.jinja")
    source = (
        own_file.read_text(encoding="utf-8")
        if own_file
        else pretrained.json("tokenizer_config.json").get("chat_template")
    )
    if isinstance(source, list):
        source = {entry.get("name"): entry.get("template") for entry in source}.get("default")
    return ChatTemplate(str(source), pretrained.special_tokens(), pretrained.name) if source else None
