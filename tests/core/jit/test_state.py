"""A jitted function follows the Python state that it uses, and changes it as the plain function would."""

import copy
import dataclasses
import gc
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import wherry as wy
from tests.core.jit.programs import counted, mlp
from tests.oracle import assert_close
from wherry import nn
from wherry.compiler.state import State
from wherry.nn import functional as F
from wherry.utils.checkpoint import checkpoint


def test_it_traces_once_for_each_kind_of_call():
    f, traces = counted(lambda x, scale=1: x * scale)
    x = wy.ones(3)
    calls = [lambda: f(x), lambda: f(x, 2), lambda: f(x, 2.0), lambda: f(x, scale=3), lambda: f(wy.ones(4))]
    calls += [lambda: f(x.long()), wy.no_grad()(lambda: f(x)), wy.autocast("cpu")(lambda: f(x))]
    for _ in range(3):
        assert [call()[0].item() for call in calls] == [1, 2, 2, 3, 1, 1, 1, 1]
    assert len(traces) == len(calls)


def test_results_are_fresh_and_keep_their_structure():
    @dataclasses.dataclass(frozen=True)
    class Batch:
        x: wy.Tensor
        extra: dict

    f = wy.jit(lambda batch: {"same": batch.x, "parts": [batch.x[0], Batch(batch.x.t(), batch.extra)], "n": 3})
    batch = Batch(wy.ones(2, 2), {"y": np.ones(2)})
    first = f(batch)
    for tensor in (first["same"], first["parts"][0], first["parts"][1].x):
        tensor.zero_()
    second = f(batch)
    assert batch.x.sum() == second["same"].sum() == second["parts"][1].x.sum() == 4 and second["n"] == 3
    with pytest.raises(RuntimeError, match="into a list, dict or dataclass that it was given"):
        wy.jit(lambda state: state.update(x=state["x"] + 1))({"x": wy.ones(1)})
    with pytest.raises(TypeError, match="must return tensors"):
        wy.jit(lambda x: types.SimpleNamespace(x=x))(wy.ones(1))


SCALE = 2.0


def test_a_changed_weight_is_never_ignored(monkeypatch):
    model, shift, options, array = mlp(), wy.zeros(3), types.SimpleNamespace(power=1), np.ones(3, np.float32)

    def plain(x):
        return (model(x) * SCALE + shift) ** options.power * wy.from_numpy(array)

    def rebind():
        nonlocal shift
        shift = wy.randn(3)

    f, x = wy.jit(plain), wy.randn(4, 6)
    changes = [
        lambda: model[0].weight.mul_(2),
        lambda: model[0].weight.numpy().fill(0.25),
        lambda: setattr(model[2].weight, "data", wy.randn(3, 16)),
        lambda: setattr(model[0], "weight", nn.Parameter(wy.randn(16, 6))),
        lambda: model.load_state_dict(mlp().state_dict(), assign=True),
        lambda: model.__setitem__(1, nn.ReLU()),
        lambda: model[2].register_forward_hook(lambda module, inputs, output: -output),
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: setattr(options, "power", 2),
        lambda: array.fill(5),
        rebind,
    ]
    with wy.no_grad():
        for change in changes:
            before = [f(x) for _ in range(3)]  # by the third call, weights are kept packed
            change()
            assert_close(f(x), plain(x))
            assert not wy.allclose(f(x), before[-1])


def test_every_way_to_an_attribute_is_followed_and_no_other():
    class Options:
        shift, _scale = 0.0, 1.0
        scale = property(lambda self: self._scale)

    options, layer, x = Options(), nn.LeakyReLU(0.5), wy.randn(9)
    options.power1, options.steps = 1, 0
    named, traces = counted(lambda x: layer(x) * options.scale + options.shift)
    computed = wy.jit(lambda x: x ** getattr(options, f"power{x.ndim}"))
    for owner, name in ((options, "shift"), (options, "_scale"), (layer, "negative_slope"), (options, "power1")):
        named(x), computed(x)
        setattr(owner, name, 2)
        assert_close([named(x), computed(x)], [layer(x) * options.scale + options.shift, x**options.power1])
    options.steps += 1
    named(x)
    assert len(traces) == 4


def test_what_only_other_methods_use_is_not_followed():
    class Trainer:
        def __init__(self):
            self.model, self.steps = mlp(), 0
            self.optimizer = wy.optim.SGD(self.model.parameters())
            self.compiled, self.traces = counted(self.update)

        def update(self, x):
            self.optimizer.zero_grad()
            self.model(x).sum().backward()
            self.optimizer.step()

        def step(self):
            self.steps += 1
            self.compiled(wy.ones(6))

    trainer = Trainer()
    for _ in range(3):
        trainer.step()
    assert len(trainer.traces) == 1


def test_a_jitted_module_is_a_module():
    inner = mlp(nn.Dropout())
    model, x = nn.Sequential(wy.jit(inner), nn.Linear(3, 2)), wy.randn(2, 6)
    assert list(model.state_dict()) == list(nn.Sequential(inner, model[1]).state_dict())
    assert model[0].eval() is model[0] and not inner.training and model.train() and inner.training
    assert_close(copy.deepcopy(model.eval())(x), model[1](inner(x)))
    wy.jit(model)(x).sum().backward()
    assert all(parameter.grad is not None for parameter in inner.parameters())


def test_training_flag_and_dropout():
    model = mlp(nn.BatchNorm1d(16), nn.Dropout(0.5), nn.BatchNorm1d(16, momentum=None))
    twin, f, x = copy.deepcopy(model), wy.jit(model), wy.randn(8, 6)
    for training in (True, False, True, False):
        f.train(training)
        twin.train(training)
        results = []
        for function in (f, twin):
            wy.manual_seed(1)
            results.append([function(x), function(x)])
        assert_close(*results)
        assert wy.equal(*results[0]) != training
        assert_close(model.state_dict(), twin.state_dict())


OPTIMIZERS = {
    "adam": lambda parameters: wy.optim.Adam(parameters, 1e-2),
    "adamw": lambda parameters: wy.optim.AdamW(parameters, 1e-2),
    "momentum": lambda parameters: wy.optim.SGD(parameters, 1e-2, momentum=0.9, dampening=0.1, weight_decay=0.1),
    "rmsprop": lambda parameters: wy.optim.RMSprop(parameters, centered=True),
}


@pytest.mark.parametrize("zero_first", [True, False])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_whole_training_step(name, zero_first):
    def train(wrap):
        wy.manual_seed(0)
        model = mlp(nn.LayerNorm(16), nn.Dropout(0.1))
        optimizer = OPTIMIZERS[name](model.parameters())
        schedule = wy.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)

        def step(x, y):
            model.train()
            optimizer.zero_grad() if zero_first else None
            loss = F.cross_entropy(checkpoint(model, x) if zero_first else model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            None if zero_first else optimizer.zero_grad()
            return loss

        step, traces = wrap(step)
        losses = []
        for _ in range(6):
            losses.append(step(wy.randn(8, 6), wy.randint(3, (8,))))
            schedule.step()
        state = optimizer.state_dict()["state"]
        return (losses, model.state_dict(), [p.grad for p in model.parameters()], state), traces

    (ours, traces), (expected, _) = train(counted), train(lambda step: (step, None))
    assert_close(ours, expected, 1e-4)
    assert len(traces) == 2  # the first call makes the optimizer's state
    with pytest.raises(RuntimeError, match="retain_graph"):
        ours[0][-1].backward()


def test_gradients_accumulate_over_calls():
    model, x = mlp(), wy.randn(4, 6, requires_grad=True)
    twin, y = copy.deepcopy(model), x.detach().requires_grad_()
    f = wy.jit(lambda x: model(x).square().sum().backward())
    for _ in range(3):
        f(x)
        twin(y).square().sum().backward()
        assert_close([p.grad for p in (x, *model.parameters())], [p.grad for p in (y, *twin.parameters())])


def test_a_scheduler_inside_the_step_is_obeyed_and_warned_of():
    weight = wy.zeros(1, requires_grad=True)
    optimizer = wy.optim.SGD([weight], 1.0)
    schedule = wy.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @wy.jit
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
        schedule.step()

    with pytest.warns(UserWarning, match="step schedulers outside"):
        for _ in range(16):
            step()
    assert weight.item() == -2 + 2**-15


def test_state_that_is_assigned():
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", wy.zeros(2))
            self.weight, self.table = nn.Parameter(wy.ones(2)), None

        def forward(self, x):
            if self.table is None:
                self.table = wy.arange(2) + 1.0
            self.total = self.total + x * self.table
            old = self.weight.data
            self.weight.data = old * 2
            self.weight.data -= 1.5
            return old + self.total

    ours, twin = Running(), Running()
    f, traces = counted(ours)
    for _ in range(5):
        x = wy.randn(2)
        assert_close([f(x), ours.state_dict(), ours.table], [twin(x), twin.state_dict(), twin.table])
    assert len(traces) == 2


def test_writes_to_arguments_that_share_memory():
    def plain(a, b):
        a.add_(1)
        a[0] = b[1] * 2
        return a + b

    f = wy.jit(plain)
    for pick in (
        lambda x: (x[:3], x[3:]),
        lambda x: (x[:3], x[1:4]),
        lambda x: (x[:3],) * 2,
        lambda x: (x[::2], x[3:]),
    ):
        ours, theirs = wy.arange(6.0), wy.arange(6.0)
        assert_close([f(*pick(ours)), ours], [plain(*pick(theirs)), theirs])

    @wy.jit
    def swap(a, b):
        kept = a.clone()
        a.copy_(b)
        b.copy_(kept)

    a, b = wy.zeros(2), wy.ones(2)
    swap(a, b)
    assert (a.tolist(), b.tolist()) == ([1, 1], [0, 0])


def test_looking_at_a_step_changes_nothing():
    model, x = mlp(), wy.randn(2, 6)
    optimizer, before = wy.optim.Adam(model.parameters()), copy.deepcopy(model.state_dict())

    @wy.jit
    def step(x):
        model(x).sum().backward()
        optimizer.step()

    assert "adam_(" in str(step.graph(x))
    assert_close(model.state_dict(), before, 0)
    assert all(p.grad is None for p in model.parameters()) and not any(optimizer.state.values())
    with pytest.raises(RuntimeError, match="call it once"):
        step.compile(x)
    step(x)
    assert not wy.equal(model[0].weight, before["0.weight"])


def test_methods_threads_and_lifetime():
    class Model(nn.Linear):
        @wy.jit
        def twice(self, x):
            return self(x).tanh() * 2

    model, failures = Model(300, 300), []

    @wy.no_grad()
    def work():
        x = wy.randn(16, 300)
        failures.extend(x for _ in range(30) if not wy.allclose(model.twice(x), model(x).tanh() * 2, atol=1e-5))

    workers = [threading.Thread(target=work) for _ in range(3)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert not failures and "linear" in str(model.twice.graph(wy.ones(1, 300)))

    other = mlp()
    other.compiled = wy.jit(other.forward)
    other.compiled(wy.ones(1, 6)).sum().backward()
    weight = weakref.ref(other[0].weight)
    del other
    gc.collect(), gc.collect()
    assert weight() is None


@pytest.mark.parametrize(("folder", "is_followed"), [("site-packages", False), ("dist-packages", False), ("src", True)])
def test_packages_are_not_searched_wherever_they_are_installed(folder, is_followed, tmp_path, monkeypatch):
    package = types.ModuleType(f"package_in_{folder[:3]}")
    package.__file__, package.weight = str(tmp_path / folder / "package.py"), wy.ones(2)
    monkeypatch.setitem(sys.modules, package.__name__, package)
    assert (id(package.weight) in State([("function", lambda: package.weight)]).tensors) == is_followed
