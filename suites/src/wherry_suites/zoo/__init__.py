"""Pretrained models: one file for each family, named after its `model_type`."""

from wherry.errors import UserError

from . import bert, distilbert
from .encoder import Encoder, EncoderConfig
from .family import Family
from .pretrained import Pretrained

FAMILIES = {"bert": bert.FAMILY, "distilbert": distilbert.FAMILY}


def family_of(pretrained: Pretrained) -> Family:
    model_type = pretrained.config.get("model_type")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise UserError(
            f"{pretrained.name} is of the model type {model_type!r}; the supported ones are {', '.join(FAMILIES)}"
        )
    return FAMILIES[model_type]


__all__ = ["FAMILIES", "Encoder", "EncoderConfig", "Family", "Pretrained", "family_of"]
