"""What a family of models tells the tasks, and how its checkpoints map to our modules."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import wherry as wy
from wherry import nn
from wherry.errors import UserError

from ..data.table import listing
from .encoder import EncoderConfig

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}
_LEGACY_NAMES = {".gamma": ".weight", ".beta": ".bias"}


class Config:
    """Checked access to a config.json."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def _get(self, key: str, default: Any, valid: Callable[[Any], bool], expected: str) -> Any:
        value = default if self.values.get(key) is None else self.values[key]
        if not valid(value):
            raise UserError(f"the model's config has {key}={value!r}, which is not supported; it must be {expected}")
        return value

    def count(self, key: str, default: int, least: int = 1) -> int:
        return int(
            self._get(
                key, default, lambda value: isinstance(value, int) and value >= least, f"a whole number from {least}"
            )
        )

    def fraction(self, key: str, default: float) -> float:
        return float(
            self._get(key, default, lambda value: isinstance(value, int | float) and 0 <= value <= 1, "from 0 to 1")
        )

    def activation(self, key: str) -> str:
        return _ACTIVATIONS[self._get(key, "gelu", list(_ACTIVATIONS).__contains__, f"one of {listing(_ACTIVATIONS)}")]

    def require(self, **implemented: Any) -> None:
        """Refuses any other value of these options."""
        for key, only in implemented.items():
            self._get(key, only, [only].__contains__, repr(only))


@dataclass(frozen=True)
class Family:
    name: str  # as in transformers' class names
    prefix: str  # of the backbone's weights in a model with a head
    read_config: Callable[[Config], EncoderConfig]
    stored_names: Mapping[str, str]  # from our modules to the checkpoint's, with {} for a layer's number

    def stored_name(self, name: str) -> str:
        module, _, leaf = name.rpartition(".")
        return f"{self.stored_names[re.sub(r'[0-9]+', '{}', module)].format(*re.findall(r'[0-9]+', module))}.{leaf}"

    def export(self, model: nn.Module) -> dict[str, wy.Tensor]:
        return {self.stored_name(name): tensor for name, tensor in model.state_dict().items()}

    def load(self, model: nn.Module, weights: Mapping[str, wy.Tensor], source: str) -> list[str]:
        """Gives the model its weights, as float32. Returns the names of those that the checkpoint lacks."""

        def bare(name: str) -> str:
            stem, dot, leaf = name.removeprefix(f"{self.prefix}.").rpartition(".")
            return stem + _LEGACY_NAMES.get(dot + leaf, dot + leaf)

        stored = {bare(name): tensor for name, tensor in weights.items()}
        missing = []
        for name, parameter in model.named_parameters():
            tensor = stored.get(bare(self.stored_name(name)))
            if tensor is None:
                missing.append(name)
            elif tensor.shape != parameter.shape or not tensor.is_floating_point():
                raise UserError(
                    f"{self.stored_name(name)} in {source} is {tuple(tensor.shape)} of {tensor.dtype.name}, "
                    f"but its config calls for {tuple(parameter.shape)} of a floating dtype"
                )
            else:
                parameter.data = tensor.float()
        return missing
