"""What a model is made of, where its time goes, and what it gets wrong."""

from .report import Report, inspect

__all__ = ["Report", "inspect"]
