"""The pool and the tape under Python's threads. ThreadSanitizer runs this file, so it does not import PyTorch."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import wherry as wy
from wherry.nn import functional as F


@pytest.fixture(autouse=True)
def _several_threads():
    usual = wy.get_num_threads()
    wy.set_num_threads(3)
    yield
    wy.set_num_threads(usual)


def step(x, weight):
    """Large enough that the kernels split their work and give up the interpreter's lock."""
    x = x.clone().requires_grad_()
    hidden = F.linear_activation(x, weight, weight[:, 0], "gelu").view(-1, 4, 32)
    mixed = F.packed_attention(hidden, hidden, hidden, wy.tensor([0, 10, 200, 300])).view(300, 128)
    images = F.conv2d(F.layer_norm(mixed, [128]).view(3, 16, 25, 32), weight.view(-1)[:2304].view(16, 16, 3, 3))
    (F.cross_entropy(mixed, wy.arange(300) % 128) + F.max_pool2d(images, 2).square().mean()).backward()
    return x.grad


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as executor:
        return [future.result() for future in [executor.submit(job) for job in jobs]]


def test_threads_share_the_pool_while_its_size_changes():
    inputs, done = (wy.randn(300, 128), wy.randn(128, 128) / 11), threading.Event()

    def resize():
        while not done.wait(0.001):
            wy.set_num_threads(wy.get_num_threads() % 4 + 1)
            wy.cpu.empty_cache()

    def work():
        try:
            return [step(*inputs) for _ in range(3)]
        finally:
            done.set()

    expected = step(*inputs)
    assert all(wy.equal(x, expected) for results in together(work, work, work, resize)[:3] for x in results)


def test_threads_run_backward_through_one_graph():
    weight = wy.ones(300, 200, requires_grad=True)
    loss = F.linear(wy.ones(2, 200), weight * 2).sum() + F.embedding(wy.arange(300), weight).sum()
    together(*[lambda: [loss.backward(retain_graph=True) for _ in range(10)]] * 4)
    assert weight.grad.unique().tolist() == [200]


def test_threads_that_race_to_free_a_graph_get_a_gradient_or_an_error():
    def attempt():
        try:
            return wy.autograd.grad(loss, x)[0].unique().tolist()
        except RuntimeError as error:
            assert "retain_graph" in str(error)

    x = wy.ones(300, 200, requires_grad=True)
    for _ in range(20):
        loss = (x * x * x).sum()
        assert all(result in ([3], None) for result in together(*[attempt] * 3))


def test_threads_share_a_packed_weight_and_a_compiled_function():
    weight, x = wy.ones(256, 256), wy.ones(4, 256)
    compiled = wy.jit(lambda x: F.linear(x, weight).relu() + 1)
    compiled(x)
    results = together(*[lambda: [(F.linear(x, weight) + compiled(x)).unique().tolist() for _ in range(20)]] * 3)
    assert results == [[[513]] * 20] * 3
