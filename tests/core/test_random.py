import numpy as np
import pytest
import torch

import wherry as wy
from tests.oracle import assert_close
from wherry.nn import functional as F

COUNT = 400_000


def largest_gap(samples, distribution):
    """The Kolmogorov-Smirnov statistic. It is over 2 for one true sample in 1,500."""
    levels = distribution(torch.from_dlpack(samples).double().sort().values).numpy()
    return np.abs(levels - np.arange(len(levels)) / len(levels)).max() * len(levels) ** 0.5


@pytest.mark.parametrize("dtype", [wy.float32, wy.float64])
def test_distributions(dtype, instruction_set):
    assert largest_gap(wy.rand(COUNT, dtype=dtype), lambda x: x) < 2
    assert largest_gap(wy.randn(COUNT + 1, dtype=dtype), torch.special.ndtr) < 2
    assert largest_gap(wy.empty(COUNT, dtype=dtype).normal_(3, 2), lambda x: torch.special.ndtr((x - 3) / 2)) < 2
    assert largest_gap(wy.empty(COUNT, dtype=dtype).uniform_(-1, 3), lambda x: (x + 1) / 4) < 2
    assert largest_gap(wy.empty(COUNT, dtype=dtype).exponential_(2), lambda x: 1 - (-2 * x).exp()) < 2
    assert largest_gap(wy.normal(wy.ones(COUNT, dtype=dtype), 2), lambda x: torch.special.ndtr((x - 1) / 2)) < 2
    pairs = wy.randn(COUNT, 2, dtype=dtype).numpy()
    assert abs(np.corrcoef(pairs.T)[0, 1]) < 4 / COUNT**0.5


def test_ranges():
    assert wy.rand(COUNT, dtype=wy.bfloat16).max() < 1
    values, counts = np.unique(wy.randint(-2, 3, (COUNT,)).numpy(), return_counts=True)
    assert values.tolist() == [-2, -1, 0, 1, 2]
    assert np.abs(counts / COUNT - 0.2).max() < 0.003
    order = wy.randperm(1000).tolist()
    assert order != sorted(order) == list(range(1000))
    assert abs(wy.full((COUNT,), 0.3).bernoulli().mean() - 0.3) < 0.003


@pytest.mark.parametrize(("rows", "count", "replacement"), [(1, COUNT, True), (COUNT, 1, False), (COUNT, 3, False)])
def test_multinomial(rows, count, replacement):
    draws = wy.tensor([1.0, 0, 3, 6, 0]).expand(rows, 5).multinomial(count, replacement)
    shares = (draws[0] if replacement else draws[:, 0]).bincount(minlength=5) / COUNT
    assert shares.tolist() == pytest.approx([0.1, 0, 0.3, 0.6, 0], abs=0.003)
    assert shares[1] == shares[4] == 0
    assert count != 3 or (draws.sort().values == wy.tensor([0, 2, 3])).all()


def test_state_is_a_tensor_that_repeats_the_sequence():
    wy.manual_seed(5)
    first, state, second = wy.rand(4), wy.get_rng_state(), wy.rand(4)
    assert not wy.equal(first, second)
    wy.set_rng_state(state)
    assert wy.equal(wy.rand(4, generator=wy.Generator().manual_seed(5)), first)
    assert wy.equal(wy.rand(4), second)
    assert wy.initial_seed() == 5


def test_dropout_masks_are_independent_across_rows_features_and_calls():
    masks = np.stack([F.dropout(wy.ones(1000, 400), 0.25).numpy() for _ in range(2)])
    assert set(np.unique(masks)) == {0, np.float32(1 / 0.75)}
    noise = (masks - 1) * 3**0.5  # mean 0, variance 1
    assert abs(noise.mean()) < 4 / noise.size**0.5
    for axis, lag in [(0, 1), (1, 1), (1, 2), (2, 1), (2, 2), (2, 16), (2, 256)]:
        assert abs((noise * np.roll(noise, lag, axis)).mean()) < 4 / COUNT**0.5
    assert abs(noise.sum(2).var() / 400 - 1) < 0.15


def test_a_rows_mask_follows_its_stream_on_every_instruction_set(instruction_set):
    def masks(streams):
        wy.manual_seed(3)
        return F.dropout(wy.ones(len(streams), 50), streams=wy.tensor(streams))

    whole = masks([10, 11, 12, 1 << 32])
    assert_close(masks([1 << 32, 11]), whole[[3, 1]], 0)
    wy.cpu.set_instruction_set(wy.cpu.instruction_sets()[-1])
    assert_close(masks([10, 11, 12, 1 << 32]), whole, 0)
