"""Replacing, freezing and tapping the sub-modules of any model, by name or by a pattern such as "layers.*.up"."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import Any

from wherry import nn
from wherry.errors import UserError


def find(model: nn.Module, pattern: str) -> dict[str, nn.Module]:
    """A `*` stands for any one part of a name."""
    parts, named = pattern.split("."), {name: module for name, module in model.named_modules() if name}
    found = {
        name: module
        for name, module in named.items()
        if name.count(".") + 1 == len(parts) and all(map(fnmatchcase, name.split("."), parts))
    }
    if not found:
        raise UserError(
            f"the model has no module {pattern!r}; it has {', '.join(list(named)[:12])}{', ...' * (len(named) > 12)}"
        )
    return found


def replace(model: nn.Module, pattern: str, make: Callable[[nn.Module], nn.Module]) -> list[str]:
    """Puts `make(module)` in the place of each match, and returns their names."""
    found = find(model, pattern)
    for name, module in found.items():
        parent, _, own = name.rpartition(".")
        setattr(model.get_submodule(parent), own, make(module).train(module.training))
    return list(found)


def freeze(model: nn.Module, pattern: str) -> list[str]:
    found = find(model, pattern)
    for module in found.values():
        module.requires_grad_(False)
    return list(found)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each module has its own mode again."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def tap(model: nn.Module, pattern: str, change: Callable[[Any], Any] | None = None) -> Iterator[dict[str, Any]]:
    """Yields a dict that holds each match's latest output. With `change`, the model goes on with `change(output)`."""
    outputs: dict[str, Any] = {}

    def keeper(name: str) -> Callable[..., Any]:
        def keep(module: nn.Module, inputs: Any, output: Any) -> Any:
            outputs[name] = change(output) if change else output
            return outputs[name]

        return keep

    with ExitStack() as hooks:
        for name, module in find(model, pattern).items():
            hooks.enter_context(module.register_forward_hook(keeper(name)))
        yield outputs
