"""The least time that this processor could take for an op."""

from __future__ import annotations

import timeit
from dataclasses import dataclass

import wherry as wy

from .recording import Step


@dataclass
class Roofline:
    flops: float  # a second, in a large float32 product
    bytes: float  # a second, in a copy that stays in the cache

    @classmethod
    def measure(cls) -> Roofline:
        square, source, target = wy.ones(1024, 1024), wy.ones(1 << 18), wy.empty(1 << 18)
        product = min(timeit.repeat(lambda: square @ square, number=1, repeat=8))
        copy = min(timeit.repeat(lambda: target.copy_(source), number=1, repeat=50))
        return cls(2 * 1024**3 / product, 2 * source.nbytes / copy)

    def raised_by(self, steps: list[Step]) -> Roofline:
        """A product that beat the measurement shows that the machine was busy during it."""
        return Roofline(max([self.flops, *(step.flops / step.seconds for step in steps if step.flops)]), self.bytes)

    def floor(self, steps: list[Step]) -> float:
        return sum(max(step.flops / self.flops, step.bytes / self.bytes) for step in steps)
