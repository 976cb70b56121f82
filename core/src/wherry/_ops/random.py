"""Random ops. Each is a pure function of a `seed` tensor that a generator hands out; see native/cpu/random.h."""

from __future__ import annotations

import math
import os
from typing import Any, Self

from .. import _dtypes
from .._dtypes import CPU, DeviceLike, float32, float64, int64, require_cpu
from .._dtypes import dtype as DType
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, real, staged
from .._shapes import Shape, describe
from .._tensor import Tensor
from .copies import allocate, filled

_SIGNIFICANT_BITS = {_dtypes.bfloat16: 8, _dtypes.float16: 11, float32: 24, float64: 53}


@op(mutates=["state"], differentiable=0)
def draw_seed(state: Layout) -> Plan:
    if state is not Layout((2,), int64):
        raise RuntimeError("a generator's state is two int64 numbers")
    return kernel("draw_key", [Layout((), int64)])


class Generator:
    """A stream of seeds. Its state is a tensor: the number that started it, and how many it has handed out."""

    device = CPU

    def __init__(self, device: DeviceLike = None) -> None:
        require_cpu(device)
        self._state: Tensor = allocate((2,), int64)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        self._state.numpy()[:] = (int(seed) + 2**63) % 2**64 - 2**63, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return int(self._state[0]) % 2**64

    def get_state(self) -> Any:
        return self._state.clone()

    def set_state(self, new_state: Tensor) -> Self:
        if new_state.shape != (2,) or new_state.dtype is not int64:
            raise RuntimeError("set_state: needs a state that get_state returned")
        self._state.copy_(new_state)
        return self


_default: list[Generator] = []


def default_generator() -> Generator:
    if not _default:
        _default.append(Generator())
        _default[0].seed()
    return _default[0]


def next_seed(generator: Generator | None = None) -> Any:
    return draw_seed((generator or default_generator())._state)


def check_randomness(name: str, seed: Layout | None, streams: Layout | None, rows: int, p: float = 0) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the dropout probability must be between 0 and 1, got {p}")
    if seed and (seed.numel != 1 or seed.dtype is not int64):
        raise RuntimeError(f"{name}: a seed is one int64 number")
    if streams and (streams.numel != rows or streams.dtype is not int64):
        raise RuntimeError(
            f"{name}: streams must be one int64 for each of {rows} rows, got {describe(streams)} of {streams.dtype}"
        )


def _output(name: str, seed: Layout, shape: Shape, dtype: DType, floating: bool = True) -> list[Layout]:
    check_randomness(name, seed, None, 0)
    if floating and not dtype.is_floating_point:
        raise RuntimeError(f"{name}: needs a floating dtype, got {dtype}")
    return [Layout(shape, dtype)]


@op(differentiable=0)
def uniform(seed: Layout, shape: Shape, dtype: DType) -> Plan:
    return kernel("uniform", _output("rand", seed, shape, dtype), [_SIGNIFICANT_BITS[dtype]])


@op(differentiable=0)
def normal(seed: Layout, shape: Shape, dtype: DType) -> Plan:
    return kernel("normal", _output("randn", seed, shape, dtype))


@op(differentiable=0)
def integers(seed: Layout, shape: Shape, dtype: DType, low: int, high: int) -> Plan:
    if low >= high:
        raise RuntimeError(f"randint: low must be less than high, got {low} and {high}")
    return kernel("integers", _output("randint", seed, shape, dtype, floating=False), [low, high])


@op()
def dropout(input: Layout, seed: Layout, streams: Layout | None, p: float) -> Plan | None:
    """The mask depends on the seed, on each row's entry in `streams` (or its index), and on the feature."""
    check_randomness("dropout", seed, streams, math.prod(input.shape[:-1]), p)
    output = _output("dropout", seed, input.shape, input.dtype)
    if input.dtype is float64:
        return None
    settings = [real(p), input.shape[-1] if input.ndim else 1]
    return kernel("dropout", output, settings, inputs=[staged(input), None, staged(streams)])


@dropout.plain
def _(input: Tensor, seed: Tensor, streams: Tensor | None, p: float) -> Any:
    kept = dropout(filled(1, input.shape, float32), seed, streams, p) != 0
    return input * kept / (1 - p if p < 1 else 1)


dropout.derive(input=lambda grad, seed, streams, p: dropout(grad, seed, streams, p))
