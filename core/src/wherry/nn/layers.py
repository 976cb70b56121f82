"""Linear maps, embeddings and PReLU, and how a layer makes its parameters."""

from __future__ import annotations

import math
from typing import Any

from .._dtypes import DeviceLike, device_code, float32
from .._dtypes import dtype as DType
from .._ops.copies import allocate
from .._tensor import Tensor
from . import functional as F
from . import init
from .module import Module
from .parameter import Parameter


def new_parameter(shape: tuple[int, ...], device: DeviceLike, dtype: DType | None) -> Parameter:
    return Parameter(allocate(shape, dtype or float32, None, device_code(device)))


def fill_by_fan(layer: Module, fan: int) -> None:
    """PyTorch's default for linear, convolutional and recurrent layers."""
    bound = 1 / math.sqrt(fan) if fan else 0
    for parameter in layer.parameters(recurse=False):
        init.uniform_(parameter, -bound, bound)


class Identity(Module):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:  # so that it can stand in for any layer
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.register_parameter("bias", new_parameter((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_by_fan(self, self.in_features)

    def forward(self, input: Tensor) -> Any:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class Embedding(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx
        self.weight = new_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None) -> Embedding:
        with init.skipped():
            layer = cls(embeddings.shape[0], embeddings.shape[1], padding_idx)
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Any:
        return F.embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"


class PReLU(Module):
    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceLike = None, dtype: DType | None = None
    ) -> None:
        super().__init__()
        self.weight = new_parameter((num_parameters,), device, dtype)
        self.weight.detach().fill_(init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)
