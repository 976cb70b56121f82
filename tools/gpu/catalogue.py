"""Compiles every formula in each of its types, and every hand-written kernel, for each supported architecture."""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from wherry._dtypes import DTYPES
from wherry._formulas import cpp
from wherry._formulas.language import FORMULAS
from wherry.cuda._compiler import compile_kernels, headers
from wherry.cuda._kernels.rows import stages_source
from wherry.cuda._program import type_name

ARCHITECTURES = ("sm_80", "sm_90")
FORMULAS_AT_ONCE = 40

# By header. T stands for each type of activations; the widest of a kernel's other options are taken.
KERNELS = {
    "attention": [
        *("attention<T, 64, 64>", "attention_for_queries<T, 64, 32>", "attention_for_keys<T, 64, 32>"),
        *("attention<Brain, 256, 16>", "attention_for_queries<Brain, 128, 32>", "attention_for_keys<Brain, 128, 32>"),
    ],
    "batch_norm": [
        *("batch_sums<T>", "batch_statistics<T>", "batch_apply<T, true>", "batch_gradient_totals<T>"),
        *(
            f"batch_gradient{part}<T, Gate::{gate}>"
            for part in ("_sums", "")
            for gate in ("kNone", "kResult", "kInput")
        ),
        "track_statistics<float>",
    ],
    "elementwise": [
        *("elementwise<Identity, float, 8, 2, T*, float*>", "elementwise<Identity, double, 1, 17, Any, Constant>"),
        *("counting<int64_t>", "triangle<uint32_t>"),
    ],
    "indexing": [
        *("take<uint16_t, 8>", "take<Pack<uint64_t, 2>, 1>", "add_at<T, float>", "add_at<Truth, int32_t>"),
        *(f"move_elements<Move::{move}, double, 5, 2>" for move in ("kGather", "kScatter", "kAdd")),
    ],
    "norm": [
        "norm<1, T, float, float, float, float>",
        "norm_backward<2, float, float, T, float>",
        "norm_totals<float>",
    ],
    "optimizer": [
        "convert_all<float, T>",
        "sum_squares<T>",
        "root_of_sum<float>",
        "begin_adam<float>",
        "adam<T, T, T, T>",
    ],
    "pooling": [f"{name}<T, float, 4>" for name in ("max_pool", "max_pool_backward", "resample")],
    "random": [
        "draw_key<uint64_t>",
        *(f"draw<{kind}>" for kind in ("Uniform", "Integers", "Normal<float>", "Normal<double>")),
        "dropout<T>",
    ],
    "reduce": ["extreme<float>", "scan<float, double>", "scan<int64_t, uint64_t>"],
    "rotary": ["rotary<T>"],
    "softmax": ["softmax<T>", "softmax_backward<T, T>", "cross_entropy<T>", "cross_entropy_backward<T>"],
}


def _hand_written() -> Iterator[tuple[str, list[str]]]:
    for header, kernels in KERNELS.items():
        typed = (re.sub(r"\bT\b", type, kernel) for kernel in kernels for type in ("float", "Brain", "Half"))
        yield f'#include "{header}.cuh"\n', list(dict.fromkeys(typed))


def _generated() -> Iterator[tuple[str, list[str]]]:
    variants = [(formula, type) for formula in FORMULAS.values() for type in formula.kind.types]
    for start in range(0, len(variants), FORMULAS_AT_ONCE):
        text, kernels = '#include "elementwise.cuh"\n#include "reduce.cuh"\n', []
        for formula, type in variants[start : start + FORMULAS_AT_ONCE]:
            name, element = f"{formula.name}_{type}", type_name(DTYPES[type])
            text += cpp.cuda_functor(formula, type, name)
            kernels.append(f"elementwise<{name}, {element}, 1, 2{f', {element}*' * (1 + len(formula.parameters))}>")
            if formula.folds:
                kernels += (f"reduce_{way}<{name}, {element}, 4, {element}*, Any>" for way in ("rows", "columns"))
        yield text, kernels
    for type in ("float32", "float64"):
        stages = stages_source([("maximum", FORMULAS["abs"]), ("add", FORMULAS["mul"])], FORMULAS["lerp"], DTYPES[type])
        yield f'#include "rows.cuh"\n{stages}', [f"by_rows<Stages, {type_name(DTYPES[type])}, 5, Brain*, Any>"]


def compile_all() -> int:
    programs = [*_hand_written(), *_generated()]
    declared = re.findall(
        r"__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", b"".join(headers().values()).decode()
    )
    if missing := set(declared) - {kernel.partition("<")[0] for _, kernels in programs for kernel in kernels}:
        raise SystemExit(f"add these kernels to {__file__}: {', '.join(sorted(missing))}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [
            pool.submit(
                compile_kernels, f"{text}using namespace wherry;\n", [f"wherry::{k}" for k in kernels], architecture
            )
            for text, kernels in programs
            for architecture in ARCHITECTURES
        ]
        return sum(len(job.result()[1]) for job in jobs)


if __name__ == "__main__":
    print(f"{compile_all()} kernels compiled")
