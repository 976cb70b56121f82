"""Softmax and cross-entropy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._program import Program, lowers, power_of_two


def _by_rows(program: Program, kernel: str, settings: Sequence[Any], *arguments: Any) -> None:
    rows, width = settings[:2]
    program.launch("softmax", kernel, rows, power_of_two(width // 16, 512, 32), *arguments)


@lowers("softmax")
def _(program: Program, settings: Sequence[Any]) -> None:
    if program.operands[0].layout.numel:
        _by_rows(program, f"softmax<{program.operands[0].type}>", settings, *program.operands, *settings[1:])


@lowers("softmax_backward")
def _(program: Program, settings: Sequence[Any]) -> None:
    grad, forward, _ = program.operands
    if grad.layout.numel:
        _by_rows(program, f"softmax_backward<{grad.type}, {forward.type}>", settings, *program.operands, *settings[1:])


@lowers("cross_entropy")
def _(program: Program, settings: Sequence[Any]) -> None:
    logits, targets, *outputs = program.operands
    classes = program.gpu.faults, targets, *settings[1:]
    _by_rows(program, f"cross_entropy<{logits.type}>", settings, classes, logits, *outputs)


@lowers("cross_entropy_backward")
def _(program: Program, settings: Sequence[Any]) -> None:
    grad, logits, targets, *rest = program.operands
    classes = program.gpu.faults, targets, *settings[1:]
    kernel = f"cross_entropy_backward<{logits.type}>"
    _by_rows(program, kernel, settings, classes, grad, grad.layout.strides[0], logits, *rest)
