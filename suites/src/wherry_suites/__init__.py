"""Wherry's suites: build a model from another model."""

from wherry.errors import UserError

from . import zoo
from .finetuning import finetune
from .inference import Predictor, generate, load
from .training.monitor import Event

__all__ = ["Event", "Predictor", "UserError", "finetune", "generate", "load", "zoo"]
