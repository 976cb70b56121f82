"""The Python state that a function can reach: what it closes over, the globals that it names, and on from there.

A trace holds for as long as each of these places holds what it did. Of an object, only the attributes that the
code which runs names are followed, so that a count of steps beside a model traces nothing again. If that code computes
names, as with `getattr`, all are.
"""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._op import Op
from .._tensor import Tensor
from ..nn.module import Module

LENGTH = ...  # as a key, it stands for the length of a container
MISSING = object()

_MOST_ITEMS = 4096  # a longer container is data, and only its length is watched
_IMPLICIT = {"__call__", "__getitem__", "__iter__", "__len__", "__getattr__", "__wrapped__", "backward"}
_COMPUTING_NAMES = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_INSTALLED = {"site-packages", "dist-packages"}  # of this environment, the system or the account
_LEAVES = int, float, complex, str, bytes, type(None), Op, types.BuiltinFunctionType


class Place(NamedTuple):
    """An item of a dict or a list, or an attribute of anything else."""

    holder: Any
    key: Any

    def get(self) -> Any:
        holder, key = self
        if key is LENGTH:
            return len(holder)
        if isinstance(holder, dict):
            return dict.get(holder, key, MISSING)
        if isinstance(holder, list):
            return holder[key] if key < len(holder) else MISSING
        try:
            return getattr(holder, key)
        except (AttributeError, ValueError):  # the second from an empty cell
            return MISSING

    def set(self, value: Any) -> None:
        holder, key = self
        holder.__setitem__(key, value) if isinstance(holder, dict | list) else setattr(holder, key, value)


def memory_owner(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


@functools.cache
def _origin(module: str) -> str:
    """ "core", "installed" or "user"."""
    package = module.partition(".")[0]
    if package.startswith("wherry"):
        return "core"
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return "installed" if package in sys.stdlib_module_names or _INSTALLED.intersection(Path(file).parts) else "user"


@functools.lru_cache(4096)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """Strings count too, for getattr."""
    inner = (
        _names_in(x) if isinstance(x, types.CodeType) else {x}
        for x in code.co_consts
        if isinstance(x, types.CodeType | str)
    )
    return frozenset(code.co_names).union(*inner)


class State:
    """A snapshot."""

    def __init__(self, roots: Iterable[tuple[str, Any]], ran: set[int] | None = None) -> None:
        """Given the ids of the code that `ran`, it passes over the functions that did not."""
        self._ran = ran
        self.roots: list[tuple[str, Any]] = []
        self.places: dict[tuple[int, Any], tuple[Place, Any]] = {}
        self.tensors: dict[int, tuple[Tensor, str, list[Place | None]]] = {}  # with a name, and where it is held
        self.arrays: set[int] = set()
        self._seen: dict[int, Any] = {}
        self._names = set(_IMPLICIT)
        self._computes_names = False
        self._objects: list[tuple[str, Any, set[str]]] = []  # with the attributes that are yet to be named
        self._waiting: list[tuple[str, Any, Place | None]] = []
        for name, root in roots:
            self.add(name, root)

    def __contains__(self, value: object) -> bool:
        return id(value) in self._seen

    def add(self, name: str, root: Any) -> None:
        if root in self:
            return
        self.roots.append((name, root))
        self._waiting.append((name, root, None))
        while self._waiting:
            while self._waiting:
                waiting, self._waiting = self._waiting, []
                for entry in waiting:
                    self._visit(*entry)
            for path, value, unnamed in self._objects:
                for attribute in sorted(unnamed if self._is_read_whole(value) else unnamed & self._names):
                    unnamed.remove(attribute)
                    self._follow_attribute(path, value, attribute)

    def _is_read_whole(self, value: Any) -> bool:
        """Wherry's own layers look their options up by computed names."""
        if isinstance(value, Module) and type(value).__module__.startswith("wherry."):
            return True
        return self._computes_names and not isinstance(value, type)

    def _follow(self, path: str, holder: Any, key: Any) -> None:
        place = Place(holder, key)
        if (id(holder), key) not in self.places and (value := place.get()) is not MISSING:
            self.places[id(holder), key] = place, value
            self._waiting.append((path, value, place))

    def _follow_attribute(self, path: str, value: Any, name: str) -> None:
        # A module's members have the same names with and without its registries.
        path = path if name in ("_modules", "_parameters", "_buffers") else f"{path}.{name}".lstrip(".")
        if not isinstance(value, type):
            own = getattr(value, "__dict__", None)
            return self._follow(path, own if own is not None and name in own else value, name)
        member = vars(value)[name]
        if isinstance(member, types.FunctionType | staticmethod | classmethod | property | functools.cached_property):
            parts = (getattr(member, part, member) for part in ("__func__", "fget", "func"))
            self._waiting += [(path, part, None) for part in parts if isinstance(part, types.FunctionType)]
        elif not name.startswith("__") and not hasattr(member, "__get__"):
            self._follow(path, value, name)
        return None

    def _visit(self, path: str, value: Any, place: Place | None) -> None:
        if isinstance(value, Tensor):
            return self.tensors.setdefault(id(value), (value, path, []))[2].append(place)
        if isinstance(value, _LEAVES) or id(value) in self._seen:
            return None
        self._seen[id(value)] = value
        if isinstance(value, np.ndarray):
            self.arrays.add(id(memory_owner(value)))
        elif isinstance(value, dict | list):
            self._follow(path, value, LENGTH)
            for key in (
                () if len(value) > _MOST_ITEMS else list(value) if isinstance(value, dict) else range(len(value))
            ):
                self._follow(f"{path}.{key}".lstrip(".") if isinstance(key, str | int) else path, value, key)
        elif isinstance(value, tuple):
            self._waiting += [(f"{path}.{index}", item, None) for index, item in enumerate(value[:_MOST_ITEMS])]
        elif isinstance(value, types.MethodType):
            self._waiting += [("", value.__self__, None), (path, value.__func__, None)]
        elif isinstance(value, functools.partial):
            self._waiting += [(path, part, None) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        else:
            self._visit_object(path, value)
        return None

    def _visit_function(self, function: types.FunctionType) -> None:
        code, origin = function.__code__, _origin(function.__globals__.get("__name__", ""))
        if self._ran is not None and id(code) not in self._ran and code.co_name != "backward":  # which runs later
            return
        self._names |= _names_in(code)
        self._computes_names |= origin != "core" and not _COMPUTING_NAMES.isdisjoint(_names_in(code))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                self._follow(name, cell, "cell_contents")
        if origin == "user":
            for name in sorted(_names_in(code) & function.__globals__.keys()):
                self._follow(name, function.__globals__, name)
            self._waiting += [("default", x, None) for x in (function.__defaults__, function.__kwdefaults__)]

    def _visit_object(self, path: str, value: Any) -> None:
        from .function import Jitted

        if isinstance(value, Jitted):
            self._waiting.append((path, value.function, None))
        elif isinstance(value, type):
            is_module = issubclass(value, Module)
            classes = [kind for kind in value.__mro__ if is_module or _origin(kind.__module__) != "installed"]
            self._objects += [(kind.__name__, kind, set(vars(kind))) for kind in classes]
        elif isinstance(value, types.ModuleType):
            if _origin(value.__name__) == "user":
                self._objects.append((path, value, set(vars(value))))
        else:
            slots = {name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())}
            self._objects.append((path, value, {*getattr(value, "__dict__", ()), *slots} - {"__dict__", "__weakref__"}))
            self._waiting.append((path, type(value), None))
            if getattr(value, "__dict__", None) is not None:  # a new attribute may hide one of the class
                self.places[id(vars(value)), LENGTH] = Place(vars(value), LENGTH), len(vars(value))
            if isinstance(value, Module):
                self._names |= {"training", "_modules", "_parameters", "_buffers"}
