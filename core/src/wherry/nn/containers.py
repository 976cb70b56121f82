"""Modules that hold others by position or by name."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from .._tensor import Tensor
from .module import Module
from .parameter import Parameter


class _Container(Module):
    _registry = "_modules"

    @property
    def _members(self) -> dict[str, Any]:
        members: dict[str, Any] = self.__dict__[self._registry]
        return members

    def _put(self, name: str, member: Any) -> None:
        if self._registry == "_parameters" and isinstance(member, Tensor) and not isinstance(member, Parameter):
            member = Parameter(member)
        if name not in self._members and hasattr(self, name):
            raise KeyError(f"{name!r} is already an attribute of {type(self).__name__}")
        self._register(self._registry, name, member)

    def __len__(self) -> int:
        return len(self._members)


class _List(_Container):
    def __init__(self, members: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(members or ())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members.values())

    def _name_at(self, index: int) -> str:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} members")
        return list(self._members)[index]

    def __getitem__(self, index: int | slice) -> Any:
        return type(self)(list(self)[index]) if isinstance(index, slice) else self._members[self._name_at(index)]

    def __setitem__(self, index: int, member: Any) -> None:
        self._put(self._name_at(index), member)

    def _renumber(self, members: list[Any]) -> None:
        for name in list(self._members):
            delattr(self, name)
        self.extend(members)

    def __delitem__(self, index: int | slice) -> None:
        members = list(self)
        del members[index]
        self._renumber(members)

    def insert(self, index: int, member: Any) -> None:
        members = list(self)
        members.insert(index, member)
        self._renumber(members)

    def pop(self, index: int) -> Any:
        member = self[index]
        del self[index]
        return member

    def append(self, member: Any) -> Self:
        self._put(str(len(self)), member)
        return self

    def extend(self, members: Iterable[Any]) -> Self:
        for member in list(members):
            self.append(member)
        return self

    __iadd__ = extend


class _Dict(_Container):
    def __init__(self, members: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        super().__init__()
        self.update(members or {})

    def __getitem__(self, key: str) -> Any:
        return self._members[key]

    def __setitem__(self, key: str, member: Any) -> None:
        self._put(key, member)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def keys(self) -> KeysView[str]:
        return self._members.keys()

    def values(self) -> ValuesView[Any]:
        return self._members.values()

    def items(self) -> ItemsView[str, Any]:
        return self._members.items()

    def pop(self, key: str) -> Any:
        member = self[key]
        delattr(self, key)
        return member

    def update(self, members: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        for key, member in dict(members).items():
            self._put(key, member)


class ModuleList(_List):
    """A list of modules."""


class ModuleDict(_Dict):
    """A dict of modules."""


class ParameterList(_List):
    """A list of parameters."""

    _registry = "_parameters"


class ParameterDict(_Dict):
    """A dict of parameters."""

    _registry = "_parameters"


class Sequential(_List):
    """Calls its modules one after another. It takes them as arguments, or by name in one dict."""

    def __init__(self, *modules: Any) -> None:
        named = len(modules) == 1 and isinstance(modules[0], Mapping)
        super().__init__(() if named else modules)
        for name, module in modules[0].items() if named else ():
            self._put(name, module)

    def __getitem__(self, index: int | slice) -> Any:
        return (
            Sequential(dict(list(self._modules.items())[index]))
            if isinstance(index, slice)
            else super().__getitem__(index)
        )

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input
