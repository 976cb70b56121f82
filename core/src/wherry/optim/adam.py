"""Adam and AdamW, as one fused pass over all parameters of a group."""

from __future__ import annotations

from .._creation import zeros, zeros_like
from .._ops.optimizers import adam_
from .._tensor import Tensor
from .optimizer import Group, Optimizer, Parameters


class Adam(Optimizer):
    """`step(grad_scale=s)` multiplies the gradients by `s` on the way, and changes nothing if `s` is not finite."""

    _decoupled = False
    _scheduled = ("lr", "betas", "weight_decay")

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        fused: bool | None = None,  # it always is
    ) -> None:
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"each beta must be at least 0 and below 1, got {betas}")
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        )

    def _update(self, group: Group, parameters: list[Tensor], grad_scale: float | Tensor = 1.0) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state.update(
                    step=zeros((), device=parameter.device),
                    exp_avg=zeros_like(parameter),
                    exp_avg_sq=zeros_like(parameter),
                )
        adam_(
            parameters,
            [parameter.grad for parameter in parameters],
            *([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step")),
            group["lr"],
            *group["betas"],
            group["eps"],
            group["weight_decay"],
            -grad_scale if group["maximize"] else grad_scale,
            self._decoupled,
        )


class AdamW(Adam):
    """Adam with the weight decay applied to the weights, not added to the gradients."""

    _decoupled = True

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, maximize=maximize, fused=fused)
