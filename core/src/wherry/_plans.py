"""What a rule can return: a kernel, a view, or a call into NumPy."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native, cpu
from ._dtypes import compute_dtype, dtype, from_numpy_dtype, int64
from ._native import Layout, TensorBase
from ._shapes import lies_as

if TYPE_CHECKING:
    from ._native import Plan
else:
    Plan = object


def kernel(
    name: str,
    outputs: Sequence[Layout | int | None],
    settings: Sequence[int] = (),
    *,
    inputs: Sequence[Plan | None] = (),
    preparation: tuple[int, Plan] | None = None,
    pointwise: bool = False,
) -> Plan:
    """A call of a hand-written kernel.

    An output is a layout to allocate, the number of an input that is written in place, or None. `inputs` gives, in
    order, the copy that each input goes through first, if any. `preparation` makes a form of one input that is kept
    on its storage for as long as nothing writes to it. An input that shares memory with one that is written is copied
    first, unless the kernel is `pointwise` and the two lie exactly alike.
    """
    staging = [(index, plan) for index, plan in enumerate(inputs) if plan is not None]
    return _native.kernel_plan(cpu._address(name), outputs, settings, staging, preparation, pointwise)


def view(layout: Layout, shift: int = 0, *, after: Plan | None = None) -> Plan:
    """The first input's memory, or that of a copy of it, under another layout."""
    return _native.view_plan(layout, shift, [(0, after)] if after else [])


def copying(source: Layout, target: Layout) -> Plan:
    return kernel("copy", [target], _native.loop_nest([source, target]))


def staged(input: Layout | None, type: dtype | None = None) -> Plan | None:
    """The copy that makes an input contiguous and of this dtype, if it needs one."""
    if input is None or (input.contiguous and type in (None, input.dtype)):
        return None
    return copying(input, Layout(input.shape, type or input.dtype))


def staged_as(input: Layout | None, wanted: Layout) -> Plan | None:
    """The copy that gives an input this layout, if it needs one."""
    return None if input is None or (input.dtype is wanted.dtype and lies_as(input, wanted)) else copying(input, wanted)


def widened(type: dtype) -> dtype:
    """The one of float32, float64 and int64 that holds a dtype, for the kernels that have only those."""
    if type.is_complex:
        raise RuntimeError("this op is not offered for complex tensors")
    return compute_dtype(type) if type.is_floating_point else int64


def composed(function: Callable[..., Any], *outputs: Layout) -> Plan:
    """A function of tensors, run with every key off: for an op that has a derivative but no kernel of its own."""
    return _native.library_plan(function, outputs)


def loop(formula: str, type: dtype, kind: str = "loop") -> int:
    """A formula's inner loop, as a setting."""
    if type.is_complex:
        raise RuntimeError(f"{formula}: is not offered for complex tensors here")
    return cpu._address(f"{kind}_{formula}_{type.name}")


def real(value: float) -> int:
    """A float as a setting."""
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


def library(function: Callable[..., Any], *outputs: Layout) -> Plan:
    """A call of `function` with NumPy arrays on the tensors' memory. Leave out `outputs` if the data decide them."""

    quietly = np.errstate(all="ignore")(function)

    def run(*arguments: Any) -> Any:
        results = quietly(*map(_as_arrays, arguments))
        if isinstance(results, tuple):
            return tuple(map(_as_tensor, results, outputs or [None] * len(results)))
        return _as_tensor(results, outputs[0] if outputs else None)

    return composed(run, *outputs)


def _as_arrays(argument: Any) -> Any:
    if isinstance(argument, TensorBase):
        return _native.to_numpy(argument, argument.dtype.numpy)  # type: ignore[arg-type]
    return tuple(map(_as_arrays, argument)) if isinstance(argument, list | tuple) else argument


def _as_tensor(result: Any, layout: Layout | None) -> Any:
    array = np.asarray(result, layout.dtype.numpy if layout else None, order="C")
    if not array.flags.owndata:  # it may be a view of an input
        array = array.copy()
    return _native.from_numpy(array.reshape(layout.shape) if layout else array, from_numpy_dtype(array.dtype).code)
