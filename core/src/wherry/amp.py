"""Mixed precision: autocast under PyTorch's other name for it, and the loss scaling that float16 needs."""

from __future__ import annotations

from typing import Any

from ._modes import autocast, no_grad
from ._ops.optimizers import total_norm
from ._tensor import Tensor
from .optim import Optimizer

__all__ = ["GradScaler", "autocast"]


class GradScaler:
    """Enlarges the loss so that small float16 gradients survive, and skips the steps in which they overflow."""

    def __init__(
        self,
        device: str = "cuda",  # it follows the loss
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled
        self._state: dict[str, Any] = {
            "scale": init_scale,
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        self._finite: dict[Optimizer, bool] = {}  # of those that are unscaled

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._state["scale"] if self._enabled else 1.0

    def scale(self, outputs: Tensor) -> Tensor:
        return outputs * self.get_scale() if self._enabled else outputs

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        if optimizer in self._finite:
            raise RuntimeError("unscale_: this optimizer's gradients are already unscaled; call update() first")
        if self._enabled:
            parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
            gradients = [p.grad.div_(self.get_scale()) for p in parameters if p.grad is not None]
            self._finite[optimizer] = bool(total_norm(gradients).isfinite())

    def step(self, optimizer: Optimizer) -> Any:
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        return optimizer.step() if self._finite.get(optimizer, True) else None

    def update(self) -> None:
        state = self._state
        state["_growth_tracker"] += 1
        if not all(self._finite.values()):
            state.update(scale=state["scale"] * state["backoff_factor"], _growth_tracker=0)
        elif state["_growth_tracker"] == state["growth_interval"]:
            state.update(scale=state["scale"] * state["growth_factor"], _growth_tracker=0)
        self._finite.clear()

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state.update(state_dict)
