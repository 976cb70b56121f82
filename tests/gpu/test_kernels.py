"""The hand-written kernels against the CPU's, at sizes that take their vector, tail and many-block paths.

Both devices draw the same masks, so dropout is compared too. The op records, with their small tensors, do the rest.
"""

import numpy as np
import pytest

import wherry as wy
from tests.oracle import TOLERANCES, assert_close
from wherry.nn import functional as F

pytestmark = pytest.mark.gpu

floats = pytest.mark.parametrize("dtype", [wy.float32, wy.bfloat16], ids=str)


def normal(*shape, dtype=wy.float32):
    return wy.randn(shape).to(dtype)


def agree(function, *inputs, slack=1):
    """In values, in gradients, and in what becomes of the inputs."""

    def run(device):
        own = [x.to(device, copy=True).requires_grad_(x.is_floating_point()) for x in inputs]
        wy.manual_seed(1)
        results = function(*own)
        results = list(results) if isinstance(results, tuple) else [results]
        assert all(result.device.type == device for result in results)
        wy.manual_seed(2)
        if differentiable := [x for x in results if x.requires_grad]:
            wy.autograd.backward(differentiable, [normal(*x.shape, dtype=x.dtype).to(device) for x in differentiable])
        return results + own + [x.grad for x in own if x.grad is not None]

    ours, expected = run("cuda"), run("cpu")
    loosest = max(TOLERANCES.get(x.dtype.name, 0) for x in expected)
    assert_close(ours, expected, slack * loosest)


@floats
@pytest.mark.parametrize("columns", [256, 203])
def test_elementwise(dtype, columns):
    a, row, column = normal(90, columns, dtype=dtype), normal(columns), normal(90, 1, dtype=dtype)
    agree(lambda a, row, column: (F.gelu(a) * row + column * 2, a[1:, 3:] > 0, a.t().contiguous()), a, row, column)


@floats
@pytest.mark.parametrize("shape", [(3, 40001), (2500, 26), (7, 300, 9), (20000, 1)], ids=str)
def test_reductions(dtype, shape):
    agree(lambda x: (x.sum(0), x.sum(1), x.amax(1), x.mean()), normal(*shape, dtype=dtype), slack=4)


def test_reductions_with_indices_and_scans():
    x = wy.randint(50, (3, 9000)).float()
    agree(lambda x: (*x.max(1), *x.min(0), x.cumsum(1), x.long().cumsum(0)), x, slack=4)


@floats
@pytest.mark.parametrize("width", [1, 77, 4099])
def test_softmax_and_cross_entropy(dtype, width):
    logits, targets = 3 * normal(5, width, dtype=dtype), wy.tensor([0, -100, width - 1, width // 2, 0])
    agree(lambda x: (x.softmax(1), x.log_softmax(1)), logits, slack=2)
    agree(lambda x, y: F.cross_entropy(x, y, reduction="none", label_smoothing=0.1), logits, targets)


@pytest.mark.parametrize("classes", [64, 61])
def test_a_head_with_its_loss(classes):
    def loss(x, weight, targets):
        return F.linear_cross_entropy(x, weight, targets, chunk_size=8)

    agree(loss, normal(20, 16), normal(classes, 16), wy.randint(classes, (20,)))


@floats
@pytest.mark.parametrize(("rows", "width"), [(70, 384), (3, 1030), (2, 5000), (0, 8)])
def test_norms(dtype, rows, width):
    def both(x, residual, weight, bias, streams):
        layer = F.add_layer_norm(x, residual, weight, bias, dropout_p=0.2, streams=streams)
        return *layer, F.rms_norm(x, (width,), weight), F.dropout(x, 0.3, streams=streams)

    parts = normal(rows, width, dtype=dtype), normal(rows, width), normal(width), normal(width)
    agree(both, *parts, wy.randint(1 << 40, (rows,)), slack=2)


@floats
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "size", "causal", "p"),
    [
        ([5, 17, 0, 1, 50], None, (2, 2), 32, False, 0.1),
        ([150, 3], None, (3, 1), 64, True, 0.2),
        ([1, 1, 1], [70, 2, 30], (2, 2), 20, False, 0),
        ([2, 0, 9, 4], [40, 25, 6, 0], (2, 1), 128, True, 0),
    ],
)
def test_attention(dtype, queries, keys, heads, size, causal, p):
    offsets = [wy.tensor(np.cumsum([0, *lengths])) for lengths in (queries, keys or queries)]
    query, key, value = (normal(int(offsets[side][-1]), heads[side], size, dtype=dtype) for side in (0, 1, 1))
    agree(lambda *all: F.packed_attention(*all, is_causal=causal, dropout_p=p), query, key, value, *offsets, slack=2)


@pytest.mark.real_gpu
@pytest.mark.parametrize(("dtype", "size"), [(wy.float16, 64), (wy.bfloat16, 256), (wy.float32, 80)])
def test_attention_on_long_rows(dtype, size):
    query, key, value = (normal(1100, heads, size, dtype=dtype) for heads in (4, 2, 2))
    agree(lambda *all: F.packed_attention(*all, is_causal=True), query, key, value, wy.tensor([0, 77, 1100]), slack=2)


@floats
@pytest.mark.parametrize("shape", [(6, 64, 9, 9), (2, 300, 3, 3), (40, 3, 5, 5)], ids=str)
@pytest.mark.parametrize(("adds", "relu"), [(True, True), (False, True), (False, False)])
def test_batch_norm(dtype, shape, adds, relu):
    def normalise(x, weight, bias, residual, mean, variance):
        running, extra = (mean.detach(), variance.detach()), {"residual": residual if adds else None, "relu": relu}
        return F.batch_norm(x, *running, weight, bias, True, **extra)

    x, channels = (normal(*shape) + 5).to(dtype), shape[1]
    by_channel = normal(channels), normal(channels)
    agree(normalise, x, *by_channel, normal(*shape, dtype=dtype), wy.zeros(channels), wy.ones(channels), slack=4)


@floats
def test_a_residual_branch_adds_into_the_gradient_of_its_input(dtype):
    def block(x, first, second):
        x = F.conv2d(x, first)
        return F.batch_norm(F.conv2d(x, second), None, None, training=True, residual=x, relu=True)

    agree(block, normal(3, 8, 5, 5, dtype=dtype), *(normal(8, 8, 1, 1, dtype=dtype) / 3 for _ in range(2)), slack=4)


@floats
def test_pooling(dtype):
    def pool(x):
        return F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3), F.interpolate(x, (5, 14), mode="bilinear")

    agree(pool, normal(2, 20, 11, 9, dtype=dtype))


@floats
def test_lookups_with_repeated_indices(dtype):
    agree(lambda table, ids: F.embedding(ids, table, 3), normal(30, 70, dtype=dtype), wy.randint(30, (4, 25)))


@floats
@pytest.mark.parametrize("optimizer", [wy.optim.Adam, wy.optim.AdamW])
def test_adam_and_the_total_norm(dtype, optimizer):
    shapes = [(9000,), (3, 5), *[(1,)] * 260, (0,)]
    weights, gradients = ([normal(*shape, dtype=dtype) for shape in shapes] for _ in range(2))
    gradients[0][100:5000] = 0

    def run(device):
        own = [x.to(device, copy=True) for x in weights]
        for x, gradient in zip(own, gradients, strict=True):
            x.grad = gradient.to(device)
        stepper, norm = optimizer(own, 0.1, weight_decay=0.1), wy.nn.utils.get_total_norm([x.grad for x in own])
        for scale in (1 / norm, norm * float("nan"), 0.5):
            stepper.step(grad_scale=scale)
        return norm, own, stepper.state_dict()["state"][0]

    assert_close(run("cuda"), run("cpu"))


def test_both_devices_draw_the_same_numbers():
    def draw(device):
        wy.manual_seed(5)
        options = [{"device": device, "dtype": dtype} for dtype in (wy.float32, wy.float64)]
        return [make(999, **own) for make in (wy.rand, wy.randn) for own in options], wy.randint(
            -3, 1 << 50, (99,), device=device
        )

    assert_close(draw("cuda"), draw("cpu"))


@pytest.mark.parametrize("precision", [wy.float32, wy.bfloat16, wy.float16], ids=str)
def test_products_and_convolutions_under_autocast_and_at_odd_addresses(precision):
    def layers(x, weight, bias, images, filters):
        with wy.autocast(x.device.type, precision, enabled=precision is not wy.float32):
            hidden = F.linear_activation(x[1:, 1:], weight, bias, "gelu")
            dense = F.linear(x.view(-1)[3:243].view(10, 24), weight[:, :24], bias)
            windows = F.conv2d(images[1:], filters, bias[:8], 2, 1), F.conv2d(images, filters[..., :1, :1])
            return hidden, dense, x @ x.t(), *windows

    images = normal(3, 3, 9, 9).contiguous(memory_format=wy.channels_last)
    agree(layers, normal(20, 33), normal(40, 32), normal(40), images, normal(8, 3, 3, 3), slack=2)
