"""What all optimizers share: groups of parameters, and state that can be saved."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from .._creation import empty_like
from .._modes import enable_grad, no_grad
from .._native import observer
from .._nested import listed
from .._tensor import Tensor

Group = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Group]


class Optimizer:
    _scheduled: tuple[str, ...] = ()  # the settings that `_update` also takes as tensors, as a compiled step gives them

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of tensors or of groups, not one tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError("the optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        parameters = listed(param_group["params"])
        known = {id(parameter) for group in self.param_groups for parameter in group["params"]}
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"an optimizer can only optimize tensors, got {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError("an optimizer can only optimize leaf tensors")
            if id(parameter) in known:
                raise ValueError("a parameter was given to the optimizer twice")
            known.add(id(parameter))
        group: Group = self.defaults | param_group | {"params": parameters}
        for name in ("lr", "eps", "weight_decay", "momentum"):
            if not group.get(name, 0) >= 0:
                raise ValueError(f"{name} cannot be negative, got {group[name]}")
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.detach().zero_()

    def step(self, closure: Callable[[], Any] | None = None, **options: Any) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        if trace := observer():
            trace.watch(self)
        with no_grad():
            for group in self.param_groups:
                parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
                self._update(trace.settings(group, self._scheduled) if trace else group, parameters, **options)
        return loss

    _update: Callable[..., None]  # (group, its parameters that have a gradient)

    def state_dict(self) -> dict[str, Any]:
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        numbers = {id(parameter): number for number, parameter in enumerate(parameters)}
        return {
            "state": {numbers[id(parameter)]: dict(state) for parameter, state in self.state.items()},
            "param_groups": [
                group | {"params": [numbers[id(p)] for p in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved_groups = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in groups] for groups in (saved_groups, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"load_state_dict: the groups hold {sizes[0]} parameters, but the optimizer's hold {sizes[1]}"
            )
        self.state.clear()
        for group, saved in zip(self.param_groups, saved_groups, strict=True):
            for parameter, number in zip(group["params"], saved["params"], strict=True):
                for name, value in state_dict["state"].get(number, {}).items():
                    is_moment = name != "step" and isinstance(value, Tensor) and value.shape == parameter.shape
                    value = empty_like(parameter).copy_(value) if is_moment else copy.deepcopy(value)
                    self.state[parameter][name] = value.to(parameter.device) if isinstance(value, Tensor) else value
            group.update(copy.deepcopy(saved), params=group["params"])

    def __repr__(self) -> str:
        groups = [{name: value for name, value in group.items() if name != "params"} for group in self.param_groups]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"
