"""Wherry's components: analyse a model, change it, and serve it. The server is in `wherry_components.serving`."""

from .attribution import grad_cam, integrated_gradients, occlusion
from .distilling import distill
from .explaining import Explanation, explain
from .exporting import export
from .inspection import Report, inspect
from .pruning import prune
from .quantization import fake_quantize, quantize, quantize_module
from .surgery import find, freeze, replace, tap

__all__ = [
    "Explanation",
    "Report",
    "distill",
    "explain",
    "export",
    "fake_quantize",
    "find",
    "freeze",
    "grad_cam",
    "inspect",
    "integrated_gradients",
    "occlusion",
    "prune",
    "quantize",
    "quantize_module",
    "replace",
    "tap",
]
