"""The options of a fine-tuning job."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field

from wherry.errors import UserError

from .data.readers import Source


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to train, whatever the task. Without `epochs` or `max_steps` it is three epochs."""

    epochs: float | None = None
    max_steps: int | None = None
    batch_size: int = 32
    micro_batch_size: int | None = None
    lr: float = 5e-5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.epochs is not None and self.max_steps is not None:
            raise UserError("give --epochs or --max-steps, not both")
        self._require_counts("max_steps", "batch_size", "micro_batch_size")
        for option in ("epochs", "lr"):
            value = getattr(self, option)
            if value is not None and not (
                isinstance(value, int | float) and 0 < value < (1e9 if option == "epochs" else math.inf)
            ):
                raise UserError(f"{flag(option)} must be a positive number within reason, got {value!r}")
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**32):
            raise UserError(f"--seed must be a whole number from 0 to {2**32 - 1}, got {self.seed!r}")

    def _require_counts(self, *options: str) -> None:
        for option in options:
            value = getattr(self, option)
            if value is not None and not (isinstance(value, int) and value > 0):
                raise UserError(f"{flag(option)} must be a positive whole number, got {value!r}")


@dataclass(frozen=True, kw_only=True)
class Job(Recipe):
    """Each field is the command-line option of the same name."""

    task: str
    model: str | os.PathLike[str]
    train: Source = field(repr=False)
    output: str | os.PathLike[str]
    eval: Source | None = field(default=None, repr=False)
    max_length: int | None = None
    dropout: float | None = None
    precision: str = "auto"
    device: str = "auto"
    save_every: int | None = None
    text_column: str | None = None
    label_column: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("max_length", "save_every")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise UserError(f"--dropout must be at least 0 and below 1, got {self.dropout}")

    @property
    def columns(self) -> dict[str, str | None]:
        return {"text": self.text_column, "label": self.label_column}
