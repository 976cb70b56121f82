"""The blocked product at sizes that cross its tiles, stretches and bands, and the packed weights that it keeps."""

import itertools

import numpy as np
import pytest
import torch

import wherry as wy
from tests.oracle import assert_close
from wherry.nn import functional as F

SIZES = [
    (1, 70, 33),
    (2, 1, 1),
    (7, 17, 129),
    (13, 64, 1301),
    (97, 403, 65),
    (1601, 9, 20),
    (40, 300, 2700),
    (300, 1, 77),
]


def exact(x):
    return x.double().numpy()


@pytest.mark.parametrize("precision", [wy.float32, wy.bfloat16, wy.float16])
def test_every_orientation_rounds_its_factors_and_adds_in_float32(precision, instruction_set):
    for (rows, columns, depth), flips, stored in itertools.product(SIZES, np.ndindex(2, 2), {wy.float32, precision}):
        left, right = (
            (wy.randn(shape[::-1]).t() if flip else wy.randn(shape)).to(stored)
            for shape, flip in zip([(rows, depth), (depth, columns)], flips, strict=True)
        )
        result = wy.matmul(left, right, precision=precision, dtype=wy.float32)
        np.testing.assert_allclose(
            result.numpy(), exact(left.to(precision)) @ exact(right.to(precision)), 0, 4e-7 * depth + 1e-6
        )


@pytest.mark.parametrize("dtype", [wy.float32, wy.bfloat16])
def test_bias_and_activation_apply_once_after_every_stretch(dtype, instruction_set):
    for rows, columns, depth in SIZES:
        x, weight, bias = (wy.randn(shape).to(dtype) for shape in [(rows, depth), (columns, depth), (columns,)])
        expected = wy.tensor(np.maximum(exact(x) @ exact(weight).T + exact(bias), 0)).to(dtype)
        for _ in range(3):  # the third call finds the weight packed
            assert_close(F.linear_activation(x, weight, bias, "relu"), expected, 8e-3 if dtype is wy.bfloat16 else 1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda weight, array: weight.mul_(2),
        lambda weight, array: weight.data[1].fill_(3),
        lambda weight, array: weight.numpy().fill(3),
        lambda weight, array: array().fill(3),
        lambda weight, array: torch.from_dlpack(weight).fill_(3),
        lambda weight, array: setattr(weight, "data", wy.randn(40, 30)),
    ],
)
@pytest.mark.parametrize("exported_early", [False, True])
def test_a_packed_weight_is_never_stale(change, exported_early):
    x, weight = wy.randn(4, 30), wy.randn(40, 30)
    early = weight.numpy() if exported_early else None
    for _ in range(3):
        F.linear(x, weight)
    change(weight, lambda: early if exported_early else weight.numpy())
    assert_close(F.linear(x, weight), x @ weight.t())


def test_only_a_constant_weight_is_kept_packed():
    x, weight = wy.randn(4, 300), wy.randn(256, 300)
    before = wy.cpu.memory_allocated()
    for _ in range(3):
        F.linear(x, weight.add_(1))
    assert wy.cpu.memory_allocated() == before
    F.linear(x, weight)
    assert wy.cpu.memory_allocated() == before + weight.nbytes


def test_autocast_follows_pytorch(instruction_set):
    def run(library):
        random = np.random.default_rng(0)
        leaves = [
            library.tensor(random.standard_normal(shape, "float32") / 3, requires_grad=True)
            for shape in [(9, 32), (32, 32), (32,)]
        ]
        x, weight, bias = leaves
        functional = library.nn.functional
        with library.autocast("cpu", library.bfloat16):
            hidden = functional.gelu(functional.linear(x, weight, bias))
            mixed = functional.scaled_dot_product_attention(*(h.view(1, 1, 9, 32) for h in (hidden, x, x))).view(9, 32)
            normal = functional.layer_norm(mixed + x, (32,))
            loss = functional.cross_entropy(normal @ weight, library.arange(9))
            with library.autocast("cpu", enabled=False):
                outside = x @ weight
        loss.backward()
        return hidden, mixed, normal, loss, outside, *(leaf.grad for leaf in leaves)

    assert_close(run(wy), run(torch), 2e-2)


@pytest.mark.parametrize("options", [(32, 48, 3, 1, 1), (32, 48, 3, 2, 1), (6, 20, 2, 1, 0, 1, 2)])
def test_a_convolution_keeps_its_weight_packed_until_that_is_written(options, instruction_set):
    layer, images = wy.nn.Conv2d(*options), wy.randn(1, options[0], 9, 8)
    with wy.no_grad():
        layer.weight.data = layer.weight.contiguous(memory_format=wy.channels_last)
        layer.bias.zero_()
        first, usual = layer(images), wy.cpu.memory_allocated()
        assert wy.equal(layer(images), first) and wy.cpu.memory_allocated() >= usual + layer.weight.nbytes
        assert wy.equal(layer(images[..., :7, :])[..., :2, :], first[..., :2, :])
        layer.weight.mul_(2)
        assert all(wy.equal(layer(images), 2 * first) for _ in range(3))


def test_winograd_has_less_than_twice_the_rounding_error():
    def errors(channels):  # it takes multiples of 16
        operands = [
            wy.randn(4, channels, 14, 14).relu().requires_grad_(),
            wy.randn(64, channels, 3, 3, requires_grad=True),
        ]
        gradient, found = wy.randn(4, 64, 14, 14), []
        for dtype in (wy.float32, wy.float64):
            output = wy.nn.functional.conv2d(*(x.to(dtype) for x in operands), padding=1)
            found.append([output.detach(), *wy.autograd.grad(output, operands, gradient.to(dtype))])
        return wy.stack([((narrow - wide).norm() / wide.norm()).float() for narrow, wide in zip(*found, strict=True)])

    assert (errors(128) < 2 * errors(127)).all()


@pytest.mark.parametrize("spread", [1, 30, 1e12])
@pytest.mark.parametrize("queries", [1, 50])
def test_attention_weighs_scores_of_any_size_to_rounding(instruction_set, spread, queries):
    # With ones for queries and the identity for values, the result is the softmax of the keys' first feature.
    keys = wy.zeros(300, 300)
    keys[:, 0] = spread * wy.randn(300)
    weights = F.scaled_dot_product_attention(wy.ones(1, queries, 300), keys[None], wy.eye(300)[None], scale=0.3)
    expected = (keys[:, 0].double() * 0.3).softmax(0).expand(1, queries, 300)
    np.testing.assert_allclose(weights.numpy(), expected.numpy(), rtol=2e-6 * min(spread, 10), atol=1e-30)
