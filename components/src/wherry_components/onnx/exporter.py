"""Any module as an ONNX file."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import wherry as wy
from wherry import nn
from wherry.compiler.trees import flatten
from wherry.errors import UserError

from ..surgery import evaluating
from .writing import files
from .writing.traces import REJECTIONS, Axes, Sizes, Trace, output_names, trace_at_several_sizes, trial_sizes
from .writing.translation import Translation


def _usual_axes(inputs: Mapping[str, wy.Tensor]) -> Axes:
    """The batch comes first, and in token ids and their masks the length comes second."""
    batch = next((len(x) for x in inputs.values() if x.ndim), None)
    rows = {name: x for name, x in inputs.items() if x.ndim and len(x) == batch}
    lengths = {name: x.shape[1] for name, x in rows.items() if x.ndim == 2 and not x.is_floating_point()}
    length = next(iter(lengths.values()), None)
    return {
        name: {0: "batch"} | ({1: "length"} if name in lengths and lengths[name] == length else {}) for name in rows
    }


def _sizes(inputs: Mapping[str, wy.Tensor], axes: Axes) -> Sizes:
    sizes: Sizes = {}
    for name, own in axes.items():
        if name not in inputs or not all(dim in range(inputs[name].ndim) for dim in own):
            known = ", ".join(f"{name} of {tuple(x.shape)}" for name, x in inputs.items())
            raise UserError(f"dynamic_axes names the axes {list(own)} of {name}, but the inputs are {known}")
        for dim, axis in own.items():
            if sizes.setdefault(axis, size := inputs[name].shape[dim]) != size or not size:
                raise UserError(f"the axis {axis} needs one size above 0 in all inputs, got {sizes[axis]} and {size}")
    return sizes


def _cases(
    function: Callable[..., Any], inputs: Mapping[str, wy.Tensor], axes: Axes, traces: Sequence[Trace]
) -> Iterator[files.Case]:
    """The example, and its elements cut or repeated to sizes that were not traced. The model may reject some."""

    def case(sizes: Sizes) -> files.Case:
        given = dict(inputs)
        for name, own in axes.items():
            for dim, axis in own.items():
                given[name] = given[name].index_select(dim, wy.arange(sizes[axis]) % given[name].shape[dim])
        return files.Case(given, flatten(function(*(x.clone() for x in given.values())))[0])

    def accepted(candidates: Iterable[Sizes]) -> Iterator[files.Case]:
        for sizes in candidates:
            try:
                found = case(sizes)
            except REJECTIONS:
                continue
            if len(found.outputs) == len(traces[0].graph.results):  # `chunk` gives a size of 1 fewer parts
                yield found

    yield case(usual := _sizes(inputs, axes))
    fresh = (sizes for sizes in trial_sizes(usual) if all(sizes != trace.sizes for trace in traces))
    yield from itertools.islice(accepted(fresh), 3)
    yield from accepted(usual | {axis: other} for axis, size in usual.items() for other in {1, size - 1} - {0, size})


def write_function(
    function: Callable[..., Any],
    inputs: Mapping[str, wy.Tensor],
    axes: Axes,
    path: Path,
    *,
    names: Sequence[str] | None = None,
    key_mask: str | None = None,
    cases: Iterable[files.Case] | None = None,
) -> dict[str, Any]:
    """`key_mask` names the input that says which tokens of the packed rows, all of one length, are no padding."""
    with wy.no_grad():
        traces = trace_at_several_sizes(function, inputs, axes, _sizes(inputs, axes))
        translation = Translation(traces, key_mask)
        names = names or output_names(traces[0].structure)
        if len(names) != len(translation.outputs) or len({*names, *inputs}) < len(names) + len(inputs):
            count = len(translation.outputs)
            raise UserError(f"the {count} outputs need a name each, unlike any input's, got {', '.join(names)}")
        return files.write(*translation.finish(names), path, cases or _cases(function, inputs, axes, traces))


def write_module(
    module: nn.Module, inputs: Any, path: Path, axes: Axes | None, names: Sequence[str] | None
) -> dict[str, Any]:
    """It is exported in evaluation mode, and left as it was."""
    inputs = inputs if isinstance(inputs, Mapping | tuple | list) else [inputs]
    function: Any = module
    if isinstance(inputs, Mapping):
        function = _ByName(module, list(inputs))
    else:
        parameters = inspect.signature(module.forward).parameters.values()
        own = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
        inputs = {own[place] if place < len(own) else f"input_{place}": x for place, x in enumerate(inputs)}
    for name, given in inputs.items():
        if not isinstance(given, wy.Tensor):
            raise UserError(f"the example inputs must be tensors, got {type(given).__name__} for {name}")
    if any(x.is_cuda for x in (*inputs.values(), *module.parameters(), *module.buffers())):
        raise UserError("a module is exported from the CPU; call .cpu() on it and on its inputs")
    with evaluating(module):
        return write_function(function, inputs, _usual_axes(inputs) if axes is None else axes, path, names=names)


class _ByName(nn.Module):
    def __init__(self, model: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: wy.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))
