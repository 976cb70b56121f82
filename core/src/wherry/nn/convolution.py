"""Convolutional layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._dtypes import DeviceLike
from .._dtypes import dtype as DType
from .._tensor import Tensor
from . import functional as F
from .functional.images import Sizes, each, padding_widths
from .layers import fill_by_fan, new_parameter
from .module import Module
from .parameter import Parameter


class _Convolution(Module):
    _dims: int
    _transposed = False
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: str | Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups must divide both {in_channels} and {out_channels} channels")
        if padding_mode not in (("zeros",) if self._transposed else ("zeros", "reflect", "replicate", "circular")):
            raise ValueError(f"{type(self).__name__} has no padding_mode {padding_mode!r}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.groups = groups
        self.padding_mode = padding_mode
        self.kernel_size, self.stride, self.dilation = (
            each(value, self._dims) for value in (kernel_size, stride, dilation)
        )
        self.padding = padding if isinstance(padding, str) else each(padding, self._dims)
        first, second = (in_channels, out_channels) if self._transposed else (out_channels, in_channels)
        self.weight = new_parameter((first, second // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", new_parameter((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_by_fan(self, math.prod(self.weight.shape[1:]))

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            widths = padding_widths(padding, self.kernel_size, self.stride, self.dilation)
            input, padding = F.pad(input, widths, self.padding_mode), 0
        return (F.conv1d, F.conv2d)[self._dims - 1](
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )

    def extra_repr(self) -> str:
        options = "".join(
            f", {name}={getattr(self, name)}" for name in ("kernel_size", "stride", "padding", "dilation", "groups")
        )
        return f"{self.in_channels}, {self.out_channels}{options}, bias={self.bias is not None}"


class Conv1d(_Convolution):
    _dims = 1


class Conv2d(_Convolution):
    _dims = 2


class _Transposed(_Convolution):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = each(output_padding, self._dims)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            axes = zip(
                output_size[-self._dims :],
                input.shape[-self._dims :],
                self.kernel_size,
                self.stride,
                self.padding,
                self.dilation,
                strict=True,
            )
            extra = [
                wanted - (size - 1) * step + 2 * int(width) - gap * (count - 1) - 1
                for wanted, size, count, step, width, gap in axes
            ]
        function = (F.conv_transpose1d, F.conv_transpose2d)[self._dims - 1]
        return function(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)


class ConvTranspose1d(_Transposed):
    _dims = 1


class ConvTranspose2d(_Transposed):
    _dims = 2
