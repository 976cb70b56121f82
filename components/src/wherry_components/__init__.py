"""Wherry's components: analyse a model, change it, and serve it. The server is in `wherry_components.serving`."""

from .attribution import grad_cam, integrated_gradients, occlusion
from .distilling import distill
from .explaining import Explanation, explain
from .pruning import prune
from .surgery import find, freeze, replace, tap

__all__ = [
    "Explanation",
    "distill",
    "explain",
    "find",
    "freeze",
    "grad_cam",
    "integrated_gradients",
    "occlusion",
    "prune",
    "replace",
    "tap",
]
