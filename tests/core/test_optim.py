import io
import math

import numpy as np
import pytest
import torch

import wherry as wy
from tests.oracle import assert_close

SHAPES = [(3, 5), (), (70_000,), (4, 1024)]


def make_parameters(library, dtype="float32"):
    random = np.random.default_rng(0)
    return [library.tensor(np.asarray(random.standard_normal(shape), dtype), requires_grad=True) for shape in SHAPES]


def take_steps(library, optimizer, parameters, steps):
    for step in steps:
        random = np.random.default_rng(step)
        for parameter in parameters[step % 2 :]:  # the first has no gradient at odd steps
            parameter.grad = library.tensor(np.asarray(random.standard_normal(parameter.shape))).to(parameter.dtype)
        parameters[3].grad[1 + step % 2 :] = 0  # as in an embedding: rows never used, and one used now and then
        optimizer.step()
        optimizer.zero_grad()


OPTIMIZERS = [
    ("AdamW", {"lr": 0.01, "weight_decay": 0.1}),
    ("AdamW", {"betas": (0.5, 0.9), "eps": 1e-3, "maximize": True}),
    ("Adam", {"lr": 0.01, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "weight_decay": 0.1, "eps": 1e-3}),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_optimizers_follow_pytorch(name, options, dtype, instruction_set):
    def run(library):
        parameters = make_parameters(library, dtype)
        groups = [{"params": parameters[:1], "lr": 0.05}, {"params": parameters[1:]}]
        take_steps(library, getattr(library.optim, name)(groups, **options), parameters, range(6))
        return parameters

    assert_close(run(wy), run(torch))


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_a_saved_optimizer_goes_on_identically(name, options):
    parameters, file = make_parameters(wy), io.BytesIO()
    optimizer = getattr(wy.optim, name)(parameters, **options)
    take_steps(wy, optimizer, parameters, range(3))
    wy.save([parameters, optimizer.state_dict()], file)
    take_steps(wy, optimizer, parameters, range(3, 6))

    restored, state = wy.load(io.BytesIO(file.getvalue()))
    optimizer = getattr(wy.optim, name)(restored)
    optimizer.load_state_dict(state)
    take_steps(wy, optimizer, restored, range(3, 6))
    assert_close(restored, parameters, 0)


@pytest.mark.parametrize("dtype", [wy.float32, wy.float64])
def test_grad_scale_scales_and_when_not_finite_changes_nothing(dtype):
    scaled, plain = (wy.ones(3, dtype=dtype, requires_grad=True) for _ in range(2))
    scaled.grad, plain.grad = wy.full((3,), 4.0, dtype=dtype), wy.ones(3, dtype=dtype)
    optimizer = wy.optim.AdamW([scaled], eps=1.0)
    for scale in (math.nan, wy.tensor(math.inf), wy.tensor(0.25)):
        optimizer.step(grad_scale=scale)
    wy.optim.AdamW([plain], eps=1.0).step()
    assert_close(scaled, plain, 0)
    assert optimizer.state[scaled]["step"] == 1


def test_a_stride_of_zero_on_a_size_of_one_misleads_nothing():
    parameter = wy.nn.Parameter(wy.from_numpy(np.zeros((2, 3), "float32").T[None]))
    parameter[0, 0, 1].backward()
    wy.optim.Adam([parameter], lr=1).step()
    assert parameter.nonzero().tolist() == [[0, 0, 1]]


def test_a_gradient_in_another_memory_order_updates_the_right_elements():
    parameter = wy.zeros(2, 3, requires_grad=True)
    parameter.grad = wy.tensor([[1.0, -1], [1, -1], [-1, 1]]).t()
    wy.optim.Adam([parameter], lr=1).step()
    assert_close(parameter, -parameter.grad)


@pytest.mark.parametrize(
    ("clip", "limit"), [("clip_grad_norm_", 1.0), ("clip_grad_norm_", 1e4), ("clip_grad_value_", 0.5)]
)
def test_clipping_follows_pytorch(clip, limit):
    def run(library):
        parameters = make_parameters(library)
        sum(parameter.square().sum() for parameter in parameters[1:]).backward()
        return getattr(library.nn.utils, clip)(parameters, limit), [parameter.grad for parameter in parameters]

    assert_close(run(wy), run(torch))


SCHEDULES = {
    "lambda": lambda s, o: s.LambdaLR(o, lambda step: 1 / (1 + step)),
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi-step": lambda s, o: s.MultiStepLR(o, [2, 2, 7]),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o, 1.0, 0.0, 10),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 2),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 8, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "one cycle": lambda s, o: s.OneCycleLR(o, 1.0, 21),
    "sequential": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=4), s.CosineAnnealingLR(o, 16)], [4]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=1e-3),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_follow_pytorch_also_when_restored(name):
    def run(library, restore_at=None):
        def start():
            optimizer = library.optim.AdamW([library.zeros(1, requires_grad=True)], 0.5)
            return optimizer, SCHEDULES[name](library.optim.lr_scheduler, optimizer)

        (optimizer, schedule), seen = start(), []
        for step in range(20):
            if step == restore_at:
                states, (optimizer, schedule) = (optimizer.state_dict(), schedule.state_dict()), start()
                optimizer.load_state_dict(states[0])
                schedule.load_state_dict(states[1])
            seen += [optimizer.param_groups[0]["lr"], optimizer.param_groups[0]["betas"][0]]
            optimizer.step()
            schedule.step(*[abs(step - 5)] * (name == "plateau"))
        return seen

    assert run(wy, restore_at=6) == run(wy) == pytest.approx(run(torch), abs=1e-12)
