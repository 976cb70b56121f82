"""A model's JSON settings, read so that what we do not implement is refused by name."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from wherry.errors import UserError

from ..data.table import listing

MOST_LAYERS, LARGEST_SIZE = 1024, 1 << 24

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}


class Config:
    """Checked access to a config.json."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def _get(self, key: str, default: Any, valid: Callable[[Any], bool], expected: str) -> Any:
        value = default if self.values.get(key) is None else self.values[key]
        if not valid(value):
            raise UserError(f"the model's config has {key}={value!r}, which is not supported; it must be {expected}")
        return value

    def count(self, key: str, default: int, least: int = 1, most: int = LARGEST_SIZE) -> int:
        def valid(value: Any) -> bool:
            return isinstance(value, int) and least <= value <= most

        return int(self._get(key, default, valid, f"a whole number from {least} to {most:,}"))

    def depth(self, key: str, default: int) -> int:
        return self.count(key, default, most=MOST_LAYERS)

    def depths(self, key: str, default: Sequence[int]) -> tuple[int, ...]:
        def valid(value: Any) -> bool:
            return all(isinstance(item, int) and item > 0 for item in value) and sum(value) <= MOST_LAYERS

        self.numbers(key, default)
        return tuple(self._get(key, default, valid, f"whole numbers that add up to {MOST_LAYERS:,} at most"))

    def fraction(self, key: str, default: float) -> float:
        return float(
            self._get(key, default, lambda value: isinstance(value, int | float) and 0 <= value <= 1, "from 0 to 1")
        )

    def number(self, key: str, default: float | None = None) -> float:
        return float(self._get(key, default, lambda value: isinstance(value, int | float) and value > 0, "positive"))

    def numbers(self, key: str, default: Sequence[float], length: int | None = None) -> tuple[Any, ...]:
        def valid(value: Any) -> bool:
            numeric = isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value)
            return numeric and len(value) == (length or len(value) or 1)

        return tuple(self._get(key, default, valid, f"a list of {length or 'some'} numbers"))

    def flag(self, key: str, default: bool) -> bool:
        return bool(self._get(key, default, lambda value: isinstance(value, bool), "true or false"))

    def choice(self, key: str, default: Any, choices: Collection[Any]) -> Any:
        return self._get(key, default, list(choices).__contains__, f"one of {listing(map(str, choices))}")

    def section(self, key: str) -> Config:
        return Config(self._get(key, {}, lambda value: isinstance(value, dict), "an object"))

    def activation(self, key: str, default: str = "gelu") -> str:
        return _ACTIVATIONS[self.choice(key, default, _ACTIVATIONS)]

    def require(self, **implemented: Any) -> None:
        """Refuses any other value of these options."""
        for key, only in implemented.items():
            self._get(key, only, [only].__contains__, repr(only))


def head_size(width: int, heads: int) -> int:
    if width % heads:
        raise UserError(f"the model's config has {heads} attention heads, which do not divide its width of {width}")
    return width // heads
