"""Wherry's components: analyse a model, change it, and serve it. The server is in `wherry_components.serving`."""

from .attribution import grad_cam, integrated_gradients, occlusion
from .explaining import Explanation, explain
from .surgery import find, freeze, replace, tap

__all__ = [
    "Explanation",
    "explain",
    "find",
    "freeze",
    "grad_cam",
    "integrated_gradients",
    "occlusion",
    "replace",
    "tap",
]
