"""Wherry's suites: build a model from another model."""

from wherry.errors import UserError

from .finetuning import finetune
from .inference import Predictor, load

__all__ = ["Predictor", "UserError", "finetune", "load"]
