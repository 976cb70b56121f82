"""What the parts of the survey share."""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..gemm import peak_gflops
from ..harness import best_time, isolated, peak_megabytes

MODELS = {
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "DistilBERT": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "BERT": "dslim/bert-base-NER",
    "RoBERTa": "FacebookAI/roberta-base",
    "DistilGPT-2": "distilbert/distilgpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "ResNet-18": "timm/resnet18.a1_in1k",
    "ResNet-50": "microsoft/resnet-50",
    "ViT": "google/vit-base-patch16-224",
    "DINOv2": "facebook/dinov2-small",
}


@dataclass
class Result:
    name: str
    sides: dict[str, dict[str, Any]]  # each has "seconds" and "megabytes"
    floor: float = 0  # seconds

    def fastest_peer(self) -> tuple[str, dict[str, Any]]:
        return min(((x, side) for x, side in self.sides.items() if x != "Wherry"), key=lambda x: x[1]["seconds"])

    def speed_up(self) -> float:
        return self.fastest_peer()[1]["seconds"] / self.sides["Wherry"]["seconds"]


def measured(call: Callable[[], Any], seconds: float = 0.4) -> dict[str, float]:
    """The time of a call, and the process's peak memory from now on."""
    Path("/proc/self/clear_refs").write_text("5")
    return {"seconds": best_time(call, seconds, 3), "megabytes": peak_megabytes()}


def flops_of(call: Callable[[], Any]) -> int:
    """In the products of Wherry's ops, by the plain method. Attention is left out."""
    from wherry._nested import tensors_in
    from wherry.compiler import tracing
    from wherry.compiler.costs import product_flops

    counts = []

    def count(op: Any, arguments: Any) -> Any:
        results = list(tensors_in(result := op.apply(arguments)))
        shapes = [x.shape for x in tensors_in(arguments)]
        counts.append(product_flops(op.__name__, shapes, results[0].numel()) if results else 0)
        return result

    with tracing(count):
        call()
    return sum(counts)


@functools.cache
def peak_flops() -> float:
    return isolated(peak_gflops, dtype="float32") * 1e9


@contextmanager
def workshop(options: argparse.Namespace) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(options.keep or temporary)).mkdir(exist_ok=True)
        yield folder
