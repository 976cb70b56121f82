"""On a GPU a jitted function runs op by op, with its elementwise regions as single kernels."""

import pytest

import wherry as wy
from tests.core.jit.programs import callees, counted, mlp
from tests.oracle import assert_close
from wherry import nn
from wherry.nn import functional as F

pytestmark = pytest.mark.gpu


def test_a_chain_is_one_kernel():
    def chain(x, y, half):
        z = wy.where(x > y, x * 2, y.exp()).tanh() * (x < 0.5) + half.float()
        return z, z.sum(-1) * 2 > 1

    x, y, half = wy.randn(5, 33), wy.randn(33, 5).t(), wy.randn(5, 33).bfloat16()
    given = [tensor.cuda() for tensor in (x, y, half)]
    cell = wy.jit(chain).compile(*given)
    assert callees(cell.graph) == ["fused", "sum", "fused"] and "float32[5x33]@cuda" in str(cell.graph)
    assert_close([result.cpu() for result in cell(*given)], chain(x, y, half))
    run = cell.instance()
    run["x"], run["y"], run["half"] = given
    run.compute()
    assert_close([result.cpu() for result in run.outputs], chain(x, y, half))


def test_a_training_step():
    def train(wrap):
        wy.manual_seed(0)
        model = mlp(nn.Dropout(0.3)).cuda()
        optimizer = wy.optim.AdamW(model.parameters(), 1e-2)

        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x.cuda()) * 2 + 1, y.cuda())
            loss.backward()
            optimizer.step()
            return loss

        (step, traces), x, y, losses = wrap(step), wy.randn(8, 6), wy.randint(3, (8,)), []
        for count in range(6):
            losses.append(step(x, y))
            optimizer.param_groups[0]["lr"] *= 0.5
            wy.manual_seed(5) if count == 3 else None
        return (losses, model.state_dict()), traces

    (ours, traces), (expected, _) = train(counted), train(lambda step: (step, None))
    assert_close(ours, expected, 1e-4)
    assert len(traces) == 3  # a new seed is given to the GPU from Python


def test_control_flow_gradients_and_files(tmp_path):
    weight = wy.randn(3, 3, device="cuda")

    def function(xs):
        def step(h, x):
            return wy.cond(x[0] > 0, lambda: (h @ weight + x).tanh(), lambda: h * x), h

        return wy.scan(step, xs[0], xs)[1].square().sum()

    xs = wy.randn(2, 4, 3, device="cuda")
    assert_close(wy.vmap(wy.grad(function))(xs), wy.stack([wy.grad(function)(x) for x in xs]))
    assert_close(wy.grad(wy.jit(function))(xs[0]), wy.grad(function)(xs[0]))
    wy.jit(function).compile(xs[0]).save(tmp_path / "cell")
    assert_close(wy.load_cell(tmp_path / "cell")(xs[1]), function(xs[1]))
