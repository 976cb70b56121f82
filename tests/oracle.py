"""Comparing with PyTorch."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import torch

import wherry as wy

TOLERANCES = {"float64": 1e-9, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2, "complex64": 2e-5}


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def as_array(tensor):
    return (tensor.float() if dtype_name(tensor) == "bfloat16" else tensor).numpy(force=True)


def assert_close(ours, theirs, tolerance=None, *, same_dtype=True):
    """Values, shapes and dtypes, through tuples, lists and dicts. The error may grow with the largest value."""
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, tuple | list):
        assert len(ours) == len(theirs)
        for own, other in zip(ours, theirs, strict=True):
            assert_close(own, other, tolerance, same_dtype=same_dtype)
        return
    if not isinstance(theirs, torch.Tensor | wy.Tensor):
        assert not isinstance(ours, wy.Tensor)
        assert ours == theirs
        return
    assert isinstance(ours, wy.Tensor)
    assert tuple(ours.shape) == tuple(theirs.shape)
    assert not same_dtype or dtype_name(ours) == dtype_name(theirs)
    tolerance = TOLERANCES.get(dtype_name(ours), 0) if tolerance is None else tolerance
    expected = as_array(theirs)
    if not tolerance or dtype_name(ours) not in TOLERANCES:
        np.testing.assert_array_equal(as_array(ours), expected)
        return
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(as_array(ours), expected, tolerance, tolerance * min(max(scale, 0.1), 30))


def copy_weights(source, target):
    """From a PyTorch module to ours, which must have the same keys in the same order."""
    assert list(target.state_dict()) == list(source.state_dict())
    target.load_state_dict({name: wy.tensor(as_array(value)) for name, value in source.state_dict().items()})
    return target


def run_python(program, **environment):
    """Runs a program in a new interpreter that has imported wherry as wy, and returns what it printed."""
    command = [sys.executable, "-c", "import wherry as wy\n" + textwrap.dedent(program)]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()
