"""Matrix products set up in cuBLASLt, whose matrices are column-major."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

from .._dtypes import bfloat16, float16, float32
from .._dtypes import dtype as DType
from ._devices import Gpu
from ._libraries import library
from ._program import STREAM, AddressOf, Buffer, Program

_TYPES = {float32: 0, float16: 2, bfloat16: 14}
_COMPUTE_32F = 68  # never TF32
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_TRANSPOSE_A, _TRANSPOSE_B, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_MAX_WORKSPACE, _REDUCTION_SCHEMES, _ALIGNMENTS = 1, 3, (5, 6, 7, 8)
_BIAS_EPILOGUE = 4
_ANY_REDUCTION, _REDUCE_IN_FLOAT32 = 7, 2
_WORKSPACE_BYTES = 32 << 20

ONE, ZERO = AddressOf(0x3F800000), AddressOf(0)  # as float32


class Matrix(NamedTuple):
    """As it is stored."""

    dtype: DType
    rows: int
    columns: int
    leading: int
    batch_stride: int
    transposed: bool = False


class _Choice(ctypes.Structure):
    _fields_ = (("algorithm", ctypes.c_uint64 * 8), ("workspace", ctypes.c_size_t), ("rest", ctypes.c_int * 6))


@functools.cache
def _handle(gpu: Gpu) -> int:
    gpu.driver  # noqa: B018  (the handle belongs to the current context)
    return library("cublasLt").get("cublasLtCreate")


class Product:
    """d = a b, plus a bias for each of its rows if `biased`."""

    def __init__(self, gpu: Gpu, a: Matrix, b: Matrix, d: Matrix, batches: int, biased: bool) -> None:
        cublas = library("cublasLt")

        def described(kind: str, arguments: tuple[int, ...], attributes: dict[int, Any]) -> int:
            handle = cublas.make(self, f"cublasLt{kind}Create", f"cublasLt{kind}Destroy", *arguments)
            for attribute, value in attributes.items():
                value = ctypes.c_int32(value) if isinstance(value, int) else value
                getattr(cublas, f"cublasLt{kind}SetAttribute")(
                    handle, attribute, ctypes.byref(value), ctypes.sizeof(value)
                )
            return handle

        def layout(matrix: Matrix) -> int:
            batch = {_BATCH_COUNT: batches, _BATCH_STRIDE: ctypes.c_int64(matrix.batch_stride)} if batches > 1 else {}
            return described("MatrixLayout", (_TYPES[matrix.dtype], *matrix[1:4]), batch)

        options = {_TRANSPOSE_A: a.transposed, _TRANSPOSE_B: b.transposed} | (
            {_EPILOGUE: _BIAS_EPILOGUE} if biased else {}
        )
        self.handle = _handle(gpu)
        self.operation = described("MatmulDesc", (_COMPUTE_32F, _TYPES[float32]), options)
        self.a, self.b, self.d = layout(a), layout(b), layout(d)
        wishes = {
            _MAX_WORKSPACE: ctypes.c_uint64(_WORKSPACE_BYTES),
            _REDUCTION_SCHEMES: _ANY_REDUCTION if d.dtype is float32 else _REDUCE_IN_FLOAT32,
            **dict.fromkeys(_ALIGNMENTS, 16),
        }
        self.choice, found = _Choice(), ctypes.c_int()
        gpu.driver  # noqa: B018
        status = cublas.status(
            "cublasLtMatmulAlgoGetHeuristic",
            *(self.handle, self.operation, self.a, self.b, self.d, self.d, described("MatmulPreference", (), wishes)),
            *(1, ctypes.byref(self.choice), ctypes.byref(found)),
        )
        self.is_supported = status == 0 and found.value > 0

    def add_to(self, program: Program, a: Buffer, b: Buffer, d: Buffer, bias: Buffer | None, accumulate: bool) -> None:
        cublas, size = library("cublasLt"), self.choice.workspace
        program.owners.append(self)
        if bias:
            set_attribute = cublas.address("cublasLtMatmulDescSetAttribute")
            program.call(set_attribute, self.operation, _BIAS_POINTER, AddressOf(bias), 8)
        program.call(
            cublas.address("cublasLtMatmul"),
            *(
                self.handle,
                self.operation,
                ONE,
                a,
                self.a,
                b,
                self.b,
                ONE if accumulate else ZERO,
                d,
                self.d,
                d,
                self.d,
            ),
            *(ctypes.addressof(self.choice), program.workspace(size), size, STREAM),
        )


product = functools.lru_cache(4096)(Product)
