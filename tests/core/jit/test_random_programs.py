"""Seeded random programs, and every op's record, give the same compiled and eager."""

import random

import pytest

import wherry as wy
from tests.core.records import RECORDS
from tests.core.test_ops import Run
from tests.oracle import assert_close
from wherry.compiler import TraceError
from wherry.compiler.interpreter import Interpreter
from wherry.compiler.pipeline import FINAL, PORTABLE, optimise
from wherry.nn import functional as F

UNARY = [
    wy.tanh, wy.sigmoid, wy.sin, wy.neg, F.gelu, F.silu, wy.clone, wy.detach, F.dropout,
    lambda x: (x * x + 1).sqrt(), lambda x: (x * x + 0.5).log(), lambda x: x.tanh().exp(), lambda x: x.tanh() ** 3,
    lambda x: x * 1 + 0, lambda x: 0.5 - x / 3, lambda x: x.double().cos().float(), lambda x: wy.ones_like(x) - x,
    lambda x: x.softmax(-1), lambda x: x.log_softmax(0), lambda x: x.cumsum(-1) / 4, lambda x: x.flip(0),
    lambda x: x.mean(-1, True), lambda x: x.mean(0, True), lambda x: x.amax(-1, True), lambda x: x.mean(-1)[None],
    lambda x: x - x.mean(-1), lambda x: x * x.mean(), lambda x: x.max(-1, True).values, lambda x: x.t(),
    lambda x: x.t().contiguous(), lambda x: x[:1], lambda x: x[:, -1:], lambda x: x.reshape(-1).view(x.shape),
    lambda x: wy.cat([x, -x], 1)[:, ::2], lambda x: F.layer_norm(x, x.shape[-1:], eps=0.1),
    lambda x: x * (x.square().mean(-1, True) + 0.1).rsqrt(), lambda x: x.sum(-1).tanh().unsqueeze(1),
]  # fmt: skip


def written(x, y):
    z = x + y
    row = z[0]
    row.mul_(0.5)
    z[:, -1] += y.mean()
    z.t()[0] = 1
    return z.tanh_() + row


BINARY = [
    wy.add, wy.sub, written, lambda x, y: x * y.tanh(), lambda x, y: x / (y * y + 1), lambda x, y: wy.lerp(x, y, 0.3),
    lambda x, y: wy.where(wy.arange(x.shape[-1]) % 2 == 0, x, y), lambda x, y: (x + y) @ (x - y).t().tanh() / 8,
    lambda x, y: F.linear(x + y, (x * y).tanh(), (x - y)[0]).tanh(), wy.jit(lambda x, y: x.sin() + y),
    lambda x, y: wy.cond(x.sum() > 0.123, lambda: x + y.sin(), lambda: x.tanh() * y),
    lambda x, y: wy.scan(lambda total, row: (total.tanh() + row, total * 0.5), (x - y)[0], x + y)[1],
]  # fmt: skip


def program_for(seed, state):
    """Every value is [n, n], [1, n], [n, 1] or [1, 1], so that any two broadcast."""

    def program(*inputs):
        chance, values = random.Random(seed), list(inputs)
        size = len(inputs[0])
        for _ in range(chance.randint(3, 22)):
            x, y = (chance.choice(values[-4:] if chance.random() < 0.7 else values) for _ in range(2))
            if chance.random() < 0.06:
                state[chance.choice((..., 0))].lerp_(x.detach()[0], 0.5)
                values.append(state + y)
            elif chance.random() < 0.6:
                values.append(chance.choice(UNARY)(x))
            else:
                values.append(chance.choice(BINARY)(x.expand(size, size), y))
        return [values[-1], *chance.sample(values, 2)]

    return program


@pytest.mark.parametrize("seed", range(80))
def test_random_program(seed):
    size, results = (2, 5, 16, 37)[seed % 4], []
    for wrap in (wy.jit, lambda program: program):
        wy.manual_seed(seed)
        state, inputs = wy.zeros(size, size), [wy.randn(size, size), wy.randn(size, size).t(), wy.randn(1, size)]
        program = wrap(program_for(seed, state))
        outputs = [program(*inputs), program(*(x.requires_grad_() for x in inputs))]
        total = sum((x * wy.randn(x.shape)).sum() for x in (*outputs[1][: 1 + seed % 3], inputs[0]))
        results.append([outputs, state, wy.autograd.grad(total, inputs, materialize_grads=True)])
    assert_close(*results, 2e-4)


@pytest.mark.parametrize("seed", range(0, 80, 4))
def test_random_program_op_by_op(seed):
    inputs, states = [wy.randn(5, 5) for _ in range(3)], [wy.zeros(5, 5), wy.zeros(5, 5)]
    function = wy.jit(program_for(seed, states[0]))
    recording = function._record_only(tuple(inputs), {})
    run = Interpreter(optimise(optimise(recording.graph(), PORTABLE), FINAL), recording.written)
    wy.manual_seed(0)
    outputs = run([*inputs, *(input.tensor for input in recording.body.inputs[3:])])
    wy.manual_seed(0)
    assert_close(
        [[outputs[x] for x in recording.returned], states[0]], [program_for(seed, states[1])(*inputs), states[1]], 2e-4
    )


# The shapes of their results, or their checks, depend on the data.
UNTRACEABLE = """
    nn.functional.one_hot quantile unique bincount nonzero constructors repeat_interleave masked_select masked_scatter
    index_put
""".split()


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
def test_record(record):
    def compiled(library, *arguments, **keywords):
        return wy.jit(record.function)(library, *arguments, **keywords)

    dtype = record.dtypes[0]
    for call in record.calls[:3]:
        grad = bool(record.differentiable) and dtype.startswith("float")
        try:
            ours = Run(wy, record, call, dtype, grad=grad, function=compiled)
        except TraceError:
            assert record.name in UNTRACEABLE
            continue
        theirs = Run(wy, record, call, dtype, grad=grad)
        assert_close(ours.result, theirs.result, 2e-5 * record.tolerance)
        if grad:
            assert_close(ours.gradients(), theirs.gradients(), 4e-5 * record.tolerance)


ELEMENTWISE = [name for name, formula in wy._formulas.language.FORMULAS.items() if formula.public]


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int64", "int8", "uint8", "bool"])
def test_every_formula_in_a_region(dtype):
    dtype = getattr(wy, dtype)
    operands = [(wy.randn(3, 41) * 3).to(wy.int64 if dtype is wy.uint8 else dtype).to(dtype) for _ in range(3)]
    calls = []
    for name in ELEMENTWISE:
        formula = wy._formulas.language.FORMULAS[name]
        try:
            formula.op(*operands[: len(formula.parameters)])
            calls.append(formula)
        except RuntimeError:  # not for this dtype, or a division by zero
            pass

    def function(*operands):
        return {formula.name: formula.op(*operands[: len(formula.parameters)]) for formula in calls}

    cell = wy.jit(function).compile(*operands)
    assert len(cell.steps) < len(calls) / 2
    assert_close(cell(*operands), function(*operands))
