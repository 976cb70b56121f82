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
    assert callees(cell.graph) == ["fused", "fused"] and "float32[5x33]@cuda" in str(cell.graph)
    assert_close([result.cpu() for result in cell(*given)], chain(x, y, half))
    run = cell.instance()
    run["x"], run["y"], run["half"] = given
    run.compute()
    assert_close([result.cpu() for result in run.outputs], chain(x, y, half))


def _softmax(x, y, row):
    powers = (x + y - (x + y).amax(-1, True)).exp()
    return powers / powers.sum(-1, True)


def _standardised(x, y, row):
    centred = x * y - (x * y).mean(-1, True)
    return centred / (centred.abs().mean(-1, True) + 1e-5) * y


BY_ROW = {
    "softmax": _softmax,
    "standardised": _standardised,
    "a total": lambda x, y, row: (x.exp() * y).sum(-1),
    "totals that go on": lambda x, y, row: (x.amin(-1) + row) * (y * 1e-3 * x + 1).prod(-1) > 0,
    "a count": lambda x, y, row: (x > y).float().sum(-1, True) * 0.5,
}


@pytest.mark.parametrize(("shape", "dtype"), [((3, 2, 33), wy.float32), ((2, 700), wy.float64)])
@pytest.mark.parametrize("name", BY_ROW)
def test_reductions_along_rows_are_part_of_the_kernel(name, shape, dtype):
    function = BY_ROW[name]
    x, y, row = (wy.randn(size, dtype=dtype) for size in (shape, shape[-1:], shape[:-1]))
    x[0, ..., 1] = float("nan") if name == "softmax" else 0
    given = [tensor.cuda() for tensor in (x, y, row)]
    cell = wy.jit(function).compile(*given)
    assert_close(cell(*given).cpu(), function(x, y, row))
    assert callees(cell.graph).count("fused") == 1 and not {"sum", "amax", "amin", "prod"} & {*callees(cell.graph)}


def test_a_row_that_is_as_long_as_there_are_rows_is_not_taken_for_them():
    def function(x, y):
        return (x * y).sum(-1) + y, x - x.amax(-1)

    x, y = wy.randn(40, 40), wy.randn(40)
    assert_close([result.cpu() for result in wy.jit(function)(x.cuda(), y.cuda())], function(x, y))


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
