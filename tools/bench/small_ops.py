"""What an op costs when its arithmetic is nothing, beside PyTorch."""

import argparse
from typing import Any

import numpy as np

from .harness import best_time, isolated, machine, print_table, require_agreement

CHAIN = 100


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", help="on a GPU this is the cost of a launch")


def measure(library: str, device: str) -> dict[str, Any]:
    module, random = __import__(library), np.random.default_rng(0)
    a, x, weight, bias = (
        module.tensor(random.standard_normal(shape, np.float32), device=device)
        for shape in (16, (1, 256), (256, 64), 64)
    )
    leaf, near_one = a.clone().requires_grad_(), 1 + a / 1000

    def chain(link: Any) -> Any:
        leaf.grad, value = None, leaf
        for _ in range(CHAIN):
            value = link(value)
        value.sum().backward()
        return leaf.grad

    cases = {  # the call, and the ops in it
        "a + a, 16 floats": (lambda: a + a, 1),
        "the same, recorded": (lambda: leaf + leaf, 1),
        "forward and backward, an op in a chain of additions": (lambda: chain(lambda value: value + leaf), CHAIN),
        "the same, of products": (lambda: chain(lambda value: value * near_one), CHAIN),
        "the same, of tanh": (lambda: chain(module.tanh), CHAIN),
        "a * 2.0": (lambda: a * 2.0, 1),
        "a.sum()": (lambda: a.sum(), 1),
        "a[3]": (lambda: a[3], 1),
        "a.view(4, 4)": (lambda: a.view(4, 4), 1),
        "softmax(relu(x @ W + b)), 1x256 by 256x64": (lambda: (x @ weight + bias).relu().softmax(-1), 1),
    }
    return {name: {"result": call().tolist(), "seconds": best_time(call) / ops} for name, (call, ops) in cases.items()}


def run(options: argparse.Namespace) -> None:
    ours, theirs = (isolated(measure, library=library, device=options.device) for library in ("wherry", "torch"))
    rows = []
    for name, own in ours.items():
        require_agreement(name, own["result"], theirs[name]["result"], 1e-4)
        times = own["seconds"] * 1e6, theirs[name]["seconds"] * 1e6
        rows.append([name, *(f"{time:.2f}" for time in times), f"{times[0] / times[1]:.2f}"])
    print(f"microseconds, {machine(options.device)}\n")
    print_table(["case", "Wherry", "PyTorch", "ratio"], rows)
