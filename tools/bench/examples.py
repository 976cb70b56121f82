"""A training step of each program in examples/, under both libraries."""

import argparse

from tools import ported

from .harness import TUNED_MALLOC, best_time, isolated, machine, print_table, require_agreement


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", default=ported.NAMES)


def step_time(name: str, library: str) -> float:
    example = ported.load(name, library)
    return best_time(example.train(example.Model()).__next__, 1.0, 5)


def run(options: argparse.Namespace) -> None:
    rows = []
    for name in options.names:
        require_agreement(
            name,
            *(isolated(ported.first_losses, name=name, library=side, steps=4) for side in ("wherry", "torch")),
            1e-3,
        )
        ours = isolated(step_time, name=name, library="wherry")
        stock, tuned = (isolated(step_time, malloc, name=name, library="torch") for malloc in ({}, TUNED_MALLOC))
        rows.append(
            [name, f"{ours * 1e3:.1f}", *(f"{theirs * 1e3:.1f} ({theirs / ours:.2f}x)" for theirs in (stock, tuned))]
        )
    print(f"milliseconds a step (Wherry's speed-up), float32, {machine()}\n")
    print_table(["example", "Wherry", "PyTorch eager", "with the tuned allocator"], rows)
