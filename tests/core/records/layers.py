import itertools
from math import inf

import numpy as np
import torch
import torch.nn.functional as TF

import wherry as wy

from .record import Bad, Call, Fixed, Index, Mask, Positive, T, Unit, Values, record


def functional(name, *calls, **options):
    record(f"nn.functional.{name}", *calls, **options)


for name in ("softmax", "log_softmax"):
    functional(
        name,
        Call(T(3, 77), -1),
        Call(T(2, 3, 4), 1),
        Call(T(), 0),
        Call(T(0, 3), 1),
        edges=[Call(Values([[1000, 1001, -inf], [-inf, -inf, -inf]], constant=True), 1)],
    )
functional(
    "layer_norm",
    Call(T(70, 37), (37,), T(37), T(37)),
    Call(T(2, 3, 4), (3, 4), T(3, 4), eps=0.1),
    Call(T(5), [5]),
    Call(T(0, 5), (5,), T(5), T(5)),
    bad=[Bad(RuntimeError, "must end with", T(2, 3), (2,)), Bad(RuntimeError, "weight and bias", T(2, 3), (3,), T(2))],
)
functional("rms_norm", Call(T(4, 37), (37,), T(37)), Call(T(2, 3), (3,), eps=0.1))
functional(
    "embedding",
    Call(Index(2, 9, high=5), T(5, 300)),
    Call(Index(0, high=5), T(5, 3)),
    edges=[Call(Index(9, high=3), T(3, 2), padding_idx=-2)],
    bad=[Bad(IndexError, "index 5 is out of range for size 5", Fixed([5]), T(5, 3))],
)
functional("one_hot", Call(Index(2, 3, high=4)), Call(Index(3, high=2), 5), differentiable=0)

IGNORING = Fixed([0, -100, 76, 3])
CLASS_LOSS_CALLS = [
    *(Call(T(4, 77), IGNORING, reduction=reduction) for reduction in ("mean", "sum", "none")),
    Call(T(4, 5), Fixed([1, 2, 2, 0]), Values([1, 2, 3, 4, 5], constant=True), ignore_index=0),
    Call(T(2, 3, 4), Index(2, 4, high=3)),
    Call(T(5), Fixed(2)),
]
functional(
    "cross_entropy",
    *CLASS_LOSS_CALLS,
    Call(T(4, 77), IGNORING, label_smoothing=0.2),
    Call(T(2, 3), Fixed([1, -100]), Values([1, 2, 3], constant=True), label_smoothing=0.2),
    Call(T(4, 3), Unit(4, 3), label_smoothing=0.1),
    edges=[Call(Values([[3000, 3002], [0, -inf]]), Fixed([0, 0])), Call(T(1, 3, constant=True), Fixed([-100]))],
    bad=[
        Bad(IndexError, "target 3 is out of bounds for 3 classes", T(1, 3), Fixed([3])),
        Bad(ValueError, "one target for each row", T(2, 3), Fixed([1])),
        Bad(ValueError, "reduction", T(1, 3), Fixed([1]), reduction="average"),
    ],
)
functional("nll_loss", *CLASS_LOSS_CALLS)
functional("mse_loss", Call(T(3, 4), T(3, 4)), Call(T(3), Positive(3), reduction="none"))


def dropout_mask(shape, p, streams=None):
    """For PyTorch, the mask that the first dropout after seeding makes. Its quality is tested in test_random.py."""
    wy.manual_seed(0)
    kept = wy.nn.functional.dropout(wy.ones(shape), p, streams=None if streams is None else wy.tensor(streams.numpy()))
    return torch.tensor(kept.numpy() != 0)


def dropped(x, p, streams=None):
    return x * dropout_mask(tuple(x.shape), p, streams) / (1 - p if p < 1 else 1)


functional(
    "dropout",
    Call(T(3, 700), 0.3),
    Call(T(2, 2, 9), 0.5, streams=Fixed([[7, 1 << 40], [7, -1]])),
    Call(T(4), 1.0),
    reference=lambda _, x, p, streams=None: dropped(x, p, streams),
    bad=[
        Bad(ValueError, "between 0 and 1", T(2), 1.5),
        Bad(RuntimeError, "each of 2 rows", T(2, 3), streams=Fixed([1])),
    ],
)


def add_layer_norm(_, x, residual, weight=None, bias=None, dropout_p=0.0, streams=None):
    total = residual + dropped(x, dropout_p, streams)
    return TF.layer_norm(total, total.shape[-1:], weight, bias), total


functional(
    "add_layer_norm",
    Call(T(40, 19), T(40, 19), T(19), T(19), dropout_p=0.25, streams=Index(40, high=1000)),
    Call(T(2, 3, 8), T(2, 3, 8)),
    reference=add_layer_norm,
    bad=[Bad(RuntimeError, "residual", T(2, 3), T(3))],
)


def packed_attention(_, query, key, value, offsets, key_offsets=None, dropout_p=0.0, is_causal=False, scale=None):
    rows = zip(
        *(itertools.pairwise(x.tolist()) for x in (offsets, offsets if key_offsets is None else key_offsets)),
        strict=True,
    )
    (_, heads, size), dtype, results = query.shape, query.dtype, []
    query, key, value = (x.double().repeat_interleave(heads // x.shape[1], 1) for x in (query, key, value))
    for (first, last), (key_first, key_last) in rows:
        scores = torch.einsum("qhd,khd->qhk", query[first:last], key[key_first:key_last]) * (scale or size**-0.5)
        queries, _, keys = scores.shape
        if is_causal:
            scores = scores.masked_fill(torch.ones(queries, keys).triu(keys - queries + 1).bool()[:, None], -inf)
        weights = dropped(scores.softmax(-1).flatten(1), dropout_p, torch.arange(first, last)).view(scores.shape)
        results.append(torch.einsum("qhk,khd->qhd", weights, value[key_first:key_last]))
    return torch.cat(results).to(dtype)


def rows(lengths, heads=2, size=8, key_lengths=None, key_heads=None, **options):
    keys = sum(key_lengths or lengths), key_heads or heads, size
    offsets = [Fixed(np.cumsum([0, *x])) for x in (lengths, key_lengths) if x]
    return Call(T(sum(lengths), heads, size), T(*keys), T(*keys), *offsets, **options)


functional(
    "packed_attention",
    rows([3, 0, 17, 1]),
    rows([5, 9], size=5, dropout_p=0.3, scale=0.7),
    rows([4, 7], heads=4, key_heads=2, is_causal=True),
    rows([1, 2, 1], key_lengths=[6, 9, 0]),
    rows([2], key_lengths=[5], is_causal=True),
    rows([150, 270], size=32, is_causal=True, dropout_p=0.1),
    rows([50], key_lengths=[300], size=72),
    rows([140, 129], heads=4, key_heads=2, is_causal=True, dropout_p=0.1),
    rows([1, 1], heads=14, key_heads=2, key_lengths=[139, 3], size=16, is_causal=True),
    rows([1], key_lengths=[21], size=5),
    reference=packed_attention,
    bad=[
        Bad(RuntimeError, "offsets must rise", T(3, 1, 2), T(3, 1, 2), T(3, 1, 2), Fixed([0, 9])),
        Bad(RuntimeError, "offsets must rise", T(3, 1, 2), T(3, 1, 2), T(3, 1, 2), Fixed([0, 5, 3])),
        Bad(RuntimeError, "must divide", T(3, 3, 2), T(3, 2, 2), T(3, 2, 2), Fixed([0, 3])),
    ],
)

QKV = T(2, 3, 5, 4), T(2, 3, 5, 4), T(2, 3, 5, 4)
functional(
    "scaled_dot_product_attention",
    Call(*QKV),
    Call(*QKV, is_causal=True, scale=0.3),
    Call(*QKV, Mask(2, 1, 5, 5)),
    Call(*QKV, T(5, 5)),
    Call(*QKV, Fixed([[False] * 5] + [[True] * 5] * 4)),
    Call(T(3, 4), T(6, 4), T(6, 2), is_causal=True),
    Call(T(1, 4, 3, 8), T(1, 2, 6, 8), T(1, 2, 6, 8), enable_gqa=True),
)

for name in ("l1_loss", "smooth_l1_loss", "huber_loss"):
    functional(name, Call(T(3, 9), T(3, 9)), Call(T(9), T(9), reduction="none"))
functional(
    "binary_cross_entropy",
    Call(Unit(3, 4), Unit(3, 4), Values([1, 2, 3, 4], constant=True)),
    differentiable=1,
    edges=[Call(Values([0, 1, 1]), Values([1, 0, 1], constant=True))],
    bad=[Bad(RuntimeError, "probabilities", T(9), T(9))],
)
functional(
    "binary_cross_entropy_with_logits",
    Call(T(3, 4), Unit(3, 4), reduction="sum"),
    Call(T(3, 2), Unit(3, 2), pos_weight=Values([2, 0.5], constant=True)),
    edges=[Call(Values([90, -90, 0]), Values([0, 1, 1]))],
    bad=[Bad(ValueError, "input's shape", T(3, 1), T(3))],
)
functional(
    "kl_div", Call(T(3, 4), Unit(3, 4), reduction="batchmean"), Call(T(4), T(4), reduction="sum", log_target=True)
)
SIGNS = Values([1, -1, -1, 1], constant=True)
functional("margin_ranking_loss", Call(T(4), T(4), SIGNS, 0.3))
functional("cosine_embedding_loss", Call(T(4, 3), T(4, 3), SIGNS, -0.2))
functional("triplet_margin_loss", Call(T(6, 3), T(6, 3), T(6, 3)), Call(T(6, 3), T(6, 3), T(6, 3), swap=True))
functional("normalize", Call(T(3, 4)), Call(T(3, 4), 1, 0))
functional("cosine_similarity", Call(T(3, 4), T(1, 4)))


def recurrent(library, kind, x, *weights):
    """Three steps through a layer with these weights, from a state that also gets a gradient."""
    layer = getattr(library.nn, kind)(x.shape[-1], weights[1].shape[1], dtype=x.dtype)
    for (name, _), weight in zip(list(layer.named_parameters()), weights, strict=False):
        delattr(layer, name)
        setattr(layer, name, weight)
    output, last = layer(x, weights[4:] if kind == "LSTM" else weights[4])
    return output, *(last if kind == "LSTM" else [last])


for kind, gates in {"LSTM": 4, "GRU": 3, "RNN": 1}.items():
    calls = [
        Call(
            kind,
            T(3, batch, 4),
            *(T(gates * size, *shape, low=-0.5, high=0.5) for shape in [(4,), (size,), (), ()]),
            *[T(1, batch, size)] * (1 + (gates == 4)),
        )
        for batch, size in [(1, 5), (17, 19)]
    ]
    record(f"nn.{kind}", *calls, function=recurrent, dtypes=("float32", "float64"))
