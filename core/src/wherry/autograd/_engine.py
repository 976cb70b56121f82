"""Running the tape backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from .._modes import enable_grad, is_grad_enabled
from .._nested import listed
from .._tensor import Tensor, method

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def _run(
    outputs: Tensors, given: Gradients, inputs: list[Tensor], retain_graph: bool | None, create_graph: bool
) -> list[Tensor | None]:
    roots = listed(outputs)
    gradients: list[Any] = [None] * len(roots) if given is None else listed(given)
    if len(gradients) != len(roots):
        raise RuntimeError(f"backward: got {len(roots)} outputs and {len(gradients)} gradients")
    for index, (root, gradient) in enumerate(zip(roots, gradients, strict=True)):
        if gradient is None and root.numel() != 1:
            raise RuntimeError(
                f"backward: an output of shape {tuple(root.shape)} needs a gradient; only a scalar has a default"
            )
        if gradient is None:
            gradients[index] = root.new_ones(root.shape)
        elif gradient.shape != root.shape:
            raise RuntimeError(
                f"backward: a gradient needs its output's shape, got {tuple(gradient.shape)} and {tuple(root.shape)}"
            )
    retain = create_graph if retain_graph is None else retain_graph
    return _native.backward(roots, gradients, inputs, retain, create_graph, False)


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradients of `tensors` to the `.grad` of each leaf, or only of `inputs`."""
    if inputs is None:
        _run(tensors, grad_tensors, [], retain_graph, create_graph)
        return
    targets = list(dict.fromkeys(listed(inputs)))
    for target, gradient in zip(
        targets, grad(tensors, targets, grad_tensors, retain_graph, create_graph, allow_unused=True), strict=True
    ):
        if gradient is not None:
            target.grad = gradient.clone() if target.grad is None else target.grad + gradient
            for hook in list(target._final_hooks.values()):
                hook(target)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` for `inputs`. No `.grad` changes."""
    targets = listed(inputs)
    if not targets or not only_inputs:
        raise ValueError("grad: needs at least one input, and only_inputs must be True")
    gradients = _run(outputs, grad_outputs, targets, retain_graph, create_graph)
    if materialize_grads:
        return tuple(x.new_zeros(x.shape) if g is None else g for x, g in zip(targets, gradients, strict=True))
    if not allow_unused and any(gradient is None for gradient in gradients):
        raise RuntimeError("grad: an input was not used to compute the outputs; pass allow_unused=True to get None")
    return tuple(gradients)


def _backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensor | Sequence[Tensor] | None = None,
) -> None:
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


method(_backward, "backward")


def pull_back(function: Callable[..., Tensor], inputs: Sequence[Tensor | None], gradient: Tensor) -> tuple[Any, ...]:
    """The gradients of `function` at `inputs`, themselves differentiable if grad mode is on."""
    create_graph = is_grad_enabled()
    with enable_grad():
        # Fresh nodes, so that one input's gradient does not take in another's that was computed from it.
        fresh = [x if x is None else x[...] if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        given = [x for x in fresh if x is not None]
        gradients = iter(grad(function(*fresh), given, gradient, create_graph=create_graph, allow_unused=True))
    return tuple(x if x is None else next(gradients) for x in fresh)
