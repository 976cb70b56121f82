import gc
import random
import weakref

import pytest
import torch

import wherry as wy
from tests.oracle import assert_close, run_python
from wherry._modes import tracing
from wherry.nn import functional as F


def leaf(*shape):
    return wy.randn(*shape, requires_grad=True)


def test_gradients_add_up_over_uses_and_passes():
    x = wy.tensor([1.0, 2.0], requires_grad=True)
    for _ in range(2):
        (x * x + x + x).sum().backward()
    assert x.grad.tolist() == [8, 12]


def test_leaves_never_share_a_gradient():
    a, b, given = leaf(3), leaf(3), wy.ones(3)
    (a + b).backward(given)
    a.grad.mul_(5)
    assert b.grad.tolist() == given.tolist() == [1, 1, 1]


def test_grad_leaves_dot_grad_alone_and_reaches_intermediates():
    x, unused = leaf(2), leaf(2)
    middle = x * 2
    for_middle, for_x, for_unused = wy.autograd.grad((middle * 3).sum(), [middle, x, unused], allow_unused=True)
    assert (for_middle.tolist(), for_x.tolist(), for_unused, x.grad) == ([3, 3], [6, 6], None, None)
    with pytest.raises(RuntimeError, match="allow_unused"):
        wy.autograd.grad(x.sum(), unused)


def test_a_second_pass_needs_retain_graph():
    x = leaf(2)
    y = (x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    assert_close(x.grad, 4 * x.detach())
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_a_frozen_weight_gets_no_gradient_and_keeps_no_input():
    x, weight = leaf(64, 256), wy.randn(8, 256)
    before = wy.cpu.memory_allocated()
    y = F.linear(x * 2, weight)
    assert wy.cpu.memory_allocated() - before == y.nbytes
    products = []
    with tracing(lambda op, arguments: (products.append(op.__name__), op.apply(arguments))[1]):
        y.sum().backward()
    assert products.count("matmul") == 1


def test_weight_and_embedding_gradients_go_straight_into_grad():
    table, weight, ids = leaf(5000, 64), leaf(512, 64), wy.tensor([1, 7, 1])
    F.linear(F.embedding(ids, table), weight).sum().backward()
    once, ops = (table.grad.clone(), weight.grad.clone()), []
    with tracing(lambda op, arguments: (ops.append(op.__name__), op.apply(arguments))[1]):
        F.linear(F.embedding(ids, table), weight).sum().backward()
    assert_close((table.grad, weight.grad), (2 * once[0], 2 * once[1]))
    assert "add_product_" in ops
    assert not {"add", "add_"} & set(ops)


def test_backward_frees_what_was_saved_and_nothing_needs_the_collector():
    x = leaf(1000)
    gc.collect()
    gc.disable()
    try:
        before = wy.cpu.memory_allocated()
        for _ in range(3):
            hidden = x.exp()
            hidden[2:].mul_(hidden[:-2].clone())
            watcher = weakref.ref(hidden)
            del hidden
            assert watcher() is None
        assert wy.cpu.memory_allocated() == before
        loss = x.tanh().sin().sum()
        loss.backward()
        assert wy.cpu.memory_allocated() == before + x.grad.nbytes + loss.nbytes
    finally:
        gc.enable()


def test_a_tape_of_a_million_ops_runs_and_is_torn_down():
    printed = run_python("""
        x = wy.ones(1, requires_grad=True)
        for run_backward in (True, False):
            y = x
            for _ in range(1_000_000):
                y = y + x
            if run_backward:
                y.backward()
            del y
        print(x.grad.item())
    """)
    assert printed == "1000001.0"


def test_hooks_run_in_order_and_once_for_a_tied_weight():
    x, weight, events = leaf(2, 3), leaf(3, 3), []
    early = x * 1
    hidden = F.linear(F.linear(early, weight), weight)
    hidden.register_hook(lambda grad: (events.append("hidden"), grad * 2)[1])
    early.register_hook(lambda grad: events.append("early"))
    weight.register_post_accumulate_grad_hook(
        lambda tensor: (events.append(tensor.grad.clone()), wy.autograd.after_backward(lambda: events.append("end")))
    )
    x.register_hook(lambda grad: events.append("removed")).remove()
    hidden.sum().backward()
    assert [event if isinstance(event, str) else "weight" for event in events] == ["hidden", "weight", "early", "end"]
    expected = wy.autograd.grad(2 * F.linear(F.linear(x, weight), weight).sum(), weight)[0]
    assert_close(events[1], expected)


def test_an_error_in_a_hook_reaches_the_caller_and_restores_the_mode():
    x = leaf(2)
    x.register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        x.sum().backward()
    assert wy.is_grad_enabled()


def test_storage_can_be_released_and_refilled_under_a_saved_tensor():
    x, weight = leaf(2, 3), leaf(4, 3)
    values, y = weight.detach().clone(), F.linear(x, weight)
    weight._release_storage()
    with pytest.raises(RuntimeError, match="released"):
        weight.sum()
    weight._refill_storage()
    weight.detach().numpy()[:] = values.numpy()
    y.sum().backward()
    assert_close(x.grad, values.sum(0).expand(2, 3))


def test_a_grad_that_the_pass_still_reads_is_not_added_to_early():
    x, identity = wy.ones(1, 2, requires_grad=True), wy.eye(2)
    x.grad = wy.ones(1, 2)
    (x @ identity + x @ identity).backward(x.grad)
    assert x.grad.tolist() == [[3, 3]]


def test_a_hook_that_refers_to_its_tensor_is_collected():
    def run(x):
        y = x.exp()
        y.register_hook(lambda grad: grad * y.detach())
        return weakref.ref(y)

    watcher = run(leaf(2))
    gc.collect()
    assert watcher() is None


def test_a_view_follows_its_base_even_if_that_was_once_a_view():
    first, weight = wy.zeros(2, 2), leaf(2)
    row = first[0]
    first.data = wy.zeros(2, 2)
    view = row[:]
    row += weight
    assert wy.autograd.grad(view.sum(), weight)[0].tolist() == [1, 1]


def test_grad_modes():
    x = leaf(2)

    @wy.no_grad()
    def doubled():
        yield x * 2

    with wy.no_grad():
        assert not (x * 2).requires_grad
        with wy.enable_grad():
            assert (x * 2).requires_grad
    generator = doubled()
    assert not next(generator).requires_grad
    assert wy.is_grad_enabled()
    assert not wy.no_grad(lambda: x * 2)().requires_grad
    with wy.set_grad_enabled(False):
        assert not wy.is_grad_enabled()
    assert wy.is_grad_enabled()


def stale_use(x, take_view):
    base = wy.zeros(3)
    view = take_view(base)
    base += x
    return view.sum()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: x.add_(1), "a leaf that requires grad"),
        (lambda x: x[0].zero_(), "a view of a leaf"),
        (lambda x: x.exp().add_(1).sum().backward(), "exp needs .* in-place"),
        (lambda x: ((y := x * 1).sin(), y[0].zero_())[0].sum().backward(), "sin needs .* in-place"),
        (lambda x: ((x * x).sum(), x.detach().zero_())[0].backward(), "mul needs .* in-place"),
        (lambda x: wy.no_grad(lambda y: y[0])(x * 1).zero_(), "made under no_grad"),
        (lambda x: (x * 1).expand(2, 3).add_(1), "share one address"),
        (lambda x: stale_use(x, wy.no_grad(lambda a: a[:])), "take the view again"),
        (lambda x: stale_use(x, lambda a: a[:2].requires_grad_()), "take the view again"),
        (lambda x: (x.register_hook(lambda grad: grad.expand(2, 3)), x.sum().backward()), "keep the gradient's shape"),
        (lambda x: x.backward(), "needs a gradient"),
        (lambda x: x.detach().sum().backward(), "does not require grad"),
        (lambda x: x.long().requires_grad_(), "floating point"),
        (lambda x: x.numpy(), "detach"),
    ],
)
def test_what_cannot_be_differentiated_raises(program, message):
    with pytest.raises(RuntimeError, match=message):
        program(leaf(3))


def random_program(library, seed):
    """Mixes views, writes and arithmetic on 4 x 4 tensors, and returns the gradients of two leaves."""
    choose = random.Random(seed)
    leaves = [
        library.linspace(low, 1, 16, dtype=library.float64).view(4, 4).clone().requires_grad_() for low in (-1, 0.2)
    ]
    pool = [leaves[0] * 1, leaves[1] + 1, library.ones(4, 4, dtype=library.float64), leaves[0].t() * 2]
    windows = [
        lambda x: x[1],
        lambda x: x[:, 2],
        lambda x: x.t()[0],
        lambda x: x[1:3, ::2],
        lambda x: x[2, 1:2],
        lambda x: x,
    ]
    rows = [pool[2][0], pool[0][:, 1]]  # views that later writes make stale

    def act():
        a, b, window = choose.choice(pool), choose.choice(pool + leaves), choose.choice(windows)
        source = window(b) * 0.5
        [
            lambda: pool.append(a.t()),
            lambda: pool.append(a * b),
            lambda: pool.append(a + choose.choice(rows)),
            lambda: pool.append(a.detach().clone()),
            lambda: rows.append(a[choose.randrange(4)]),
            lambda: window(a).add_(source),
            lambda: window(a).mul_(source),
            lambda: window(a).copy_(source),
            lambda: window(a).tanh_(),
            lambda: window(a).zero_(),
            lambda: choose.choice(rows).sub_(b[0] * 1),
            lambda: a.__setitem__([3, 0], b[:2] * 1),
        ][choose.randrange(12)]()

    for _ in range(choose.randint(1, 7)):
        act()
    total = sum((x * library.arange(1, 5)).sum() * weight for weight, x in enumerate(pool + rows, 1))
    return total, *library.autograd.grad(total, leaves, materialize_grads=True)


def test_programs_with_views_and_writes_give_pytorchs_gradients():
    agreed = 0
    for seed in range(1500):
        try:
            expected = random_program(torch, seed)
        except RuntimeError:
            continue
        assert_close(random_program(wy, seed), expected)
        agreed += 1
    assert agreed > 1000
