"""Integer layers, against the same arithmetic in NumPy's float64."""

import numpy as np
import pytest

import wherry as wy
from tests.oracle import assert_close
from wherry import nn
from wherry._ops.integers import integer_linear
from wherry.nn import functional as F
from wherry.nn.integers import IntegerMatrix, as_matrix, integer_layer, round_activations

# Codes up to 32 suit sums of 16 bits, with no room to spare; those up to 128 overflow them.
KINDS = {"mild": (-32, 33), "wild": (-128, 128), "nibbles": (0, 16)}


def matrix_of(kind, rows, features, groups=1):
    random = np.random.default_rng([rows, features, groups])
    codes = random.integers(*KINDS[kind], (rows, features))
    codes[0], codes[-1] = KINDS[kind][0], KINDS[kind][1] - 1
    scales, offsets = wy.tensor(random.uniform(0.001, 0.01, (2, rows, groups)), dtype=wy.float32)
    if kind == "nibbles":
        return IntegerMatrix(wy.tensor(codes[:, ::2] + 16 * codes[:, 1::2], dtype=wy.uint8), scales, -8 * offsets)
    return IntegerMatrix(wy.tensor(codes, dtype=wy.int8), scales)


def on_the_grid(kind, rows, features, groups):
    """Inputs that rounding leaves as they are, so that no tie can go either way."""
    random = np.random.default_rng([rows, features])
    low, high = (-127, 127) if kind == "nibbles" else (-40, 215)
    values = random.integers(low, high + 1, (rows, groups, features // groups))
    values[:1] = high
    values[..., 0], values[..., -1] = low, high
    return wy.tensor((values * 2.0 ** random.integers(-9, -4, (rows, groups, 1))).reshape(rows, features)).float()


@pytest.mark.parametrize("kind", KINDS)
def test_products_are_exact(kind, every_device):
    shapes = [(1, 8, 1, 1), (2, 13 + (kind == "nibbles"), 70, 1), (3, 96, 130, 3), (7, 64, 64, 8), (0, 16, 5, 2)]
    for rows, features, outputs, groups in shapes + [(205, 200, 150, 1), (17, 768, 300, 2)] * (every_device == "cpu"):
        matrix, plain = matrix_of(kind, outputs, features, groups), nn.Linear(features, outputs)
        layer, input = integer_layer(plain, matrix), on_the_grid(kind, rows, features, groups)
        assert outputs == 1 or kind == "nibbles" or layer.mild.item() == (kind == "mild")
        expected = input.double().numpy() @ matrix.float().double().numpy().T + plain.bias.detach().numpy()
        with wy.no_grad():
            layer, input = layer.to(every_device), input.to(every_device)
            assert_close(layer(input), wy.tensor(expected).float())
            assert_close(layer(input.t().contiguous().t()[None], "gelu"), F.gelu(wy.tensor(expected).float())[None])
        assert_close(layer.weight, matrix.float(), 1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_inputs_are_rounded_as_training_simulates(kind, instruction_set, threads):
    layer, input = integer_layer(nn.Linear(512, 200), matrix_of(kind, 200, 512, 4)), wy.randn(101, 512)
    input[0], input[1], input[2] = 0, input[1].abs(), -input[2].abs() * 1e-20
    rounded = round_activations(input, 4, 4 if kind == "nibbles" else 8)
    assert 0 < (rounded - input).abs().max() <= input.abs().max() / 254
    with wy.no_grad():
        threads(1)
        found = layer(input)
        # A value that lies between two codes may go to either.
        assert (found - F.linear(rounded, layer.weight, layer.bias)).abs().mean() < 1e-4
        threads(3)
        for call in (layer, wy.jit(layer), lambda x: wy.cat([layer(row[None]) for row in x])):
            assert wy.equal(call(input), found)
        assert wy.equal(layer(input.bfloat16()), layer(input.bfloat16().float()))


@pytest.mark.parametrize("kind", ["mild", "nibbles"])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_gives_such_results(kind, value, instruction_set):
    layer, input = integer_layer(nn.Linear(40, 9), matrix_of(kind, 9, 40)), wy.randn(3, 40)
    input[1, 5] = value
    with wy.no_grad():
        assert layer(input).isfinite().sum(1).tolist() == [9, 0, 9]


def test_gradients_pass_the_rounding():
    layer, input = integer_layer(nn.Linear(24, 5), matrix_of("mild", 5, 24)), wy.randn(3, 24, requires_grad=True)
    layer(input).sum().backward()
    assert_close([input.grad, layer.bias.grad], [layer.weight.sum(0).expand(3, 24), wy.full((5,), 3.0)])


@pytest.mark.parametrize("kind", KINDS)
def test_an_embedding_looks_its_rows_up(kind, device):
    matrix, ids = matrix_of(kind, 70, 22), wy.tensor([[0, 69, 16], [15, 15, 33]])
    layer = integer_layer(nn.Embedding(70, 22), matrix)
    with pytest.raises(IndexError):
        layer(wy.tensor([70]))
    assert_close(layer.to(device)(ids.to(device)), matrix.float()[ids], 1e-7)


@pytest.mark.parametrize("options", [(1,), (1, 2), (3, 1, 1), ((3, 2), 2, (0, 1), 2)])
def test_a_convolution_is_near_its_float_form(options):
    plain, images = nn.Conv2d(6, 10, *options), wy.randn(2, 6, 9, 11)
    layer = integer_layer(plain, matrix := matrix_of("mild", *as_matrix(plain.weight).shape))
    assert wy.equal(as_matrix(layer.weight), matrix.float())
    with wy.no_grad():
        plain.weight.copy_(layer.weight)
        assert_close([layer(images), layer(images[0])], [plain(images), plain(images[0])], 0.02)


def test_what_does_not_fit_is_refused():
    layer = integer_layer(nn.Linear(16, 4), matrix := matrix_of("mild", 4, 16))
    codes, factors, mild, input = layer.codes, layer.factors, layer.mild, wy.ones(16)
    for arguments in [
        (input, codes, factors, mild, None, 65),
        (input, codes[:, :3], factors, mild, None, 4),
        (input, codes, factors[:, :0], mild, None, 4),
        (input, codes, factors.repeat(1, 3, 1, 1), mild, None, 4),
        (input, codes, factors, mild, wy.ones(3), 4),
        (wy.ones(17), codes, factors, mild, None, 4),
        (input.long(), codes, factors, mild, None, 4),
    ]:
        with wy.no_grad(), pytest.raises(RuntimeError, match="integer_linear"):
            integer_linear(*arguments)
    with pytest.raises(RuntimeError, match="last size must be 16"):
        layer(wy.ones(15))
    with pytest.raises(ValueError, match="do not fit"):
        integer_layer(nn.Linear(16, 5), matrix)
    with pytest.raises(ValueError, match="do not make 4 groups"):
        IntegerMatrix(matrix.codes, wy.ones(4, 4))
