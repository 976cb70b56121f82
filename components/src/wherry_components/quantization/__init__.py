"""Integer weights and activations."""

from .folders import quantize
from .modules import fake_quantize, quantize_module

__all__ = ["fake_quantize", "quantize", "quantize_module"]
