"""The matrix products of a training step, against the measured arithmetic peak and PyTorch.

The peak is a loop of independent multiply-adds on registers (native/cpu/peak.cpp), on every thread. A time includes
allocating the result and packing both factors.
"""

import argparse
import ctypes
from typing import Any

import numpy as np

from .harness import TUNED_MALLOC, best_time, isolated, machine, print_table, require_agreement

TOKENS = 525  # in a Banking77 batch of 32
WEIGHTS = [(384, 384), (1536, 384), (384, 1536), (768, 768), (3072, 768), (768, 3072)]  # of MiniLM and DistilBERT
ORIENTATIONS = {
    "forward": lambda x, weight, grad: x @ weight.T,
    "input gradient": lambda x, weight, grad: grad @ weight,
    "weight gradient": lambda x, weight, grad: grad.T @ x,
}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], action="append")
    parser.add_argument("--tokens", type=int, default=TOKENS)
    parser.add_argument("--alone", action="store_true", help="do not time PyTorch")


def peak_gflops(dtype: str) -> float:
    import wherry as wy

    spin = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_bool)(wy.cpu._address("arithmetic_peak"))
    return spin(dtype == "bfloat16") / best_time(lambda: spin(dtype == "bfloat16"), 0.5) / 1e9


def measure(library: str, dtype: str, tokens: int, timed: bool = True) -> list[dict[str, Any]]:
    module, results = __import__(library), []
    for outputs, inputs in WEIGHTS:
        random = np.random.default_rng(0)
        shapes = [(tokens, inputs), (outputs, inputs), (tokens, outputs)]
        operands = [
            module.tensor(random.standard_normal(shape, np.float32)).to(getattr(module, dtype)) for shape in shapes
        ]
        for product in ORIENTATIONS.values():
            seconds = best_time(lambda: product(*operands), 0.4, 10) if timed else np.inf  # noqa: B023
            sample = product(*operands)[::37, ::41].float().tolist()
            results.append({"gflops": 2 * tokens * inputs * outputs / seconds / 1e9, "sample": sample})
    return results


def run(options: argparse.Namespace) -> None:
    for dtype in options.dtype or ["float32", "bfloat16"]:
        case = {"dtype": dtype, "tokens": options.tokens}
        theirs = isolated(measure, TUNED_MALLOC, library="torch", timed=not options.alone, **case)
        for own, other in zip(isolated(measure, library="wherry", timed=False, **case), theirs, strict=True):
            require_agreement("a product", own["sample"], other["sample"], 1e-5 if dtype == "float32" else 1e-2)
        before, ours = peak_gflops(dtype), isolated(measure, library="wherry", **case)
        peak = max(before, peak_gflops(dtype))
        cells = [
            f"{own['gflops']:.0f} ({own['gflops'] / peak:.0%}; {other['gflops']:.0f})"
            for own, other in zip(ours, theirs, strict=True)
        ]
        print(
            f"{dtype}, {options.tokens} tokens, {machine()}: "
            f"GFLOP/s (share of the peak of {peak:.0f}; PyTorch's GFLOP/s)\n"
        )
        print_table(
            ["weight", *ORIENTATIONS],
            [["{} x {}".format(*shape), *cells[3 * i : 3 * i + 3]] for i, shape in enumerate(WEIGHTS)],
        )
