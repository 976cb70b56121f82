"""Chooses what of a model is trained: LoRA adapters, frozen layers, and how the frozen weights are kept."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.utils.checkpoint import checkpoint

from .blocks import Linear
from .family import Family


def _layers(model: nn.Module) -> list[nn.Module]:
    return list(model.get_submodule("backbone.layers").children())


def freeze(model: nn.Module, count: int) -> None:
    """Freezes what comes before the backbone's layers, and the first `count` of them."""
    layers = _layers(model)
    if count > len(layers):
        raise UserError(f"--freeze-layers can be at most {len(layers)} for this model, got {count}")
    for name, parameter in model.get_submodule("backbone").named_parameters():
        parameter.requires_grad_(name.startswith("final_norm.") and count < len(layers))
    for layer in layers[count:]:
        layer.requires_grad_()


def checkpoint_layers(model: nn.Module) -> None:
    for layer in _layers(model):
        layer.forward = partial(checkpoint, layer.forward)


def add_adapters(model: nn.Module, family: Family, rank: int, alpha: float, generator: wy.Generator) -> None:
    """Gives an adapter to each linear layer of the backbone that is not frozen, and freezes all but a task's head."""
    backbone = model.get_submodule("backbone")
    linears = {
        name: module
        for name, module in backbone.named_modules(prefix="backbone")
        if isinstance(module, Linear) and module.weight.requires_grad
    }
    if not linears:
        raise UserError("--lora-rank needs linear layers to adapt, and this model's backbone has none to train")
    if rank > (most := max(linear.in_features for linear in linears.values())):
        raise UserError(f"--lora-rank can be at most {most} for this model, got {rank}")
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not name.startswith(("backbone.", "head.")))
    for names in family.grouped(linears).values():  # the parts of one stored layer share their down-projection
        inputs = linears[names[0]].in_features
        down = nn.Parameter(wy.empty(rank, inputs))
        nn.init.uniform_(down, -(inputs**-0.5), inputs**-0.5, generator)
        for linear in map(linears.__getitem__, names):
            linear.lora_down, linear.lora_scale = down, alpha / rank
            linear.lora_up = nn.Parameter(wy.zeros(linear.out_features, rank))


def settle_dtypes(model: nn.Module, narrow: bool) -> list[str]:
    """All becomes float32 but frozen matrices: those stay in 16 bits, and with `narrow` are rounded to bf16.

    Returns the names of those that were rounded.
    """
    rounded = []
    for name, tensor in model.state_dict(keep_vars=True).items():
        if not tensor.is_floating_point():
            continue
        if tensor.requires_grad or tensor.ndim != 2 or (tensor.dtype.itemsize > 2 and not narrow):
            tensor.data = tensor.detach().float()
        elif narrow and tensor.dtype is not wy.bfloat16:
            tensor.data = tensor.detach().bfloat16()
            rounded.append(name)
    return rounded


def adapted(model: nn.Module) -> Iterator[tuple[str, Any]]:
    modules = model.named_modules()
    return ((name, module) for name, module in modules if isinstance(module, Linear) and module.lora_down is not None)


def merge(model: nn.Module, state: dict[str, wy.Tensor]) -> None:
    """In the model's float32 `state`, puts the sum of each adapter and its weight in their place."""
    for name, linear in adapted(model):
        up, down = state.pop(f"{name}.lora_up"), state.pop(f"{name}.lora_down")
        state[f"{name}.weight"] = state[f"{name}.weight"] + (up * linear.lora_scale) @ down
