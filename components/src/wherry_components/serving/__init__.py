"""A fine-tuned model behind HTTP."""

from .app import create_app, serve
from .guard import Limits

__all__ = ["Limits", "create_app", "serve"]
