import copy
import math

import pytest
import torch

import wherry as wy
from tests.oracle import assert_close, copy_weights
from wherry import nn


def make_model(library):
    nn = library.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(11, 8, padding_idx=0)
            self.scale = nn.Parameter(library.ones(8))
            self.blocks = nn.ModuleList(
                nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), activation, nn.Dropout(0.0))
                for activation in (nn.GELU("tanh"), nn.ReLU(inplace=True), nn.SiLU(), nn.Tanh(), nn.Softmax(dim=-1))
            )
            self.named = nn.ModuleDict({"norm": nn.RMSNorm(8), "same": nn.Identity()})
            self.head = nn.Linear(8, 11, bias=False)
            self.head.weight = self.embedding.weight
            self.register_buffer("shift", library.ones(8))
            self.register_buffer("cache", library.ones(1), persistent=False)
            self.loss = nn.CrossEntropyLoss(ignore_index=0)

        def forward(self, ids):
            x = self.embedding(ids) * self.scale + self.shift
            for block in self.blocks:
                x = x + block(x)
            return self.loss(nn.Flatten(0, 1)(self.head(self.named["norm"](x))), ids.flatten())

    return Model()


def test_a_model_has_pytorchs_names_loss_and_gradients():
    theirs = make_model(torch)
    ours, ids = copy_weights(theirs, make_model(wy)), [[1, 5, 0], [9, 9, 10]]
    for listing in ("named_parameters", "named_buffers", "named_modules", "named_children"):
        assert [name for name, _ in getattr(ours, listing)()] == [name for name, _ in getattr(theirs, listing)()]
    losses = ours(wy.tensor(ids)), theirs(torch.tensor(ids))
    assert_close(*losses)
    for loss in losses:
        loss.backward()
    assert_close([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])


def test_ties_survive_copying_and_conversion():
    model = copy.deepcopy(make_model(wy)).to(wy.bfloat16)
    assert model.head.weight is model.embedding.weight is model.head._parameters["weight"]
    assert {tensor.dtype for tensor in model.state_dict().values()} == {wy.bfloat16}


def test_a_state_that_does_not_fit_changes_nothing():
    layer = nn.Linear(2, 3)
    before = layer.weight.detach().clone()
    with pytest.raises(RuntimeError, match=r"unexpected keys: extra; bias must have the shape \(3,\), got \(4,\)"):
        layer.load_state_dict({"weight": wy.zeros(3, 2), "bias": wy.zeros(4), "extra": wy.zeros(1)})
    assert wy.equal(layer.weight, before)
    assert layer.load_state_dict({"bias": wy.zeros(3)}, strict=False).missing_keys == ["weight"]


def test_members_can_be_replaced_and_removed():
    model = make_model(wy)
    model.shift = wy.zeros(8)
    model.scale = None
    del model.head, model.blocks[0]
    assert model.state_dict()["shift"].sum() == 0
    assert not {"scale", "head.weight", "blocks.4.0.weight"} & model.state_dict().keys()
    with pytest.raises(TypeError, match="must be a Parameter or None"):
        model.embedding.weight = wy.zeros(11, 8)


def test_train_and_eval_reach_dropout():
    model, x = nn.Sequential(nn.Dropout(0.5)), wy.ones(100)
    assert not wy.equal(model(x), x)
    assert wy.equal(model.eval()(x), x)


def test_forward_hooks():
    layer = nn.Identity()
    with (
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1),
        layer.register_forward_hook(lambda *seen: seen[2] * 10),
    ):
        assert layer(1) == 20
    assert layer(1) == 1


def test_repr():
    assert repr(nn.Sequential(nn.Linear(2, 3), nn.Dropout(0.1))) == (
        "Sequential(\n  (0): Linear(in_features=2, out_features=3, bias=True)\n  (1): Dropout(p=0.1, inplace=False)\n)"
    )


@pytest.mark.parametrize(
    "name", ["xavier_uniform_", "xavier_normal_", "kaiming_uniform_", "kaiming_normal_", "uniform_", "normal_"]
)
def test_initialisers_have_pytorchs_spread(name):
    ours, theirs = (getattr(library.nn.init, name)(library.empty(300, 100, 3)) for library in (wy, torch))
    assert math.isclose(ours.std(), theirs.std(), rel_tol=0.02)
    assert math.isclose(ours.mean(), theirs.mean(), abs_tol=0.02 * theirs.std())
