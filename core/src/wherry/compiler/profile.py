"""Where a cell's time goes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._tensor import Tensor
from .costs import flops
from .graph import FUSED, Apply
from .lowering import Executable, Step
from .text import spelling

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


def _name(node: Apply | None) -> str:
    if node is None:
        return "result"
    name = " ".join(map(spelling, node.arguments[0].body)) if node.callee is FUSED else spelling(node)
    name += f" {node.arguments[3]}" if node.name == "linear_activation" else ""
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _row(step: Step, seconds: float, total: float) -> Row:
    node = step.node
    source = f"{Path(node.location.file).name}:{node.location.line}" if node and node.location else ""
    work = flops(node) if node and step.kernel != "copy" else 0
    return Row(_name(node), step.kernel, seconds, seconds / total, work, step.size, source)


def measure(executable: Executable, tensors: Sequence[Tensor], seconds: float) -> Profile:
    runs, end = list[list[float]](), time.perf_counter() + seconds
    while len(runs) < 3 or time.perf_counter() < end:
        runs.append(executable.run.time_steps(tensors))
    medians = [statistics.median(times) for times in zip(*runs, strict=True)]
    return Profile(_row(step, own, sum(medians) or 1) for step, own in zip(executable.steps, medians, strict=True))
