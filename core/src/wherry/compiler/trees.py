"""Nested tuples, lists, dicts and dataclasses, taken apart into their leaves and put together again."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .._dtypes import Size


class Structure(NamedTuple):
    """None stands for a leaf."""

    kind: type
    keys: tuple[Any, ...]
    children: tuple[Structure | None, ...]


def _take_apart(value: Any, leaves: list[Any]) -> Structure | None:
    keys: tuple[Any, ...] = ()
    if isinstance(value, tuple | list) and not isinstance(value, Size):
        children: Iterable[Any] = value
    elif isinstance(value, dict):
        keys, children = tuple(value), value.values()
    elif hasattr(type(value), "__dataclass_fields__") and not callable(value):
        keys = tuple(field.name for field in dataclasses.fields(value))
        children = [getattr(value, key) for key in keys]
    else:
        leaves.append(value)
        return None
    return Structure(type(value), keys, tuple([_take_apart(child, leaves) for child in children]))


def flatten(value: Any) -> tuple[list[Any], Structure | None]:
    leaves: list[Any] = []
    return leaves, _take_apart(value, leaves)


def _assemble(structure: Structure | None, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_assemble(child, leaves) for child in children]
    if issubclass(kind, tuple | list):
        return kind(*items) if hasattr(kind, "_fields") else kind(items)
    value: Any = kind.__new__(kind)
    for key, item in zip(keys, items, strict=True):
        value.__setitem__(key, item) if issubclass(kind, dict) else object.__setattr__(value, key, item)
    return value


def unflatten(structure: Structure | None, leaves: Iterable[Any]) -> Any:
    return _assemble(structure, iter(leaves))


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    leaves, structure = flatten(value)
    return unflatten(structure, map(change, leaves))


def paths(name: str, structure: Structure | None) -> Iterator[str]:
    """A name for each leaf, such as `batch.ids` or `layers.0`."""
    if structure is None:
        yield name
        return
    keys: Any = structure.keys or getattr(structure.kind, "_fields", tuple(range(len(structure.children))))
    for key, child in zip(keys, structure.children, strict=True):
        yield from paths(f"{name}.{key}", child)
