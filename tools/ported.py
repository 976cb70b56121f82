"""Runs a program of examples/ under either library, changing only its imports."""

import itertools
import re
import sys
import types
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "examples"
NAMES = ["convnet", "lstm", "gpt", "vae", "gan"]


def load(name, library):
    source = re.sub(
        r"^(import|from) wherry\b", rf"\1 {library}", (FOLDER / f"{name}.py").read_text(), flags=re.MULTILINE
    )
    if str(FOLDER) not in sys.path:
        sys.path.append(str(FOLDER))
    module = types.ModuleType(name)
    exec(compile(source, f"{name}.py", "exec"), module.__dict__)
    return module


class _SharedRandomness:
    """A library whose random tensors come from NumPy, so that both libraries get the same ones."""

    def __init__(self, library):
        self._library, self._random = library, np.random.default_rng(0)

    def __getattr__(self, name):
        return getattr(self._library, name)

    def rand(self, *shape):
        return self.from_numpy(self._random.random(shape, np.float32))

    def randn(self, *shape):
        return self.from_numpy(self._random.standard_normal(shape, np.float32))

    def randn_like(self, other):
        return self.randn(*other.shape)

    def randint(self, high, shape):
        return self.from_numpy(self._random.integers(high, size=shape))


def first_losses(name, library, steps):
    """From the weights that PyTorch starts with, on the same data and noise, without dropout."""
    import torch

    torch.manual_seed(0)
    weights = load(name, "torch").Model().state_dict()
    example = load(name, library)
    model = example.Model()
    model.load_state_dict({key: example.torch.from_dlpack(value) for key, value in weights.items()})
    for module in model.modules():
        for rate in ("p", "dropout"):
            if isinstance(getattr(module, rate, None), float):
                setattr(module, rate, 0.0)
    example.torch = _SharedRandomness(example.torch)
    if loader := getattr(example, "DataLoader", None):
        example.DataLoader = lambda *arguments, shuffle, **keywords: loader(*arguments, **keywords)
    return list(itertools.islice(example.train(model), steps))
