"""Stochastic gradient descent, and RMSprop."""

from __future__ import annotations

from .._creation import zeros, zeros_like
from .._tensor import Tensor
from .optimizer import Group, Optimizer, Parameters


def _gradient(group: Group, parameter: Tensor) -> Tensor:
    assert parameter.grad is not None
    gradient = -parameter.grad if group["maximize"] else parameter.grad
    return gradient.add(parameter, alpha=group["weight_decay"]) if group["weight_decay"] else gradient


def _descend(parameter: Tensor, direction: Tensor, lr: float | Tensor) -> None:
    parameter.sub_(direction * lr) if isinstance(lr, Tensor) else parameter.sub_(direction, alpha=lr)


class SGD(Optimizer):
    _scheduled = ("lr",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("Nesterov momentum needs a momentum and no dampening")
        options = {"dampening": dampening, "weight_decay": weight_decay, "nesterov": nesterov, "maximize": maximize}
        super().__init__(params, {"lr": lr, "momentum": momentum, **options})

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        for parameter in parameters:
            direction = _gradient(group, parameter)
            if momentum := group["momentum"]:
                state = self.state[parameter]
                if "momentum_buffer" in state:
                    velocity = state["momentum_buffer"].mul_(momentum).add_(direction, alpha=1 - group["dampening"])
                else:
                    velocity = state["momentum_buffer"] = direction.clone()
                direction = direction.add(velocity, alpha=momentum) if group["nesterov"] else velocity
            _descend(parameter, direction, group["lr"])


class RMSprop(Optimizer):
    _scheduled = ("lr",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"weight_decay": weight_decay, "momentum": momentum, "centered": centered, "maximize": maximize}
        super().__init__(params, {"lr": lr, "alpha": alpha, "eps": eps, **options})

    def _update(self, group: Group, parameters: list[Tensor]) -> None:
        for parameter in parameters:
            gradient, state = _gradient(group, parameter), self.state[parameter]

            def running(name: str, parameter: Tensor = parameter, state: Group = state) -> Tensor:
                if name not in state:
                    state[name] = zeros(()) if name == "step" else zeros_like(parameter)
                value: Tensor = state[name]
                return value

            running("step").add_(1)
            variance = running("square_avg").lerp_(gradient.square(), 1 - group["alpha"])
            if group["centered"]:
                variance = variance - running("grad_avg").lerp_(gradient, 1 - group["alpha"]).square()
            direction = gradient / variance.sqrt().add_(group["eps"])
            if group["momentum"]:
                direction = running("momentum_buffer").mul_(group["momentum"]).add_(direction)
            _descend(parameter, direction, group["lr"])
