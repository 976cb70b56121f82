"""PyTorch's other name for autocast."""

from ._modes import autocast

__all__ = ["autocast"]
