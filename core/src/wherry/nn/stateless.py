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


class Dropout(_Stateless, function=F.dropout):
    p: float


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
