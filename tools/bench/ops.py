"""Single ops on square float32 matrices of three sizes, contiguous and not, beside PyTorch.

Where they are not contiguous, `a` and `mask` are transposed and `b` and `p` are every second column of a wider matrix.
"""

import argparse
import math
import re
import statistics
from typing import Any

import numpy as np

from .harness import TUNED_MALLOC, best_time, isolated, machine, print_table, require_agreement

SIDES = [4, 256, 4096]
EXPRESSIONS = """
    a + b; a * b; a / p; a - 2.5; a + b[0]; p ** b; a ** 2; a > b; mask & mask; a.maximum(b); a.clamp(-1, 1);
    a.lerp(b, 0.3); a.addcmul(b, p); a.atan2(b); a.where(mask, b); a.masked_fill(mask, 0); own.add_(b); own.fill_(1);
    a.sum(); a.sum(0); a.sum(1); a.mean(1); a.amax(1); a.max(1).values; a.argmax(0); a.var(1); a.norm();
    a.logsumexp(1); a.cumsum(1); a.cumsum(0); mask.any(1); a.softmax(1); a.log_softmax(1); a.softmax(0);
    F.layer_norm(a, (n,)); F.cross_entropy(a, rows); F.mse_loss(a, b); a @ b[0]; a.sort().values; a.topk(2).values;
    a.clone(); a.t().contiguous(); a.bfloat16(); a.long(); L.cat([a, b]); L.stack([a, b]); a.flip(1); a.roll(1, 0);
    a.triu(); a.repeat(2, 1); F.pad(a, (1, 1)); a[rows]; a.index_select(1, rows); a.gather(1, index);
    a.scatter_add(1, index, b); a[mask]; L.zeros(n, n, device=device)
"""
CASES = [
    *(f"a.{name}()" for name in "neg abs sign square floor round exp expm1 sin cos tan atan tanh erf sigmoid".split()),
    *(f"p.{name}()" for name in "log log2 log1p sqrt rsqrt reciprocal".split()),
    *(f"F.{name}(a)" for name in "relu gelu silu leaky_relu elu softplus".split()),
    *map(str.strip, EXPRESSIONS.split(";")),
]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument("--sides", type=int, nargs="+", default=SIDES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tuned", action="store_true", help="give PyTorch the tuned allocator")


def operands(library: Any, side: int, contiguous: bool, device: str) -> dict[str, Any]:
    random = np.random.default_rng(0)
    a, b, p = (random.random((side, side * width), np.float32) for width in (1, 2 - contiguous, 2 - contiguous))
    arrays = {"a": 3 * a - 1.5, "own": a, "mask": a < 0.5, "b": 4 * b - 2, "p": p + 0.5}
    arrays |= {"rows": random.permutation(side), "index": random.integers(side, size=(side, side))}
    names = {name: library.tensor(array, device=device) for name, array in arrays.items()}
    if not contiguous:
        names |= {name: names[name].t() for name in ("a", "own", "mask")} | {name: names[name][:, ::2] for name in "bp"}
    return names | {"L": library, "F": library.nn.functional, "n": side, "device": device}


def measure(library: str, cases: list[str], side: int, contiguous: bool, device: str) -> list[dict[str, Any]]:
    names, results = operands(__import__(library), side, contiguous, device), []
    wait = None if device == "cpu" else names["L"].cuda.synchronize
    for case in cases:
        call = eval(f"lambda: {case}", names)
        names["own"].copy_(names["a"])
        result = call()
        sample = result[(slice(None, None, 1 + side // 5),) * result.ndim].reshape(-1)[:200].double().tolist()
        del result
        results.append({"sample": sample, "seconds": best_time(call, 0.03, 5 if side < 1000 else 2, wait)})
    return results


def run(options: argparse.Namespace) -> None:
    cases, columns = [case for case in CASES if re.search(options.only, case)], {}
    for side in options.sides:
        for contiguous in (True, False):
            setting = {"cases": cases, "side": side, "contiguous": contiguous, "device": options.device}
            sides = {"wherry": {}, "torch": TUNED_MALLOC if options.tuned else {}}
            # A timing is short, so the sides take turns and each keeps its best.
            runs = [
                isolated(measure, sides[name], library=name, **setting) for name in [*sides] * (3 if side < 1000 else 1)
            ]
            ratios = []
            for case, *results in zip(cases, *runs, strict=True):
                tolerance = 2e-3 if "norm()" in case else 1e-4  # PyTorch's own norm drifts over millions of elements
                require_agreement(case, results[0]["sample"], results[1]["sample"], tolerance)
                ours, theirs = (min(result["seconds"] for result in results[turn::2]) for turn in range(2))
                ratios.append(theirs / ours)
            columns[f"{side * side:,}{'' if contiguous else ' strided'}"] = ratios
    rows = [[f"`{case}`", *(f"{ratios[index]:.2f}" for ratios in columns.values())] for index, case in enumerate(cases)]
    rows.append(["geometric mean", *(f"{statistics.geometric_mean(ratios):.2f}" for ratios in columns.values())])
    everything = [ratio for ratios in columns.values() for ratio in ratios]
    print(f"Wherry's speed-up over PyTorch by elements, {machine(options.device)}\n")
    print_table(["op", *columns], rows)
    print(
        f"{len(cases)} ops: geometric mean {math.exp(np.log(everything).mean()):.2f}x, lowest {min(everything):.2f}x, "
        f"{sum(ratio < 0.8 for ratio in everything)} of {len(everything)} under 0.8x"
    )
