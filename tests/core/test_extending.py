"""Functions and ops of a user's own, checkpoints, and the tools that check gradients."""

import gc

import numpy as np
import pytest

import wherry as wy
from tests.oracle import assert_close
from wherry import nn
from wherry.autograd import Function, GradcheckError, gradcheck, gradgradcheck, recomputable
from wherry.autograd.function import once_differentiable
from wherry.utils.checkpoint import checkpoint, checkpoint_sequential


def variable(*shape):
    return wy.randn(*shape, dtype=wy.float64, requires_grad=True)


class ScaledExp(Function):
    """Saves an input and an output, takes a number, and also returns a mask."""

    @staticmethod
    def forward(ctx, x, power, scale):
        result, positive = (power * x).exp() * scale, (x > 0).double()
        ctx.save_for_backward(result, scale)
        ctx.mark_non_differentiable(positive)
        ctx.power = power
        return result, positive

    @staticmethod
    def backward(ctx, grad, unused):
        result, scale = ctx.saved_tensors
        assert (unused == 0).all()
        return grad * result * ctx.power, None, grad * result / scale if ctx.needs_input_grad[2] else None


def test_a_function_has_first_and_second_derivatives():
    inputs = variable(2, 3), 0.5, variable(3)
    assert [x.requires_grad for x in ScaledExp.apply(*inputs)] == [True, False]
    assert gradcheck(ScaledExp.apply, inputs)
    assert gradgradcheck(ScaledExp.apply, inputs)


def test_a_function_leaks_nothing_and_notices_writes():
    x, scale = variable(100), variable(1)
    gc.collect()
    gc.disable()
    try:
        before = wy.cpu.memory_allocated()
        ScaledExp.apply(x, 1, scale)
        assert wy.cpu.memory_allocated() == before
    finally:
        gc.enable()
    with pytest.raises(RuntimeError, match="ScaledExp saved has since been modified"):
        ScaledExp.apply(x, 1, scale)[0].add_(1).sum().backward()


def test_functions_that_return_or_overwrite_their_input():
    class Reverse(Function):
        forward = staticmethod(lambda x, by=1: x.view_as(x))
        setup_context = staticmethod(lambda ctx, inputs, output: setattr(ctx, "by", inputs[1]))
        backward = staticmethod(once_differentiable(lambda ctx, grad: (-ctx.by * grad, None)))

    class Double(Function):
        forward = staticmethod(lambda ctx, x: (ctx.mark_dirty(x), x.mul_(2))[1])
        backward = staticmethod(lambda ctx, grad: 2 * grad)

    x = variable(2)
    hidden = x * 1
    earlier_view = hidden[:]
    assert Double.apply(hidden) is hidden
    Reverse.apply(earlier_view, by=3).mul_(5).sum().backward()
    assert x.grad.tolist() == [-30, -30]
    with pytest.raises(RuntimeError, match="only once"):
        wy.autograd.grad(Reverse.apply(x).sum(), x, create_graph=True)


def test_mistakes_in_a_backward_are_found():
    def function_with(backward):
        return type(
            "Mine", (Function,), {"forward": staticmethod(lambda ctx, x: x * 2), "backward": staticmethod(backward)}
        ).apply

    with pytest.raises(GradcheckError, match="element 0 of input 0"):
        gradcheck(function_with(lambda ctx, grad: grad), variable(2))
    for backward, message in [
        (lambda ctx, grad: (grad, grad), "must return 1 gradients"),
        (lambda ctx, grad: grad[:1], "must fit"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            function_with(backward)(variable(2)).sum().backward()


def test_ops_declared_from_python():
    @wy.custom.formula()
    def snake(x, frequency=2.0):
        return x + wy.sin(frequency * x) ** 2 / frequency

    @wy.custom.formula(x=lambda grad: grad)
    def rounded(x):
        return wy.round(x)

    @wy.custom.numpy_op(x=lambda grad, out: grad / out.cos())
    def arcsine(x):
        return np.arcsin(x)

    x = variable(2, 3)
    assert gradcheck(snake, (x, variable(3)))
    assert_close(snake(x), x + (2 * x).sin() ** 2 / 2)
    assert_close(wy.autograd.grad(rounded(x).sum(), x)[0], wy.ones_like(x))
    assert_close(arcsine(x.tanh()), x.tanh().asin())
    assert gradgradcheck(lambda x: arcsine(x.tanh() / 2), x)
    with pytest.raises(TypeError, match="no parameter 'y'"):
        wy.custom.numpy_op(x=lambda grad, y: y)(lambda x: x)
    with pytest.raises(RuntimeError, match="no derivative"):
        wy.custom.numpy_op()(lambda x: x)(x)


@pytest.mark.parametrize("input_needs_grad", [True, False])
def test_a_checkpoint_changes_no_gradient_and_keeps_no_activation(input_needs_grad):
    layers = nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(64, 64), nn.Dropout(0.3), nn.Tanh())))
    layers[9].weight = layers[0].weight
    x, results, kept, finals = wy.randn(500, 64, requires_grad=input_needs_grad), [], [], []
    layers[0].weight.register_post_accumulate_grad_hook(finals.append)
    layers[0].weight.register_hook(lambda grad: grad * 2)

    def block(x, *, scale):
        return {"out": checkpoint_sequential(layers, 2, x + captured) * scale}

    for run in (lambda function, *given, **named: function(*given, **named), checkpoint):
        wy.manual_seed(1)
        layers.zero_grad()
        x.grad, captured, before = None, layers[0].weight[0] * 3, wy.cpu.memory_allocated()
        with wy.autocast("cpu"):
            output = run(block, x, scale=2)["out"]
        kept.append(wy.cpu.memory_allocated() - before)
        output.float().square().sum().backward()
        results.append([output.detach(), x.grad, wy.rand(1), *(p.grad for p in layers.parameters())])
        del output
    assert_close(*results)
    assert kept[1] < kept[0] / 4
    assert len(finals) == 2


def test_a_checkpoint_has_second_derivatives():
    assert gradgradcheck(lambda x, y: checkpoint(lambda: (x * y).sin() * x), (variable(3), variable(3)))


def test_a_recomputable_result_changes_no_gradient_and_is_not_kept(device):
    gate, up, weight = (wy.randn(n, 128, device=device, requires_grad=True) for n in (256, 256, 3))
    calls, results, kept = [], [], []

    def product(a, b):
        calls.append(wy.is_grad_enabled())
        return a * b

    memory = wy.cpu if device == "cpu" else wy.cuda
    for mark in (lambda result, *_: result, recomputable):
        before = memory.memory_allocated()
        middle = mark(gate * up, product, gate, up)
        loss = (middle @ weight.t()).square().sum() + middle.sin().sum()
        del middle
        kept.append(memory.memory_allocated() - before)
        first = wy.autograd.grad(loss, [gate, weight], create_graph=True)
        results.append([x.detach().cpu() for x in (*first, *wy.autograd.grad(first[1].sum(), [gate, up]))])
        del first, loss
    assert all(wy.equal(a, b) for a, b in zip(*results, strict=True))
    assert calls == [False]
    assert kept[1] <= kept[0] - gate.nbytes


def test_a_recomputable_result_is_never_used_stale():
    x = wy.randn(256, 128, requires_grad=True)
    with wy.no_grad():
        expected = (x + 1).cos()
    source = x * 1
    middle = recomputable(source + 0, lambda x: x + 0, source)
    with wy.no_grad():
        middle.add_(1)
    assert_close(wy.autograd.grad(middle.sin().sum(), x, retain_graph=True)[0], expected)
    loss = recomputable(source + 0, lambda x: x + 0, source).sin().sum()
    source.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an in-place operation"):
        loss.backward()
    with pytest.raises(RuntimeError, match=r"must give \(256, 128\)"):
        recomputable(x + 0, wy.sum, x).sin().sum().backward()


@pytest.mark.parametrize("dtype", [wy.float32, wy.bfloat16])
def test_batch_norm_computed_again_gives_the_same_bits(device, dtype):
    x = wy.randn(8, 32, 12, 12, device=device, dtype=dtype, requires_grad=True)
    weight, bias = (wy.randn(32, device=device, requires_grad=True) for _ in range(2))
    plain, again = (
        wy.autograd.grad(
            nn.functional.batch_norm(x, None, None, weight, bias, True, relu=True, recompute=recompute).sin().sum(),
            [x, weight, bias],
        )
        for recompute in (False, True)
    )
    assert all(wy.equal(a, b) for a, b in zip(plain, again, strict=True))


def test_anomaly_mode_names_the_op_that_first_made_a_nan():
    x = wy.tensor([0.0, -1.0], requires_grad=True)
    with wy.autograd.detect_anomaly():
        nn.Linear(2, 2)(x).softmax(0).sum().backward()
        with pytest.raises(RuntimeError, match=r"log made the first NaN, from inputs of shape \(2,\)"):
            (x * 2).log().sum()
        with pytest.raises(RuntimeError, match="NaN, in the derivative of sqrt"):
            (x.abs().sqrt() * 0).sum().backward()
    assert x.log().isnan().any()
