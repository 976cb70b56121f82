"""A jitted function on the eager tape, and grad and vmap with it and with each other."""

import pytest
import torch

import wherry as wy
from tests.core.jit.programs import mlp
from tests.oracle import as_array, assert_close
from wherry.nn import functional as F
from wherry.utils.checkpoint import checkpoint


def test_inside_eager_autograd():
    model, x = mlp(), wy.randn(5, 6, requires_grad=True)
    model[0].bias.requires_grad_(False)
    variables = [x, *(p for p in model.parameters() if p.requires_grad)]
    f = wy.jit(model)
    for wrap in (lambda call, x: call(x), checkpoint):
        results = [
            wy.autograd.grad(wrap(call, x.sin()).square().sum() + call(x).sum(), variables) for call in (f, model)
        ]
        assert_close(*results)
        with wy.no_grad():
            model[0].weight.add_(1)
        penalties = [wy.autograd.grad(call(x).sum(), x, create_graph=True)[0].square().sum() for call in (f, model)]
        assert_close(*(wy.autograd.grad(penalty, variables, materialize_grads=True) for penalty in penalties))


def test_outputs_that_are_not_used_give_no_gradient():
    x, y = wy.zeros(2, requires_grad=True), wy.ones(2, requires_grad=True)
    used, _, constant = wy.jit(lambda x, y: (x.exp(), x.sqrt() * y, x.detach() + 1))(x, y)
    used.sum().backward()
    assert x.grad.tolist() == [1, 1] and y.grad is None and not constant.requires_grad


def test_custom_derivatives_and_hooks_are_kept():
    class Reversed(wy.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: -grad)

    def function(x):
        y = Reversed.apply(x)
        y.register_hook(lambda grad: grad * 3)
        with wy.no_grad():
            scale = x * 2
        return (y * scale).sum()

    x = wy.ones(2, 2)
    through_cond = wy.jit(lambda x: wy.cond(x[0, 0] > 0, function, wy.sum, (x,)))
    for candidate in (wy.jit(function), through_cond, lambda x: wy.vmap(function)(x).sum()):
        assert wy.grad(candidate)(x).tolist() == [[-6, -6], [-6, -6]]


def test_a_saved_tensor_that_changes_is_an_error():
    x, w = wy.ones(2, requires_grad=True), wy.ones(2)
    for change in (lambda y: w.add_(1), lambda y: y.detach().add_(1)):
        y = wy.jit(lambda x: (x * w).exp())(x)
        change(y)
        with pytest.raises(RuntimeError, match="modified by an in-place"):
            y.sum().backward()
    with pytest.raises(RuntimeError, match="requires grad into w"):
        wy.jit(lambda x: w.copy_(x))(x)
    assert not w.requires_grad


def loss(library, weights, x, y):
    functional = library.nn.functional
    h = functional.layer_norm(functional.linear(x, weights["w"], weights["b"]), (4,)).tanh()
    h = library.cat([h[:2], h.flip(0)[:2].cumsum(0)]) @ weights["v"]
    return functional.cross_entropy(h[None], y[None]) + weights["v"][y].sum() * x.amax()


COMPOSITIONS = {
    "grad": lambda t, jit, f: lambda w, x, y: t.grad(f, (0, 1))(w, x[0], y[0]),
    "jit of grad": lambda t, jit, f: lambda w, x, y: jit(t.grad(f))(w, x[0], y[0]),
    "grad of jit": lambda t, jit, f: lambda w, x, y: t.grad(jit(f))(w, x[0], y[0]),
    "vmap": lambda t, jit, f: t.vmap(f, (None, 0, 0)),
    "vmap of grad": lambda t, jit, f: t.vmap(t.grad(f), (None, 0, 0), 1),
    "jit of vmap of jit": lambda t, jit, f: jit(t.vmap(jit(t.grad(jit(f), 1)), (None, 0, 0))),
    "grad of vmap": lambda t, jit, f: t.grad(lambda *given: t.vmap(f, (None, 0, 0))(*given).square().sum(), (0, 1)),
    "vmap of vmap": lambda t, jit, f: t.vmap(t.vmap(f, (None, 0, None)), (None, None, 0)),
    "grad of grad": lambda t, jit, f: (
        lambda w, x, y: t.grad(lambda w: t.grad(jit(f), 1)(w, x[0], y[0]).square().sum())(w)
    ),
    "jit of grad of vmap of grad": lambda t, jit, f: jit(
        t.grad(lambda *given: t.vmap(t.grad(f, 1), (None, 0, 0))(*given).square().sum())
    ),
}


@pytest.mark.parametrize("name", COMPOSITIONS)
def test_transforms_compose(name):
    weights = {"w": wy.randn(4, 3), "b": wy.randn(4), "v": wy.randn(4, 4)}
    x, y = wy.randn(5, 3), wy.randint(4, (5,))
    ours = COMPOSITIONS[name](wy, wy.jit, lambda *given: loss(wy, *given))(weights, x, y)
    weights, x, y = torch.utils._pytree.tree_map(lambda x: torch.tensor(as_array(x)), (weights, x, y))

    def reference(weights, x, y):  # PyTorch cannot index by a mapped number
        h = torch.nn.functional.linear(x, weights["w"], weights["b"])
        h = ((h - h.mean()) * (h.var(correction=0) + 1e-5).rsqrt()).tanh()
        h = torch.cat([h[:2], h.flip(0)[:2].cumsum(0)]) @ weights["v"]
        return -h.log_softmax(0).gather(0, y[None])[0] + weights["v"].index_select(0, y[None]).sum() * x.amax()

    assert_close(ours, COMPOSITIONS[name](torch.func, lambda f: f, reference)(weights, x, y), 2e-4)


def test_grad_keeps_a_history_only_for_those_who_can_use_it():
    x, w = wy.tensor(2.0), wy.tensor(3.0, requires_grad=True)
    (value, aux), slope = wy.value_and_grad(lambda x: (x**3, x + 1), has_aux=True)(x)
    assert (value.item(), aux.item(), slope.item()) == (8, 3, 12)
    assert not (value.requires_grad or aux.requires_grad or slope.requires_grad)
    wy.grad(lambda x: x * x * w)(x).backward()
    assert w.grad.item() == 4
    assert wy.grad(lambda x: x * wy.grad(lambda y: x + y)(x))(x).item() == 1


def test_vmap_over_branches_and_writes():
    def function(x):
        y = wy.zeros(3, 2)
        y[1] = wy.cond(x[0] > 0, lambda: x * 2, lambda: -x)
        return y.t() * wy.tensor(2.0, dtype=wy.float64)

    xs = wy.randn(2, 6)
    assert_close(wy.vmap(function, 1)(xs), wy.stack([function(x) for x in xs.t()]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: wy.grad(wy.exp)(x), "must return a scalar"),
        (lambda x: wy.grad(wy.sum)(x.long()), "only by floating"),
        (lambda x: wy.grad(wy.sum, 1)(x), "argnums is 1"),
        (lambda x: wy.vmap(wy.add)(x, x[:1]), "one size"),
        (lambda x: wy.vmap(wy.add, (0,))(x, x), "structure"),
        (lambda x: wy.vmap(F.dropout)(x), "random numbers"),
    ],
)
def test_bad_transforms(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call(wy.ones(2, 2))
