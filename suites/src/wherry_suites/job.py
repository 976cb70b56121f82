"""The options of a fine-tuning job."""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields
from typing import Any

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
        self._require_positive("epochs", "lr")
        if not (isinstance(self.seed, int) and 0 <= self.seed < 2**32):
            raise UserError(f"--seed must be a whole number from 0 to {2**32 - 1}, got {self.seed!r}")

    def _require_positive(self, *options: str) -> None:
        for option in options:
            value, most = getattr(self, option), math.inf if option == "lr" else 1e9
            if value is not None and not (isinstance(value, int | float) and 0 < value < most):
                raise UserError(f"{flag(option)} must be a positive number within reason, got {value!r}")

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
    eval_fraction: float | None = None
    eval_every: int | None = None
    patience: int | None = None
    keep_best: bool = False
    max_length: int | None = None
    dropout: float | None = None
    problem: str | None = None
    augment: bool = True
    lora_rank: int | None = None
    lora_alpha: float | None = None
    freeze_layers: int | None = None
    checkpoint_activations: bool = False
    shard: bool = False
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    precision: str = "auto"
    device: str = "auto"
    save_every: int | None = None
    tensorboard: bool = False
    text_column: str | None = None
    pair_column: str | None = None
    negative_column: str | None = None
    label_column: str | None = None
    prompt_column: str | None = None
    completion_column: str | None = None
    image_column: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("max_length", "save_every", "eval_every", "patience", "lora_rank")
        self._require_counts("tensor_parallel", "pipeline_parallel")
        self._require_positive("lora_alpha")
        if self.dropout is not None and not 0 <= self.dropout < 1:
            raise UserError(f"--dropout must be at least 0 and below 1, got {self.dropout}")
        if self.eval_fraction is not None and not 0 < self.eval_fraction < 1:
            raise UserError(f"--eval-fraction must be between 0 and 1, got {self.eval_fraction}")
        if self.freeze_layers is not None and not (isinstance(self.freeze_layers, int) and self.freeze_layers >= 0):
            raise UserError(f"--freeze-layers must be a whole number from 0, got {self.freeze_layers!r}")
        if self.eval is not None and self.eval_fraction:
            raise UserError("give --eval or --eval-fraction, not both")
        for option in self.changed("eval_every", "patience", "keep_best"):
            if self.eval is None and not self.eval_fraction:
                raise UserError(f"{flag(option)} needs data to score on: give --eval or --eval-fraction")
        if self.lora_alpha and not self.lora_rank:
            raise UserError("--lora-alpha needs --lora-rank")

    def changed(self, *options: str) -> dict[str, Any]:
        """Those of these options that are not at their defaults."""
        return {option: getattr(self, option) for option in options if getattr(self, option) != getattr(Job, option)}

    @property
    def columns(self) -> dict[str, str]:
        return chosen_columns(
            {field.name: getattr(self, field.name) for field in fields(self) if "_column" in field.name}
        )


def chosen_columns(options: dict[str, str | None]) -> dict[str, str]:
    """From options such as `text_column`, by role."""
    require_known(options, [field.name for field in fields(Job) if field.name.endswith("_column")])
    return {option.removesuffix("_column"): name for option, name in options.items() if name}


def require_known(options: Iterable[str], known: Collection[str], where: str = "") -> None:
    for option in options:
        if option not in known:
            likely = difflib.get_close_matches(option, known, 1)
            raise UserError(
                f"there is no option {option!r}{where}" + (f"; did you mean {likely[0]!r}?" if likely else "")
            )
