"""Functions of functions. They work the same inside and outside a trace."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import _native
from .._creation import as_tensor, zeros_like
from .._modes import enable_grad, is_grad_enabled
from .._native import Layout
from .._tensor import Tensor
from .batching import batched
from .bodies import Body, Gradients, results
from .function import Jitted
from .graph import plain_layout
from .tracer import Trace, current_trace, refusal
from .trees import flatten, mapped, unflatten


def _named(function: Callable[..., Any], after: Callable[..., Any], prefix: str) -> Callable[..., Any]:
    functools.update_wrapper(function, after, updated=())
    function.__name__ = f"{prefix}_{getattr(after, '__name__', type(after).__name__).strip('<>')}"
    return function


def _variable(value: Any) -> Tensor:
    tensor = as_tensor(value)
    if not tensor.is_floating_point() and not tensor.is_complex():
        raise TypeError(f"grad: can differentiate only by floating tensors, got {tensor.dtype}")
    # A node of its own, so that its gradient does not take in that of another use of the same tensor.
    return tensor[...] if tensor.requires_grad else tensor.detach().requires_grad_()


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the scalar that `fn` does, and its gradients for the arguments at `argnums`.

    An argument may be a structure of tensors. With `has_aux`, `fn` returns a pair, of which the scalar is the first.
    """
    places = [argnums] if isinstance(argnums, int) else list(argnums)

    def call(*arguments: Any, **keywords: Any) -> tuple[Any, Any]:
        if not all(-len(arguments) <= place < len(arguments) for place in places):
            raise TypeError(f"grad: argnums is {argnums}, but there are {len(arguments)} positional arguments")
        recording, given = is_grad_enabled(), list(arguments)
        with enable_grad():
            for place in {place % len(given) for place in places}:
                given[place] = mapped(_variable, given[place])
            result = fn(*given, **keywords)
        value = result[0] if has_aux else result
        if not isinstance(value, Tensor) or value.numel() != 1:
            got = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(f"grad: the function must return a scalar tensor, got {got}")
        variables, structure = flatten(given[argnums] if isinstance(argnums, int) else tuple(given[x] for x in places))
        own = [variable for variable in variables if variable.is_leaf]
        # The gradients have a history only if something outside this call can ask for it.
        outer = recording and value.requires_grad and _native.reaches_other_leaves(value, own)
        found: Any = [None] * len(variables)
        if value.requires_grad:
            found = _native.backward([value], [value.new_ones(value.shape)], variables, outer, outer, True)
        gradients = [zeros_like(x) if grad is None else grad for grad, x in zip(found, variables, strict=True)]

        def released(x: Any) -> Any:
            keeps = not isinstance(x, Tensor) or not x.requires_grad
            return x if keeps or (recording and _native.reaches_other_leaves(x, own)) else x.detach()

        return mapped(released, result), unflatten(structure, gradients)

    return _named(call, fn, "value_and_grad")


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, for the gradients alone. With `has_aux` it gives them and the second of the pair."""
    both = value_and_grad(fn, argnums, has_aux)

    def call(*arguments: Any, **keywords: Any) -> Any:
        result, gradients = both(*arguments, **keywords)
        return (gradients, result[1]) if has_aux else gradients

    return _named(call, fn, "grad")


def _dims_of(dims: Any, value: Any) -> list[int | None]:
    """One for each leaf."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(flatten(value)[0])
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, tuple | list) else None
    if keys is None or len(keys) != len(dims):
        raise ValueError(f"vmap: the dimensions {dims} do not have the structure of the values")
    return [dim for key in keys for dim in _dims_of(dims[key], value[key])]


def _apply_batched(body: Body, tensors: list[Tensor], flags: list[bool], size: int) -> list[Any]:
    trace, flags = current_trace(), flags + [False] * (len(tensors) - len(flags))
    graph = batched(body.graph(), flags, size)
    operands = [trace.builder.conformed(trace.node(x), p.type) for x, p in zip(tensors, graph.parameters, strict=True)]
    present = [index for index, value in enumerate(body.values) if value]

    def derivative(saved: list[Tensor], grads: Gradients, _: Any) -> Gradients:
        seeds = {index: grad for index, grad in zip(present, grads, strict=True) if grad is not None}
        pullback = body.pullback([index in seeds for index in range(len(body.values))])
        inputs = [*saved, *seeds.values(), *pullback.closure]
        return _apply_batched(pullback, inputs, flags + [True] * len(seeds), size)  # the engine sums what is shared

    differentiable = [body.differentiable[index] for index in present]
    outputs = iter(results(trace.builder.apply(graph, *operands), tensors, differentiable, derivative))
    return [value and next(outputs) for value in body.values]


def vmap(fn: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0) -> Callable[..., Any]:
    """`fn` on each slice of its arguments along `in_dims`, with the results stacked along `out_dims`.

    Each is one dimension for all, or a structure of them; None in `in_dims` marks an argument that is shared. Keyword
    arguments are shared. It is always compiled.
    """

    def traced(*arguments: Any, **keywords: Any) -> Any:
        leaves, structure = flatten(arguments)
        dims = {place: dim for place, dim in enumerate(_dims_of(in_dims, arguments)) if dim is not None}
        if not all(isinstance(leaves[place], Tensor) and leaves[place].ndim for place in dims):
            raise ValueError("vmap: can map only over tensors with a dimension; give None in in_dims for the others")
        tensors = [leaves[place].movedim(dim, 0) for place, dim in dims.items()]
        if len(sizes := {len(tensor) for tensor in tensors}) != 1 or 0 in sizes:
            raise ValueError(f"vmap: the mapped dimensions must have one size, which is not 0, got {sorted(sizes)}")
        trace = Trace(current_trace())
        for place, x in zip(dims, tensors, strict=True):
            layout = plain_layout(Layout(x.shape[1:], x.dtype).on(x._layout.device))
            leaves[place] = trace.parameter("x", layout, x.requires_grad)
        with trace.active():
            outputs, shape = flatten(fn(*unflatten(structure, leaves), **keywords))
            body = Body(mapping.__name__, trace, [as_tensor(x) for x in outputs], [], len(tensors))
        body.inputs = list(trace.inputs)
        if body.written():
            raise refusal("vmap: the function cannot write to its inputs or draw random numbers; draw them outside")
        stacked = _apply_batched(body, [*tensors, *body.closure], [True] * len(tensors), sizes.pop())
        places = _dims_of(out_dims, unflatten(shape, stacked))
        return unflatten(shape, [x.movedim(0, dim) if dim else x for x, dim in zip(stacked, places, strict=True)])

    compiled = Jitted(_named(traced, fn, "vmap"))

    def mapping(*arguments: Any, **keywords: Any) -> Any:
        return (traced if current_trace() else compiled)(*arguments, **keywords)

    return _named(mapping, fn, "vmap")
