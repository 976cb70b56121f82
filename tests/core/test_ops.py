"""Every op against PyTorch and against finite differences, from its record."""

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import wherry as wy
from tests.core.records import RECORDS
from tests.core.records.record import FLOATS, Fixed, T
from tests.oracle import TOLERANCES, as_array, assert_close
from wherry import _native
from wherry._op import OPS

every_record = pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)


def records_where(condition):
    return pytest.mark.parametrize("record", [r for r in RECORDS.values() if condition(r)], ids=lambda r: r.name)


def scattered(library, tensor):
    """The same values, in reversed memory order and with gaps."""
    if tensor.ndim == 0:
        return tensor
    order = tuple(range(tensor.ndim))[::-1]
    memory = library.zeros((*(tensor.shape[dim] for dim in order), 2), dtype=tensor.dtype, device=tensor.device)
    return memory[..., 1].permute(order).copy_(tensor).detach()


class Run:
    """One call of a record's function in one library. `shift` moves each variable's values."""

    def __init__(
        self, library, record, call, dtype, *, device="cpu", strided=False, grad=False, shift=None, function=None
    ):
        self.library, self.variables = library, []
        self.device = device = device if library is wy else "cpu"
        random = np.random.default_rng(1)

        def build(value):
            if isinstance(value, Fixed):
                return library.tensor(value.values, device=device)
            if isinstance(value, T):
                array = value.array(random, dtype)
                array = array.astype("float32").astype("float64") if dtype in FLOATS else array
                if shift is not None and not value.constant:
                    array = np.asarray(array + shift(len(self.variables), array.shape))
                tensor = library.tensor(array, device=device).to(getattr(library, dtype))
                tensor = scattered(library, tensor) if strided else tensor
                if not value.constant:
                    self.variables.append(tensor.requires_grad_(grad))
                return tensor
            return type(value)(map(build, value)) if type(value) in (list, tuple) else value

        self.arguments = build(call.arguments)
        keywords = {name: build(value) for name, value in call.keywords.items()}
        function = function or (record.function if library is wy else record.reference)
        wy.manual_seed(0)
        with sdpa_kernel(SDPBackend.MATH):  # the only one with a second derivative
            self.result = function(library, *self.arguments, **keywords)

    def weighted_sum(self, tensors):
        tensors = tensors if isinstance(tensors, tuple | list) else [tensors]
        terms = [
            (x.double() * self.library.tensor(direction(100 + index, tuple(x.shape)), device=x.device)).sum()
            for index, x in enumerate(tensors)
            if x.is_floating_point()
        ]
        return sum(terms, self.library.zeros((), dtype=self.library.float64))

    def gradients(self, order=1):
        """Of a weighted sum of the results, or for order 2 of a weighted sum of those gradients."""
        values = self.result
        for remaining in reversed(range(order)):
            total = self.weighted_sum(values)
            if not total.requires_grad:
                return [self.library.zeros_like(x) for x in self.variables]
            values = self.library.autograd.grad(
                total, self.variables, create_graph=remaining > 0, materialize_grads=True
            )
        return values


def direction(seed, shape):
    return np.asarray(np.random.default_rng(seed).uniform(-1, 1, shape).astype("float32"), "float64")


def calls_for(record, dtype):
    return record.calls + (record.edges if dtype in FLOATS else [])


def check_values(record, dtype, **options):
    for call in calls_for(record, dtype):
        ours, theirs = (Run(library, record, call, dtype, **options).result for library in (wy, torch))
        assert (
            not isinstance(ours, wy.Tensor)
            or ours.device.type == options["device"]
            or not any(isinstance(x, T) for x in call.arguments)
        )
        assert_close(
            ours, theirs, record.tolerance * TOLERANCES[dtype] if record.tolerance != 1 and dtype in FLOATS else None
        )


def check_gradients(record, dtype, order=1, **options):
    for call in calls_for(record, dtype) if order == 1 else record.calls:
        ours, theirs = (Run(library, record, call, dtype, grad=True, **options) for library in (wy, torch))
        assert_close(
            ours.gradients(order), theirs.gradients(order), 2 * order**2 * record.tolerance * TOLERANCES[dtype]
        )


@every_record
def test_values(record, every_device):
    for dtype in record.dtypes:
        check_values(record, dtype, device=every_device)


@every_record
def test_values_of_strided_tensors(record, device):
    for dtype in record.dtypes:
        check_values(record, dtype, device=device, strided=True)


@records_where(lambda record: record.differentiable)
def test_gradients(record, every_device):
    check_gradients(record, "float32", device=every_device)
    check_gradients(record, "float32", device=every_device, strided=True)


@records_where(lambda record: record.differentiable)
def test_gradients_in_other_dtypes(record, device):
    for dtype in {"float64", "bfloat16"} & set(record.dtypes):
        check_gradients(record, dtype, device=device)


@records_where(lambda record: record.differentiable > 1)
def test_second_derivatives(record, device):
    check_gradients(record, "float32", order=2, device=device)


@records_where(lambda record: record.differentiable)
def test_finite_differences(record):
    """The slope is taken in float64, which runs a fused op's decomposition; float32 runs its kernels."""
    step = record.step
    for call in record.calls:
        ends = [Run(wy, record, call, "float64", shift=lambda *key, h=h: h * direction(*key)) for h in (step, -step)]
        above, below = (end.weighted_sum(end.result).item() for end in ends)
        for dtype, tolerance in (("float64", 1e-6), ("float32", 2e-5 * record.tolerance)):
            gradients = Run(wy, record, call, dtype, grad=True).gradients()
            terms = [as_array(gradient) * direction(i, tuple(gradient.shape)) for i, gradient in enumerate(gradients)]
            size = 1 + sum(np.abs(term).sum() for term in terms) ** 0.5
            assert abs(sum(term.sum() for term in terms) - (above - below) / (2 * step)) <= 3 * tolerance * size


@records_where(lambda record: hasattr(wy.Tensor, record.name.rpartition(".")[2] + "_"))
def test_in_place_form(record, device):
    name = record.name.rpartition(".")[2] + "_"

    def in_place(library, first, *arguments, **keywords):
        target = first.clone()
        assert getattr(target, name)(*arguments, **keywords) is target
        return target

    compared = 0
    for dtype in record.dtypes:
        for call in record.calls:
            grad = dtype == "float32" and record.differentiable > 0
            expected = Run(torch, record, call, dtype, grad=grad)
            first = expected.arguments[0]
            if (first.numel(), first.dtype) != (expected.result.numel(), expected.result.dtype):
                continue
            assert_close(
                Run(wy, record, call, dtype, device=device, function=in_place, strided=True).result, expected.result
            )
            if grad:
                assert_close(
                    Run(wy, record, call, dtype, device=device, function=in_place, grad=True).gradients(),
                    expected.gradients(),
                )
            compared += 1
    assert compared


@records_where(lambda record: record.bad)
def test_bad_calls(record, device):
    for call in record.bad:
        with pytest.raises(call.error, match=call.message):
            Run(wy, record, call, "float32", device=device)
            if device == "cuda":
                wy.cuda.synchronize()


# These have no counterpart to compare one call with.
TESTED_ELSEWHERE = {
    "adam_": "test_optim.py",
    **dict.fromkeys(["integer_linear", "integer_panels"], "test_integers.py"),
    "Function": "test_extending.py",
    "checkpoint": "test_extending.py",
    "compiled": "jit/test_gradients.py",
    "move": "../gpu/test_runtime.py",
    **dict.fromkeys(["uniform", "normal", "integers"], "test_random.py"),
}


def test_every_op_is_reached_by_a_record():
    for op in OPS.values():
        _native.forget_plans(op)
    for record in RECORDS.values():
        for call in record.calls:
            for order in range(record.differentiable + 1):
                Run(wy, record, call, record.dtypes[0], grad=order > 0).gradients(order)
    unreached = {name for name, op in OPS.items() if not _native.forget_plans(op)}
    in_place_forms = {f"{name}_" for name in OPS.keys() - unreached}
    assert not {name for name in unreached if "." not in name} - in_place_forms - TESTED_ELSEWHERE.keys()
