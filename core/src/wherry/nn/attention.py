"""Multi-head attention on padded batches."""

from __future__ import annotations

import math

from .._dtypes import DeviceLike
from .._dtypes import dtype as DType
from .._tensor import Tensor
from . import functional as F
from . import init
from .functional.attention import attention_weights
from .layers import Linear, new_parameter
from .module import Module
from .parameter import Parameter


def _as_bias(mask: Tensor, dtype: DType) -> Tensor:
    """Here True means hidden."""
    return mask if mask.is_floating_point() else mask.new_zeros((), dtype=dtype).masked_fill(mask, -math.inf)


class MultiheadAttention(Module):
    in_proj_weight: Parameter | None
    in_proj_bias: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {num_heads} heads must divide an embed_dim of {embed_dim}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim = kdim or embed_dim
        self.vdim = vdim or embed_dim
        self.dropout = dropout
        self.batch_first = batch_first
        joint = self.kdim == self.vdim == embed_dim
        self.register_parameter(
            "in_proj_weight", new_parameter((3 * embed_dim, embed_dim), device, dtype) if joint else None
        )
        for name, width in zip("qkv", (embed_dim, self.kdim, self.vdim), strict=True):
            self.register_parameter(
                f"{name}_proj_weight", None if joint else new_parameter((embed_dim, width), device, dtype)
            )
        self.register_parameter("in_proj_bias", new_parameter((3 * embed_dim,), device, dtype) if bias else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for name, parameter in self.named_parameters():
            if name != "out_proj.weight":
                (init.zeros_ if name.endswith("bias") else init.xavier_uniform_)(parameter)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        if query is key is value and self.in_proj_weight is not None:
            return list(F.linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1))
        weights = (
            [getattr(self, f"{name}_proj_weight") for name in "qkv"]
            if self.in_proj_weight is None
            else self.in_proj_weight.chunk(3)
        )
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(F.linear, (query, key, value), weights, biases))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """`is_causal` says that `attn_mask` is the causal one, which then need not be read."""
        if not (query.ndim == key.ndim == value.ndim in (2, 3)):
            raise RuntimeError("MultiheadAttention: query, key and value must all have 3 dimensions, or all 2")
        if is_causal and attn_mask is None:
            raise RuntimeError("MultiheadAttention: is_causal is a hint about attn_mask, which must be given too")
        steps_first = query.ndim == 3 and not self.batch_first
        q, k, v = (
            (x.transpose(0, 1) if steps_first else x).unflatten(-1, (self.num_heads, -1)).transpose(-3, -2)
            for x in self._project(query, key, value)
        )  # [batch, heads, length, size]
        causal = is_causal and key_padding_mask is None
        bias = None if attn_mask is None or causal else _as_bias(attn_mask, q.dtype)
        if bias is not None:
            bias = (
                bias.view(*q.shape[:-2], q.shape[-2], k.shape[-2])
                if bias.ndim == 3
                else bias.view(q.shape[-2], k.shape[-2])
            )
        if key_padding_mask is not None:
            if key_padding_mask.shape != (expected := (*k.shape[:-3], k.shape[-2])):
                raise RuntimeError(
                    f"MultiheadAttention: key_padding_mask must be {expected}, got {tuple(key_padding_mask.shape)}"
                )
            padding = _as_bias(key_padding_mask, q.dtype)[..., None, None, :]
            bias = padding if bias is None else bias + padding

        p = self.dropout * self.training
        weights = attention_weights(q, k, bias, p, causal, None) if need_weights else None
        mixed = F.scaled_dot_product_attention(q, k, v, bias, p, causal) if weights is None else weights @ v
        mixed = mixed.transpose(-3, -2)
        output = self.out_proj((mixed.transpose(0, 1) if steps_first else mixed).flatten(-2))
        return output, weights.mean(-3) if weights is not None and average_attn_weights else weights
