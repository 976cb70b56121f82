"""Causal attention in bf16 on a GPU, forward and backward, beside the kernel that PyTorch chooses."""

import argparse
from typing import Any

import numpy as np

from .harness import best_time, isolated, machine, print_table, require_agreement

SHAPES = [(64, 12, 128, 64), (16, 12, 512, 64), (4, 12, 2048, 64), (2, 16, 4096, 128)]  # rows, heads, length, size


def measure(library: str) -> list[dict[str, Any]]:
    module, results = __import__(library), []
    for rows, heads, length, size in SHAPES:
        values = np.random.default_rng(0).standard_normal((4, rows, length, heads, size), np.float32)
        *inputs, grad = (x.transpose(1, 2) for x in module.tensor(values, device="cuda").bfloat16())
        inputs = [x.detach().requires_grad_() for x in inputs]

        def call(inputs: Any = inputs, grad: Any = grad) -> Any:
            output = module.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
            return module.autograd.grad(output, inputs, grad)

        sample = [gradient[-1, -1, :8].float().tolist() for gradient in call()]
        results.append({"sample": sample, "seconds": best_time(call, wait=module.cuda.synchronize)})
    return results


def run(options: argparse.Namespace) -> None:
    table = []
    for shape, own, other in zip(
        SHAPES, *(isolated(measure, library=name) for name in ("wherry", "torch")), strict=True
    ):
        require_agreement(str(shape), own["sample"], other["sample"], 3e-2)
        times = own["seconds"] * 1e3, other["seconds"] * 1e3
        table.append([*shape, *(f"{time:.2f}" for time in times), f"{times[1] / times[0]:.2f}x"])
    print(f"milliseconds, {machine('cuda')}\n")
    print_table(["rows", "heads", "length", "size", "Wherry", "PyTorch", "speed-up"], table)
