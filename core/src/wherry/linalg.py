"""Linear algebra on batches of real matrices, through NumPy's LAPACK or CuPy's cuSOLVER."""

from __future__ import annotations

import math
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ._creation import eye
from ._dtypes import finfo, float32, float64
from ._native import Layout
from ._op import op
from ._ops.contractions import cross
from ._ops.products import matmul
from ._ops.reductions import vector_norm
from ._plans import Plan, library
from ._shapes import Dims, describe, wrap_dims
from ._tensor import Tensor

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "eigh", "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm",
    "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd",
    "svdvals", "vector_norm",
]  # fmt: skip

Slogdet = namedtuple("Slogdet", ["sign", "logabsdet"])
Eigh = namedtuple("Eigh", ["eigenvalues", "eigenvectors"])
QR = namedtuple("QR", ["Q", "R"])
SVD = namedtuple("SVD", ["U", "S", "Vh"])
LeastSquares = namedtuple("LeastSquares", ["solution"])


_FAILURES = {"inv": "singular matrix", "solve": "singular matrix", "cholesky": "matrix is not positive definite"}


class LinAlgError(RuntimeError):
    """A matrix lacks what an op needs of it, such as an inverse."""


def _lapack(name: str, function: Callable[..., Any], matrix: Layout, *, square: bool = True) -> Plan:
    if matrix.ndim < 2 or (square and matrix.shape[-1] != matrix.shape[-2]) or matrix.dtype not in (float32, float64):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(
            f"linalg.{name}: needs {kind} of float32 or float64, got {describe(matrix)} of {matrix.dtype}"
        )

    def run(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except np.linalg.LinAlgError as error:
            raise LinAlgError(f"linalg.{name}: {_FAILURES.get(name, str(error).lower())}") from None

    return library(run)


def _or_zeros(grad: Tensor | None, output: Tensor) -> Any:
    return output.new_zeros(output.shape) if grad is None else grad


def _over_gaps(numerator: Tensor, values: Tensor) -> Any:
    """Divides entry (i, j) by values[j] - values[i], and makes the diagonal 0."""
    diagonal = eye(values.shape[-1], device=values.device) == 1
    return (numerator / (values[..., None, :] - values[..., None]).masked_fill(diagonal, 1)).masked_fill(diagonal, 0)


@op()
def inv(A: Layout) -> Plan:
    return _lapack("inv", np.linalg.inv, A)


inv.derive(A=lambda grad, out: -out.mT @ grad @ out.mT)


def _solve_arrays(a: Any, b: Any) -> Any:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # CuPy does not do this itself
    return np.linalg.solve(*(np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)))


@op(name="solve")
def _solve(A: Layout, B: Layout) -> Plan:
    plan = _lapack("solve", _solve_arrays, A)
    if B.ndim < 2 or B.shape[-2] != A.shape[-1] or B.dtype is not A.dtype:
        raise RuntimeError(f"linalg.solve: the sides must match in rows and dtype, got {describe(A, B)}")
    return plan


@_solve.derivative("A", "B")
def _(grad: Tensor, A: Tensor, out: Tensor) -> Any:
    for_right = _solve(A.mT, grad)
    return -for_right @ out.mT, for_right


def solve(A: Tensor, B: Tensor) -> Tensor:
    return _solve(A, B[..., None])[..., 0] if B.ndim == 1 or B.shape == A.shape[:-1] else _solve(A, B)


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    A = A.triu(int(unitriangular)) if upper else A.tril(-unitriangular)
    A = A + eye(A.shape[-1], dtype=A.dtype, device=A.device) if unitriangular else A
    return _solve(A, B) if left else _solve(A.mT, B.mT).mT


@op(name="slogdet", outputs=("log", "sign"))
def _slogdet(A: Layout) -> Plan:
    return _lapack("slogdet", lambda matrix: tuple(np.linalg.slogdet(matrix))[::-1], A)


_slogdet.derive(A=lambda grad, A: grad[..., None, None] * inv(A).mT)


def slogdet(A: Tensor) -> Slogdet:
    return Slogdet(*_slogdet(A)[::-1])


@op()
def det(A: Layout) -> Plan:
    return _lapack("det", np.linalg.det, A)


det.derive(A=lambda grad, A, out: (grad * out)[..., None, None] * inv(A).mT)


@op(name="cholesky")
def _cholesky(A: Layout) -> Plan:
    return _lapack("cholesky", np.linalg.cholesky, A)


@_cholesky.derivative("A")
def _(grad: Tensor, out: Tensor) -> Any:
    inner, inverse = (out.mT @ grad).tril(), inv(out)
    return inverse.mT @ ((inner + inner.tril(-1).mT) / 2) @ inverse


def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    return _cholesky(A.mT).mT if upper else _cholesky(A)


@op(name="eigh", outputs=("values", "vectors"), differentiable=2)
def _eigh(A: Layout, UPLO: str) -> Plan:
    return _lapack("eigh", np.linalg.eigh, A)


@_eigh.derivative("A")
def _(grad_values: Any, grad_vectors: Any, values: Tensor, vectors: Tensor) -> Any:
    inner = _or_zeros(grad_values, values).diag_embed()
    if grad_vectors is not None:
        turn = vectors.mT @ grad_vectors
        inner = inner + _over_gaps((turn - turn.mT) / 2, values)
    return vectors @ inner @ vectors.mT


def eigh(A: Tensor, UPLO: str = "L") -> Eigh:
    return Eigh(*_eigh(A, UPLO))


def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    return _eigh(A, UPLO)[0]


@op(name="qr", outputs=("q", "r"), differentiable=2)
def _qr(A: Layout, mode: str) -> Plan:
    if mode not in ("reduced", "complete"):
        raise RuntimeError(f"linalg.qr: the mode must be 'reduced' or 'complete', got {mode!r}")
    return _lapack("qr", np.linalg.qr, A, square=False)


@_qr.derivative("A")
def _(grad_q: Any, grad_r: Any, q: Tensor, r: Tensor) -> Any:
    if r.shape[-1] != r.shape[-2]:
        raise RuntimeError("linalg.qr: has a gradient only where R is square")
    grad_q = _or_zeros(grad_q, q)
    inner = (_or_zeros(grad_r, r) @ r.mT - q.mT @ grad_q).triu()
    return (grad_q + q @ (inner + inner.triu(1).mT)) @ inv(r).mT


def qr(A: Tensor, mode: str = "reduced") -> QR:
    return QR(*_qr(A, mode))


@op(name="svd", outputs=("u", "s", "vh"), differentiable=3)
def _svd(A: Layout, full_matrices: bool) -> Plan:
    return _lapack("svd", np.linalg.svd, A, square=False)


@_svd.derivative("A")
def _(grad_u: Any, grad_s: Any, grad_vh: Any, u: Tensor, s: Tensor, vh: Tensor) -> Any:
    rank, inner = s.shape[-1], _or_zeros(grad_s, s).diag_embed()
    if grad_u is None and grad_vh is None:
        return u[..., :rank] @ inner @ vh[..., :rank, :]
    grad_u, grad_v = _or_zeros(grad_u, u)[..., :rank], _or_zeros(grad_vh, vh).mT[..., :rank]
    u, v, row = u[..., :rank], vh.mT[..., :rank], s[..., None, :]
    left, right = u.mT @ grad_u, v.mT @ grad_v
    result = u @ (inner + _over_gaps((left - left.mT) * row + row.mT * (right - right.mT), s * s)) @ v.mT
    if u.shape[-2] > rank:
        return result + ((grad_u - u @ left) / row) @ v.mT
    return result + u @ ((grad_v - v @ right) / row).mT if v.shape[-2] > rank else result


def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    return SVD(*_svd(A, full_matrices))


def svdvals(A: Tensor) -> Tensor:
    return _svd(A, False)[1]


def _tolerance(A: Tensor, rtol: float | None) -> float:
    return finfo(A.dtype).eps * max(A.shape[-2:]) if rtol is None else rtol


@op(name="pinv")
def _pinv(A: Layout, rtol: float) -> Plan:
    return _lapack("pinv", np.linalg.pinv, A, square=False)


@_pinv.derivative("A")
def _(grad: Tensor, A: Tensor, out: Tensor) -> Any:
    left, right = grad.mT @ out @ out.mT, out.mT @ out @ grad.mT
    return -out.mT @ grad @ out.mT + left - A @ (out @ left) + right - right @ (out @ A)


def pinv(A: Tensor, *, rtol: float | None = None) -> Tensor:
    return _pinv(A, _tolerance(A, rtol))


def lstsq(A: Tensor, B: Tensor, rcond: float | None = None) -> LeastSquares:
    """The solution of least norm. The result has no other field."""
    inverse = pinv(A, rtol=rcond)
    return LeastSquares((inverse @ B[..., None])[..., 0] if B.shape == A.shape[:-1] else inverse @ B)


def matrix_rank(A: Tensor, *, rtol: float | None = None) -> Tensor:
    values = svdvals(A.detach())
    return (values > values[..., :1] * _tolerance(A, rtol)).sum(-1)


def matrix_power(A: Tensor, n: int) -> Tensor:
    if n <= 0:
        return (
            matrix_power(inv(A), -n) if n else eye(A.shape[-1], dtype=A.dtype, device=A.device).expand(A.shape).clone()
        )
    if n == 1:
        return A.clone()
    half = matrix_power(A @ A, n // 2)
    return half @ A if n % 2 else half


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    return reduce(matmul, tensors)


def matrix_norm(A: Tensor, ord: float | str = "fro", dim: Dims = (-2, -1), keepdim: bool = False) -> Tensor:
    dims = wrap_dims("linalg.matrix_norm", dim, A.ndim)
    if len(dims) != 2 or ord not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise RuntimeError(f"linalg.matrix_norm: needs two dimensions and a known order, got {dim} and {ord!r}")
    if ord == "fro":
        return vector_norm(A, 2, dims, keepdim)
    matrices = A.movedim(dims, (-2, -1))
    sizes = svdvals(matrices) if ord in ("nuc", 2, -2) else matrices.abs().sum(-2 if ord in (1, -1) else -1)
    result = sizes.sum(-1) if isinstance(ord, str) else sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result.reshape([1 if d in dims else size for d, size in enumerate(A.shape)]) if keepdim else result


def norm(A: Tensor, ord: float | str | None = None, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if ord is None:
        return vector_norm(A, 2, dim, keepdim)
    if isinstance(ord, str) or len(wrap_dims("linalg.norm", dim, A.ndim)) > 1:
        return matrix_norm(A, ord, dim, keepdim)
    return vector_norm(A, ord, dim, keepdim)
