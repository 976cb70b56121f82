"""Compiled regions that reduce along their rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._dtypes import dtype as DType
from ..._formulas import cpp
from ..._formulas.language import FORMULAS, Formula
from .._program import Program, lowers, power_of_two, type_name
from .elementwise import Nest, access

_NEUTRAL = {"add": "0", "mul": "1", "maximum": "-infinity<{}>()", "minimum": "infinity<{}>()"}


def stages_source(folds: Sequence[tuple[str, Formula]], last: Formula, compute: DType) -> str:
    """Defines the struct `Stages`. Each formula takes the operands, and then the totals of the folds before it."""
    definitions, body, totals = "", "", ""

    def defined(formula: Formula, name: str) -> str:
        nonlocal definitions
        definitions += cpp.cuda_functor(formula, compute.name, name)
        return f"{name}{{{{fault}}}}"

    def stage(formula: Formula, name: str) -> str:
        return f"[&](auto... x) {{ return {defined(formula, name)}(x...{totals}); }}"

    for number, (fold, formula) in enumerate(folds):
        neutral, combine = _NEUTRAL[fold].format(type_name(compute)), defined(FORMULAS[fold], f"Fold{number}")
        body += f"  const auto total{number} = fold({neutral}, {combine}, {stage(formula, f'Term{number}')});\n"
        totals += f", total{number}"
    body += f"  store({stage(last, 'Last')});\n"
    call = f"template <class Fold, class Store>\nvoid operator()(Fold fold, Store store) const {{\n{body}}}"
    return f"{definitions}namespace wherry {{\nstruct Stages : primitive {{\n{call}}};\n}}\n"


@lowers("by_rows")
def _(program: Program, settings: Sequence[Any]) -> None:
    folds, last, compute, sizes, strides = settings
    nest, width, (*inputs, output) = Nest(sizes, strides), sizes[-1], program.operands
    types, buffers = zip(*(access(buffer, True) for buffer in (output, *inputs)), strict=True)
    program.launch(
        "rows",
        f"by_rows<Stages, {type_name(compute)}, {nest.rank}, {', '.join(types)}>",
        math.prod(sizes[:-1]),
        power_of_two(width // 8, 512, 32),
        *(program.gpu.faults, width, width if strides[-1][-1] else 1, nest.padded([*sizes[:-1], 1], 1)),
        *zip(buffers, map(nest.padded, (strides[-1], *strides[:-1])), strict=True),
        prelude=stages_source(folds, last, compute),
    )
