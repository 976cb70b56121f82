"""A model's adapters and trained head, as PEFT stores them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import wherry as wy
from wherry import nn
from wherry.files import json_bytes

from .adaptation import adapted
from .family import Family
from .pretrained import write_model


def write_adapter(
    folder: Path, model: nn.Module, family: Family, base: str, task_type: str | None, rename: Callable[[str], str]
) -> None:
    """`rename` turns a stored name into that in the model which the adapter is for."""
    linears, weights = dict(adapted(model)), {}
    family = replace(family, names={**family.names, **family.renamed})  # PEFT goes by the modules' names
    targets = {rename(stored): names for stored, names in family.grouped(linears).items()}
    for target, names in targets.items():
        weights[f"{target}.lora_A.weight"] = linears[names[0]].lora_down
        weights[f"{target}.lora_B.weight"] = wy.cat([linears[name].lora_up for name in names])
    head = family.export({name: x for name, x in model.named_parameters() if x.requires_grad and ".lora_" not in name})
    first = next(iter(linears.values()))
    alpha = first.lora_scale * len(first.lora_down)
    config = {
        "peft_type": "LORA",
        "task_type": task_type,
        "base_model_name_or_path": base,
        "r": len(first.lora_down),
        "lora_alpha": round(alpha) if abs(alpha - round(alpha)) < 1e-9 else alpha,
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": family.transposed,
        "target_modules": list(targets),
        # The whole of a module that holds several layers, such as RoBERTa's classifier.
        "modules_to_save": list(
            dict.fromkeys("classifier" if name.startswith("classifier.") else name.rpartition(".")[0] for name in head)
        )
        or None,
        "inference_mode": True,
    }
    weights = {f"base_model.model.{name}": tensor.detach() for name, tensor in (weights | head).items()}
    write_model(folder, "adapter_model.safetensors", weights, {"adapter_config.json": json_bytes(config)})
