"""Convolutions of channels-last images, set up in cuDNN."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence

from .._dtypes import bfloat16, float16, float32
from .._dtypes import dtype as DType
from ._cublas import ONE, ZERO
from ._devices import Gpu
from ._libraries import CudaError, library
from ._program import STREAM, Buffer, Program

_TYPES = {float32: 0, float16: 2, bfloat16: 9}
_CHANNELS_LAST = _CROSS_CORRELATION = 1
_TENSOR_CORES, _PLAIN_FLOAT32 = 1, 3  # never TF32
_WORKSPACE_BYTES = 1 << 30

# For each direction, the two operands and the result: the image, the weight or the output.
_ROLES = {"Forward": (0, 1, 2), "BackwardData": (1, 2, 0), "BackwardFilter": (0, 2, 1)}
# The algorithms that go through no transform, and so round no worse than a matrix product.
_EXACT = {"Forward": (0, 1, 2), "BackwardData": (0, 1), "BackwardFilter": (0, 1, 3)}


class _Candidate(ctypes.Structure):
    _fields_ = (
        *(("algorithm", ctypes.c_int), ("status", ctypes.c_int), ("time", ctypes.c_float)),
        *(("memory", ctypes.c_size_t), ("rest", ctypes.c_int * 5)),
    )


@functools.cache
def _handle(gpu: Gpu) -> int:
    gpu.driver  # noqa: B018  (the handle belongs to the current context)
    return library("cudnn").get("cudnnCreate")


class Convolution:
    """`shapes` are those of image, weight and output; `sliding` is padding, stride and dilation, each twice."""

    def __init__(
        self,
        gpu: Gpu,
        direction: str,
        shapes: Sequence[Sequence[int]],
        sliding: Sequence[int],
        groups: int,
        dtype: DType,
    ) -> None:
        cudnn = library("cudnn")
        image, weight, output, convolution = (
            cudnn.make(self, f"cudnnCreate{kind}Descriptor", f"cudnnDestroy{kind}Descriptor")
            for kind in ("Tensor", "Filter", "Tensor", "Convolution")
        )
        cudnn.cudnnSetTensor4dDescriptor(image, _CHANNELS_LAST, _TYPES[dtype], *shapes[0])
        cudnn.cudnnSetFilter4dDescriptor(weight, _TYPES[dtype], _CHANNELS_LAST, *shapes[1])
        cudnn.cudnnSetTensor4dDescriptor(output, _CHANNELS_LAST, _TYPES[dtype], *shapes[2])
        cudnn.cudnnSetConvolution2dDescriptor(convolution, *sliding, _CROSS_CORRELATION, _TYPES[float32])
        cudnn.cudnnSetConvolutionGroupCount(convolution, groups)
        cudnn.cudnnSetConvolutionMathType(convolution, _PLAIN_FLOAT32 if dtype is float32 else _TENSOR_CORES)
        first, second, result = ((image, weight, output)[role] for role in _ROLES[direction])
        self.direction, self.problem = direction, (_handle(gpu), first, second, convolution, result)

        candidates, found, size = (_Candidate * 16)(), ctypes.c_int(), ctypes.c_size_t()
        gpu.driver  # noqa: B018
        rank = getattr(cudnn, f"cudnnGetConvolution{direction}Algorithm_v7")
        rank(*self.problem, len(candidates), ctypes.byref(found), candidates)
        for candidate in candidates[: found.value]:
            if candidate.status or candidate.algorithm not in _EXACT[direction]:
                continue
            query = f"cudnnGetConvolution{direction}WorkspaceSize"
            failed = cudnn.status(query, *self.problem, candidate.algorithm, ctypes.byref(size))
            if not failed and size.value <= _WORKSPACE_BYTES:
                self.algorithm, self.workspace = candidate.algorithm, size.value
                return
        raise CudaError(f"convolution: cuDNN has no kernel for {shapes[0]} and {shapes[1]} of {dtype}")

    def add_to(self, program: Program, first: Buffer, second: Buffer, result: Buffer) -> None:
        cudnn, (handle, of_first, of_second, convolution, of_result) = library("cudnn"), self.problem
        program.owners.append(self)
        program.call(cudnn.address("cudnnSetStream"), handle, STREAM)
        program.call(
            cudnn.address(f"cudnnConvolution{self.direction}"),
            *(handle, ONE, of_first, first, of_second, second, convolution, self.algorithm),
            *(program.workspace(self.workspace), self.workspace, ZERO, of_result, result),
        )


convolution = functools.lru_cache(1024)(Convolution)
