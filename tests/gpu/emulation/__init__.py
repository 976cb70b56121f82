"""A GPU for machines that have none. The kernels' own source runs on the CPU, below the product's own runtime.

Only what NVIDIA supplies is stood in for: the driver, the compiler, cuBLASLt, cuDNN and CuPy.
"""

import ctypes
import inspect
import traceback

import numpy as np

import wherry as wy
from wherry.cuda import _arrays, _compiler, _libraries

from . import compiler
from .driver import Driver
from .libraries import CublasLt, Cudnn

_callbacks = []


def _symbols_of(library):
    def address(name):
        function = getattr(library, name)

        def call(*arguments):
            try:
                return function(*arguments) or 0
            except Exception:
                traceback.print_exc()
                return 999

        count = len(inspect.signature(function).parameters)
        _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(call))
        return ctypes.cast(_callbacks[-1], ctypes.c_void_p).value

    return address


def _call_with_arrays(function, arguments, outputs, device):
    results = function(*(x.numpy(force=True) if isinstance(x, wy.Tensor) else x for x in arguments))
    tensors = [
        wy.tensor(np.array(result, layout.dtype.numpy if layout else None), device=device - 1)
        for result, layout in zip(
            results if isinstance(results, tuple) else [results], outputs or [None] * 9, strict=False
        )
    ]
    return tuple(tensors) if isinstance(results, tuple) else tensors[0]


def install():
    """For the rest of the process, which must not have asked for a GPU before."""
    driver = Driver()
    libraries = {"cuda": driver, "cublasLt": CublasLt(driver), "cudnn": Cudnn(driver)}
    real = _libraries.open_symbols
    _libraries.open_symbols = lambda name: _symbols_of(libraries[name]) if name in libraries else real(name)
    _compiler.machine_code = compiler.machine_code
    _arrays.call_with_arrays = _call_with_arrays
    return driver
