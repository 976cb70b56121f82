"""Max pooling, and the separable resampling behind average pooling and interpolation, on channels-last images."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._dtypes import compute_dtype, int32
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, staged_as
from .._shapes import Shape, channels_last, describe, require_forms
from .._tensor import Tensor
from .convolution import output_sizes, window_settings

Taps = tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]  # sources and weights, each [outputs, taps]


def _wide(name: str, image: Layout) -> Layout:
    if image.ndim != 4 or not image.dtype.is_floating_point or 0 in image.shape[1:]:
        raise RuntimeError(f"{name}: needs a floating image that is not empty, got {describe(image)} of {image.dtype}")
    return channels_last(image.shape, image.dtype if image.device else compute_dtype(image.dtype))


@op(outputs=("out", "places"))
def max_pool(image: Layout, taps: Shape, sliding: Any, ceil: bool) -> Plan:
    """The maxima, on the CPU in float32 or wider, and where in its image each came from."""
    wide = _wide("max_pool", image)
    shape = (*image.shape[:2], *output_sizes("max_pool", image.shape, taps, sliding, ceil))
    outputs = [channels_last(shape, wide.dtype), channels_last(shape, int32)]
    return kernel(
        "max_pool", outputs, window_settings(image.shape, shape, taps, sliding), inputs=[staged_as(image, wide)]
    )


@op()
def unpool(values: Layout, places: Layout, shape: Shape, taps: Shape, sliding: Any) -> Plan:
    """Adds each value at its place. Only for the places that `max_pool` gave for an image of this shape."""
    wide = _wide("max_pool", values)
    sizes = (output_sizes("unpool", shape, taps, sliding, ceil) for ceil in (True, False))
    pooled = (*shape[:2], *next((own for own in sizes if own == values.shape[2:]), ()))
    require_forms("unpool", (values, pooled), (places, channels_last(pooled, int32)))
    settings = window_settings(shape, values.shape, taps, sliding)
    return kernel("max_pool_backward", [channels_last(shape, wide.dtype)], settings, inputs=[staged_as(values, wide)])


max_pool.derive(
    image=lambda grad, places, image_layout, taps, sliding: unpool(grad, places, image_layout.shape, taps, sliding)
)
unpool.derive(values=lambda grad, places: grad.flatten(2).gather(2, places.flatten(2)).view(places.shape))


def _average(size: int, outputs: int, count: int, stride: int, padding: int, counts_padding: bool) -> Taps:
    sources = np.arange(outputs)[:, None] * stride - padding + np.arange(count)
    inside = (sources >= 0) & (sources < size)
    return sources, inside / (sources < size + padding if counts_padding else inside).sum(1, keepdims=True)


def _adaptive(size: int, outputs: int) -> Taps:
    starts, ends = (
        np.arange(outputs)[:, None] * size // outputs,
        -(-np.arange(1, outputs + 1)[:, None] * size // outputs),
    )
    sources = starts + np.arange((ends - starts).max())
    return sources, (sources < ends) / (ends - starts)


def _nearest(size: int, outputs: int, step: float, exact: bool) -> Taps:
    centres = (np.arange(outputs, dtype=np.float32) + np.float32(0.5 * exact)) * np.float32(step)
    return centres.astype(np.int64)[:, None], np.ones((outputs, 1))


def _centres(size: int, outputs: int, step: float, corners: bool) -> np.ndarray[Any, Any]:
    places = np.arange(outputs)[:, None]
    return places * ((size - 1) / max(outputs - 1, 1)) if corners else (places + 0.5) * step - 0.5


def _linear(size: int, outputs: int, step: float, corners: bool) -> Taps:
    centres = np.maximum(_centres(size, outputs, step, corners), 0)
    sources = np.floor(centres) + np.arange(2)
    return sources.astype(np.int64), 1 - np.abs(sources - centres)


def _cubic(size: int, outputs: int, step: float, corners: bool) -> Taps:
    centres, a = _centres(size, outputs, step, corners), -0.75  # Keys' kernel, with the constant that PyTorch uses
    sources = np.floor(centres) + np.arange(-1, 3)
    x = np.abs(sources - centres)
    return sources.astype(np.int64), np.where(
        x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    )


_FILTERS: dict[str, Callable[..., Taps]] = {f.__name__[1:]: f for f in (_average, _adaptive, _nearest, _linear, _cubic)}


@functools.lru_cache(256)
def _tap_settings(axis: tuple[Any, ...], backward: bool) -> list[int]:
    """Taps in native/cpu/pooling.cpp."""
    name, size, outputs, *options = axis
    if outputs < 1:
        raise RuntimeError(f"the output size must be positive, got {outputs}")
    sources, weights = _FILTERS[name](size, outputs, *options)
    targets, _ = used = np.nonzero(weights)
    sources, weights = np.clip(sources[used], 0, size - 1), weights[used].astype(np.float64)
    if backward:
        order = np.argsort(sources, kind="stable")
        sources, targets, weights, outputs = targets[order], sources[order], weights[order], size
    taps = np.stack([sources, weights.view(np.int64)], 1)
    return [outputs, *np.searchsorted(targets, np.arange(outputs + 1)).tolist(), *taps.reshape(-1).tolist()]


@op()
def resample(image: Layout, down: Any, across: Any, backward: bool = False) -> Plan:
    """Each axis is (filter, input size, output size, options...); `backward` is the transpose. The CPU widens it."""
    wide = _wide("resample", image)
    if image.shape[2:] != (down[1 + backward], across[1 + backward]):
        raise RuntimeError(f"resample: the image does not have the sizes of its filters, got {describe(image)}")
    rows, columns = _tap_settings(down, backward), _tap_settings(across, backward)
    output = channels_last((*image.shape[:2], rows[0], columns[0]), wide.dtype)
    return kernel("resample", [output], rows + columns, inputs=[staged_as(image, wide)])


@resample.derivative("image")
def _(grad: Tensor, down: Any, across: Any, backward: bool) -> Any:
    return resample(grad, down, across, not backward)
