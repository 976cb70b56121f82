"""Pretrained models: one file for each family, named after its `model_type`."""

import os

from wherry import nn
from wherry.errors import UserError

from ..data.packing import PackedTokens
from . import bert, dinov2, distilbert, gpt2, llama, resnet, roberta, vit
from .config import Config
from .family import Family
from .pretrained import Pretrained

FAMILIES = {
    "bert": bert.family,
    "distilbert": distilbert.family,
    "roberta": roberta.family,
    "xlm-roberta": roberta.multilingual_family,
    "gpt2": gpt2.family,
    "llama": llama.family,
    "qwen2": llama.qwen2_family,
    "resnet": resnet.family,
    "vit": vit.family,
    "dinov2": dinov2.family,
}


def family_of(pretrained: Pretrained) -> Family:
    config = Config(pretrained.config)
    if pretrained.is_timm:
        return resnet.timm_family(config)
    model_type = pretrained.config.get("model_type")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise UserError(
            f"{pretrained.name} is of the model type {model_type!r}; the supported ones are {', '.join(FAMILIES)}"
        )
    config.require(quantization_config=None)
    return FAMILIES[model_type](config)


def backbone(name: str | os.PathLike[str]) -> nn.Module:
    """A pretrained model without its head, in float32 and in evaluation mode."""
    pretrained, holder = Pretrained(name), nn.Module()
    family = family_of(pretrained)
    with nn.init.skipped():
        holder.add_module("backbone", family.config.backbone())
    family.load(holder, pretrained.weights(), pretrained.name)
    return holder.get_submodule("backbone").float().eval()


__all__ = ["FAMILIES", "Family", "PackedTokens", "Pretrained", "backbone", "family_of"]
