import multiprocessing
import os
import random
import time
from collections import namedtuple

import numpy as np
import pytest
import torch

import wherry as wy
from tests.oracle import assert_close
from wherry.utils import data

Pair = namedtuple("Pair", ["left", "right"])


class Computed(data.Dataset):
    def __init__(self, sample, length=10):
        self.sample, self.length = sample, length

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.length


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 4}, {"batch_size": 3, "drop_last": True, "num_workers": 2}, {"batch_sampler": [[7], [1, 0]]}],
)
def test_batches_are_pytorchs(options):
    def batches(library):
        def sample(i):
            return {
                "x": library.full((2,), i),
                "more": (np.full(3, i, "float32"), i / 2, i, i > 4, f"row {i}"),
                "pair": Pair(i, np.int32(i)),
            }

        tensors = library.utils.data.TensorDataset(library.arange(24.0).view(12, 2), library.arange(12))
        part = library.utils.data.Subset(tensors, range(11, 1, -1))
        loaders = [
            library.utils.data.DataLoader(dataset, **options) for dataset in (Computed(sample), part, part + tensors)
        ]
        return [(len(loader), list(loader)) for loader in loaders]

    assert_close(batches(wy), batches(torch))


def test_shuffling_covers_everything_anew_and_workers_change_nothing():
    def epochs(workers):
        loader = data.DataLoader(
            range(50), 8, shuffle=True, num_workers=workers, generator=wy.Generator().manual_seed(1)
        )
        return [wy.cat(list(loader)).tolist() for _ in range(2)]

    first, second = epochs(0)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))
    assert epochs(3) == [first, second]


def test_no_two_samples_share_their_randomness():
    dataset = Computed(lambda _: (random.random(), np.random.random(), wy.rand((), dtype=wy.float64)), 12)

    def draws(workers):
        wy.manual_seed(0)
        loader = data.DataLoader(dataset, 2, num_workers=workers)
        return [value for _ in range(2) for batch in loader for field in batch for value in field.tolist()]

    assert len(set(draws(2))) == 72
    assert draws(2) == draws(3)


@pytest.mark.parametrize(("workers", "expected"), [(0, [[0, 1], [2, 3], [4]]), (2, [[0, 2], [1, 3], [4]])])
def test_an_iterable_dataset_shares_itself_out(workers, expected):
    class Stream(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            return iter(range(info.id, 5, info.num_workers) if info else range(5))

    assert [batch.tolist() for batch in data.DataLoader(Stream(), 2, num_workers=workers)] == expected


def test_workers_run_ahead_but_not_far(tmp_path):
    batches = iter(data.DataLoader(Computed(lambda i: (tmp_path / str(i)).touch() or i, 100), num_workers=2))
    next(batches)
    while len(list(tmp_path.iterdir())) < 5:
        time.sleep(0.01)
    del batches
    assert len(list(tmp_path.iterdir())) == 5
    assert not multiprocessing.active_children()


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("trouble", "error", "message"),
    [
        (lambda: {}["label"], KeyError, r"(?s)label.*worker 1.*test_loading\.py"),
        (lambda: fail(Unpicklable(1, 2)), RuntimeError, "Unpicklable: 1 and 2"),
        (lambda: os._exit(3), RuntimeError, "worker 1 ended unexpectedly, with exit code 3"),
        (lambda: time.sleep(60), RuntimeError, "no batch within 2"),
        (object, TypeError, "cannot batch a object"),
    ],
)
def test_a_workers_trouble_reaches_the_caller_in_order(trouble, error, message):
    seen = []
    with pytest.raises(error, match=message):
        for batch in data.DataLoader(Computed(lambda i: trouble() if i == 3 else i), num_workers=2, timeout=2):
            seen.append(batch.item())
    assert seen == [0, 1, 2]
    assert not multiprocessing.active_children()


def test_splits_and_samplers():
    parts = data.random_split(range(11), [0.5, 0.3, 0.2])
    assert list(map(len, parts)) == [6, 3, 2]
    assert sorted(item for part in parts for item in part) == list(range(11))
    assert sorted(data.SubsetRandomSampler([5, 9, 2])) == [2, 5, 9]
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert set(data.WeightedRandomSampler([1, 0, 2], 200)) == {0, 2}
    with pytest.raises(ValueError, match="add up to 11"):
        data.random_split(range(11), [5, 5])
