"""What a rule can return: a kernel, a view, or a call into an array library. Plans say nothing of addresses until
`lower` fits one to the device of its operands."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _native, cpu
from ._dtypes import compute_dtype, device_of, dtype, from_numpy_dtype, int64
from ._native import Layout, TensorBase
from ._shapes import lies_as


class Loop(NamedTuple):
    """A formula's inner loop, as a setting. On the CPU it stands for the loop's address."""

    formula: str
    type: dtype
    kind: str

    def __index__(self) -> int:
        return cpu._address(f"{self.kind}_{self.formula}_{self.type.name}")


class Kernel(NamedTuple):
    name: str
    outputs: Sequence[Layout | int | None]
    settings: Sequence[Any]
    inputs: Sequence[Kernel | None]
    preparation: tuple[int, Kernel] | None
    pointwise: bool


class View(NamedTuple):
    layout: Layout
    shift: int
    after: Kernel | None


class Library(NamedTuple):
    function: Callable[..., Any]
    outputs: Sequence[Layout]
    across: bool = False  # its operands and outputs may be on different devices
    on_arrays: bool = False  # if not, it is made of ops, and a trace can look inside


Plan = Kernel | View | Library


def lower(name: str, plan: Plan, operands: Sequence[Layout | None]) -> _native.Plan:
    """The plan that C++ runs. `operands` are the op's tensors and numbers, with lists flattened."""
    if isinstance(plan, Library):
        if not plan.across and (device := _common_device(name, operands)):
            return _native.library_plan(plan.function, [output.on(device) for output in plan.outputs])
        return _native.library_plan(plan.function, plan.outputs)
    if isinstance(plan, View):
        assert operands[0]
        staging = [(0, lower(name, plan.after, operands[:1]), False)] if plan.after else []
        return _native.view_plan(plan.layout.on(operands[0].device), plan.shift, staging)
    if device := _common_device(name, operands, plan.outputs):
        from .cuda._lowering import lower_kernel

        return lower_kernel(plan, operands, device)
    return _on_the_cpu(plan)


def _on_the_cpu(plan: Kernel) -> _native.Plan:
    staging = [(index, _on_the_cpu(copy), False) for index, copy in enumerate(plan.inputs) if copy]
    preparation = plan.preparation and (plan.preparation[0], _on_the_cpu(plan.preparation[1]), True)
    address = cpu._address(plan.name)
    return _native.kernel_plan(address, plan.outputs, plan.settings, staging, preparation, plan.pointwise, None)


def _common_device(name: str, operands: Sequence[Layout | None], outputs: Sequence[Any] = ()) -> int:
    """A 0-d tensor on the CPU joins any device, as a number does, unless it is written to."""
    device = 0
    for layout in (*operands, *outputs):
        device = device or getattr(layout, "device", 0)
    for index, operand in enumerate(operands if device else ()):
        if operand and operand.device != device and (operand.device or operand.ndim or index in outputs):
            first, second = (device_of(code) for code in sorted((device, operand.device), reverse=True))
            raise RuntimeError(
                f"{name}: the tensors must be on one device, got {first} and {second}; move one with .to(device)"
            )
    return device


def kernel(
    name: str,
    outputs: Sequence[Layout | int | None],
    settings: Sequence[Any] = (),
    *,
    inputs: Sequence[Kernel | None] = (),
    preparation: tuple[int, Kernel] | None = None,
    pointwise: bool = False,
) -> Kernel:
    """A call of a hand-written kernel: of native/cpu, or of cuda/_kernels.

    An output is a layout to allocate, the number of an input that is written in place, or None. `inputs` gives, in
    order, the copy that each input goes through first, if any. `preparation` makes a form of one input that the CPU
    keeps on its storage for as long as nothing writes to it. An input that shares memory with one that is written is
    copied first, unless the kernel is `pointwise` and the two lie exactly alike.
    """
    return Kernel(name, outputs, settings, inputs, preparation, pointwise)


def view(layout: Layout, shift: int = 0, *, after: Kernel | None = None) -> View:
    """The first input's memory, or that of a copy of it, under another layout."""
    return View(layout, shift, after)


def copying(source: Layout, target: Layout) -> Kernel:
    return kernel("copy", [target], _native.loop_nest([source, target]))


def staged(input: Layout | None, type: dtype | None = None) -> Kernel | None:
    """The copy that makes an input contiguous and of this dtype, if it needs one."""
    if input is None or (input.contiguous and type in (None, input.dtype)):
        return None
    return copying(input, Layout(input.shape, type or input.dtype))


def staged_as(input: Layout | None, wanted: Layout) -> Kernel | None:
    """The copy that gives an input this layout, if it needs one."""
    return None if input is None or (input.dtype is wanted.dtype and lies_as(input, wanted)) else copying(input, wanted)


def widened(type: dtype) -> dtype:
    """The one of float32, float64 and int64 that holds a dtype, for the kernels that have only those."""
    if type.is_complex:
        raise RuntimeError("this op is not offered for complex tensors")
    return compute_dtype(type) if type.is_floating_point else int64


def composed(function: Callable[..., Any], *outputs: Layout) -> Plan:
    """A function of tensors, run with every key off: for an op that has a derivative but no kernel of its own."""
    return Library(function, outputs)


def loop(formula: str, type: dtype, kind: str = "loop") -> Loop:
    if type.is_complex:
        raise RuntimeError(f"{formula}: is not offered for complex tensors here")
    return Loop(formula, type, kind)


def real(value: float) -> int:
    """A float as a setting."""
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


def library(function: Callable[..., Any], *outputs: Layout) -> Plan:
    """A call of `function` with arrays on the tensors' memory. Leave out `outputs` if the data decide them.

    The arrays are NumPy's on the CPU and CuPy's on a GPU, to which NumPy's functions pass them on.
    """

    quietly = np.errstate(all="ignore")(function)

    def run(*arguments: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, TensorBase) and argument._layout.device:
                from .cuda._arrays import call_with_arrays

                return call_with_arrays(quietly, arguments, outputs, argument._layout.device)
        results = quietly(*map(_as_array, arguments))
        if isinstance(results, tuple):
            return tuple(map(_as_tensor, results, outputs or [None] * len(results)))
        return _as_tensor(results, outputs[0] if outputs else None)

    return Library(run, outputs, on_arrays=True)


def _as_array(argument: Any) -> Any:
    if isinstance(argument, TensorBase):
        return _native.to_numpy(argument, argument.dtype.numpy)  # type: ignore[arg-type]
    return argument


def _as_tensor(result: Any, layout: Layout | None) -> Any:
    array = np.asarray(result, layout.dtype.numpy if layout else None, order="C")
    if not array.flags.owndata:  # it may be a view of an input
        array = array.copy()
    return _native.from_numpy(array.reshape(layout.shape) if layout else array, from_numpy_dtype(array.dtype).code)
