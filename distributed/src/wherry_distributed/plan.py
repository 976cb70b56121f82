"""How a model can be divided, declared beside it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from .tensor_parallel import Split


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Names are those of `named_modules` and `state_dict`, and may hold wildcards."""

    splits: Mapping[str, Split] = field(default_factory=dict)  # linear layers, for tensor parallelism
    layers: str = ""  # the ModuleList or Sequential that a pipeline divides
    carried: int = 1  # how many results a layer has. They are the first arguments of the next
    before: Sequence[str] = ()  # the weights that are used before the layers; the others are used after
    shared: Sequence[str] = ()  # those used on both sides under one name, such as a table that is also the head

    def under(self, name: str) -> Plan:
        """For a model that has this one as its member `name`."""
        return replace(
            self,
            splits={f"{name}.{pattern}": split for pattern, split in self.splits.items()},
            layers=f"{name}.{self.layers}".rstrip("."),
            before=[f"{name}.{pattern}" for pattern in self.before],
            shared=[f"{name}.{pattern}" for pattern in self.shared],
        )
