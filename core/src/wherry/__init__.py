"""Wherry's core: tensors, autograd, layers and optimizers, under PyTorch's names."""

import importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING

from . import _ops, _printing, _serialization, autograd, cpu, random
from ._dtypes import (
    Size,
    bfloat16,
    bool,
    complex64,
    complex128,
    device,
    dtype,
    finfo,
    float16,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int32,
    int64,
    memory_format,
    promote_types,
    uint8,
)
from ._modes import (
    autocast,
    enable_grad,
    inference_mode,
    is_autocast_enabled,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from ._tensor import FUNCTIONS, Tensor
from .cpu import get_num_threads, set_num_threads
from .random import Generator

__version__ = "0.1.0"

half, float, double, int, long, cfloat, cdouble = float16, float32, float64, int32, int64, complex64, complex128
preserve_format, contiguous_format, channels_last = memory_format
newaxis = None

# These are imported when they are first used.
_LAZY_MODULES = ("amp", "compiler", "cuda", "custom", "fft", "linalg", "nn", "optim", "utils")
_COMPILER_NAMES = ("cond", "grad", "jit", "load_cell", "scan", "value_and_grad", "vmap", "while_loop")

if TYPE_CHECKING:
    from . import amp, compiler, cuda, custom, fft, linalg, nn, optim, utils
    from ._declared import *
    from .compiler import cond, grad, jit, load_cell, scan, value_and_grad, vmap, while_loop
else:
    globals().update(FUNCTIONS)

    def __getattr__(name):
        if name in _COMPILER_NAMES:
            return getattr(importlib.import_module(".compiler", __name__), name)
        if name not in _LAZY_MODULES:
            raise AttributeError(f"wherry has no {name!r}; docs/reference.md lists what is offered")
        return importlib.import_module(f".{name}", __name__)

    def __dir__():
        return [*globals(), *_LAZY_MODULES, *_COMPILER_NAMES]
