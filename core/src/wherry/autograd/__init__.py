"""Automatic differentiation."""

from .._modes import enable_grad, no_grad, set_grad_enabled
from .._native import after_backward
from ._engine import backward, grad
from .checks import GradcheckError, detect_anomaly, gradcheck, gradgradcheck, set_detect_anomaly
from .function import Function
from .recomputing import recomputable
