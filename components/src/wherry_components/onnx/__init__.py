"""ONNX models as modules of Wherry's own ops, which can be trained and compiled. `exporter` goes the other way."""

from . import backend
from .importer import Imported, load
from .registry import Unsupported

__all__ = ["Imported", "Unsupported", "backend", "load"]
