"""Fits a rule's kernel to a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _native
from .._native import Layout
from .._plans import Kernel, copying
from . import _kernels  # noqa: F401  (importing it declares the lowerings)
from ._devices import gpu
from ._program import LOWERINGS, Program


def lower_kernel(plan: Kernel, operands: Sequence[Layout | None], device: int) -> _native.Plan:
    inputs, staging = list(operands), []
    for index, copy in enumerate(plan.inputs):
        if copy and isinstance(result := copy.outputs[0], Layout):
            staging.append((index, lower_kernel(copy, [inputs[index]], device), False))
            inputs[index] = result.on(device)
    outputs = [output.on(device) if isinstance(output, Layout) else output for output in plan.outputs]
    program = Program(gpu(device - 1), inputs, outputs)
    LOWERINGS[plan.name](program, plan.settings)
    for index, dtype in program.kept.items():
        # As plain memory, so that a matrix and its transpose share one copy.
        whole = program.operands[index].layout
        source, target = (Layout((whole.span,), type).on(device) for type in (whole.dtype, dtype))
        staging.append((index, lower_kernel(copying(source, target), [source], device), True))
    return _native.kernel_plan(
        _native.GPU_KERNEL, outputs, program.settings(), staging, None, plan.pointwise, program.owners
    )
