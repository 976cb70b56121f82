"""The base of every layer and model."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from .. import _dtypes
from .._dtypes import DeviceLike
from .._modes import no_grad
from .._native import observer
from .._ops.copies import parse_target
from .._tensor import RemovableHandle, Tensor
from ._backward_hooks import BackwardWatch
from .parameter import Parameter


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """Holds parameters, buffers and other modules.

    Each is an ordinary attribute too, so reading one in `forward` costs no Python call.
    """

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers: set[str]
    _forward_pre_hooks: dict[int, Callable[..., Any]]
    _forward_hooks: dict[int, Callable[..., Any]]
    _backward_hooks: dict[int, Callable[..., Any]]

    def __init__(self) -> None:
        self.__dict__.update(
            training=True,
            _parameters={},
            _buffers={},
            _modules={},
            _non_persistent_buffers=set(),
            _forward_pre_hooks={},
            _forward_hooks={},
            _backward_hooks={},
        )

    def _no_forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    forward: Callable[..., Any] = _no_forward

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if trace := observer():
            trace.watch(self)
        if not (self._forward_pre_hooks or self._forward_hooks or self._backward_hooks):
            return self.forward(*arguments, **keywords)
        for hook in list(self._forward_pre_hooks.values()):
            if (replaced := hook(self, arguments)) is not None:
                arguments = replaced if isinstance(replaced, tuple) else (replaced,)
        watch = BackwardWatch(self, list(self._backward_hooks.values())) if self._backward_hooks else None
        arguments = watch.inputs(arguments) if watch else arguments
        output = self.forward(*arguments, **keywords)
        for hook in list(self._forward_hooks.values()):
            if (replaced := hook(self, arguments, output)) is not None:
                output = replaced
        return watch.outputs(output) if watch else output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, arguments)` before `forward`. A result replaces the arguments."""
        return RemovableHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, arguments, output)` after `forward`. A result replaces the output."""
        return RemovableHandle(self._forward_hooks, hook)

    def register_full_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, input gradients, output gradients)`. A result replaces those of the inputs."""
        return RemovableHandle(self._backward_hooks, hook)

    # Members

    def _registries(self) -> dict[str, type]:
        return {"_parameters": Parameter, "_modules": Module, "_buffers": Tensor}

    def _register(self, registry: str, name: str, value: Any) -> None:
        if registry not in self.__dict__:
            raise AttributeError(f"cannot assign {name!r} before Module.__init__() has been called")
        kind = self._registries()[registry]
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, got {type(value).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name cannot be empty or contain a dot, got {name!r}")
        for other in self._registries().keys() - {registry}:
            self.__dict__[other].pop(name, None)
        self.__dict__[registry][name] = self.__dict__[name] = value

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter | Module):
            return self._register("_parameters" if isinstance(value, Parameter) else "_modules", name, value)
        for registry in self._registries():
            if name in self.__dict__.get(registry, ()):
                return self._register(registry, name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        for registry in self._registries():
            self.__dict__[registry].pop(name, None)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._register("_buffers", name, tensor)
        (self._non_persistent_buffers.discard if persistent else self._non_persistent_buffers.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module)

    register_module = add_module

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        first_names = {id(child): name for name, child in reversed(self._modules.items()) if child is not None}
        return ((name, child) for name, child in self._modules.items() if first_names.get(id(child)) == name)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[int] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if remove_duplicate and id(self) in memo:
            return
        memo.add(id(self))
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _named_members(self, registry: str, prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, unique) if recurse else [(prefix, self)]:
            for name, member in module.__dict__[registry].items():
                if member is not None and not (unique and id(member) in seen):
                    seen.add(id(member))
                    yield _join(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        module = self
        for name in target.split(".") if target else ():
            if module._modules.get(name) is None:
                raise AttributeError(f"{type(module).__name__} has no submodule {name!r}")
            module = module._modules[name]
        return module

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        parameter = self.get_submodule(path)._parameters.get(name)
        if parameter is None:
            raise AttributeError(f"{type(self).__name__} has no parameter {target!r}")
        return parameter

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # State

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        state = {}
        for path, module in self.named_modules(remove_duplicate=False):
            for name, tensor in (module._parameters | module._buffers).items():
                if tensor is not None and name not in module._non_persistent_buffers:
                    state[prefix + _join(path, name)] = tensor if keep_vars else tensor.detach()
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies the state in, or with `assign` takes over its memory and dtypes. On an error nothing changes."""
        own = self.state_dict(keep_vars=True)
        keys = IncompatibleKeys(
            [key for key in own if key not in state_dict], [key for key in state_dict if key not in own]
        )
        problems = [
            f"{label}: {', '.join(names)}"
            for label, names in zip(("missing keys", "unexpected keys"), keys, strict=True)
            if names and strict
        ]
        shared = {key: tensor for key, tensor in own.items() if key in state_dict}
        for key, tensor in shared.items():
            if not isinstance(state_dict[key], Tensor):
                problems.append(f"{key} must be a tensor, got {type(state_dict[key]).__name__}")
            elif state_dict[key].shape != tensor.shape:
                problems.append(f"{key} must have the shape {tuple(tensor.shape)}, got {tuple(state_dict[key].shape)}")
        if problems:
            raise RuntimeError(f"load_state_dict: the state does not fit {type(self).__name__}; {'; '.join(problems)}")
        with no_grad():
            for key, tensor in shared.items():
                if assign:
                    tensor.data = state_dict[key]
                else:
                    tensor.copy_(state_dict[key])
        return keys

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.detach().zero_()

    def to(
        self,
        *targets: Any,
        dtype: _dtypes.dtype | None = None,
        device: DeviceLike = None,
        non_blocking: bool = False,
        memory_format: _dtypes.memory_format | None = None,
    ) -> Self:
        """Moves the parameters and buffers, and converts the floating ones, in place."""
        for weight in self.parameters() if memory_format else ():
            if weight.ndim == 4:
                weight.data = weight.detach().to(memory_format=memory_format)
        dtype, code = parse_target(targets, dtype, device)
        if dtype and not dtype.is_floating_point:
            raise TypeError(f"Module.to: needs a floating dtype, got {dtype}")
        for tensor in (*self.parameters(), *self.buffers()):
            place = tensor.device if code is None else _dtypes.device_of(code)
            wanted = dtype if dtype and tensor.dtype.is_floating_point else tensor.dtype
            if place is not tensor.device or wanted is not tensor.dtype:
                tensor.data = tensor.detach().to(place, wanted, non_blocking=non_blocking)
                tensor.grad = None if tensor.grad is None else tensor.grad.to(place, wanted)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | int = None) -> Self:
        return self.to("cuda" if device is None else device)

    def float(self) -> Self:
        return self.to(_dtypes.float32)

    def double(self) -> Self:
        return self.to(_dtypes.float64)

    def half(self) -> Self:
        return self.to(_dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(_dtypes.bfloat16)

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = [*self.extra_repr().splitlines(), *(f"({name}): {child!r}" for name, child in self._modules.items())]
        if not self._modules and len(lines) <= 1:
            return f"{type(self).__name__}({''.join(lines)})"
        return "{}(\n{}\n)".format(type(self).__name__, textwrap.indent("\n".join(lines), "  "))
