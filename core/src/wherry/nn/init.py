"""Filling parameters with starting values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Concatenate, ParamSpec

from .._dtypes import float32
from .._modes import no_grad
from .._tensor import Tensor
from ..random import Generator

P = ParamSpec("P")

_skipping = ContextVar("skipping", default=False)


@contextmanager
def skipped() -> Iterator[None]:
    """Makes every initialiser do nothing, for a model whose weights are about to be loaded."""
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def _initialiser(fill: Callable[Concatenate[Tensor, P], object]) -> Callable[Concatenate[Tensor, P], Tensor]:
    @functools.wraps(fill)
    def initialise(tensor: Tensor, *arguments: P.args, **keywords: P.kwargs) -> Tensor:
        if not _skipping.get() and tensor.numel():
            with no_grad():
                fill(tensor, *arguments, **keywords)
        return tensor

    return initialise  # type: ignore[return-value]


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity in ("linear", "sigmoid") or nonlinearity.startswith("conv"):
        return 1
    gains = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
    if nonlinearity not in gains:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}")
    return gains[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ValueError(f"fan in and fan out need at least 2 dimensions, got {tensor.ndim}")
    field = math.prod(tensor.shape[2:])
    return {"fan_in": tensor.shape[1] * field, "fan_out": tensor.shape[0] * field}


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_deviation(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    if mode not in _fans(tensor):
        raise ValueError(f"the mode must be 'fan_in' or 'fan_out', got {mode!r}")
    return calculate_gain(nonlinearity, slope) / math.sqrt(_fans(tensor)[mode])


@_initialiser
def constant_(tensor: Tensor, val: float) -> None:
    tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


@_initialiser
def uniform_(tensor: Tensor, a: float = 0, b: float = 1, generator: Generator | None = None) -> None:
    tensor.uniform_(a, b, generator=generator)


@_initialiser
def normal_(tensor: Tensor, mean: float = 0, std: float = 1, generator: Generator | None = None) -> None:
    tensor.normal_(mean, std, generator=generator)


@_initialiser
def xavier_uniform_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> None:
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    uniform_(tensor, -bound, bound, generator)


@_initialiser
def xavier_normal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> None:
    normal_(tensor, 0, _xavier_deviation(tensor, gain), generator)


@_initialiser
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> None:
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    uniform_(tensor, -bound, bound, generator)


@_initialiser
def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> None:
    normal_(tensor, 0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


@_initialiser
def trunc_normal_(
    tensor: Tensor, mean: float = 0, std: float = 1, a: float = -2, b: float = 2, generator: Generator | None = None
) -> None:
    """Draws again where a value is out of bounds."""
    inside = (math.erf((b - mean) / std / 2**0.5) - math.erf((a - mean) / std / 2**0.5)) / 2
    if inside < 1e-3:
        raise ValueError(f"trunc_normal_: [{a}, {b}] holds almost none of a normal of mean {mean} and deviation {std}")
    values = tensor.new_empty(tensor.numel(), dtype=float32).normal_(mean, std, generator=generator)
    while len(outside := ((values < a) | (values > b)).nonzero()[:, 0]):
        values[outside] = values.new_empty(len(outside)).normal_(mean, std, generator=generator)
    tensor.copy_(values.view(tensor.shape))


@_initialiser
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> None:
    from ..linalg import qr

    rows, columns = len(tensor), _fans(tensor)["fan_in"]
    q, r = qr(tensor.new_empty(max(rows, columns), min(rows, columns), dtype=float32).normal_(generator=generator))
    q = q * r.diagonal().sign() * gain
    tensor.copy_((q.t() if rows < columns else q).reshape(tensor.shape))


@_initialiser
def eye_(tensor: Tensor) -> None:
    tensor.zero_().diagonal().fill_(1)
