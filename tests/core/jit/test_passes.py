"""What the passes make of a graph, and that it computes the same."""

import math

import pytest

import wherry as wy
from tests.core.jit.programs import callees, flow, mlp
from tests.oracle import assert_close, run_python
from wherry import nn
from wherry.compiler import machine


def compiled(function, *arguments):
    with wy.no_grad():
        cell = wy.jit(function).compile(*arguments)
        assert_close(cell(*arguments), function(*arguments))
    return cell


@pytest.mark.parametrize("shape", [(1, 256, 64), (1, 7, 13), (1, 40, 100), (5, 33, 9), (300, 64, 130)])
def test_the_flow_takes_two_steps(shape, instruction_set):
    assert compiled(flow(*shape[1:]), wy.randn(shape[:2])).steps == ["matmul", "fused"]


def test_folding_common_subexpressions_dead_code_and_algebra():
    table = wy.randn(4, 4)

    def function(x):
        x.cumsum(0)
        y = (x * 1 - 0).t().t().clone().neg().neg()
        return y.cumsum(1) @ (table.exp() @ table) @ x.cumsum(1)

    assert callees(compiled(function, wy.randn(4, 4)).graph) == ["running_sum", "linear", "matmul"]


def test_norms_are_recognised():
    gain, offset = wy.randn(24), wy.randn(24)

    def layer_norm(x, y):
        x = x + y
        return (x - x.mean(-1, True)) / (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt() * gain + offset

    def rms_norm(x):
        return gain * (x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt())

    x = wy.randn(2, 5, 24)
    assert callees(compiled(layer_norm, x, x.sin()).graph) == ["add_norm"]
    assert callees(compiled(rms_norm, x).graph) == ["norm"]
    assert "norm" not in callees(compiled(lambda x: x * (x.square().mean(0, True) + 1e-6).rsqrt(), x).graph)


def test_attention_is_recognised():
    q, k, v = wy.randn(3, 2, 7, 4, 8).transpose(2, 3)
    cell = compiled(lambda q, k, v: (q @ k.mT / math.sqrt(8)).softmax(-1) @ v, q, k, v)
    assert "attention" in cell.steps and "matmul" not in cell.steps


def test_batch_norm_is_folded_into_a_convolution():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.Conv2d(8, 4, 1), nn.BatchNorm2d(4))
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    model(wy.randn(4, 3, 9, 9))
    assert callees(compiled(model.eval(), wy.randn(2, 3, 9, 9)).graph) == ["convolve", "convolve"]


def test_weights_are_packed_and_memory_is_reused():
    model = nn.Sequential(*(layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.GELU())))
    executable = compiled(model, wy.randn(8, 64))._executable
    assert len(executable.steps) == 12 and all(step.prepared for step in executable.steps)
    assert executable.arena == 2 * 8 * 64 * 4


CHAINS = {
    "elementwise": lambda x, y: (x * y + 1).tanh().sin() / (2 + (x - y).abs()),
    "two results": lambda x, y: ((x + y).exp(), (x + y) * x > 0),
    "everything reduced": lambda x, y: ((x - y).square().sum(), (x * y).amax()),
    "columns": lambda x, y: ((z := (x * y).tanh()), z.sum(tuple(range(x.ndim - 1)))),
    "rows": lambda x, y: ((x * 3 + y).softmax(-1) * y).sum(-1) * 2,
    "norm": lambda x, y: nn.functional.layer_norm(x * y, y.shape, y, y),
    "rows, and back": lambda x, y: (x * y - (x * y).amin(-1, True).abs().sqrt()).log_softmax(-1),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_step(name, instruction_set, threads):
    for shape in ((3, 37), (2, 3, 131), (600, 257)):
        x, y = wy.randn(shape), wy.randn(shape[-1])
        cell = compiled(CHAINS[name], x, y)
        assert cell.steps == ["fused"]
    results = [(threads(count), cell(x, y))[1] for count in (1, 3)]
    assert_close(*results, 0)


def test_special_values_in_regions(instruction_set):
    x = wy.tensor([[math.nan, 1, 2], [math.inf, -math.inf, 0], [-math.inf, 0, -0.0], [1e30, 3e30, -1e30]]).repeat(1, 13)
    compiled(lambda x: ((x * 1.7).softmax(-1), (x + 1).amax(-1), x.relu().sin(), (x / x).isnan()), x)


def test_long_sums_stay_accurate():
    x = wy.rand(3_000_001)
    assert wy.jit(lambda x: (x * x).sum())(x).item() == pytest.approx(x.double().square().sum().item(), rel=2e-6)


def test_another_leading_dimension_generates_no_code():
    model, scale = mlp(), wy.randn(3)
    f = wy.jit(lambda x: ((model(x) * scale).softmax(-1) + 1).log().mean())
    f(wy.randn(8, 6)).backward()
    before = machine.counts.total()
    for rows in (2, 9, 100, 30_000):
        f(wy.randn(rows, 6)).backward()
    assert machine.counts.total() == before
    g = wy.jit(flow())
    g(wy.randn(4, 256))
    before = machine.counts.total()
    g(wy.randn(1, 256))
    assert machine.counts.total() == before


def test_machine_code_is_cached_on_disk(tmp_path):
    program = """
        import sys
        assert "llvmlite" not in sys.modules and "wherry.compiler" not in sys.modules
        print(wy.jit(lambda x: x * x + 1)(wy.tensor([2.0, 3.0])).tolist(), dict(wy.compiler.machine.counts))
    """
    cache = {"WHERRY_CACHE": str(tmp_path), "PATH": ""}
    assert run_python(program, **cache) == "[5.0, 10.0] {'generated': 1}"
    assert run_python(program, **cache) == "[5.0, 10.0] {'loaded': 1}"
    [file] = tmp_path.glob("regions/*")
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert run_python(program, **cache) == "[5.0, 10.0] {'generated': 1}"
