"""Any module as an ONNX file."""

import numpy as np
import onnxruntime
import pytest

import wherry as wy
from wherry import nn
from wherry._formulas.language import FORMULAS, Kind
from wherry.compiler.trees import flatten
from wherry.errors import UserError
from wherry.nn import functional as F
from wherry_components import export
from wherry_components.onnx import Unsupported
from wherry_components.onnx.writing.arithmetic import ELEMENTWISE
from wherry_components.onnx.writing.forms import FORMS


class Of(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def require_agreement(module, path, *inputs):
    session = onnxruntime.InferenceSession(path)
    found = session.run(None, {own.name: x.numpy() for own, x in zip(session.get_inputs(), inputs, strict=True)})
    for actual, expected in zip(found, flatten(module.eval()(*inputs))[0], strict=True):
        assert actual.dtype == expected.dtype.numpy
        np.testing.assert_allclose(actual, expected.detach().numpy(), 1e-4, 1e-4, strict=True)


def written(x):
    y = x.transpose(0, 1) * 2
    first = y[0]
    y[:, 1:, ::2] = x.transpose(0, 1)[:, :-1, :4]
    y[-1] += 1
    y.relu_()
    return y, first


def scattered(x):
    places = x.argmax(1, True)
    rows = wy.arange(len(x))
    return (
        x.scatter(1, places, 0.0),
        x.scatter_add(1, places, x),
        x.gather(1, places),
        x[rows, places[:, 0, 0]],
        x.index_put((rows, places[:, 0, 0]), x[:, 0], True),
        x.index_add(1, wy.tensor([0, 0]), x[:, [0, -1]]),
    )


def attention(x, **options):
    heads = x.unflatten(2, (4, 2)).transpose(1, 2)
    keys = heads[:, :2] if options.get("enable_gqa") else heads
    return F.scaled_dot_product_attention(heads, keys, keys.sin(), **options)


SEQUENCES = {
    "sizes": lambda x: (x.reshape(len(x) * x.size(1), -1), x.sum(1) / x.size(1) ** 0.5, x[:, : x.size(1) - 1] * len(x)),
    "reductions": lambda x: (x.mean(1), x.var((0, 1)), x.std(), x.amin(0), x.prod(2), x.logsumexp(1), (x > 0).any(1)),
    "norms": lambda x: (x.norm(), F.normalize(x), F.rms_norm(x, (8,)), F.layer_norm(x, x.shape[1:])),
    "orders": lambda x: (*x.max(1), *x.topk(3), *x.sort(1), x.argmin(), x.cumsum(1), x.softmax(1), x.log_softmax(2)),
    "joins": lambda x: (
        wy.cat([x, x[:, -1:] > 0], 1),
        wy.stack(x.chunk(2, 2)),
        x.flip(0, 1),
        x.roll(2, 1),
        x.repeat(2, 3, 1),
    ),
    "pads": lambda x: (F.pad(x, (1, -2, 3, 0), value=2), F.pad(x, (2, 2, 3, 1), "replicate"), x[None, ..., 1::3, None]),
    "masks": lambda x: (
        (x @ x.mT).masked_fill(wy.ones(x.size(1), x.size(1)).triu(1).bool() | (x[..., :1] > 1), -9).tril(1)
    ),
    "dtypes": lambda x: (
        (x * 9).long() // 4,
        (x * 9).int() % -3,
        ~(x > 0),
        (x > 0) * 2.5,
        x.double() * 3,
        (x * 9).long() > 1.5,
    ),
    "products": lambda x: (
        wy.einsum("btc,bsc->bts", x, x),
        x @ x[0, 0],
        F.linear_activation(x, wy.eye(8), None, "gelu"),
    ),
    "halves": lambda x: (x[:, : x.size(1) // 2], *x.chunk(2, 1)),
    "window": lambda x: x[:, -7:] * 2,
    "writes": written,
    "scatters": scattered,
    "attention": lambda x: (
        attention(x),
        attention(x, is_causal=True, enable_gqa=True),
        attention(x, attn_mask=x[0, :, :1] > 0),
    ),
}
LAYERS = {
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    "lstm": lambda: nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(8, 5, batch_first=True),
    "gru without bias": lambda: nn.GRU(8, 5, bias=False),
    "conv1d": lambda: Of(lambda x, conv: conv(x.mT).flatten(1), nn.Conv1d(8, 4, 3, 2, 1)),
}
IMAGES = {
    "convolutions": lambda: nn.Sequential(
        nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6), nn.MaxPool2d(2, ceil_mode=True), nn.Dropout(),
        nn.ConvTranspose2d(6, 4, 3, 2, 1, 1), nn.GroupNorm(2, 4), nn.AvgPool2d(3, 2, 1), nn.InstanceNorm2d(4),
    ),
    "pooled": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)),
    "resized": lambda: Of(
        lambda x: (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, scale_factor=3, mode="nearest-exact"),
            F.interpolate(x, (9, 7), mode="bilinear"),
            F.interpolate(x[..., ::2, ::2], x.shape[2:], mode="bicubic", align_corners=True),
            F.pixel_shuffle(x, 2),
        )
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", SEQUENCES | LAYERS)
def test_ops_on_sequences_of_any_length(name, tmp_path):
    wy.manual_seed(0)
    module = LAYERS[name]() if name in LAYERS else Of(SEQUENCES[name])
    own = "src" if name == "encoder" else "x" if isinstance(module, Of) else "input"
    export(module, wy.randn(2, 6, 8), onnx=tmp_path / "a.onnx", dynamic_axes={own: {0: "batch", 1: "length"}})
    for shape in [(1, 4, 8), (9, 40, 8), (8, 8, 8)]:
        require_agreement(module, tmp_path / "a.onnx", wy.randn(shape))


@pytest.mark.parametrize("name", IMAGES)
def test_ops_on_images_of_any_size(name, tmp_path):
    wy.manual_seed(0)
    module = Of(lambda x, model: model(x), IMAGES[name]())
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    export(module, wy.randn(1, 4, 32, 32), onnx=tmp_path / "a.onnx", dynamic_axes=axes)
    assert all(part.training for part in module.modules())
    require_agreement(module, tmp_path / "a.onnx", wy.randn(6, 4, 25, 44))


def test_every_elementwise_form(tmp_path):
    def apply(x):
        results = {}
        for name in ELEMENTWISE:
            formula = FORMULAS[name]
            others = [0.75, 1.5] if name in ("hardtanh", "leaky_relu", "elu", "softplus") else [x.flip(1), x.flip(0)]
            operands = [x, *others, 0.5][: len(formula.parameters)]
            results[name] = formula(*((y * 4).long() if formula.kind is Kind.BITWISE else y for y in operands))
        return results

    wy.manual_seed(0)
    assert list(export(Of(apply), wy.randn(3, 8), onnx=tmp_path / "a.onnx")["outputs"]) == list(ELEMENTWISE)
    require_agreement(Of(apply), tmp_path / "a.onnx", wy.randn(6, 8) * 2)


def test_a_model_that_takes_only_multiples(tmp_path):
    module = Of(lambda x: x + F.interpolate(F.max_pool2d(x, 8), scale_factor=8))
    export(module, wy.randn(1, 2, 16, 16), onnx=tmp_path / "a.onnx", dynamic_axes={"x": {2: "height", 3: "width"}})
    require_agreement(module, tmp_path / "a.onnx", wy.randn(1, 2, 8, 88))


def test_the_usual_axes_and_names(tmp_path):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(20, 4), nn.Parameter(wy.randn(24, 4))

        def forward(self, ids, scale=None, mask=None):
            states = (self.words(ids) + self.places[: ids.size(1)]) * mask[..., None]
            return {"states": states, "mean": states.mean(1)}

    module, ids = Tagger(), wy.randint(20, (1, 24))
    report = export(module, {"mask": ids > 3, "ids": ids}, onnx=tmp_path / "a.onnx")
    assert report["inputs"] == {"mask": ["batch", "length"], "ids": ["batch", "length"]}
    assert report["outputs"] == {"states": ["batch", "length", 4], "mean": ["batch", 4]}
    ids = wy.randint(20, (4, 9))
    [states] = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(
        ["mean"], {"ids": ids.numpy(), "mask": ids.numpy() > 3}
    )
    np.testing.assert_allclose(states, module(ids, mask=ids > 3)["mean"].detach().numpy(), atol=1e-6)
    report = export(nn.Linear(4, 2), wy.randn(3, 4), onnx=tmp_path / "a.onnx", dynamic_axes={}, output_names=["y"])
    assert (report["inputs"], report["outputs"]) == ({"input": [3, 4]}, {"y": [3, 2]})


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (lambda x: x.cumprod(1), r"test_onnx_modules.py:\d+: the op running_product has no ONNX form"),
        (lambda x: wy.cond(x.sum() > 0, wy.sin, wy.cos, (x,)), "the op cond has no ONNX form"),
        (lambda x: F.max_pool1d(x, 2, return_indices=True), "the places of max_pool have no ONNX form"),
        (lambda x: x + wy.randn_like(x), "draws random numbers"),
        (lambda x: x if x.sum() > 0 else -x, "no value to read"),
        (lambda x: x.sin() if len(x) > 4 else x.cos(), "runs other ops when the sizes"),
        (lambda x: x.unbind(0), "runs other ops when the sizes"),
        (lambda x: x * (len(x) % 4), "a number follows the sizes"),
        (lambda x: x * wy.tensor(np.arange(len(x)))[:, None], "made from Python's or NumPy's values"),
        (lambda x: x.view(12), "does not run at other sizes"),
        (lambda x: (x, 3), "must return tensors"),
        (lambda x: F.packed_attention(*[x[:, None]] * 3, x[:2, 0].long()), "rows of unequal lengths"),
    ],
)
def test_what_has_no_onnx_form_is_refused_by_name(function, told, tmp_path):
    with pytest.raises(Unsupported, match=told):
        export(Of(function), wy.randn(3, 4), onnx=tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"inputs": None}, "example inputs"),
        ({"inputs": (3,)}, "must be tensors, got int"),
        ({"dynamic_axes": {"y": {0: "batch"}}}, r"the inputs are x of \(3, 4\)"),
        ({"dynamic_axes": {"x": {0: "n", 1: "n"}}}, "needs one size"),
        ({"output_names": ["x"]}, "need a name each"),
    ],
)
def test_bad_options(options, told, tmp_path):
    with pytest.raises(UserError, match=told):
        export(Of(wy.sin), onnx=tmp_path / "a.onnx", **{"inputs": wy.randn(3, 4)} | options)


def test_an_example_that_does_not_fit_gets_the_models_own_error(tmp_path):
    with pytest.raises(RuntimeError, match=r"got \(2, 5\) and \(4, 4\)$"):
        export(nn.Linear(4, 4), wy.randn(2, 5), onnx=tmp_path / "a.onnx")


def test_a_file_that_disagrees_is_not_written(tmp_path, monkeypatch):
    """The first module is right at every size but the example's."""
    with pytest.raises(UserError, match=r"with x of \(6, 4\), ONNX Runtime's output differs"):
        export(Of(lambda x: x * (2 if len(x) == 6 else 3)), wy.ones(6, 4), onnx=tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.onnx").write_text("the last export")
    monkeypatch.setitem(FORMS, "sin", lambda g, x: g.Reshape(g.Sin(x), [6, 4]))
    with pytest.raises(UserError, match="ONNX Runtime cannot run the model"):
        export(Of(wy.sin), wy.ones(6, 4), onnx=tmp_path / "a.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the last export"]
