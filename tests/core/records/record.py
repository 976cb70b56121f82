"""One record for each op drives all of its tests: see test_ops.py."""

from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

FLOATS = ("float32", "float64", "bfloat16", "float16")
WIDE_FLOATS = FLOATS[:2]
INTEGERS = ("int64", "int32", "int8", "uint8")
NUMBERS = FLOATS + INTEGERS
EVERY = (*NUMBERS, "bool")

RECORDS = {}


class T:
    """A tensor of the dtype under test. Its values are apart from each other and from every multiple of a half."""

    def __init__(self, *shape, low=-2.0, high=2.0, constant=False):
        self.shape, self.low, self.high, self.constant = shape, low, high, constant

    def array(self, random, dtype):
        if dtype == "bool":
            return np.asarray(random.random(self.shape) < 0.5)
        if dtype in INTEGERS:
            return np.asarray(random.integers(1 if self.low >= 0 or dtype == "uint8" else -5, 6, self.shape))
        values = random.uniform(self.low, self.high, self.shape)
        return np.asarray(np.where(np.abs(values * 2 - np.rint(values * 2)) < 0.01, values + 0.011, values))


def Positive(*shape):
    return T(*shape, low=0.2, high=3.0)


def Unit(*shape):
    return T(*shape, low=0.05, high=0.95)


class Fixed:
    """A tensor with these values and a dtype of its own."""

    constant = True

    def __init__(self, values, dtype=None):
        self.values = np.asarray(values, dtype)


class Values(T):
    """A tensor of the dtype under test with these values."""

    def __init__(self, values, constant=False):
        self.values, self.constant = np.asarray(values, np.float64), constant

    def array(self, random, dtype):
        return self.values


def Index(*shape, high, low=0):
    return Fixed(np.random.default_rng([*shape, high]).integers(low, high, shape))


def Mask(*shape):
    return Fixed(np.random.default_rng([*shape, 1]).random(shape) < 0.5)


class Call:
    def __init__(self, *arguments, **keywords):
        self.arguments, self.keywords = arguments, keywords


class Bad(Call):
    """A call that must raise `error` with a message that matches."""

    def __init__(self, error, message, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.error, self.message = error, message


@dataclass
class Record:
    name: str
    calls: list
    function: object  # (library, *arguments)
    reference: object  # the same for PyTorch
    dtypes: tuple = FLOATS
    differentiable: int = 2  # how many times
    edges: list = field(default_factory=list)  # compared with PyTorch, but not smooth enough for finite differences
    bad: list = field(default_factory=list)
    tolerance: float = 1.0  # times the usual one
    step: float = 1e-6  # of the finite differences


def record(name, *calls, function=None, reference=None, **options):
    """Without `function`, the name is a path below the library, such as "nn.functional.gelu" or "Tensor.view"."""
    assert name not in RECORDS
    function = function or (lambda library, *arguments, **keywords: attrgetter(name)(library)(*arguments, **keywords))
    RECORDS[name] = Record(name, list(calls), function, reference or function, **options)


def expression(name, function, *calls, **options):
    """A record of a function of tensors alone, such as an operator."""
    record(name, *calls, function=lambda library, *arguments: function(*arguments), **options)
