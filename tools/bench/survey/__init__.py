"""Many features and shapes, each beside its fastest peer and its floor, with the worst gap first."""

import argparse
import os
import re

from ..harness import machine, print_table
from . import commands, generation, inference, training
from .cases import Result

PARTS = {"inference": inference, "training": training, "generation": generation, "commands": commands}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--data", required=True, help="the folder of data sets; see docs/performance.md")
    parser.add_argument("--only", default="", type=re.compile, help="a pattern that the cases' names must hold")
    parser.add_argument("--threads", type=int, help="for every side")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="of training and commands")
    parser.add_argument("--avx2", action="store_true", help="keep every side to AVX2")
    parser.add_argument("--keep", help="a folder in which converted models stay from run to run")


def _row(result: Result) -> list[str]:
    (peer, theirs), ours = result.fastest_peer(), result.sides["Wherry"]
    floor = f"{result.floor * 1e3:,.1f}" if result.floor else ""
    times = [f"{side['seconds'] * 1e3:,.1f}" for side in (ours, theirs)]
    memories = [f"{side['megabytes']:,.0f}" for side in (ours, theirs)]
    return [result.name, floor, times[0], peer, times[1], f"{result.speed_up():.2f}x", *memories]


def run(options: argparse.Namespace) -> None:
    if options.threads:
        os.environ |= dict.fromkeys(["WHERRY_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"], str(options.threads))
    if options.avx2:  # ONNX Runtime and llama.cpp have no such setting
        os.environ |= {"WHERRY_ISA": "avx2", "ATEN_CPU_CAPABILITY": "avx2"}
        os.environ |= dict.fromkeys(["ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS"], "AVX2")
    results = sorted(PARTS[options.part].results(options), key=Result.speed_up)
    print(f"{machine()}\n")
    header = ["case", "floor, ms", "Wherry, ms", "fastest peer", "its ms", "Wherry is", "peak MB", "the peer's"]
    print_table(header, list(map(_row, results)))
