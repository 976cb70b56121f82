"""A model folder with integer weights.

Its weights are in a file of another name than usual, so that other libraries refuse it and do not start those layers at
random. In the place of a stored weight NAME it has, with a row for each output:

    NAME_codes     int8, or uint8 with two codes of 4 bits, the earlier one in the low half
    NAME_scales    one for each group of a row's features
    NAME_offsets   likewise, with 4 bits only
    NAME_gains     if there are any, one for each feature; see `IntegerMatrix`
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.nn.integers import IntegerLinear, IntegerMatrix, integer_layer

from .blocks import Linear

WEIGHTS = "quantized.safetensors"
VERSION_KEY, VERSION = "wherry_quantized", 1  # in config.json

_FACTORS = ("scales", "offsets", "gains")


def stored_form(name: str, parts: Sequence[IntegerMatrix]) -> dict[str, wy.Tensor]:
    """For the matrices that make up one stored weight. They share their gains."""
    first = parts[0]
    form = {"codes": wy.cat([part.codes for part in parts]), "scales": wy.cat([part.scales for part in parts])}
    if offsets := [part.offsets for part in parts if part.offsets is not None]:
        form |= {"offsets": wy.cat(offsets)}
    form |= {} if first.gains is None else {"gains": first.gains}
    return {f"{name}_{suffix}": tensor for suffix, tensor in form.items()}


def read(stored: Mapping[str, wy.Tensor], name: str, own: Sequence[wy.Tensor], source: str) -> list[IntegerMatrix]:
    """A matrix for each of the weights `own`, or none if that stored weight is not of integers."""
    if (codes := stored.get(f"{name}_codes")) is None:
        return []
    factors = {suffix: stored[f"{name}_{suffix}"] for suffix in _FACTORS if f"{name}_{suffix}" in stored}
    edges = list(itertools.accumulate(map(len, own), initial=0))
    try:
        if "scales" not in factors or not all(x.is_floating_point() and x.isfinite().all() for x in factors.values()):
            raise ValueError("its scales are missing or not finite")
        whole = IntegerMatrix(codes, **factors)
        if whole.shape != (shape := (edges[-1], own[0][0].numel())):
            raise ValueError(f"its codes are for {whole.shape}, but the config calls for {shape}")
    except ValueError as error:
        raise UserError(f"{name} in {source} is damaged: {error}") from None
    return list(itertools.starmap(whole.rows, itertools.pairwise(edges)))


class _IntegerLinear(IntegerLinear):
    first_feature = 0


def replace_layer(model: nn.Module, name: str, matrix: IntegerMatrix) -> None:
    """Under every name that the layer has."""
    layer = model.get_submodule(name)
    integer = _IntegerLinear(layer, matrix) if isinstance(layer, Linear) else integer_layer(layer, matrix)
    for parent in list(model.modules()):
        for own in [own for own, child in parent._modules.items() if child is layer]:
            setattr(parent, own, integer)
