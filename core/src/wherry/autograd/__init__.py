"""Automatic differentiation."""

from .._modes import enable_grad, no_grad, set_grad_enabled
from .._native import after_backward
from ._engine import backward, grad

__all__ = ["after_backward", "backward", "enable_grad", "grad", "no_grad", "set_grad_enabled"]
