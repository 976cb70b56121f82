"""cond, while_loop, scan and recursion, against their plain Python selves."""

import pytest

import wherry as wy
from tests.oracle import assert_close
from wherry.compiler.interpreter import evaluate
from wherry.nn import functional as F


def agree(function, *arguments, orders=2):
    """In values, run by both back ends, and in gradients up to an order."""
    compiled = wy.jit(function)
    graph = compiled.graph(*arguments)
    assert_close(evaluate(graph, [x.detach() for x in arguments])[0], function(*arguments))
    variables, results = [x for x in arguments if x.requires_grad], []
    for candidate in (compiled, function):
        results.append([values := [candidate(*arguments)]])
        for order in range(orders):
            total = sum(value.sin().sum() for value in values)
            values = wy.autograd.grad(total, variables, create_graph=order + 1 < orders, materialize_grads=True)
            results[-1].append(values)
    assert_close(*results, 1e-4)


def leaves(*shapes):
    return [wy.randn(shape, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_cond(sign):
    def function(flag, x, w):
        h = x * 2
        h = wy.cond(flag > 0, lambda a: (a @ w).tanh() + h, lambda a: wy.cond(a[0, 0] > 0, wy.exp, wy.cos, (a,)), (x,))
        return h * x

    for orders in (1, 2):
        agree(function, wy.tensor(sign), *leaves((2, 3), (3, 3)), orders=orders)


def test_only_the_chosen_branch_runs_and_writes():
    table, count = wy.arange(3.0), wy.zeros(())

    def look_up(index):
        count.add_(1)
        return table[index]

    f = wy.jit(lambda index: wy.cond(index < 3, look_up, lambda index: wy.tensor(-1.0), (index,)))
    assert [f(wy.tensor(index)).item() for index in (1, 7, 2)] == [1, -1, 2]
    assert count.item() == 2
    with pytest.raises(IndexError):
        f(wy.tensor(-9))


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse):
    def function(h, xs, w):
        def step(state, x):
            h = (state["h"] @ w + x[0]).tanh()
            return {"h": h, "n": state["n"] + 1}, (h * x[1] * state["n"], None)

        state, (ys, _) = wy.scan(step, {"h": h, "n": 0}, (xs, xs.flip(0)), reverse=reverse)
        return ys + state["h"]

    for orders in (1, 2):
        agree(function, *leaves((3,), (5, 3), (3, 3)), orders=orders)
    assert len(wy.jit(function).graph(*leaves((3,), (500, 3), (3, 3))).body) < 20


def test_dropout_in_a_scan_repeats_in_backward():
    def function(xs):
        return wy.scan(lambda total, x: (total + F.dropout(x), F.dropout(x * x)), wy.zeros(32), xs)

    [xs], results = leaves((4, 32)), []
    for candidate in (wy.jit(function), function):
        wy.manual_seed(3)
        total, ys = candidate(xs)
        results.append([total, ys, wy.autograd.grad(total.sum() + ys.sum(), xs), wy.get_rng_state()])
    assert_close(*results)


def test_while_loop():
    def collatz(n):
        def body(n, steps, seen):
            seen[steps] = n
            return wy.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1, seen

        _, steps, seen = wy.while_loop(lambda state: state[0] != 1, body, (n, 0, wy.zeros(120, dtype=wy.int64)))
        return seen + steps

    for n in (1, 6, 27):
        agree(collatz, wy.tensor(n), orders=0)
    halved = wy.jit(lambda x: wy.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x))
    result = halved(wy.full((2,), 3.0, requires_grad=True))
    assert result.tolist() == [0.375, 0.375]
    with pytest.raises(RuntimeError, match="while_loop has no gradient"):
        result.sum().backward()


def test_recursion():
    step = wy.tensor(1)

    @wy.jit
    def fibonacci(n):
        return wy.cond(n < 2, lambda: n, lambda: fibonacci(n - step) + fibonacci(n - 2))

    assert [fibonacci(wy.tensor(n)).item() for n in (0, 1, 2, 10, 20)] == [0, 1, 1, 55, 6765]
    graph = fibonacci.graph(wy.tensor(3))
    assert [member.name for member in graph.family() if member.recursive] == ["fibonacci"]
    assert evaluate(graph, [wy.tensor(9), step])[0].item() == 34 and "<svg" in graph.svg()
    step.zero_()
    with pytest.raises(RuntimeError, match="called itself 2000 deep"):
        fibonacci(wy.tensor(5))


def test_mutual_recursion():
    @wy.jit
    def even(n):
        return wy.cond(n == 0, lambda: True, lambda: odd(n - 1))

    @wy.jit
    def odd(n):
        return wy.cond(n == 0, lambda: False, lambda: even(n - 1))

    assert [even(wy.tensor(n)).item() for n in range(12)] == [n % 2 == 0 for n in range(12)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: wy.cond(x[0] > 0, lambda: x, lambda: x[:1]), r"same types, got float32\[2\] and float32\[1\]"),
        (lambda x: wy.cond(x > 0, lambda: x, lambda: x), "must be one value"),
        (lambda x: wy.while_loop(lambda x: x[0] > 0, lambda x: x.long(), x), "must keep the types"),
        (lambda x: wy.scan(lambda s, x: (s + x, x), 0, x), r"got int64\[\] and float32\[\]"),
        (lambda x: wy.scan(lambda s, x: (s, x), 0, (x, x[:1])), "of one length"),
    ],
)
def test_bad_control_flow(function, message):
    with pytest.raises(RuntimeError, match=message):
        wy.jit(function)(wy.ones(2))
