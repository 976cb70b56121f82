"""Random ops. Each is a pure function of a `seed` tensor that a generator hands out; see native/cpu/random.h."""

from __future__ import annotations

import math
import os
from typing import Any, Self

from .. import _dtypes
from .._dtypes import DeviceLike, device_code, device_of, float32, float64, int64
from .._dtypes import dtype as DType
from .._modes import tracing
from .._native import Layout, observer
from .._op import op
from .._plans import Plan, kernel, real, staged
from .._shapes import Shape, describe
from .._tensor import Tensor
from .copies import allocate, filled

_SIGNIFICANT_BITS = {_dtypes.bfloat16: 8, _dtypes.float16: 11, float32: 24, float64: 53}


@op(mutates=["state"], differentiable=0)
def draw_seed(state: Layout) -> Plan:
    if state.on(0) is not Layout((2,), int64):
        raise RuntimeError("a generator's state is two int64 numbers")
    return kernel("draw_key", [Layout((), int64)])


class Generator:
    """A stream of seeds. Its state is a tensor: the number that started it, and how many it has handed out."""

    def __init__(self, device: DeviceLike = None) -> None:
        self._numbers: Tensor = allocate((2,), int64, None, device_code(device))
        self.device = self._numbers.device
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        self._restart: int | None = (int(seed) + 2**63) % 2**64 - 2**63
        if observer():  # it is then part of the graph
            self._numbers.zero_()[0].fill_(self._restart)
            self._restart = None
        elif not self._numbers.is_cuda:
            self._numbers.numpy()[:], self._restart = (self._restart, 0), None
        return self

    @property
    def _state(self) -> Tensor:
        """A GPU learns of a new seed only here, so that a forked process can set one without touching it."""
        if self._restart is not None:
            with tracing(None):
                self._numbers.zero_()[0].fill_(self._restart)
            self._restart = None
        if trace := observer():
            trace.watch(vars(self))
        return self._numbers

    def seed(self) -> int:
        self.manual_seed(seed := int.from_bytes(os.urandom(8)))
        return seed

    def initial_seed(self) -> int:
        return int(self._state[0]) % 2**64

    def get_state(self) -> Any:
        return self._state.clone()

    def set_state(self, new_state: Tensor) -> Self:
        if new_state.shape != (2,) or new_state.dtype is not int64:
            raise RuntimeError("set_state: needs a state that get_state returned")
        self._state.copy_(new_state)
        return self


DEFAULT_GENERATORS: dict[int, Generator] = {}  # by device, numbered as in a layout
_gpu_seed: list[int] = []  # for the GPUs that are yet to be opened


def default_generator(device: int = 0) -> Generator:
    if device not in DEFAULT_GENERATORS:
        with tracing(None):
            generator = DEFAULT_GENERATORS[device] = Generator(device_of(device))
            generator.manual_seed(*_gpu_seed) if device and _gpu_seed else generator.seed()
    return DEFAULT_GENERATORS[device]


def seed_gpus(seed: int) -> None:
    _gpu_seed[:] = [seed]
    for device, generator in DEFAULT_GENERATORS.items():
        if device:
            generator.manual_seed(seed)


def generator_states() -> dict[int, Tensor]:
    """Of the CPU, and of every GPU that is open."""
    return {device: default_generator(device).get_state() for device in {0, *DEFAULT_GENERATORS}}


def restore_generators(states: dict[int, Tensor]) -> None:
    for device, state in states.items():
        default_generator(device).set_state(state)


def next_seed(generator: Generator | None = None, device: int = 0) -> Any:
    return draw_seed((generator or default_generator(device))._state)


def check_randomness(name: str, seed: Layout | None, streams: Layout | None, rows: int, p: float = 0) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: the dropout probability must be between 0 and 1, got {p}")
    if seed and (seed.numel != 1 or seed.dtype is not int64):
        raise RuntimeError(f"{name}: a seed is one int64 number")
    if streams and (streams.numel != rows or streams.dtype is not int64):
        raise RuntimeError(
            f"{name}: streams must be one int64 for each of {rows} rows, got {describe(streams)} of {streams.dtype}"
        )


def _output(name: str, seed: Layout, shape: Shape, dtype: DType, device: int, floating: bool = True) -> list[Layout]:
    check_randomness(name, seed, None, 0)
    if floating and not dtype.is_floating_point:
        raise RuntimeError(f"{name}: needs a floating dtype, got {dtype}")
    if seed.device not in (0, device):
        raise RuntimeError(f"{name}: a generator on {device_of(seed.device)} cannot draw for {device_of(device)}")
    return [Layout(shape, dtype).on(device)]


@op(differentiable=0)
def uniform(seed: Layout, shape: Shape, dtype: DType, device: int = 0) -> Plan:
    return kernel("uniform", _output("rand", seed, shape, dtype, device), [_SIGNIFICANT_BITS[dtype]])


@op(differentiable=0)
def normal(seed: Layout, shape: Shape, dtype: DType, device: int = 0) -> Plan:
    return kernel("normal", _output("randn", seed, shape, dtype, device))


@op(differentiable=0)
def integers(seed: Layout, shape: Shape, dtype: DType, low: int, high: int, device: int = 0) -> Plan:
    if low >= high:
        raise RuntimeError(f"randint: low must be less than high, got {low} and {high}")
    return kernel("integers", _output("randint", seed, shape, dtype, device, floating=False), [low, high])


@op()
def dropout(input: Layout, seed: Layout, streams: Layout | None, p: float) -> Plan | None:
    """The mask depends on the seed, on each row's entry in `streams` (or its index), and on the feature."""
    check_randomness("dropout", seed, streams, math.prod(input.shape[:-1]), p)
    output = _output("dropout", seed, input.shape, input.dtype, input.device)
    if input.dtype is float64:
        return None
    settings = [real(p), input.shape[-1] if input.ndim else 1]
    return kernel("dropout", output, settings, inputs=[staged(input), None, staged(streams)])


@dropout.plain
def _(input: Tensor, seed: Tensor, streams: Tensor | None, p: float) -> Any:
    kept = dropout(filled(1, input.shape, float32, None, input._layout.device), seed, streams, p) != 0
    return input * kept / (1 - p if p < 1 else 1)


dropout.derive(input=lambda grad, seed, streams, p: dropout(grad, seed, streams, p))
