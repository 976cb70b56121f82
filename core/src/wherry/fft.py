"""Discrete Fourier transforms, through NumPy's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._creation import tensor
from ._dtypes import DeviceLike, complex_of, float32, real_of
from ._dtypes import dtype as DType
from ._native import Layout
from ._op import op
from ._ops.joins import pad_with
from ._plans import Plan, library
from ._shapes import Dims, wrap_dim, wrap_dims
from ._tensor import Tensor

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "ifft", "ifft2", "ifftn", "ifftshift", "irfft", "irfft2", "irfftn",
    "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

_ADJOINT_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


@op()
def fourier(input: Layout, kind: str, n: int, dim: int, norm: str) -> Plan:
    """One of NumPy's four transforms, of `n` points."""
    if not input.ndim or n < 1 or norm not in _ADJOINT_NORMS or (kind == "rfft" and input.dtype.is_complex):
        raise RuntimeError(
            f"{kind}: needs points to transform, a known norm, and for rfft a real input; got n={n}, norm={norm!r}"
        )
    shape, dtype = list(input.shape), complex_of(input.dtype)
    shape[dim] = n // 2 + 1 if kind == "rfft" else n
    return library(
        lambda array, *_: getattr(np.fft, kind)(array, n, dim, norm),
        Layout(shape, real_of(dtype) if kind == "irfft" else dtype),
    )


@fourier.derivative("input")
def _(grad: Tensor, input_layout: Layout, kind: str, n: int, dim: int, norm: str) -> Any:
    adjoint = {"ifft": "fft", "irfft": "rfft"}.get(kind, "ifft")
    result = fourier(grad, adjoint, n, dim, _ADJOINT_NORMS[norm]).movedim(dim, -1)
    if kind == "irfft":  # all but the real frequencies stand for their mirror images too
        result = result + pad_with(result[..., 1 : (n + 1) // 2], 0, (1, 1 - n % 2))
    return pad_with(result, 0, (0, input_layout.shape[dim] - result.shape[-1])).movedim(-1, dim)


def _one_dimensional(kind: str) -> Callable[..., Tensor]:
    def transform(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        dim = wrap_dim(kind, dim, input.ndim)
        if n is None:
            n = 2 * (input.size(dim) - 1) if kind == "irfft" else input.size(dim)
        return fourier(
            input if input.dtype.is_complex else input.to(real_of(complex_of(input.dtype))),
            kind,
            n,
            dim,
            norm or "backward",
        )

    transform.__name__ = kind
    return transform


fft, ifft, rfft, irfft = map(_one_dimensional, ("fft", "ifft", "rfft", "irfft"))


def _several_dimensional(last: Callable[..., Tensor], default: Dims) -> Callable[..., Tensor]:
    def transform(
        input: Tensor, s: Sequence[int] | None = None, dim: Dims = default, norm: str | None = None
    ) -> Tensor:
        dims = wrap_dims(last.__name__, list(range(-len(s), 0)) if s and dim is None else dim, input.ndim)
        sizes = [None if size == -1 else size for size in s] if s else [None] * len(dims)
        steps = list(zip([ifft if last in (ifft, irfft) else fft] * (len(dims) - 1) + [last], sizes, dims, strict=True))
        for step, size, axis in steps if last is irfft else steps[::-1]:
            input = step(input, size, axis, norm)
        return input

    return transform


fftn, ifftn, rfftn, irfftn = (_several_dimensional(last, None) for last in (fft, ifft, rfft, irfft))
fft2, ifft2, rfft2, irfft2 = (_several_dimensional(last, (-2, -1)) for last in (fft, ifft, rfft, irfft))


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    dims = wrap_dims("fftshift", dim, input.ndim)
    return input.roll([input.shape[d] // 2 for d in dims], dims)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    dims = wrap_dims("ifftshift", dim, input.ndim)
    return input.roll([-(input.shape[d] // 2) for d in dims], dims)


def fftfreq(n: int, d: float = 1.0, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    return tensor(np.fft.fftfreq(n, d), dtype=dtype or float32, device=device)


def rfftfreq(n: int, d: float = 1.0, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    return tensor(np.fft.rfftfreq(n, d), dtype=dtype or float32, device=device)
