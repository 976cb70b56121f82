"""How an op is declared.

An op is its *rule*: a function from layouts and attributes to a plan, which also words the errors. The dispatcher
calls it once for each new combination and keeps the plan. The rule's signature is the op's, and its annotations say
what each argument is:

    Layout          a tensor
    Layout | None   a tensor or None
    Operand         a tensor or a Python number, whose value the rule does not see
    Layouts         a list of tensors
    Opaque          any object, for the derivatives only
    anything else   an attribute, whose value is part of the plan's key

A derivative's parameter names say what it is given, and so what the tape keeps for it:

    grad            the gradient of the first output; `grad_NAME` for another, `grads` for all
    NAME            an argument or an output (a single output is `out`)
    NAME_layout     only the layout of an argument
    needs           for each of its targets, whether a gradient is wanted
    into            the target's gradient so far, or None; add to it in place and return it, or return a new tensor
    into_dense      the same, but it may lie in any order, where `into` is contiguous
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from . import _native
from ._formulas.language import parameter_names
from ._native import Layout

Operand = Layout
Layouts = list[Layout]
Opaque = Any

F = TypeVar("F", bound=Callable[..., Any])

# The same orders as in native/dispatch/op.h.
Role = enum.IntEnum("Role", ["TENSOR", "OPTIONAL_TENSOR", "OPERAND", "TENSORS", "ATTRIBUTE", "OPAQUE"], start=0)
_GRADIENT, _GRADIENTS, _ARGUMENT, _LAYOUT, _OUTPUT, _INTO, _NEEDS, _INTO_DENSE = range(8)

_ROLES = {
    "Layout": Role.TENSOR,
    "Layout | None": Role.OPTIONAL_TENSOR,
    "Operand": Role.OPERAND,
    "Layouts": Role.TENSORS,
    "Opaque": Role.OPAQUE,
}

OPS: dict[str, Op] = {}


class Parameter(NamedTuple):
    name: str
    role: Role
    default: tuple[Any, ...] = ()  # empty if it is required
    mutated: bool = False


class Op(_native.OpBase):
    """A declared op. Calling it enters the dispatcher."""

    def __init__(
        self,
        name: str,
        rule: Callable[..., Any],
        parameters: Sequence[Parameter],
        *,
        positional: int | None = None,
        outputs: Sequence[str] = ("out",),
        differentiable: int = 1,
    ) -> None:
        if name in OPS:
            raise ValueError(f"an op named {name!r} is already declared")
        self.__name__ = self.__qualname__ = name
        self.__doc__ = rule.__doc__
        self.rule = rule
        self.parameters = parameters
        self.positional = positional or len(parameters)
        self.outputs = outputs
        self.reads: set[str] = set()  # by its derivatives
        _native.declare(self, name, parameters, self.positional, rule, differentiable)
        OPS[name] = self

    def __repr__(self) -> str:
        return f"<op {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.__name__,)

    def apply(self, arguments: Sequence[Any]) -> Any:
        """Calls the op with one argument for each parameter, as a tracer is given them."""
        return self(**{parameter.name: value for parameter, value in zip(self.parameters, arguments, strict=True)})

    def derive(self, **derivatives: Callable[..., Any]) -> None:
        """Gives each named parameter a derivative of its own, which runs only if that gradient is wanted."""
        for target, function in derivatives.items():
            self.derivative(target)(function)

    def derivative(self, *targets: str) -> Callable[[F], F]:
        """Declares a function that returns the gradients of these parameters, as a tuple if there are several."""
        indices = {parameter.name: index for index, parameter in enumerate(self.parameters)}
        sources = {"grad": (_GRADIENT, 0), "grads": (_GRADIENTS, 0), "needs": (_NEEDS, 0)}
        sources |= {"into": (_INTO, indices[targets[0]]), "into_dense": (_INTO_DENSE, indices[targets[0]])}
        for index, name in enumerate(self.outputs):
            sources |= {name: (_OUTPUT, index), f"grad_{name}": (_GRADIENT, index)}
        for name, index in indices.items():
            sources |= {name: (_ARGUMENT, index), f"{name}_layout": (_LAYOUT, index)}

        def declare(function: F) -> F:
            names = [p.name for p in function.parameters] if isinstance(function, Op) else parameter_names(function)
            self.reads.update(names)
            _native.add_derivative(self, function, [indices[t] for t in targets], [sources[name] for name in names])
            return function

        return declare

    def plain(self, function: F) -> F:
        """Declares the same computation in other ops. It runs when the rule returns None."""
        _native.set_plain(self, function)
        return function

    def recorded(self, function: F) -> F:
        """Declares what runs, for an op with no derivative, when a gradient is needed. The default is `plain`."""
        _native.set_recorded(self, function)
        return function

    def autocast(self, function: F) -> F:
        """Declares what runs under autocast. It is given the dtype and then the arguments, with autocast off."""
        _native.set_autocast(self, function)
        return function


def _op_named(name: str) -> Op:
    return OPS[name]


def op(
    *,
    name: str | None = None,
    outputs: Sequence[str] = ("out",),
    differentiable: int = 1,
    mutates: Sequence[str] = (),
) -> Callable[[Callable[..., Any]], Op]:
    """Declares an op from its rule. Only the first `differentiable` outputs carry gradients."""

    def declare(rule: Callable[..., Any]) -> Op:
        names, positional = parameter_names(rule), rule.__code__.co_argcount
        defaults = dict(zip(names[:positional][::-1], (rule.__defaults__ or ())[::-1], strict=False))
        defaults |= rule.__kwdefaults__ or {}
        parameters = [
            Parameter(
                parameter,
                _ROLES.get(rule.__annotations__[parameter], Role.ATTRIBUTE),
                (defaults[parameter],) if parameter in defaults else (),
                parameter in mutates,
            )
            for parameter in names
        ]

        @functools.wraps(rule)
        def by_name(*arguments: Any) -> Any:  # the dispatcher passes keyword-only arguments by position too
            return rule(**dict(zip(names, arguments, strict=True)))

        called = rule if positional == len(names) else by_name
        return Op(
            name or rule.__name__,
            called,
            parameters,
            positional=positional,
            outputs=outputs,
            differentiable=differentiable,
        )

    return declare
