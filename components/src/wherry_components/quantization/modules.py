"""Quantising the layers of any module, for good or only in its forward pass."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.nn import integers
from wherry.nn.integers import IntegerMatrix, as_matrix, from_matrix
from wherry_suites.zoo.blocks import Linear
from wherry_suites.zoo.quantized import replace_layer

from ..surgery import find
from .rounding import compensation, count_groups, round_matrix

_FEWEST_ROWS = 1024  # of an embedding; a smaller one, such as that of positions, saves too little
_FEWEST_CHANNELS = 8  # of a convolution's input; fewer are an image's own
_MOMENT_BYTES = 1 << 30  # gathered in one pass over the data
_FORWARDS = (nn.Linear.forward, Linear.forward, nn.Embedding.forward, nn.Conv2d.forward)


@dataclass(frozen=True)
class Scheme:
    bits: int = 8
    group_size: int | None = None  # input features that share a scale; all of them, or with 4 bits 32

    def __post_init__(self) -> None:
        if self.bits not in (4, 8):
            raise UserError(f"--bits must be 8 or 4, got {self.bits!r}")
        size = self.group_size
        if size is not None and not (isinstance(size, int) and size > 0 and size % integers.STEP == 0):
            raise UserError(f"--group-size must be a positive multiple of {integers.STEP}, got {size!r}")

    def of(self, layer: Any) -> tuple[int, int]:
        """A layer's bits and groups. Embeddings keep 8 bits, as do rows that do not fill their bytes."""
        features = layer.weight[0].numel()
        bits = 8 if isinstance(layer, nn.Embedding) or features % 2 else self.bits
        size = self.group_size or (32 if self.bits == 4 else None)
        return bits, count_groups(features, size)


def _is_suited(layer: Any) -> bool:
    if type(layer).forward not in _FORWARDS or getattr(layer, "lora_down", None) is not None:
        return False
    if isinstance(layer, nn.Conv2d):
        return integers.IntegerConv2d.takes(layer) and layer.in_channels >= _FEWEST_CHANNELS
    return isinstance(layer, nn.Linear) or (isinstance(layer, nn.Embedding) and layer.num_embeddings >= _FEWEST_ROWS)


def suited_layers(model: nn.Module, skip: Collection[str] = ()) -> dict[str, Any]:
    skipped = {id(inner) for pattern in skip for found in find(model, pattern).values() for inner in found.modules()}
    layers = {name: x for name, x in model.named_modules() if name and id(x) not in skipped and _is_suited(x)}
    if not layers:
        raise UserError("the model holds no linear, convolutional or embedding layer that can be quantised")
    return layers


def _moments(layers: dict[str, Any], calibrate: Callable[[], Any]) -> dict[str, wy.Tensor]:
    """`x.T @ x` over the inputs of each layer that is called."""
    totals: dict[str, wy.Tensor] = {}

    def add(name: str, layer: Any, arguments: tuple[Any, ...]) -> None:
        rows = integers.windows(layer, arguments[0]) if isinstance(layer, nn.Conv2d) else arguments[0]
        with wy.autocast(rows.device.type, enabled=False):
            rows = rows.reshape(-1, rows.shape[-1]).float()
            totals[name] = totals[name].add_(rows.t() @ rows) if name in totals else rows.t() @ rows

    with ExitStack() as hooks, wy.no_grad():
        for name, layer in layers.items():
            if not isinstance(layer, nn.Embedding):
                hooks.enter_context(layer.register_forward_pre_hook(partial(add, name)))
        calibrate()
    return totals


def _within_memory(layers: dict[str, Any]) -> Iterator[dict[str, Any]]:
    part, size = dict[str, Any](), 0
    for name, layer in layers.items():
        own = 4 * layer.weight[0].numel() ** 2
        if part and size + own > _MOMENT_BYTES:
            yield part
            part, size = {}, 0
        part[name], size = layer, size + own
    yield part


def round_layers(
    layers: dict[str, Any], scheme: Scheme, calibrate: Callable[[], Any] | None, gains: Mapping[str, wy.Tensor]
) -> Iterator[tuple[str, IntegerMatrix]]:
    """`gains` are for the inputs of those layers, as in `IntegerMatrix`."""
    for part in _within_memory(layers):
        moments = _moments(part, calibrate) if calibrate else {}
        for name, layer in part.items():
            seen = moments.pop(name, None)
            if not all(x is None or x.isfinite().all() for x in (layer.weight, seen)):
                raise UserError(f"the weights or inputs of {name} are not all finite, so it cannot be quantised")
            matrix, gain = as_matrix(layer.weight), gains.get(name)
            if gain is not None:
                matrix, seen = matrix / gain, None if seen is None else seen * gain * gain[:, None]
            guide = None if seen is None else compensation(seen)
            yield name, replace(round_matrix(matrix, *scheme.of(layer), guide), gains=gain)


def quantize_module(
    model: nn.Module,
    *,
    bits: int = 8,
    group_size: int | None = None,
    calibrate: Callable[[], Any] | None = None,
    skip: Collection[str] = (),
) -> list[str]:
    """Replaces the model's layers with integer ones, and returns their names.

    `calibrate` runs the model on typical inputs, and may be called several times. `skip` has patterns as for `find`.
    """
    layers = suited_layers(model, skip)
    for name, matrix in dict(round_layers(layers, Scheme(bits, group_size), calibrate, {})).items():
        replace_layer(model, name, matrix)
    return list(layers)


def _rounding_forward(layer: Any, scheme: Scheme, input: wy.Tensor, *arguments: Any, **keywords: Any) -> Any:
    weight, (bits, groups) = layer.weight, scheme.of(layer)
    rounded = from_matrix(round_matrix(as_matrix(weight), bits, groups).float(), weight.shape)
    if isinstance(layer, nn.Linear):
        input = integers.round_activations(input, groups, bits).to(input.dtype)
    vars(layer)["weight"] = weight + (rounded.to(weight.dtype) - weight.detach())
    try:
        return type(layer).forward(layer, input, *arguments, **keywords)
    finally:
        vars(layer)["weight"] = weight


def fake_quantize(
    model: nn.Module, *, bits: int = 8, group_size: int | None = None, skip: Collection[str] = ()
) -> list[str]:
    """Makes the layers round as `quantize_module` later will, so that training adapts to that. Returns their names.

    The weights stay floats, and gradients pass the rounding as if it were not there.
    """
    layers = {name: x for name, x in suited_layers(model, skip).items() if not isinstance(x, nn.Embedding)}
    for layer in layers.values():
        layer.forward = partial(_rounding_forward, layer, Scheme(bits, group_size))
    return list(layers)
