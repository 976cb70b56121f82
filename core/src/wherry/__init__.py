"""Wherry's core: tensors, autograd, layers and optimizers, under PyTorch's names."""

from typing import TYPE_CHECKING, Any

from . import _ops, _printing, _serialization, autograd, cpu, nn, optim, random
from ._dtypes import (
    Size,
    bfloat16,
    bool,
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

half, float, double, int, long = float16, float32, float64, int32, int64

globals().update(FUNCTIONS)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
