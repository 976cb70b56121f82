"""Two-dimensional convolution and its two gradients. Each is linear in both operands and is differentiated by the
other two, so derivatives of any order, and the transposed convolution, need nothing more.

Images keep their [batch, channels, rows, columns] shape, and lie channels last in memory.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._dtypes import dtype as DType
from .._dtypes import float32, float64
from .._native import Layout
from .._op import op
from .._plans import Kernel, Plan, kernel, staged, staged_as
from .._shapes import Shape, channels_last, describe, ordered
from .._tensor import Tensor
from ..autograd._engine import pull_back
from .contractions import einsum
from .copies import zeros_beside
from .joins import pad_with
from .products import add_product_, lowered, packed_shape, precision_of

_PARTIAL_SUMS = 1 << 20  # elements, over all slabs of a weight's gradient
_FEW_PIXELS = 256


class Sliding(NamedTuple):
    """Each for the rows and for the columns."""

    stride: Shape
    padding: Shape
    dilation: Shape


def output_sizes(name: str, image: Shape, taps: Shape, sliding: Any, ceil: bool = False) -> Shape:
    sizes = []
    for size, count, stride, padding, dilation in zip(image[2:], taps, *sliding, strict=True):
        if min(count, stride, dilation) < 1 or padding < 0:
            raise RuntimeError(f"{name}: size, stride and dilation must be positive, and padding not negative")
        room = size + 2 * padding - dilation * (count - 1) - 1
        steps = -(-room // stride) if ceil else room // stride
        sizes.append(steps + (not ceil or steps * stride < size + padding))
        if sizes[-1] < 1 or not size:
            raise RuntimeError(
                f"{name}: a window of {tuple(taps)} does not fit an input of {tuple(image)} with its padding"
            )
    return tuple(sizes)


def window_settings(image: Shape, output: Shape, taps: Shape, sliding: Any) -> list[int]:
    """Window in native/cpu/window.h."""
    return [*image[:2], *(n for slide in zip(image[2:], output[2:], taps, *sliding, strict=True) for n in slide)]


def _suits_winograd(output: Shape, weight: Shape, sliding: Any) -> bool:
    """See native/cpu/winograd.cpp. Its tiles of 2 x 2 must not lie mostly outside the output."""
    stride, (down, across), dilation = sliding
    fits = (*weight[2:], *stride, *dilation) == (3, 3, 1, 1, 1, 1) and down == across <= 2
    return fits and not (weight[0] % 16 or weight[1] % 16) and min(output[2:]) >= 4 and output[0] > 0


class _Geometry:
    def __init__(self, image: Shape, weight: Shape, sliding: Any, groups: int, precision: DType, gpu: int) -> None:
        if groups < 1 or image[1] != weight[1] * groups or weight[0] % groups or 0 in weight:
            raise RuntimeError(
                f"convolution: the channels must match in {groups} groups, got {tuple(image)} and {tuple(weight)}"
            )
        if not precision.is_floating_point:
            raise RuntimeError(f"convolution: needs a floating dtype, got {precision}")
        self.output = (image[0], weight[0], *output_sizes("convolution", image, weight[2:], sliding))
        self.settings = [*window_settings(image, self.output, weight[2:], sliding), weight[0], groups, precision.code]
        self.depthwise = groups == image[1] == weight[0] > 1 and not gpu
        self.winograd = (
            precision is float32 and groups == 1 and not gpu and _suits_winograd(self.output, weight, sliding)
        )
        self.kernel = "depthwise" if self.depthwise else "winograd" if self.winograd else "convolution"
        self._only = float32 if self.depthwise or self.winograd else None  # the one dtype that the kernel reads
        self.sums = self._only or precision  # of the image's gradient
        self._groups, self._precision = groups, precision
        self.weight_order = [2, 3, 1, 0] if self.depthwise else [0, 2, 3, 1]

    def image(self, image: Layout) -> Kernel | None:
        return staged_as(image, channels_last(image.shape, self._only or image.dtype))

    def weight(self, weight: Layout) -> Kernel | None:
        return staged_as(weight, ordered(weight.shape, self._only or weight.dtype, self.weight_order))

    def packing(self, weight: Layout) -> tuple[int, Kernel] | None:
        """With few pixels, packing the weight is a real share of the work, so a constant one is kept packed."""
        if self.depthwise or self.weight(weight) or math.prod(self.output) > _FEW_PIXELS * weight.shape[0]:
            return None
        depth = weight.shape[1] if self.winograd else math.prod(weight.shape[1:])
        size = math.prod(packed_shape(depth, weight.shape[0] // self._groups, self._precision))
        packed = (16, size + 16) if self.winograd else (self._groups, size)
        image = (0, weight.shape[1] * self._groups, 0, 0)  # of no size, so that one copy serves every size
        settings = [*window_settings(image, image, weight.shape[2:], [(0, 0)] * 3), *self.settings[-3:]]
        return 1, kernel(f"{self.kernel}_pack", [Layout(packed, float32)], settings)

    def require_output(self, given: Layout) -> None:
        if given.shape != self.output:
            raise RuntimeError(f"conv_transpose: the input must have the shape {self.output}, got {describe(given)}")


@op()
def convolve(
    image: Layout, weight: Layout, bias: Layout | None, sliding: Any, groups: int, precision: DType | None
) -> Plan | None:
    precision = precision_of("convolution", precision, image, weight, bias)
    geometry = _Geometry(image.shape, weight.shape, sliding, groups, precision, image.device)
    if bias and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"convolution: needs one bias for each output channel, got {describe(bias, weight)}")
    if precision is float64:
        return None
    inputs = [geometry.image(image), geometry.weight(weight), staged(bias, float32)]
    return kernel(
        geometry.kernel,
        [channels_last(geometry.output, precision)],
        geometry.settings,
        inputs=inputs,
        preparation=None if image.device else geometry.packing(weight),
    )


@op()
def convolve_back(
    grad: Layout, weight: Layout, shape: Shape, sliding: Any, groups: int, precision: DType | None
) -> Plan | None:
    """The gradient for an image of this shape. A depthwise one on the CPU is float32 or wider."""
    precision = precision_of("conv_transpose", precision, grad, weight)
    geometry = _Geometry(shape, weight.shape, sliding, groups, precision, grad.device)
    geometry.require_output(grad)
    if precision is float64:
        return None
    inputs = [geometry.image(grad), geometry.weight(weight)]
    return kernel(f"{geometry.kernel}_image", [channels_last(shape, geometry.sums)], geometry.settings, inputs=inputs)


@op()
def correlate(image: Layout, grad: Layout, shape: Shape, sliding: Any, groups: int, precision: DType) -> Plan | None:
    """The gradient for a weight of this shape, as partial sums along a new first dimension."""
    geometry = _Geometry(image.shape, shape, sliding, groups, precision, image.device)
    geometry.require_output(grad)
    if precision is float64:
        return None
    pixels, size = grad.numel // shape[0], Layout(shape, float32).numel
    slabs = 1 << (max(1, min(16, _PARTIAL_SUMS // size, pixels // 256)).bit_length() - 1)
    order = [0, 1, 3, 4, 2] if geometry.kernel == "convolution" else [0, 3, 4, 2, 1]
    output = ordered((1 if image.device else slabs, *shape), float32, order)
    return kernel(
        f"{geometry.kernel}_weight", [output], geometry.settings, inputs=[geometry.image(image), geometry.image(grad)]
    )


def patches(image: Tensor, taps: Shape, sliding: Any, value: float = 0) -> Any:
    """[batch, channels, rows, columns] of the output, then the rows and columns of the window."""
    strides, (down, across), dilations = sliding
    image = pad_with(image, value, (across, across, down, down))
    for dim, count, stride, dilation in zip((2, 3), taps, strides, dilations, strict=True):
        image = image.unfold(dim, dilation * (count - 1) + 1, stride)[..., ::dilation]
    return image


@convolve.plain
def _plain(image: Tensor, weight: Tensor, bias: Tensor | None, sliding: Any, groups: int, precision: Any = None) -> Any:
    windows = patches(image, weight.shape[2:], sliding).unflatten(1, (groups, weight.shape[1]))
    result = einsum("ngcyxij,gocij->ngoyx", windows, weight.unflatten(0, (groups, -1))).flatten(1, 2)
    return result if bias is None else result + bias[:, None, None]


@convolve_back.plain
def _(grad: Tensor, weight: Tensor, shape: Shape, sliding: Any, groups: int, precision: Any) -> Any:
    return pull_back(lambda image: _plain(image, weight, None, sliding, groups), [zeros_beside(grad, shape)], grad)[0]


@correlate.plain
def _(image: Tensor, grad: Tensor, shape: Shape, sliding: Any, groups: int, precision: Any) -> Any:
    return pull_back(lambda weight: _plain(image, weight, None, sliding, groups), [zeros_beside(grad, shape)], grad)[0][
        None
    ]


def _for_weight(image: Tensor, grad: Tensor, weight: Layout, sliding: Any, groups: int, precision: DType | None) -> Any:
    sums = correlate(image, grad, weight.shape, sliding, groups, precision or weight.dtype)
    return sums[0] if len(sums) == 1 else sums.sum(0)


@convolve.derivative("image")
def _(grad: Tensor, weight: Tensor, image_layout: Layout, sliding: Any, groups: int, into_dense: Any) -> Any:
    """Where a residual branch starts with a window of one pixel, its product adds into the other's gradient."""
    is_product = (weight.shape[2:], *sliding[:2], groups) == ((1, 1), (1, 1), (0, 0), 1)
    if is_product and into_dense is not None and into_dense.dtype is grad.dtype is not float64:
        total = into_dense.permute(0, 2, 3, 1)
        if total.is_contiguous():
            add_product_(grad.permute(0, 2, 3, 1), weight[:, :, 0, 0], total, grad.dtype)
            return into_dense
    return convolve_back(grad, weight, image_layout.shape, sliding, groups, grad.dtype)


convolve.derive(
    weight=lambda grad, image, weight_layout, sliding, groups: _for_weight(
        image, grad, weight_layout, sliding, groups, grad.dtype
    ),
    bias=lambda grad, bias_layout: grad.sum((0, 2, 3), dtype=bias_layout.dtype),
)


@convolve_back.derivative("grad")
def _(grad_out: Tensor, weight: Tensor, sliding: Any, groups: int, precision: DType | None) -> Any:
    return convolve(grad_out, weight, None, sliding, groups, precision or weight.dtype)


@convolve_back.derivative("weight")
def _(grad_out: Tensor, grad: Tensor, weight_layout: Layout, sliding: Any, groups: int, precision: DType | None) -> Any:
    return _for_weight(grad_out, grad, weight_layout, sliding, groups, precision)


# Only the sum of the partial sums is ever used, so each has the same gradient.
correlate.derive(
    image=lambda grad_out, grad, image_layout, sliding, groups, precision: convolve_back(
        grad, grad_out[0], image_layout.shape, sliding, groups, precision
    ),
    grad=lambda grad_out, image, sliding, groups, precision: convolve(
        image, grad_out[0], None, sliding, groups, precision
    ),
)


@convolve.autocast
def _(
    lower: DType, image: Tensor, weight: Tensor, bias: Tensor | None, sliding: Any, groups: int, precision: Any
) -> Any:
    return convolve(image, weight, bias, sliding, groups, precision or lowered(lower, image, weight, bias))
