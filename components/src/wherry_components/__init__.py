"""Wherry's components: analyse a model, change it, and serve it. The server is in `wherry_components.serving`."""

from .attribution import grad_cam, integrated_gradients, occlusion
from .distilling import distill
from .explaining import Explanation, explain
from .exporting import export
from .inspection import Report, inspect
from .pruning import prune
from .surgery import find, freeze, replace, tap

__all__ = [
    "Explanation",
    "Report",
    "distill",
    "explain",
    "export",
    "find",
    "freeze",
    "grad_cam",
    "inspect",
    "integrated_gradients",
    "occlusion",
    "prune",
    "replace",
    "tap",
]
