"""What a family of models tells the tasks, and how its checkpoints map to our modules."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.nn.integers import IntegerLayer, IntegerMatrix, from_matrix

from ..data.table import listing
from . import quantized

_LEGACY_NAMES = {".gamma": ".weight", ".beta": ".bias"}


@dataclass(frozen=True)
class Family:
    """`names` leads from our modules, or lone parameters, to the checkpoint's.

    There, * stands for the prefix, {} for a number and {+} for one more than it. Modules of ours that lead to the same
    name are the parts, in order, of one stored layer.
    """

    name: str  # as in transformers' class names
    prefix: str  # of the backbone's weights in a model with a head
    config: Any  # it has `backbone()`, `with_dropout(p)` and `initializer_range`
    names: Mapping[str, str]
    transposed: bool = False  # whether the layers' matrices are stored as [inputs, outputs]
    tied: Mapping[str, str] = field(default_factory=dict)  # another name for a weight of ours
    classes: Mapping[str, str] = field(default_factory=dict)  # for a head, if the class's name is irregular
    renamed: Mapping[str, str] = field(default_factory=dict)  # as `names`, where transformers' modules have others

    def class_name(self, head: str) -> str:
        return self.classes.get(head, self.name + head)

    def stored_name(self, name: str) -> str:
        pattern, numbers = re.sub("[0-9]+", "{}", name), iter(re.findall("[0-9]+", name))
        module, dot, leaf = (pattern, "", "") if pattern in self.names else pattern.rpartition(".")
        stored = re.sub(r"\{(\+?)\}", lambda slot: str(int(next(numbers)) + len(slot[1])), self.names[module])
        return stored.replace("*", self.full("")) + dot + leaf

    def full(self, stored_name: str) -> str:
        """A name in the backbone, as in a checkpoint with a head."""
        return f"{self.prefix}.{self.bare(stored_name)}" if self.prefix else stored_name

    def bare(self, stored_name: str) -> str:
        """As in a checkpoint of the backbone alone."""
        stem, dot, leaf = stored_name.removeprefix(f"{self.prefix}.").rpartition(".")
        return stem + _LEGACY_NAMES.get(dot + leaf, dot + leaf)

    def grouped(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Our names under the stored one that they are parts of."""
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(self.stored_name(name), []).append(name)
        return groups

    def _turned(self, name: str, tensor: wy.Tensor) -> wy.Tensor:
        return tensor.t() if self.transposed and ".layers." in name and tensor.ndim == 2 else tensor

    def export(self, state: Mapping[str, wy.Tensor]) -> dict[str, wy.Tensor]:
        return {
            stored: self._turned(names[0], wy.cat([state[name] for name in names]) if names[1:] else state[names[0]])
            for stored, names in self.grouped(state).items()
        }

    def export_integers(self, matrices: Mapping[str, IntegerMatrix]) -> dict[str, wy.Tensor]:
        """`matrices` are under the names of our weights."""
        groups = self.grouped(matrices).items()
        forms = (quantized.stored_form(stored, [matrices[name] for name in names]) for stored, names in groups)
        return {name: tensor for form in forms for name, tensor in form.items()}

    def read(self, own: Mapping[str, wy.Tensor], weights: Mapping[str, wy.Tensor], source: str) -> dict[str, wy.Tensor]:
        """What the checkpoint has for the tensors `own`, under their names and in its dtypes."""
        stored, found = {self.bare(name): tensor for name, tensor in weights.items()}, dict[str, wy.Tensor]()
        for stored_name, names in self.grouped(own).items():
            if matrices := quantized.read(stored, self.bare(stored_name), [own[name] for name in names], source):
                found |= {
                    name: from_matrix(x.float(), own[name].shape) for name, x in zip(names, matrices, strict=True)
                }
                continue
            twin = stored.get(self.tied.get(names[0], ""))
            tensor = stored.get(self.bare(stored_name), twin)
            if tensor is None:
                continue
            if twin is not None and not wy.equal(tensor, twin):
                raise UserError(f"the config of {source} ties {self.tied[names[0]]} to {stored_name}, but they differ")
            sizes, tensor = [len(own[name]) for name in names], self._turned(names[0], tensor)
            shape = (sum(sizes), *own[names[0]].shape[1:])
            if tensor.shape != shape or not tensor.is_floating_point():
                raise UserError(
                    f"{stored_name} in {source} is {tuple(tensor.shape)} of {tensor.dtype.name}, "
                    f"but its config calls for {shape} of a floating dtype"
                )
            found |= zip(names, tensor.split(sizes) if names[1:] else [tensor], strict=True)
        return found

    def load_integers(self, model: nn.Module, weights: Mapping[str, wy.Tensor], source: str) -> None:
        """Puts integer layers where the checkpoint has integers. `load` alone would widen those to floats."""
        stored, own = {self.bare(name): tensor for name, tensor in weights.items()}, dict(model.named_parameters())
        for stored_name, names in self.grouped(name for name in own if name.endswith(".weight")).items():
            matrices = quantized.read(stored, self.bare(stored_name), [own[name] for name in names], source)
            for name, matrix in zip(names, matrices, strict=False):
                try:
                    quantized.replace_layer(model, name.removesuffix(".weight"), matrix)
                except ValueError as error:
                    raise UserError(f"{stored_name} in {source} cannot be used: {error}") from None

    def load(
        self,
        model: nn.Module,
        weights: Mapping[str, wy.Tensor],
        source: str,
        ignored: Callable[[str], bool] = lambda name: False,
        optional: Callable[[str], bool] = lambda name: False,
        as_views: bool = False,
    ) -> list[str]:
        """Gives the model its weights, in their stored dtypes. Returns the names of those that it did not get.

        With `as_views`, a weight that is stored transposed or as a part of another is not copied out.
        """
        own = model.state_dict(keep_vars=True)
        for name, layer in model.named_modules():
            for buffer, _ in layer.named_buffers(name) if isinstance(layer, IntegerLayer) else ():
                own.pop(buffer, None)
        found = self.read({name: tensor for name, tensor in own.items() if not ignored(name)}, weights, source)
        missing = [name for name in own if name not in found]
        if lost := self.grouped(name for name in missing if not optional(name)):
            raise UserError(f"{source} lacks the weights {listing(lost, 5)}")
        for name, tensor in found.items():
            tensor = tensor if as_views or tensor._base is None else tensor.clone(memory_format=wy.contiguous_format)
            own[name].data = tensor.contiguous(memory_format=wy.channels_last) if tensor.ndim == 4 else tensor
        return missing
