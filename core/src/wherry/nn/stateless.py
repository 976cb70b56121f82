"""Layers that only remember the options of a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from .._ops.views import flatten, unflatten
from .._tensor import Tensor
from . import functional as F
from .module import Module

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d", "AvgPool1d", "AvgPool2d", "BCELoss", "BCEWithLogitsLoss", "CosineEmbeddingLoss",
    "CosineSimilarity", "CrossEntropyLoss", "Dropout", "Dropout1d", "Dropout2d", "Flatten", "Hardsigmoid", "Hardswish",
    "Hardtanh", "HuberLoss", "KLDivLoss", "L1Loss", "LeakyReLU", "LogSigmoid", "LogSoftmax", "MSELoss",
    "MarginRankingLoss", "MaxPool1d", "MaxPool2d", "Mish", "NLLLoss", "PairwiseDistance", "PixelShuffle", "ReLU",
    "ReLU6", "ReflectionPad2d", "ReplicationPad2d", "SiLU", "Sigmoid", "SmoothL1Loss", "Softmax", "Softmin", "Softplus",
    "Softsign", "Tanh", "Tanhshrink", "Threshold", "TripletMarginLoss", "Unflatten", "Unfold", "Upsample", "ZeroPad2d",
]  # fmt: skip


class _Stateless(Module):
    """Takes the parameters of `function` that follow its `inputs` tensors, and keeps each as an attribute."""

    _function: ClassVar[Callable[..., Any]]
    _inputs: ClassVar[int]
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, inputs: int = 1, **defaults: Any) -> None:
        if function is not None:
            cls._function, cls._inputs, cls._defaults = staticmethod(function), inputs, defaults

    @classmethod
    @functools.cache
    def _signature(cls) -> tuple[inspect.Signature, bool]:
        """The options, and whether the function wants to know if the layer is training."""
        parameters = inspect.signature(cls._function).parameters
        options = [
            option.replace(default=cls._defaults.get(option.name, option.default))
            for option in list(parameters.values())[cls._inputs :]
            if option.name not in ("training", "streams")
        ]
        return inspect.Signature(options), "training" in parameters

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()
        signature, wants_training = self._signature()
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        bound.apply_defaults()
        self._options = [*bound.arguments, *["training"] * wants_training]
        for name, value in bound.arguments.items():
            (self.register_buffer if name.endswith("weight") else self.__setattr__)(name, value)

    def forward(self, *inputs: Tensor, **keywords: Any) -> Any:
        options = self.__dict__
        return type(self)._function(*inputs, **keywords, **{name: options[name] for name in self._options})

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._signature()[0].parameters)


class Flatten(_Stateless, function=flatten, start_dim=1): ...


class Unflatten(_Stateless, function=unflatten): ...


class Dropout(_Stateless, function=F.dropout): ...


class ReLU(_Stateless, function=F.relu): ...


class GELU(_Stateless, function=F.gelu): ...


class SiLU(_Stateless, function=F.silu): ...


class Sigmoid(_Stateless, function=lambda input: input.sigmoid()): ...


class Tanh(_Stateless, function=lambda input: input.tanh()): ...


class Softmax(_Stateless, function=lambda input, dim: input.softmax(dim)): ...


class LogSoftmax(_Stateless, function=lambda input, dim: input.log_softmax(dim)): ...


class CrossEntropyLoss(_Stateless, function=F.cross_entropy, inputs=2): ...


class NLLLoss(_Stateless, function=F.nll_loss, inputs=2): ...


class MSELoss(_Stateless, function=F.mse_loss, inputs=2): ...


class LeakyReLU(_Stateless, function=F.leaky_relu): ...


class ReLU6(_Stateless, function=F.relu6): ...


class ELU(_Stateless, function=F.elu): ...


class CELU(_Stateless, function=F.celu): ...


class SELU(_Stateless, function=F.selu): ...


class Mish(_Stateless, function=F.mish): ...


class Softplus(_Stateless, function=F.softplus): ...


class Softsign(_Stateless, function=F.softsign): ...


class Softmin(_Stateless, function=F.softmin): ...


class LogSigmoid(_Stateless, function=F.logsigmoid): ...


class Hardtanh(_Stateless, function=F.hardtanh): ...


class Hardsigmoid(_Stateless, function=F.hardsigmoid): ...


class Hardswish(_Stateless, function=F.hardswish): ...


class Tanhshrink(_Stateless, function=F.tanhshrink): ...


class Threshold(_Stateless, function=F.threshold): ...


class GLU(_Stateless, function=F.glu): ...


class Dropout1d(_Stateless, function=F.dropout1d): ...


class Dropout2d(_Stateless, function=F.dropout2d): ...


class MaxPool1d(_Stateless, function=F.max_pool1d): ...


class MaxPool2d(_Stateless, function=F.max_pool2d): ...


class AvgPool1d(_Stateless, function=F.avg_pool1d): ...


class AvgPool2d(_Stateless, function=F.avg_pool2d): ...


class AdaptiveAvgPool1d(_Stateless, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_Stateless, function=F.adaptive_avg_pool2d): ...


class AdaptiveMaxPool1d(_Stateless, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_Stateless, function=F.adaptive_max_pool2d): ...


class Upsample(_Stateless, function=F.interpolate): ...


class Unfold(_Stateless, function=F.unfold): ...


class PixelShuffle(_Stateless, function=F.pixel_shuffle): ...


class CosineSimilarity(_Stateless, function=F.cosine_similarity, inputs=2): ...


class PairwiseDistance(_Stateless, function=F.pairwise_distance, inputs=2): ...


class L1Loss(_Stateless, function=F.l1_loss, inputs=2): ...


class SmoothL1Loss(_Stateless, function=F.smooth_l1_loss, inputs=2): ...


class HuberLoss(_Stateless, function=F.huber_loss, inputs=2): ...


class BCELoss(_Stateless, function=F.binary_cross_entropy, inputs=2): ...


class BCEWithLogitsLoss(_Stateless, function=F.binary_cross_entropy_with_logits, inputs=2): ...


class KLDivLoss(_Stateless, function=F.kl_div, inputs=2): ...


class MarginRankingLoss(_Stateless, function=F.margin_ranking_loss, inputs=3): ...


class CosineEmbeddingLoss(_Stateless, function=F.cosine_embedding_loss, inputs=3): ...


class TripletMarginLoss(_Stateless, function=F.triplet_margin_loss, inputs=3): ...


def _padding(mode: str) -> Callable[..., Tensor]:
    return lambda input, padding: F.pad(input, (padding,) * 4 if isinstance(padding, int) else padding, mode)


class ZeroPad2d(_Stateless, function=_padding("constant")): ...


class ReflectionPad2d(_Stateless, function=_padding("reflect")): ...


class ReplicationPad2d(_Stateless, function=_padding("replicate")): ...
