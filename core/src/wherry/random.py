"""Random tensors and the generators behind them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ._creation import family, finish
from ._dtypes import DeviceLike, compute_dtype, device_code, float32, float64, int64
from ._dtypes import dtype as DType
from ._ops import random as ops
from ._ops.counting import searchsorted
from ._ops.random import Generator, default_generator, next_seed, seed_gpus
from ._shapes import Shape, broadcast
from ._tensor import Tensor, function, method, public

__all__ = ["Generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@function
def manual_seed(seed: int) -> Generator:
    """Seeds the CPU and every GPU, which then draw the same numbers."""
    seed_gpus(seed)
    return default_generator().manual_seed(seed)


@function
def seed() -> int:
    return manual_seed(default_generator().seed()).initial_seed()


@function
def initial_seed() -> int:
    return default_generator().initial_seed()


@function
def get_rng_state() -> Tensor:
    return default_generator().get_state()


@function
def set_rng_state(new_state: Tensor) -> None:
    default_generator().set_state(new_state)


@contextmanager
def fork_rng() -> Iterator[None]:
    """Afterwards the default generators are as they were."""
    states = ops.generator_states()
    try:
        yield
    finally:
        ops.restore_generators(states)


def _drawing(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def make(shape: Shape, dtype: DType, strides: Shape | None, device: int, generator: Generator | None = None) -> Any:
        result = draw(next_seed(generator, device), shape, dtype, device)
        return result if strides is None else result.view(-1).as_strided(shape, strides).detach()

    return make


def _draw(draw: Callable[..., Tensor], beside: Tensor, shape: Shape, dtype: DType, generator: Generator | None) -> Any:
    device = beside._layout.device
    return draw(next_seed(generator, device), shape, dtype, device)


family("rand", _drawing(ops.uniform), has_new=False)
family("randn", _drawing(ops.normal), has_new=False)


@function
def randint(
    low: Any = 0,
    high: Any = None,
    size: Any = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    code = device_code(device)
    return finish(ops.integers(next_seed(generator, code), size, dtype or int64, low, high, code), None, requires_grad)


@function
def randperm(
    n: int, *, generator: Generator | None = None, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    return randint(2**63 - 1, (n,), generator=generator, device=device).argsort().to(dtype or int64)


@method
def uniform_(input: Tensor, from_: float = 0, to: float = 1, *, generator: Generator | None = None) -> Tensor:
    return input.copy_(_draw(ops.uniform, input, input.shape, input.dtype, generator).mul_(to - from_).add_(from_))


@method
def normal_(input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
    if std < 0:
        raise RuntimeError(f"normal_: std cannot be negative, got {std}")
    return input.copy_(
        _draw(ops.normal, input, input.shape, compute_dtype(input.dtype), generator).mul_(std).add_(mean)
    )


@method
def bernoulli_(input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None) -> Tensor:
    return input.copy_(_draw(ops.uniform, input, input.shape, float32, generator) < p)


@public
def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    return bernoulli_(input.new_empty(input.shape), input, generator=generator)


@method
def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    uniform = _draw(ops.uniform, input, input.shape, float64, generator)
    return input.copy_((uniform + 2**-54).log() / -lambd)


@method
def random_(input: Tensor, from_: int, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    return input.copy_(
        randint(*(0, from_) if to is None else (from_, to), input.shape, generator=generator, device=input.device)
    )


@function
def randint_like(input: Tensor, low: int, high: int | None = None, *, dtype: DType | None = None) -> Tensor:
    return random_(input.new_empty(input.shape, dtype=dtype), low, high)


@function
def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Shape | None = None,
    *,
    generator: Generator | None = None,
) -> Tensor:
    given = [value for value in (mean, std) if isinstance(value, Tensor)]
    shape = broadcast("normal", [value.shape for value in given]) if size is None else size
    dtype, device = (given[0].dtype, max(x._layout.device for x in given)) if given else (float32, 0)
    return (ops.normal(next_seed(generator, device), shape, dtype, device) * std + mean).detach()


@public
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    if input.ndim not in (1, 2) or num_samples < 1 or not input.size(-1):
        raise RuntimeError(
            f"multinomial: needs 1 or 2 dimensions and a positive number of samples, "
            f"got {tuple(input.shape)} and {num_samples}"
        )
    weights = input.detach().double()
    totals = weights.cumsum(-1)
    if not ((weights >= 0).all(-1) & (totals[..., -1] > 0) & totals[..., -1].isfinite()).all():
        raise RuntimeError("multinomial: the weights must be finite, not negative, and not all zero")
    if replacement or num_samples == 1:
        levels = _draw(ops.uniform, input, (*input.shape[:-1], num_samples), float64, generator) * totals[..., -1:]
        return (totals <= levels).sum(-1, True) if num_samples == 1 else searchsorted(totals, levels, right=True)
    if num_samples > input.shape[-1]:
        raise RuntimeError(f"multinomial: cannot draw {num_samples} of {input.shape[-1]} without replacement")
    # The classes race with exponential clocks.
    return (weights / exponential_(weights.clone(), generator=generator)).topk(num_samples).indices
