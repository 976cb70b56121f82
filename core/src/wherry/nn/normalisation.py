"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._creation import ones, zeros
from .._dtypes import DeviceLike, int64
from .._dtypes import dtype as DType
from .._native import observer
from .._tensor import Tensor
from . import functional as F
from . import init
from .layers import new_parameter
from .module import Module
from .parameter import Parameter


class _Affine(Module):
    """A layer with an optional scale and shift."""

    weight: Parameter | None
    bias: Parameter | None

    def __init__(
        self, shape: tuple[int, ...], weight: bool, bias: bool, device: DeviceLike, dtype: DType | None
    ) -> None:
        super().__init__()
        self.register_parameter("weight", new_parameter(shape, device, dtype) if weight else None)
        self.register_parameter("bias", new_parameter(shape, device, dtype) if weight and bias else None)
        _Affine.reset_parameters(self)

    def reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            init.constant_(parameter, name == "weight")


class LayerNorm(_Affine):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, input: Tensor) -> Any:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class RMSNorm(_Affine):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine

    def forward(self, input: Tensor) -> Any:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    extra_repr = LayerNorm.extra_repr


class GroupNorm(_Affine):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups} groups must divide {num_channels} channels")
        super().__init__((num_channels,), affine, True, device, dtype)
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}"


class _ChannelNorm(_Affine):
    _ranks: tuple[int, ...]

    def __init__(self, num_features: int, eps: float, affine: bool, device: DeviceLike, dtype: DType | None) -> None:
        super().__init__((num_features,), affine, True, device, dtype)
        self.num_features, self.eps, self.affine = num_features, eps, affine

    def _require_rank(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            raise ValueError(
                f"{type(self).__name__}: needs {' or '.join(map(str, self._ranks))} dimensions, got {input.ndim}"
            )

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, affine={self.affine}"


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        *,
        affine: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(num_features, eps, affine, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        self._require_rank(input)
        if input.ndim == self._ranks[0]:
            return self.forward(input[None])[0]
        return F.instance_norm(input, weight=self.weight, bias=self.bias, eps=self.eps)


class InstanceNorm1d(_InstanceNorm):
    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    _ranks = (3, 4)


class _BatchNorm(_ChannelNorm):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    normalise = staticmethod(F.batch_norm)  # replaced where the batch is spread over several ranks

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(num_features, eps, affine, device, dtype)
        self.momentum, self.track_running_stats = momentum, track_running_stats
        self.register_buffer(
            "running_mean", zeros(num_features, dtype=dtype, device=device) if track_running_stats else None
        )
        self.register_buffer(
            "running_var", ones(num_features, dtype=dtype, device=device) if track_running_stats else None
        )
        self.register_buffer(
            "num_batches_tracked", zeros((), dtype=int64, device=device) if track_running_stats else None
        )

    def reset_running_stats(self) -> None:
        for name, buffer in self.named_buffers():
            buffer.fill_(name == "running_var")

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        self._require_rank(input)
        from_batch = self.training or self.running_mean is None
        momentum: Any = self.momentum
        if self.training and self.track_running_stats:
            count = self.num_batches_tracked.add_(1)
            if momentum is None:
                momentum = 1 / (count.double() if observer() else int(count))
        mean, variance = (
            (None, None) if self.training and not self.track_running_stats else (self.running_mean, self.running_var)
        )
        momentum = 0.0 if momentum is None else momentum
        return self.normalise(input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)
