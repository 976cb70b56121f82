"""Where a cell's time goes."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._tensor import Tensor
from .graph import FUSED, Apply
from .lowering import Executable, Step
from .text import spelling

_PRODUCTS = ("matmul", "linear", "linear_activation", "add_product_")
_LONGEST_NAME = 60


class Row(NamedTuple):
    name: str
    kernel: str
    seconds: float
    share: float
    flops: int  # 0 where they are not counted
    bytes: int  # of its operands
    source: str

    @property
    def gflops(self) -> float:
        """A second."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


class Profile(list[Row]):
    """A row for each step. It prints as a table."""

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self)

    def __repr__(self) -> str:
        table = [("step", "kernel", "source", "time (µs)", "share", "GFLOP/s", "bytes")]
        for row in self:
            figures = f"{row.seconds * 1e6:,.2f}", f"{row.share:.1%}", f"{row.gflops:.1f}" * bool(row.flops)
            table.append((row.name, row.kernel, row.source, *figures, f"{row.bytes:,}"))
        table.append(("total", "", "", f"{self.seconds * 1e6:,.2f}", "", "", ""))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        sides = [str.ljust] * 3 + [str.rjust] * 4
        return "\n".join(
            "  ".join(map(lambda side, *cell: side(*cell), sides, line, widths)).rstrip() for line in table
        )


def product_flops(name: str, operands: Sequence[Sequence[int]], results: int) -> int:
    """Two for each multiplication, from the operands' shapes and the result's elements. 0 if the op is no product."""
    if name in _PRODUCTS:
        return 2 * results * operands[0][-1]
    return 2 * results * math.prod(operands[1][1:]) if name == "convolve" else 0


def _flops(node: Apply) -> int:
    """An elementwise op or a reduction counts one for each element."""
    if node.callee is FUSED:
        return sum(map(_flops, node.arguments[0].body))
    result = node.type[0] if isinstance(node.type, tuple) and node.type else node.type
    if node.name in (*_PRODUCTS, "convolve"):
        return product_flops(node.name, [operand.type.shape for operand in node.operands], result.numel)
    kernel = getattr(node.plan, "name", None)
    return result.numel if kernel == "elementwise" else node.operands[0].type.numel if kernel == "reduce" else 0


def _name(node: Apply | None) -> str:
    if node is None:
        return "result"
    name = " ".join(map(spelling, node.arguments[0].body)) if node.callee is FUSED else spelling(node)
    name += f" {node.arguments[3]}" if node.name == "linear_activation" else ""
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _row(step: Step, seconds: float, total: float) -> Row:
    node, operands = step.node, set(filter(None, step.operands))
    size = sum(min(x.layout.numel, x.layout.span) * x.layout.dtype.itemsize for x in operands)
    source = f"{Path(node.location.file).name}:{node.location.line}" if node and node.location else ""
    flops = _flops(node) if node and step.kernel != "copy" else 0
    return Row(_name(node), step.kernel, seconds, seconds / total, flops, size, source)


def measure(executable: Executable, tensors: Sequence[Tensor], seconds: float) -> Profile:
    runs, end = list[list[float]](), time.perf_counter() + seconds
    while len(runs) < 3 or time.perf_counter() < end:
        runs.append(executable.run.time_steps(tensors))
    medians = [statistics.median(times) for times in zip(*runs, strict=True)]
    return Profile(_row(step, own, sum(medians) or 1) for step, own in zip(executable.steps, medians, strict=True))
