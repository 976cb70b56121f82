"""Ops on random shapes, dimensions, dtypes and memory orders: PyTorch's result, or an error where PyTorch has one."""

import random

import numpy as np
import pytest
import torch

import wherry as wy
from tests.oracle import assert_close

DTYPES = ["float32", "float32", "float64", "int64", "int32", "uint8", "bool"]


class Draw:
    """Makes the same random choices for each library."""

    def __init__(self, library, seed):
        self.library, self.random, self.leaves = library, random.Random(seed), []
        self.shape = [self.random.choice([0, 1, 1, 2, 3, 3, 4, 5, 19]) for _ in range(self.random.randint(0, 4))]

    def tensor(self, shape=None, dtype=None, high=None):
        """With ties, in any memory order, and perhaps with gaps."""
        shape, dtype = self.shape if shape is None else shape, dtype or self.random.choice(DTYPES)
        order, step = self.random.sample(range(len(shape)), len(shape)), self.random.choice([1, 1, 2])
        values = np.random.default_rng(self.random.getrandbits(32)).integers(
            0, high or 40, [shape[dim] for dim in order] + [step]
        )
        memory = self.library.tensor(
            ((values - 20.5) / 8 if "float" in dtype else values % 2 if dtype == "bool" else values).astype(dtype)
        )
        if "float" in dtype:
            self.leaves.append(memory.requires_grad_())
        return memory[..., 0].permute([order.index(dim) for dim in range(len(shape))])

    def floats(self):
        return self.tensor(dtype="float32")

    def other(self, dtype=None):
        """Something that broadcasts to the shape."""
        shape = [self.random.choice([size, size, 1]) for size in self.shape][self.random.randint(0, len(self.shape)) :]
        return self.tensor(shape, dtype)

    def dim(self):
        return self.random.randint(-len(self.shape) - (self.random.random() < 0.1), max(len(self.shape) - 1, 0))

    def dims(self):
        count = len(self.shape)
        return (
            [dim - count * self.flag() for dim in self.random.sample(range(count), self.random.randint(1, count))]
            if count
            else 0
        )

    def flag(self):
        return self.random.random() < 0.5

    def small(self):
        return self.random.randint(-3, 3)

    def key(self):
        def item(size):
            choices = [slice(None), slice(self.small(), None, 2), slice(self.small()), None]
            indices = (
                [self.random.randrange(-size, size), self.tensor([2, 1], "int64", size), [0, size - 1]] if size else []
            )
            return self.random.choice([*choices, *indices])

        items = []
        for size in self.shape[: self.random.randint(0, len(self.shape))]:
            while (chosen := item(size)) is None:
                items.append(None)
            items.append(chosen)
        return tuple(items)

    def along(self, function):
        """Calls function(tensor, dim, an index of its shape)."""
        self.shape = [size or 1 for size in self.shape] or [3]
        dim = self.random.randrange(len(self.shape))
        return function(self.floats(), dim, self.tensor(dtype="int64", high=self.shape[dim]))


def assign(x, key):
    x = x.clone()
    x[key] = 1
    return x


PROGRAMS = {
    **{
        name: lambda d, name=name: getattr(d.tensor(), name)(d.other())
        for name in "add mul maximum minimum lt eq logical_xor".split()
    },
    **{
        name: lambda d, name=name: getattr(d.tensor(), name)(d.dims(), d.flag())
        for name in "sum amax amin logsumexp".split()
    },
    **{name: lambda d, name=name: getattr(d.floats(), name)(d.dims(), keepdim=d.flag()) for name in "mean var".split()},
    **{
        name: lambda d, name=name: getattr(d.floats(), name)(d.dim(), d.flag())
        for name in "max min argmax prod".split()
    },
    **{
        name: lambda d, name=name: getattr(d.floats(), name)(d.dim())
        for name in "cumsum softmax log_softmax squeeze unsqueeze".split()
    },
    "division": lambda d: d.tensor() / d.other("float32"),
    "in place": lambda d: d.floats().clone().mul_(d.other()).add_(d.small()),
    "where": lambda d: d.library.where(d.other("bool"), d.tensor(), d.other()),
    "sort": lambda d: d.tensor().sort(dim=d.dim(), descending=d.flag(), stable=True),
    "flip": lambda d: d.tensor().flip(d.dims()),
    "roll": lambda d: d.tensor([*d.shape, 3]).roll(d.small(), d.random.randint(0, len(d.shape))),
    "triu": lambda d: d.tensor().triu(d.small()),
    "diagonal": lambda d: d.tensor().diagonal(d.small(), d.dim(), d.dim()),
    "cat": lambda d: d.library.cat(
        [d.tensor([2, *d.shape]), d.tensor([2, *d.shape])], d.random.randint(0, len(d.shape))
    ),
    "reshape": lambda d: d.tensor().reshape(d.random.sample(d.shape, len(d.shape))),
    "pad": lambda d: d.library.nn.functional.pad(d.tensor([*d.shape, 7, 7]), [d.small() for _ in range(4)]),
    "matmul": lambda d: (
        d.tensor([*d.shape, 3], "float32") @ d.tensor(d.random.choice([[3], [3, 2], [1, 3, 9]]), "float32")
    ),
    "index": lambda d: d.tensor()[d.key()],
    "assign": lambda d: assign(d.tensor(), d.key()),
    "mask": lambda d: d.tensor()[d.tensor(d.shape[: d.random.randint(0, len(d.shape))], "bool")],
    "gather": lambda d: d.along(lambda x, dim, index: x.gather(dim, index)),
    "scatter_add": lambda d: d.along(lambda x, dim, index: x.scatter_add(dim, index, d.floats())),
}


def outcome(library, program, seed):
    draw = Draw(library, seed)
    try:
        result = program(draw)
    except (RuntimeError, IndexError):
        return "an error"
    first = result[0] if isinstance(result, tuple) else result
    if not first.requires_grad or not bool(first.isfinite().all()):
        return result
    weights = library.arange(first.numel()).reshape(first.shape) % 3 + 1
    return result, library.autograd.grad((first * weights).sum(), draw.leaves, materialize_grads=True)


@pytest.mark.filterwarnings("ignore:var")
@pytest.mark.parametrize("name", PROGRAMS)
def test_random_cases_agree_with_pytorch(name):
    computed = 0
    for seed in range(150):
        expected = outcome(torch, PROGRAMS[name], seed)
        try:
            assert_close(outcome(wy, PROGRAMS[name], seed), expected)
        except AssertionError as error:
            error.add_note(f"seed {seed}, shape {Draw(wy, seed).shape}")
            raise
        computed += not isinstance(expected, str)
    assert computed > 30
