"""Tensors that come alone or in containers."""

from collections.abc import Iterator
from typing import Any

from ._tensor import Tensor


def listed(tensors: Any) -> list[Any]:
    """For an argument that is one tensor or an iterable of them."""
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """At any depth of tuples, lists and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
