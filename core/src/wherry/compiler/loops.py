"""Fits a region to the layouts of its operands: the settings of the kernel in native/cpu/fused.cpp."""

from __future__ import annotations

from .. import _native
from .._native import Layout
from .._plans import Kernel, copying
from .._shapes import memory_order, ordered
from .graph import Graph
from .machine import machine_code
from .regions import Region, Span

_WORK_PER_TASK = 1 << 18  # instructions times elements
_FEWEST, _MOST = 1 << 12, 1 << 15  # elements of a task
_SLAB = 64  # the fewest rows that a task adds up by column


def _without_last(layout: Layout) -> Layout:
    return Layout(layout.shape[:-1], layout.dtype, layout.strides[:-1])


def _nest_of(layouts: list[Layout], whole: Layout) -> tuple[list[int], list[list[int]]]:
    rank, *words = _native.loop_nest([*layouts, whole])
    sizes, *strides = (words[start : start + rank] for start in range(0, rank * (len(layouts) + 1), rank))
    return sizes, strides


def nest_by_row(layouts: list[Layout], whole: Layout) -> tuple[list[int], list[list[int]]]:
    """The sizes of loops of which the innermost is the last dimension of `whole`, and each layout's strides."""
    sizes, strides = _nest_of(list(map(_without_last, layouts)), _without_last(whole))
    along = [x.strides[-1] if x.ndim and x.shape[-1] > 1 else 0 for x in layouts]
    return [*sizes, whole.shape[-1]], [[*outer, last] for outer, last in zip(strides, along, strict=True)]


class Loop:
    def __init__(self, graph: Graph) -> None:
        self.region = region = Region(graph)
        self._by_row = region.span in (Span.ROWS, Span.COLUMNS)
        layouts = [*(layout for _, layout in region.inputs), *region.outputs]
        self.staging: list[Kernel | None] = [None] * len(region.inputs)
        # The generated code reads only rows that are contiguous, or that repeat one element.
        for index, stride in enumerate(self._nest(layouts)[2][: len(self.staging)]):
            if stride > 1:
                own, extra = layouts[index], region.whole.ndim - layouts[index].ndim
                layouts[index] = ordered(
                    own.shape, own.dtype, [d - extra for d in memory_order(region.whole) if d >= extra]
                )
                self.staging[index] = copying(own, layouts[index])
        sizes, strides, along = self._nest(layouts)
        varies = [bool(stride and layout.ndim) for stride, layout in zip(along, layouts, strict=True)]
        by_column = region.span is Span.COLUMNS
        varies[len(self.staging) :] = [by_column or self._fills(index) for index in range(len(region.outputs))]
        address, self.schedule = machine_code(region.program(varies))
        grain = 1 << (max(_FEWEST, min(_MOST, _WORK_PER_TASK // (self.schedule.cost + 1))).bit_length() - 1)
        slab = max(_SLAB, grain // sizes[-1]) if by_column else 0
        self.settings = [address, self.schedule.scratch, grain, self._by_row, slab, sizes[-1]]
        for layout, flag, fold in zip(layouts, varies, [0] * len(self.staging) + region.folds, strict=True):
            self.settings += [flag * layout.dtype.itemsize, fold]
        self.settings += [len(sizes) - 1, *sizes[:-1]]
        self.settings += [step * x.dtype.itemsize for x, steps in zip(layouts, strides, strict=True) for step in steps]

    def _nest(self, layouts: list[Layout]) -> tuple[list[int], list[list[int]], list[int]]:
        """The sizes of at least two loops, each layout's strides in all but the last, and those in the last."""
        whole = self.region.whole
        sizes, strides = nest_by_row(layouts, whole) if self._by_row else _nest_of(layouts, whole)
        outer = [own[:-1] or [0] for own in strides]
        return [1] * (len(sizes) == 1) + sizes, outer, [own[-1] for own in strides]

    def is_pointwise(self, output: int) -> bool:
        """Whether the output can take the place of an input that lies exactly as it does."""
        return self._fills(output) and self.schedule.reads_before_it_writes

    def _fills(self, output: int) -> bool:
        return self.region.outputs[output].shape == self.region.whole.shape and not self.region.folds[output]
