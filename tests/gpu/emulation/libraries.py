"""cuBLASLt and cuDNN as their manuals describe them, computed by NumPy and PyTorch."""

import ctypes

import ml_dtypes
import numpy as np
import torch

from .driver import Handles, put

TEXT = ctypes.create_string_buffer(b"emulated error")


def array_at(address, dtype, shape, strides):
    assert address % 16 == 0
    size = np.dtype(dtype).itemsize
    span = 1 + sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    return np.ndarray(
        shape, dtype, (ctypes.c_char * (span * size)).from_address(address), 0, [s * size for s in strides]
    )


def store(target, values, beta):
    target[...] = values + beta * target.astype(np.float64) if beta else values


class Library:
    def __init__(self, driver):
        self.driver, self.objects = driver, Handles()

    def _create(self, handle):
        self.objects.create(handle, {})

    def _destroy(self, handle):
        del self.objects[handle]

    def _text(self, status):
        return ctypes.addressof(TEXT)


class CublasLt(Library):
    TYPES = {0: np.float32, 2: np.float16, 14: ml_dtypes.bfloat16}  # noqa: RUF012

    def _set(self, handle, attribute, value, size):
        self.objects[handle][attribute] = int.from_bytes(ctypes.string_at(value, size), "little")

    cublasLtCreate = cublasLtMatmulPreferenceCreate = Library._create
    cublasLtMatmulDescDestroy = cublasLtMatrixLayoutDestroy = cublasLtMatmulPreferenceDestroy = Library._destroy
    cublasLtMatmulDescSetAttribute = cublasLtMatrixLayoutSetAttribute = cublasLtMatmulPreferenceSetAttribute = _set
    cublasLtGetStatusString = Library._text

    def cublasLtMatmulDescCreate(self, handle, compute, scale):
        self._create(handle)

    def cublasLtMatrixLayoutCreate(self, handle, type, rows, columns, leading):
        assert leading >= rows > 0
        self.objects.create(handle, {0: type, 2: rows, 3: columns, 4: leading, 5: 1, 6: 0})

    def cublasLtMatmulAlgoGetHeuristic(self, handle, operation, a, b, c, d, wishes, wanted, results, found):
        a, b, d = (self.objects[layout][0] for layout in (a, b, d))
        put(found, a == b and d in (a, 0), ctypes.c_int)

    def cublasLtMatmul(
        self, handle, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, algorithm, workspace, size, stream
    ):
        def matrices(address, layout, transposed=False):
            at = self.objects[layout]
            stored = array_at(address, self.TYPES[at[0]], (at[5], at[2], at[3]), (at[6], 1, at[4]))
            return stored.mT if transposed else stored

        options, beta = self.objects[operation], ctypes.c_float.from_address(beta).value
        a, b, d = matrices(a, of_a, options[3]), matrices(b, of_b, options[4]), matrices(d, of_d)
        bias = array_at(options[8], d.dtype, (d.shape[1], 1), (1, 0)) if options.get(7) == 4 else np.zeros(())

        @np.errstate(all="ignore")
        def run():
            store(d, a.astype(np.float64) @ b.astype(np.float64) + bias.astype(np.float64), beta)

        self.driver.launches += 1
        self.driver.queue(stream, run)


class Cudnn(Library):
    TYPES = {0: np.float32, 2: np.float16, 9: ml_dtypes.bfloat16}  # noqa: RUF012

    cudnnCreate = cudnnCreateTensorDescriptor = Library._create
    cudnnCreateFilterDescriptor = cudnnCreateConvolutionDescriptor = Library._create
    cudnnDestroyTensorDescriptor = cudnnDestroyFilterDescriptor = cudnnDestroyConvolutionDescriptor = Library._destroy
    cudnnGetErrorString = Library._text

    def cudnnSetTensor4dDescriptor(self, handle, format, type, n, c, h, w):
        assert format == 1
        self.objects[handle] = self.TYPES[type], (n, c, h, w), (h * w * c, 1, w * c, c)

    def cudnnSetFilter4dDescriptor(self, handle, type, format, k, c, h, w):
        self.cudnnSetTensor4dDescriptor(handle, format, type, k, c, h, w)

    def cudnnSetConvolution2dDescriptor(self, handle, pad_h, pad_w, u, v, gap_h, gap_w, mode, compute):
        self.objects[handle].update(padding=(pad_h, pad_w), stride=(u, v), dilation=(gap_h, gap_w))

    def cudnnSetConvolutionGroupCount(self, handle, groups):
        self.objects[handle]["groups"] = groups

    def cudnnSetConvolutionMathType(self, handle, math):
        pass

    def cudnnSetStream(self, handle, stream):
        self.objects[handle]["stream"] = stream

    def _rank(self, handle, first, second, convolution, result, wanted, found, candidates):
        put(found, 1, ctypes.c_int)

    def _workspace(self, handle, first, second, convolution, result, algorithm, size):
        put(size, 0)

    cudnnGetConvolutionForwardAlgorithm_v7 = cudnnGetConvolutionBackwardDataAlgorithm_v7 = _rank
    cudnnGetConvolutionBackwardFilterAlgorithm_v7 = _rank
    cudnnGetConvolutionForwardWorkspaceSize = cudnnGetConvolutionBackwardDataWorkspaceSize = _workspace
    cudnnGetConvolutionBackwardFilterWorkspaceSize = _workspace

    def _direction(compute):
        def call(self, handle, alpha, of_a, a, of_b, b, convolution, algorithm, workspace, size, beta, of_c, c):
            a, b, c = (array_at(address, *self.objects[of]) for address, of in ((a, of_a), (b, of_b), (c, of_c)))
            options = self.objects[convolution]

            def run():
                operands = (torch.from_numpy(x.astype(np.float64)) for x in (a, b))
                store(c, compute(*operands, c.shape, **options).numpy(), 0)

            self.driver.launches += 1
            self.driver.queue(self.objects[handle]["stream"], run)

        return call

    cudnnConvolutionForward = _direction(lambda x, w, _, **options: torch.conv2d(x, w, **options))
    cudnnConvolutionBackwardData = _direction(lambda w, dy, shape, **o: torch.nn.grad.conv2d_input(shape, w, dy, **o))
    cudnnConvolutionBackwardFilter = _direction(
        lambda x, dy, shape, **o: torch.nn.grad.conv2d_weight(x, shape, dy, **o)
    )
