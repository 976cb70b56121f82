"""Each layer against PyTorch's: the same keys, and from the same weights the same results, gradients and buffers."""

import numpy as np
import pytest
import torch

import wherry as wy
from tests.oracle import assert_close, copy_weights

PADDING = np.array([[False] * 5, [False] * 3 + [True] * 2])
CAUSAL = np.triu(np.ones((5, 5), bool), 1)
LAYER = {"d_model": 8, "nhead": 2, "dim_feedforward": 12, "dropout": 0.0}
IMAGES = (3, 4, 6, 5)


def packed(layer, library, x):
    rnn = library.nn.utils.rnn
    output, last = layer(rnn.pack_padded_sequence(x, [2, 5, 4], batch_first=True, enforce_sorted=False))
    return output.data, rnn.pad_packed_sequence(output, padding_value=7, total_length=6), last


# name: (the layer from `nn`, the shapes of its inputs, how to call it)
CASES = {
    "Conv2d": (lambda nn: nn.Conv2d(4, 6, (3, 2), 2, 1, groups=2), [IMAGES]),
    "Conv2d reflecting": (lambda nn: nn.Conv2d(4, 2, 4, padding="same", padding_mode="reflect", bias=False), [IMAGES]),
    "Conv1d": (lambda nn: nn.Conv1d(4, 6, 3, dilation=2, padding=1, padding_mode="circular"), [(2, 4, 9)]),
    "pad that cuts and wraps": (
        lambda nn: nn.Conv2d(4, 2, 1),
        [IMAGES],
        lambda m, lib, x: lib.nn.functional.pad(m(x), (-1, 2, 2, -1), "circular"),
    ),
    "ConvTranspose2d": (
        lambda nn: nn.ConvTranspose2d(4, 6, 3, 2, 1, groups=2),
        [IMAGES],
        lambda m, _, x: m(x, output_size=(12, 9)),
    ),
    "ConvTranspose1d": (lambda nn: nn.ConvTranspose1d(4, 2, 3, 2, output_padding=1), [(2, 4, 5)]),
    "BatchNorm2d": (lambda nn: nn.BatchNorm2d(4), [IMAGES], lambda m, _, x: (m(x), m(x * 2), m.eval()(x))),
    "BatchNorm1d averaging": (
        lambda nn: nn.BatchNorm1d(4, momentum=None, affine=False),
        [(5, 4)],
        lambda m, _, x: (m(x), m(x + 1)),
    ),
    "BatchNorm3d untracked": (lambda nn: nn.BatchNorm3d(4, track_running_stats=False).eval(), [(*IMAGES, 2)]),
    "GroupNorm": (lambda nn: nn.GroupNorm(2, 4), [IMAGES]),
    "InstanceNorm2d": (lambda nn: nn.InstanceNorm2d(4, affine=True), [IMAGES[1:]]),
    "stateless": (
        lambda nn: nn.Sequential(
            nn.Upsample(scale_factor=2),
            nn.ReflectionPad2d(1),
            nn.MaxPool2d(3, 2),
            nn.PReLU(4),
            nn.PixelShuffle(2),
            nn.ZeroPad2d((1, 0, 0, 2)),
            nn.AvgPool2d(2),
            nn.LeakyReLU(0.3, inplace=True),
            nn.Dropout2d(0.0),
            nn.AdaptiveAvgPool2d((2, 3)),
            nn.Flatten(),
            nn.GLU(),
        ),
        [IMAGES],
    ),
    "BCEWithLogitsLoss": (lambda nn: nn.BCEWithLogitsLoss(reduction="sum"), [(3, 2), (3, 2)]),
    "LSTM": (lambda nn: nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True), [(3, 5, 4)]),
    "LSTM packed": (lambda nn: nn.LSTM(4, 6, 2, bidirectional=True), [(3, 5, 4)], packed),
    "GRU packed": (lambda nn: nn.GRU(4, 6, bias=False, bidirectional=True), [(3, 5, 4)], packed),
    "GRU unbatched": (lambda nn: nn.GRU(4, 6, 2), [(5, 4), (2, 6)]),
    "RNN": (lambda nn: nn.RNN(4, 6, 2, nonlinearity="relu"), [(5, 3, 4)]),
    "LSTMCell": (lambda nn: nn.LSTMCell(4, 6), [(3, 4)], lambda m, _, x: m(x, m(x))),
    "GRUCell": (lambda nn: nn.GRUCell(4, 6), [(4,), (6,)]),
    "RNNCell": (lambda nn: nn.RNNCell(4, 6), [(3, 4)]),
    "attention": (
        lambda nn: nn.MultiheadAttention(8, 2),
        [(5, 2, 8)],
        lambda m, lib, x: m(x, x, x, lib.tensor(PADDING), attn_mask=lib.tensor(CAUSAL)),
    ),
    "cross attention": (
        lambda nn: nn.MultiheadAttention(8, 4, bias=False, kdim=3, vdim=6, batch_first=True),
        [(2, 4, 8), (2, 5, 3), (2, 5, 6), (8, 4, 5)],
        lambda m, _, q, k, v, bias: m(q, k, v, attn_mask=bias, average_attn_weights=False),
    ),
    "causal attention": (
        lambda nn: nn.MultiheadAttention(8, 2),
        [(5, 8)],
        lambda m, lib, x: m(x, x, x * 2, need_weights=False, attn_mask=lib.tensor(CAUSAL), is_causal=True),
    ),
    "encoder": (
        lambda nn: nn.TransformerEncoder(
            nn.TransformerEncoderLayer(**LAYER, activation="gelu", batch_first=True, norm_first=True),
            2,
            enable_nested_tensor=False,
        ),
        [(2, 5, 8)],
        lambda m, lib, x: m(x, src_key_padding_mask=lib.tensor(PADDING)),
    ),
    "Transformer": (
        lambda nn: nn.Transformer(**LAYER, num_encoder_layers=1, num_decoder_layers=2),
        [(5, 2, 8), (4, 2, 8)],
        lambda m, lib, x, y: m(
            x, y, tgt_mask=m.generate_square_subsequent_mask(4), memory_key_padding_mask=lib.tensor(PADDING)
        ),
    ),
}


def flattened(value):
    return (
        [x for item in value for x in flattened(item)]
        if isinstance(value, tuple | list)
        else []
        if value is None
        else [value]
    )


def run(library, layer, shapes, call=lambda layer, library, *inputs: layer(*inputs)):
    random = np.random.default_rng(0)
    inputs = [library.tensor(random.standard_normal(shape, "float32"), requires_grad=True) for shape in shapes]
    results = flattened(call(layer, library, *inputs))
    sum((x * library.tensor(random.standard_normal(tuple(x.shape), "float32"))).sum() for x in results).backward()
    return results, [x.grad for x in (*inputs, *layer.parameters())], list(layer.buffers())


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("name", CASES)
def test_a_layer_follows_pytorch(name):
    make, *usage = CASES[name]
    torch.manual_seed(0)
    theirs = make(torch.nn)
    ours = copy_weights(theirs, make(wy.nn))
    assert_close(run(wy, ours, *usage), run(torch, theirs, *usage), 5e-5)


@pytest.mark.parametrize("name", ["Conv2d", "ConvTranspose2d", "LSTM", "attention", "BatchNorm2d"])
def test_a_layer_runs_under_autocast(name, instruction_set):
    make, shapes, *call = CASES[name]
    layer, call = make(wy.nn), call[0] if call else lambda layer, _, x: layer(x)
    exact = run(wy, layer, shapes, call)[:2]
    layer = copy_weights(layer, make(wy.nn))
    assert_close(run(wy, layer, shapes, wy.autocast("cpu")(call))[1], exact[1], 4e-2)


def test_image_layers_do_not_depend_on_the_number_of_threads(threads):
    nn = wy.nn
    model = nn.Sequential(
        nn.Conv2d(3, 40, 3),
        nn.BatchNorm2d(40),
        nn.MaxPool2d(2),
        nn.Conv2d(40, 40, 3, groups=40),
        nn.ConvTranspose2d(40, 70, 4, 2),
        nn.Flatten(2),
        nn.LSTM(1024, 33),
    )
    results = []
    for count in (1, 2, 5):
        threads(count)
        model.zero_grad()
        results.append(run(wy, model, [(6, 3, 36, 36)])[:2])
    assert_close(results[1:], [results[0]] * 2, 0)


def test_layers_start_with_pytorchs_spread():
    for make in (
        lambda nn: nn.Conv2d(20, 90, 3),
        lambda nn: nn.ConvTranspose2d(90, 20, 3),
        lambda nn: nn.GRU(50, 90),
        lambda nn: nn.MultiheadAttention(96, 2),
    ):
        spreads = [
            [float(p.detach().std()) for p in make(library.nn).parameters() if p.ndim > 1] for library in (wy, torch)
        ]
        assert spreads[0] == pytest.approx(spreads[1], rel=0.03)
    wide, bounded = (
        wy.nn.init.orthogonal_(wy.empty(3, 2, 4), 2).flatten(1),
        wy.nn.init.trunc_normal_(wy.empty(9999), a=-0.5, b=1),
    )
    assert_close(wide @ wide.t(), 4 * wy.eye(3))
    assert -0.5 <= bounded.min() < -0.49 < 0.99 < bounded.max() <= 1


def test_channel_dropout_and_hard_gumbel_softmax():
    dropped = wy.nn.Dropout2d(0.5)(wy.ones(50, 20, 2, 3)).flatten(2)
    assert wy.equal(dropped.amin(2), dropped.amax(2))
    assert dropped.unique().tolist() == [0, 2]
    draws = wy.nn.functional.gumbel_softmax(wy.tensor([0.2, 0.8]).log().expand(20_000, 2), hard=True)
    assert draws.mean(0).tolist() == pytest.approx([0.2, 0.8], abs=0.01)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("input_needs_grad", [True, False])
def test_backward_hooks_see_what_pytorchs_see(input_needs_grad):
    def seen(library, layer):
        x, calls = library.ones(2, 3, requires_grad=input_needs_grad), []
        layer.register_full_backward_hook(
            lambda _, given, made: (calls.append((given, made)), (given[0] * 2,) if input_needs_grad else None)[1]
        )
        layer(x).square().sum().backward()
        return calls, x.grad

    theirs = torch.nn.Linear(3, 2)
    assert_close(seen(wy, copy_weights(theirs, wy.nn.Linear(3, 2))), seen(torch, theirs))
