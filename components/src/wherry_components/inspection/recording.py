"""One run of a module, op by op."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import wherry as wy
from wherry import nn
from wherry._nested import tensors_in
from wherry.compiler import tracing
from wherry.compiler.costs import product_flops
from wherry.nn.integers import IntegerLayer

from ..comparison import size_of

_RUNS = 5
_BINS = 32
_MOST_VALUES = 1 << 18  # that a histogram looks at


@dataclass(eq=False)
class Step:
    """An op that is more than a view."""

    name: str
    module: str  # the innermost that was running
    sources: list[Step]
    seconds: float
    flops: int
    bytes: int  # read and written
    written: int


@dataclass
class Histogram:
    counts: list[int]
    low: float
    high: float
    not_finite: int

    @classmethod
    def of(cls, tensor: wy.Tensor) -> Histogram:
        values = tensor.detach().cpu().float().numpy().ravel()
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        sample = finite if finite.size <= _MOST_VALUES else np.random.default_rng(0).choice(finite, _MOST_VALUES)
        return cls(
            np.histogram(sample.astype(float), _BINS, (low, high))[0].tolist(), low, high, values.size - finite.size
        )


@dataclass
class Layer:
    name: str
    kind: str
    parameters: int
    bytes: int
    steps: list[Step] = field(default_factory=list)  # with those of the modules that it calls
    shape: tuple[int, ...] | None = None
    weights: Histogram | None = None
    activations: Histogram | None = None

    def total(self, figure: str) -> Any:
        return sum(getattr(step, figure) for step in self.steps)


def _address(tensor: wy.Tensor) -> int:
    return tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()


def _size(tensor: wy.Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def _run(model: nn.Module, call: Callable[[], Any], layers: dict[str, Layer]) -> list[Step]:
    running, steps, makers = [""], list[Step](), dict[int, Step]()

    def note(op: Any, arguments: tuple[Any, ...]) -> Any:
        start = time.perf_counter()
        result = op.apply(arguments)
        seconds, name = time.perf_counter() - start, op.__name__
        inputs, outputs = list(tensors_in(arguments)), list(tensors_in(result))
        if name.endswith("_") or set(map(_address, outputs)) - set(map(_address, inputs)):
            flops = product_flops(name, [x.shape for x in inputs], outputs[0].numel() if outputs else 0)
            written = sum(map(_size, outputs))
            read = written if name == "take" else sum(map(_size, inputs))
            sources = [makers[address] for address in map(_address, inputs) if address in makers]
            steps.append(Step(name, running[-1], sources, seconds, flops, read + written, written))
            makers.update(dict.fromkeys(map(_address, outputs), steps[-1]))
        return result

    def hooks(layer: Layer) -> tuple[Callable[..., None], Callable[..., None]]:
        def leave(module: nn.Module, inputs: Any, output: Any) -> None:
            running.pop()
            first = next(tensors_in(output), None)
            if first is not None and layer.shape is None:
                with tracing(None):
                    layer.shape, layer.activations = tuple(first.shape), Histogram.of(first)

        return lambda module, inputs: running.append(layer.name), leave

    with ExitStack() as stack:
        for name, module in model.named_modules():
            enter, leave = hooks(layers[name])
            stack.enter_context(module.register_forward_pre_hook(enter))
            stack.enter_context(module.register_forward_hook(leave))
        with wy.no_grad(), tracing(note):
            call()
    return steps


def lineage(name: str) -> list[str]:
    """The names of the modules that hold this one, from the whole model down to itself."""
    parts = name.split(".") if name else []
    return [".".join(parts[:depth]) for depth in range(len(parts) + 1)]


def record(model: nn.Module, call: Callable[[], Any]) -> dict[str, Layer]:
    """Each module by name, the whole model's being empty, with its ops in the fastest of some runs."""
    layers = {}
    for name, module in model.named_modules():
        own = [module.weight] if isinstance(module, IntegerLayer) else list(module.parameters(recurse=False))
        layers[name] = Layer(name, type(module).__name__.lstrip("_"), *size_of(module))
        layers[name].weights = Histogram.of(max(own, key=_size)) if own else None
    runs = (_run(model, call, layers) for _ in range(_RUNS))
    for step in min(runs, key=lambda steps: sum(step.seconds for step in steps)):
        for name in lineage(step.module):
            layers[name].steps.append(step)
    return layers
