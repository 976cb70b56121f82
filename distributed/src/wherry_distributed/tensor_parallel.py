"""Tensor parallelism: pairs of linear layers whose inner features are divided among the ranks.

Layers that `SplitOutputs` take the whole input and give a rank's features. The layer that `SplitInputs` takes those,
and its results are added up. That is one all-reduce for each such pair in forward, and one in backward.
"""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

import wherry as wy
from wherry import Tensor, nn
from wherry.errors import UserError

from .collectives import linear_map, reduced
from .group import Group
from .placement import cut
from .transport.interface import even_bounds


class Split:
    """`blocks` are what cannot be divided, such as heads; the ranks get as near the same number as can be.

    `also` names further parameters of the layer that are cut, each with its dimension. Others stay whole.
    """

    features: str
    dims: Mapping[str, int]

    def __init__(self, blocks: int | None = None, **also: int) -> None:
        self.blocks, self.dims = blocks, {**self.dims, **also}


class SplitOutputs(Split):
    features, dims = "out_features", {"weight": 0, "bias": 0}


class SplitInputs(Split):
    features, dims = "in_features", {"weight": 1}


class _Region:
    """From where the ranks part ways to where they meet again."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._entered: tuple[Tensor, int, Tensor] | None = None  # so that queries, keys and values share an all-reduce

    def add_up(self, tensor: Tensor) -> Tensor:
        return reduced(tensor, "sum", self._group)

    def enter(self, module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        input, *rest = arguments
        if not (input.requires_grad and wy.is_grad_enabled()):
            return arguments
        if not (self._entered and self._entered[0] is input and self._entered[1] == input._version):
            inside = input[...]
            inside.register_hook(self.add_up)
            self._entered = input, input._version, inside
        return self._entered[2], *rest

    def finish(self, module: nn.Module) -> None:
        forward = module.forward

        def summed(input: Tensor) -> Tensor:
            self._entered, bias = None, vars(module).get("bias")
            vars(module)["bias"] = None  # it counts once, not on every rank
            try:
                total = linear_map(forward(input), self.add_up, lambda grad: grad)
            finally:
                vars(module)["bias"] = bias
            return total if bias is None else total + bias.to(total.dtype)

        module.forward = summed


def split_tensors(model: nn.Module, splits: Mapping[str, Split], group: Group, partly: bool) -> None:
    """`partly` says that this rank has only some of the model's layers."""
    region, seen, modules = _Region(group), set[Tensor](), dict(model.named_modules())
    for pattern, split in splits.items():
        if not (matches := [name for name in modules if fnmatchcase(name, pattern)]) and not partly:
            raise ValueError(f"the plan splits {pattern!r}, but the model has no such module")
        for name in matches:
            module = modules[name]
            if not isinstance(module, nn.Linear):
                raise TypeError(f"only linear layers can be split, and {name} is a {type(module).__name__}")
            features = getattr(module, split.features)
            blocks = split.blocks or features
            if blocks < group.size or features % blocks:
                raise UserError(
                    f"{name} cannot be split among {group.size} ranks: its {features} features form {blocks} blocks, "
                    "such as heads, and each rank needs a whole one"
                )
            start, end = (at * features // blocks for at in even_bounds(blocks, group.size)[group.rank :][:2])
            vars(module).update({split.features: end - start, "first_feature": start})
            for leaf, parameter in module.named_parameters():
                if leaf in split.dims and parameter not in seen:
                    cut(parameter, split.dims[leaf], start, end, group.size)
                elif leaf != "bias" and parameter not in seen and parameter.requires_grad:
                    parameter.register_hook(region.add_up)  # each rank has a term of its gradient
                seen.add(parameter)
            if isinstance(split, SplitInputs):
                region.finish(module)
            else:
                module.register_forward_pre_hook(region.enter)
