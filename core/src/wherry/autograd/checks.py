"""Finding out why a gradient is wrong, or NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _native
from .._modes import tracing
from .._nested import tensors_in
from .._op import Op
from .._tensor import Tensor
from ._engine import grad


class GradcheckError(RuntimeError):
    """A gradient differs from its finite differences."""


def _variables(inputs: Any) -> tuple[tuple[Any, ...], list[Tensor]]:
    """Copies that can be nudged, and those of them that require grad."""
    given = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    copies = tuple(
        x.detach().contiguous().clone().requires_grad_() if isinstance(x, Tensor) and x.requires_grad else x
        for x in given
    )
    variables = [x for x in copies if isinstance(x, Tensor) and x.requires_grad]
    if not variables:
        raise ValueError("gradcheck: at least one input must require grad")
    return copies, variables


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Compares the whole Jacobian of `func` with central differences. Give it float64 inputs."""
    from .._ops.joins import cat, stack

    arguments, variables = _variables(inputs)

    def evaluate() -> Tensor:
        return cat([output.reshape(-1) for output in tensors_in(func(*arguments)) if output.is_floating_point()])

    outputs = evaluate()
    if not len(outputs):
        return True
    zeros = [x.new_zeros(x.shape) for x in variables]
    rows = [
        grad(output, variables, retain_graph=True, materialize_grads=True) if output.requires_grad else zeros
        for output in outputs
    ]
    for number, variable in enumerate(variables):
        values = variable.detach().view(-1)
        for element, value in enumerate(values.tolist()):
            ends = []
            for nudged in (value + eps, value - eps):
                values[element] = nudged
                ends.append(evaluate().detach())
            values[element] = value
            numerical = (ends[0] - ends[1]) / (2 * eps)
            analytical = stack([row[number].reshape(-1)[element] for row in rows])
            if not analytical.to(numerical.dtype).allclose(numerical, rtol, atol):
                if not raise_exception:
                    return False
                raise GradcheckError(
                    f"gradcheck: for element {element} of input {number}, "
                    f"backward gives {analytical} but differences give {numerical}"
                )
    return True


def gradgradcheck(func: Callable[..., Any], inputs: Any, **options: Any) -> bool:
    """`gradcheck` on the gradient of `func`."""
    arguments, _ = _variables(inputs)
    weights = [x.new_empty(x.shape).normal_().requires_grad_() for x in tensors_in(func(*arguments)) if x.requires_grad]

    def gradient(*given: Any) -> Any:
        own = given[: len(arguments)]
        outputs, variables = ([x for x in tensors_in(group) if x.requires_grad] for group in (func(*own), own))
        return grad(outputs, variables, given[len(arguments) :], create_graph=True, materialize_grads=True)

    return gradcheck(gradient, (*arguments, *weights), **options)


def _has_nan(value: Any) -> bool:
    return any(tensor.dtype.is_floating_point and bool(tensor.isnan().any()) for tensor in tensors_in(value))


def _watch(op: Op, arguments: tuple[Any, ...]) -> Any:
    read = [
        x
        for x, parameter in zip(arguments, op.parameters, strict=True)
        if op.__name__ != "copy_" or not parameter.mutated
    ]
    was_clean = (
        op.__name__ != "allocate" and not _has_nan(read) and not any(isinstance(x, float) and x != x for x in read)
    )
    result = op.apply(arguments)
    if was_clean and op.__name__ != "copy_" and _has_nan(result):
        forward: Any = _native.differentiating()
        where = f", in the derivative of {forward.__name__}" if forward else ""
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in tensors_in(arguments))
        raise RuntimeError(f"{op.__name__} made the first NaN{where}, from inputs of shape {shapes} that had none")
    return result


class detect_anomaly(tracing):
    """Raises at the op, forward or backward, that first makes a NaN from inputs that have none. It is slow."""

    def __init__(self) -> None:
        super().__init__(_watch)


class set_detect_anomaly:
    """Switches `detect_anomaly` on or off at once. As a context manager it also switches back."""

    def __init__(self, mode: bool) -> None:
        self._outer = _native.swap_tracer(_watch if mode else None)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _native.swap_tracer(self._outer)
