"""Convolution, pooling, padding and resizing. A sequence is treated as an image of one row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._creation import arange
from ..._modes import autocast_dtype
from ..._ops import convolution, pooling
from ..._ops.convolution import Sliding, output_sizes
from ..._ops.joins import pad_with, stack
from ..._ops.products import lowered
from ..._shapes import Shape
from ..._tensor import Tensor

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d", "avg_pool1d",
    "avg_pool2d", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d", "interpolate", "max_pool1d", "max_pool2d",
    "pad", "pixel_shuffle", "unfold",
]  # fmt: skip

Sizes = int | Sequence[int]


def each(value: Any, dims: int) -> Any:
    """A setting once for each spatial dimension."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, dims):
        raise RuntimeError(f"expected one number or {dims}, got {value}")
    return values * (dims // len(values))


def _pair(value: Any, dims: int, neutral: Any = 1) -> Any:
    return (value, value) if dims == 2 and type(value) is int else (neutral,) * (2 - dims) + each(value, dims)


def _sliding(dims: int, stride: Sizes, padding: Sizes, dilation: Sizes) -> Sliding:
    return Sliding(_pair(stride, dims), _pair(padding, dims, 0), _pair(dilation, dims))


def _as_images(name: str, input: Tensor, dims: int) -> Tensor:
    if input.ndim - dims not in (1, 2):
        raise RuntimeError(
            f"{name}{dims}d: needs {dims + 2} dimensions, or {dims + 1} without a batch, got {tuple(input.shape)}"
        )
    batched = input if input.ndim == dims + 2 else input[None]
    return batched if dims == 2 else batched.unsqueeze(2)


def _as_given(images: Tensor, input: Tensor, dims: int) -> Tensor:
    batched = images if dims == 2 else images.squeeze(2)
    return batched if input.ndim == dims + 2 else batched[0]


def _as_filters(name: str, weight: Tensor, dims: int) -> Tensor:
    if weight.ndim != dims + 2:
        raise RuntimeError(f"{name}{dims}d: the weight needs {dims + 2} dimensions, got {tuple(weight.shape)}")
    return weight if dims == 2 else weight.unsqueeze(2)


def padding_widths(padding: str | Sizes, taps: Shape, stride: Sizes, dilation: Sizes) -> list[int]:
    """What a convolution's padding comes to, as `pad` takes it."""
    dims = len(taps)
    if not isinstance(padding, str):
        return [width for width in each(padding, dims)[::-1] for _ in range(2)]
    if padding != "valid" and (padding != "same" or set(each(stride, dims)) != {1}):
        raise RuntimeError(
            f"convolution: the padding must be numbers, 'valid', or with a stride of 1 'same', got {padding!r}"
        )
    totals = [(count - 1) * gap * (padding == "same") for count, gap in zip(taps, each(dilation, dims), strict=True)]
    return [width for total in totals[::-1] for width in (total // 2, total - total // 2)]


def _conv(dims: int) -> Any:
    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: str | Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        images, filters = _as_images("conv", input, dims), _as_filters("conv", weight, dims)
        if isinstance(padding, str):
            widths = padding_widths(padding, weight.shape[2:], stride, dilation)
            padding = widths[::2][::-1]
            if widths[::2] != widths[1::2]:
                images, padding = pad_with(images, 0, widths), 0
        return _as_given(
            convolution.convolve(images, filters, bias, _sliding(dims, stride, padding, dilation), groups, None),
            input,
            dims,
        )

    return conv


def _conv_transpose(dims: int) -> Any:
    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        images, filters = _as_images("conv_transpose", input, dims), _as_filters("conv_transpose", weight, dims)
        sliding, extra = _sliding(dims, stride, padding, dilation), _pair(output_padding, dims, 0)
        if any(not 0 <= more < step for more, step in zip(extra, sliding.stride, strict=True)):
            raise RuntimeError(
                f"conv_transpose: output_padding must be smaller than the stride, got {output_padding} and {stride}"
            )
        sizes = [
            (size - 1) * step - 2 * width + gap * (count - 1) + 1 + more
            for size, count, more, step, width, gap in zip(
                images.shape[2:], filters.shape[2:], extra, *sliding, strict=True
            )
        ]
        lower = autocast_dtype(input.is_cuda)
        precision = lower and lowered(lower, input, weight)
        result = convolution.convolve_back(
            images, filters, (len(images), weight.shape[1] * groups, *sizes), sliding, groups, precision
        )
        result = result if bias is None else result + bias.view(result.shape[1], 1, 1)
        return _as_given(result.to(precision or input.dtype), input, dims)

    return conv_transpose


def _pooling_window(
    dims: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes
) -> tuple[Shape, Sliding]:
    taps, sliding = _pair(kernel_size, dims), _sliding(dims, stride or kernel_size, padding, dilation)
    if any(2 * width > count for width, count in zip(sliding.padding, taps, strict=True)):
        raise RuntimeError(f"pooling: the padding can be at most half of the window, got {padding} and {kernel_size}")
    return taps, sliding


def _max_pool(dims: int) -> Any:
    def max_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        window = _pooling_window(dims, kernel_size, stride, padding, dilation)
        maxima, places = pooling.max_pool(_as_images("max_pool", input, dims), *window, ceil_mode)
        maxima = _as_given(maxima.to(input.dtype), input, dims)
        return (maxima, _as_given(places.long(), input, dims)) if return_indices else maxima

    return max_pool


def _resampled(images: Tensor, axes: Sequence[Any], input: Tensor, dims: int) -> Tensor:
    return _as_given(pooling.resample(images, *axes).to(input.dtype), input, dims)


def _avg_pool(dims: int) -> Any:
    def avg_pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Tensor:
        images = _as_images("avg_pool", input, dims)
        taps, sliding = _pooling_window(dims, kernel_size, stride, padding, 1)
        sizes = output_sizes("avg_pool", images.shape, taps, sliding, ceil_mode)
        axes = zip(images.shape[2:], sizes, taps, sliding.stride, sliding.padding, strict=True)
        return _resampled(images, [("average", *axis, count_include_pad) for axis in axes], input, dims)

    return avg_pool


def _adaptive_sizes(images: Tensor, output_size: Any, dims: int) -> list[tuple[int, int]]:
    return [
        (size, size if wanted is None else wanted)
        for size, wanted in zip(images.shape[2:], _pair(output_size, dims), strict=True)
    ]


def _adaptive_avg_pool(dims: int) -> Any:
    def adaptive_avg_pool(input: Tensor, output_size: Any) -> Tensor:
        images = _as_images("adaptive_avg_pool", input, dims)
        return _resampled(
            images, [("adaptive", *sizes) for sizes in _adaptive_sizes(images, output_size, dims)], input, dims
        )

    return adaptive_avg_pool


def _adaptive_max_pool(dims: int) -> Any:
    def adaptive_max_pool(input: Tensor, output_size: Any) -> Tensor:
        images = _as_images("adaptive_max_pool", input, dims)
        for dim, (size, count) in reversed(list(enumerate(_adaptive_sizes(images, output_size, dims), 2))):
            spans = [(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
            images = stack([images.narrow(dim, start, end - start).max(dim).values for start, end in spans], dim)
        return _as_given(images, input, dims)

    return adaptive_max_pool


conv1d, conv2d = _conv(1), _conv(2)
conv_transpose1d, conv_transpose2d = _conv_transpose(1), _conv_transpose(2)
max_pool1d, max_pool2d = _max_pool(1), _max_pool(2)
avg_pool1d, avg_pool2d = _avg_pool(1), _avg_pool(2)
adaptive_avg_pool1d, adaptive_avg_pool2d = _adaptive_avg_pool(1), _adaptive_avg_pool(2)
adaptive_max_pool1d, adaptive_max_pool2d = _adaptive_max_pool(1), _adaptive_max_pool(2)

# Each mode's filter, and the spatial dimensions that it is for.
_INTERPOLATIONS = {
    "nearest": ("nearest", (1, 2)),
    "nearest-exact": ("nearest", (1, 2)),
    "area": ("adaptive", (1, 2)),
    "linear": ("linear", (1,)),
    "bilinear": ("linear", (2,)),
    "bicubic": ("cubic", (2,)),
}


def interpolate(
    input: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    (name, allowed), dims = _INTERPOLATIONS.get(mode, ("", ())), input.ndim - 2
    if dims not in allowed:
        raise NotImplementedError(f"interpolate: the mode {mode!r} is not offered for an input of {tuple(input.shape)}")
    if (size is None) == (scale_factor is None) or (align_corners is not None and name not in ("linear", "cubic")):
        raise ValueError(
            "interpolate: needs either size or scale_factor, and takes align_corners only for linear and cubic modes"
        )
    images, axes = _as_images("interpolate", input, dims), []
    for have, wanted, factor in zip(images.shape[2:], _pair(size, dims), _pair(scale_factor, dims), strict=True):
        wanted = math.floor(have * factor) if wanted is None else wanted
        step = 1 / factor if factor and not recompute_scale_factor else have / max(wanted, 1)
        options = () if mode == "area" else (step, bool(align_corners) or mode == "nearest-exact")
        axes.append((name, have, wanted, *options))
    return _resampled(images, axes, input, dims)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    if mode == "constant":
        return pad_with(input, value or 0, pad)
    if mode not in ("reflect", "replicate", "circular") or value or len(pad) % 2:
        raise RuntimeError(
            f"pad: needs pairs of widths and a known mode, and a value only for 'constant', got {mode!r}"
        )
    for dim, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        if mode == "circular" and min(before, after) < 0:  # what is cut off does not come round
            input = pad_with(input, 0, [0, 0] * (dim - 1) + [min(before, 0), min(after, 0)])
            before, after = max(before, 0), max(after, 0)
        size = input.size(-dim)
        if mode != "replicate" and max(before, after) > size - (mode == "reflect"):
            raise RuntimeError(f"pad: {max(before, after)} is too wide to {mode} a dimension of {size}")
        places = arange(-before, size + after, device=input.device)
        if mode == "reflect":
            places = size - 1 - (size - 1 - places.abs()).abs()
        input = input.index_select(-dim, places % size if mode == "circular" else places.clamp(0, size - 1))
    return input


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    windows = convolution.patches(
        _as_images("unfold", input, 2), _pair(kernel_size, 2), _sliding(2, stride, padding, dilation)
    )
    return _as_given(windows.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3), input, 2)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    blocks = input.unflatten(-3, (-1, upscale_factor, upscale_factor))
    return blocks.movedim((-4, -3), (-3, -1)).flatten(-2).flatten(-3, -2)
