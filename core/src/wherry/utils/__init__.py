"""PyTorch's name for data loading and activation checkpointing."""

from . import checkpoint, data
