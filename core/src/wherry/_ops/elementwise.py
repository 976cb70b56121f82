"""Declares an op, and its in-place form, for each scalar formula."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _dtypes, _native
from .._dtypes import common_dtype, compute_dtype
from .._formulas import activations, catalogue  # noqa: F401  (importing a module declares its formulas)
from .._formulas.language import FORMULAS, Formula, Kind
from .._native import Layout
from .._op import Op, Parameter, Role
from .._plans import Kernel, Plan, copying, kernel, loop
from .._shapes import broadcast, describe, expands_to, like
from .._tensor import Tensor, function, method, public
from . import complex_numbers
from .writes import record_as, require_writable

OPERATORS: dict[str, Callable[..., Any]] = {}  # by the formula's name, with "_" for the in-place form

_NOT_FOR_BOOL = {"sub": "use ^ or logical_xor", "neg": "use ~ or logical_not"}


_WORTH_TRANSPOSING = 1 << 12  # elements


def _lies_across(operand: Layout, output: Layout) -> bool:
    """Whether the loop would take a cache line of the operand for each element. A tiled copy is then quicker."""
    rank, *nest = _native.loop_nest([operand, output])
    strides = nest[rank : 2 * rank]
    return strides[-1] >= 16 and any(0 < stride <= 4 for stride in strides)


def _plan(formula: Formula, operands: Sequence[Layout], in_place: bool) -> Plan | None:
    name = formula.name + "_" * in_place
    shape = broadcast(name, [operand.shape for operand in operands])
    common = common_dtype(operands)
    if common.is_complex:
        return None
    if formula.kind is Kind.FLOATING and not common.is_floating_point:
        common = _dtypes.float32
    if formula.kind is Kind.BITWISE and common.is_floating_point:
        raise RuntimeError(f"{name}: needs integer or bool operands, got {common}")
    if common is _dtypes.bool and formula.name in _NOT_FOR_BOOL:
        raise RuntimeError(f"{name}: is not defined for bool tensors; {_NOT_FOR_BOOL[formula.name]}")

    compute = computed = compute_dtype(common)
    result, inputs = common, list[Kernel | None]([None] * len(operands))
    if formula.kind is Kind.BITWISE and common is _dtypes.bool:
        compute = computed = common
    if formula.kind is Kind.PREDICATE:
        result = computed = _dtypes.bool
        if common.is_floating_point and common is not compute:
            # A comparison sees what the common dtype can hold: a bfloat16 0.1 equals 0.1.
            inputs = [None if x.dtype is common else copying(x, like(x, common)) for x in operands]
            operands = [x if x.dtype is common else like(x, common) for x in operands]
        elif any(operand.dtype is _dtypes.int64 for operand in operands) and not common.is_floating_point:
            compute = _dtypes.int64

    if in_place:
        output = operands[0]
        if shape != output.shape:
            raise RuntimeError(f"{name}: the operands must broadcast to the first, got {describe(*operands)}")
        if result.category > output.dtype.category:
            raise RuntimeError(f"{name}: a result of {result} cannot be stored in a tensor of {output.dtype}")
        require_writable(name, output)
    else:
        whole = next((x for x in operands if x.shape == shape and (x.dense or 0 not in x.strides)), None)
        output = like(whole, result) if whole else Layout(shape, result)
    if output.numel >= _WORTH_TRANSPOSING and not any(operand.device for operand in operands):
        for index, operand in enumerate(operands):
            if operand.shape == shape and not inputs[index] and _lies_across(operand, output):
                reordered = like(output, operand.dtype)
                inputs[index] = copying(operand, reordered)
                operands = [*operands[:index], reordered, *operands[index + 1 :]]
    loop_dtype = _dtypes.uint8 if compute is _dtypes.bool else compute
    settings = [loop(formula.name, loop_dtype), compute.code, computed.code, *_native.loop_nest([*operands, output])]
    return kernel("elementwise", [0 if in_place else output], settings, inputs=inputs, pointwise=True)


def _declare(formula: Formula, in_place: bool) -> Op:
    parameters = [Parameter(name, Role.OPERAND) for name in formula.parameters]
    if in_place:
        parameters[0] = Parameter(formula.parameters[0], Role.TENSOR, mutated=True)
    declared = Op(
        formula.name + "_" * in_place,
        lambda *operands: _plan(formula, operands, in_place),
        parameters,
        differentiable=formula.kind not in (Kind.PREDICATE, Kind.BITWISE),
    )
    OPERATORS[declared.__name__] = declared
    declared.plain(functools.partial(complex_numbers.apply, formula.name, in_place))
    return declared


_FUNCTIONAL = {formula: _declare(formula, in_place=False) for formula in FORMULAS.values()}

for _formula, _op in _FUNCTIONAL.items():
    _formula.op = _op
    for _target, _derivative in _formula.derivatives.items():
        if isinstance(_derivative, Formula):
            _FUNCTIONAL[_derivative].plain(_derivative.function)
            _derivative = _FUNCTIONAL[_derivative]
        _op.derive(**{_target: _derivative})
    if _formula.public:
        public(_op)
    if _formula.parameters[0] == "input" and _formula.kind is not Kind.PREDICATE:
        _in_place = _declare(_formula, in_place=True)
        record_as(_in_place, _op)
        if _formula.public:
            method(_in_place)


# Ops whose public signature has more than their formula


def _both_forms(name: str, make: Callable[[str], Callable[..., Any]]) -> None:
    """Offers make("") as function and method, and make("_") as the in-place method."""
    for suffix, offer in (("", public), ("_", method)):
        form = make(suffix)
        form.__name__ = form.__qualname__ = name + suffix
        offer(form)


def _scaled(name: str) -> Callable[[str], Callable[..., Any]]:
    def make(suffix: str) -> Callable[..., Any]:
        apply, scaled, sign = OPERATORS[name + suffix], OPERATORS["multiply_add" + suffix], 1 if name == "add" else -1

        def form(input: Tensor, other: Tensor | float, *, alpha: float = 1) -> Tensor:
            result: Tensor = apply(input, other) if alpha == 1 else scaled(input, other, sign * alpha)
            return result

        return form

    return make


def _div(suffix: str) -> Callable[..., Any]:
    modes = {None: "true_divide", "trunc": "trunc_divide", "floor": "floor_divide"}

    def div(input: Tensor, other: Tensor | float, *, rounding_mode: str | None = None) -> Tensor:
        if rounding_mode not in modes:
            raise RuntimeError(f"div: rounding_mode must be None, 'trunc' or 'floor', got {rounding_mode!r}")
        return OPERATORS[modes[rounding_mode] + suffix](input, other)

    return div


def _pow(suffix: str) -> Callable[..., Any]:
    general = OPERATORS["pow" + suffix]
    names = {2: "square", 0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
    special = {exponent: OPERATORS[name + suffix] for exponent, name in names.items()}

    def pow(input: Any, exponent: Any) -> Tensor:
        if isinstance(exponent, int | float) and isinstance(input, Tensor):
            if not input.dtype.is_floating_point and isinstance(exponent, int) and exponent < 0:
                raise RuntimeError("pow: integers cannot be raised to a negative integer power")
            if input.dtype.is_floating_point and exponent in special:
                return special[exponent](input)
        return general(input, exponent)

    OPERATORS["pow" + suffix] = pow
    return pow


def _clamp(suffix: str) -> Callable[..., Any]:
    def clamp(input: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
        if min is None and max is None:
            raise RuntimeError("clamp: needs min, max or both")
        if isinstance(min, int | float) and isinstance(max, int | float):
            return OPERATORS["clamp_between" + suffix](input, min, max)
        raised = input if min is None else OPERATORS["clamp_min" + suffix](input, min)
        return raised if max is None else OPERATORS["clamp_max" + suffix](raised, max)

    return clamp


def _round(suffix: str) -> Callable[..., Any]:
    def round(input: Tensor, *, decimals: int = 0) -> Tensor:
        if not decimals:
            return OPERATORS["round" + suffix](input)
        result = OPERATORS["round"](input.to(compute_dtype(input.dtype)) * 10.0**decimals) / 10.0**decimals
        return input.copy_(result) if suffix else result.to(input.dtype)

    return round


def _bitwise_not(suffix: str) -> Callable[..., Any]:
    return lambda input: OPERATORS["bitwise_xor" + suffix](input, True if input.dtype is _dtypes.bool else -1)


def _add_combined(divides: bool, suffix: str) -> Callable[..., Any]:
    def form(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
        if divides:
            return OPERATORS["multiply_add" + suffix](input, tensor1 / tensor2, value)
        return OPERATORS["add_scaled_product" + suffix](input, tensor1, tensor2, value)

    return form


_both_forms("add", _scaled("add"))
_both_forms("sub", _scaled("sub"))
_both_forms("div", _div)
_both_forms("pow", _pow)
_both_forms("clamp", _clamp)
_both_forms("clip", _clamp)
_both_forms("round", _round)
_both_forms("subtract", _scaled("sub"))
_both_forms("divide", _div)
_both_forms("bitwise_not", _bitwise_not)
_both_forms("addcmul", functools.partial(_add_combined, False))
_both_forms("addcdiv", functools.partial(_add_combined, True))
for _alias, _name in {
    "multiply": "mul",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "not_equal": "ne",
    "negative": "neg",
    "absolute": "abs",
    "arctan": "atan",
    "arctan2": "atan2",
}.items():
    public(OPERATORS[_name], _alias)
method(OPERATORS["bitwise_left_shift"], "__lshift__")
method(OPERATORS["bitwise_right_shift"], "__rshift__")
method(catalogue.neg.op, "__neg__")
method(catalogue.abs.op, "__abs__")
method(_bitwise_not(""), "__invert__")
method(lambda input: input, "__pos__")


def _require_mask(name: str, mask: Tensor) -> None:
    if not isinstance(mask, Tensor) or mask.dtype is not _dtypes.bool:
        raise RuntimeError(f"{name}: the condition must be a bool tensor, got {getattr(mask, 'dtype', type(mask))}")


@function
def where(condition: Tensor, input: Tensor | float | None = None, other: Tensor | float | None = None) -> Any:
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    _require_mask("where", condition)
    return catalogue.where.op(condition, input, other)


method(lambda input, condition, other: where(condition, input, other), "where")


@public
def masked_fill(input: Tensor, mask: Tensor, value: Tensor | float) -> Tensor:
    _require_mask("masked_fill", mask)
    if isinstance(value, Tensor) or not input.dtype.is_floating_point:
        value = value.to(input.dtype) if isinstance(value, Tensor) else input.new_full((), value)
    return catalogue.where.op(mask, value, input)


@method
def masked_fill_(input: Tensor, mask: Tensor, value: Tensor | float) -> Tensor:
    if not expands_to(mask.shape, input.shape):
        raise RuntimeError(
            f"masked_fill_: the mask must broadcast to the input, got {describe(mask._layout, input._layout)}"
        )
    return input.copy_(masked_fill(input, mask, value))


@public
def nan_to_num(input: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    if not input.dtype.is_floating_point:
        return input.clone()
    largest = _dtypes.finfo(input.dtype).max
    input = masked_fill(
        masked_fill(input, input == math.inf, largest if posinf is None else posinf), input.isnan(), nan
    )
    return masked_fill(input, input == -math.inf, -largest if neginf is None else neginf)


@public
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    input = input if eps is None else input.clamp(eps, 1 - eps)
    return (input / (1 - input)).log()


public(lambda input, other: where((input >= other) | other.isnan(), input, other), "fmax")
public(lambda input, other: where((input <= other) | other.isnan(), input, other), "fmin")
public(lambda input: input * (math.pi / 180), "deg2rad")
public(lambda input: input * (180 / math.pi), "rad2deg")


@public
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose: the dtypes must match, got {input.dtype} and {other.dtype}")
    a, b = (x.detach() if x.dtype.category >= _dtypes.FLOATING else x.double() for x in (input, other))
    distance = (a - b).abs()
    close = (input == other) | (distance.isfinite() & (distance <= atol + rtol * b.abs()))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


@public
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@public
def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool((input == other).all())
