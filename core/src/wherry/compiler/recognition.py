"""Finds the fused ops in code that spells them out."""

from __future__ import annotations

from typing import Any

from .._creation import zeros_like
from .._dtypes import float32, float64
from .._formulas.language import FORMULAS
from .._ops.norms import add_norm, norm
from .._ops.products import linear, linear_activation
from .._ops.reductions import reduced_dims
from .._plans import Kernel
from .._tensor import Tensor
from .algebra import number_in
from .graph import Apply, Constant, Node
from .rewriting import Rewriter, Rules

rule = RULES = Rules()
AFTERWARDS = Rules()  # for the next pass, which no longer counts the uses inside what this one has replaced


def _both_orders(node: Apply) -> list[tuple[Any, ...]]:
    return [node.arguments, node.arguments[::-1]]


def _per_column(operand: Any, node: Apply) -> bool:
    if not isinstance(operand, Node) or not node.type.ndim or operand.type.dtype is not node.type.dtype:
        return False
    return bool(operand.type.ndim and operand.type.numel == operand.type.shape[-1] == node.type.shape[-1])


# Linear layers


def _as_linear(rewriter: Rewriter, node: Any, bias: Node | None) -> Any:
    match node:
        case Apply("matmul", [x, weight, precision, None]) if weight.type.ndim == 2 and isinstance(node.plan, Kernel):
            weight = rewriter.traced(Tensor.t, weight)
        case Apply("linear", [x, weight, None, precision]):
            pass
        case _:
            return None
    return rewriter.apply(linear, x, weight, bias and rewriter.traced(lambda x: x.reshape(-1), bias), precision)


@rule("matmul")
def constant_weight(rewriter: Rewriter, node: Apply) -> Any:
    """A linear layer's weight can be packed beforehand."""
    return _as_linear(rewriter, node, None) if isinstance(node.arguments[1], Constant) else None


@rule("add")
def bias(rewriter: Rewriter, node: Apply) -> Any:
    for product, addend in _both_orders(node):
        if _per_column(addend, node) and getattr(product, "type", None) is node.type and rewriter.used_once(product):
            return _as_linear(rewriter, product, addend)
    return None


@rule("relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid")
def activation(rewriter: Rewriter, node: Apply) -> Any:
    [product] = node.arguments
    match rewriter.used_once(product) and (_as_linear(rewriter, product, None) or product):
        case Apply("linear", [x, weight, bias, precision]):
            return rewriter.apply(linear_activation, x, weight, bias, node.name, precision, False)
    return None


# Norms


def _averaged(node: Any) -> Node | None:
    """What a node is the mean of, over the last dimension."""
    match node:
        case Apply("true_divide", [Apply("sum", [x, dim, True, _]), count]) if x.type.ndim:
            if reduced_dims("sum", dim, x.type.ndim) == (x.type.ndim - 1,) and number_in(count) == x.type.shape[-1]:
                return x
    return None


def _before_centring(node: Any) -> Node | None:
    match node:
        case Apply("sub", [x, mean]) if _averaged(mean) is x:
            return x
        case Apply("multiply_add", [x, Apply("sum", [same, dim, True, _]), factor]) if same is x and x.type.ndim:
            if reduced_dims("sum", dim, x.type.ndim) == (x.type.ndim - 1,) and factor == -1 / (x.type.shape[-1] or 1):
                return x
    return None


def _squared(node: Any) -> Node | None:
    match node:
        case Apply("square", [x]):
            return x
        case Apply("mul", [x, same]) if same is x:
            return x
    return None


@rule("mul", "true_divide")
def normalisation(rewriter: Rewriter, node: Apply) -> Any:
    root, orders = ("rsqrt", _both_orders(node)) if node.name == "mul" else ("sqrt", [node.arguments])
    for values, scale in orders:
        match scale:
            case Apply(name, [Apply("add", [variance, float(eps)])]) if name == root and node.type.dtype is float32:
                deviations, x = _squared(_averaged(variance)), _before_centring(values)
                centred = x is not None and x is _before_centring(deviations)
                if (centred or deviations is values) and rewriter.used_once(scale) and values.type.dtype is float32:
                    arguments = x if centred else values, None, None, None, None, None, 0.0, eps, centred
                    return rewriter.items(rewriter.apply(norm, *arguments))[0]
    return None


@rule("mul", "add")
def affine_norm(rewriter: Rewriter, node: Apply) -> Any:
    for normalised, vector in _both_orders(node):
        match normalised:
            case Apply("item", [Apply("norm" | "add_norm", [x, weight, None, *rest]) as fused, 0]):
                fits = _per_column(vector, node) and normalised.type is node.type
                if fits and rewriter.used_once(normalised, fused) and (node.name == "add" or weight is None):
                    vector = rewriter.traced(lambda x: x.reshape(-1), vector)
                    affine = (weight, vector) if node.name == "add" else (vector, None)
                    return rewriter.items(rewriter.apply(fused.callee, x, *affine, *rest))[0]
    return None


@AFTERWARDS("norm")
def residual(rewriter: Rewriter, node: Apply) -> Any:
    match node.arguments:
        case [Apply("add", [Node() as a, Node() as b]) as total, weight, bias, None, *rest] if a.type is b.type:
            # A sum of other elementwise results is better made in their loop.
            whole = not any(isinstance(x, Apply) and x.name in FORMULAS for x in (a, b))
            if whole and rewriter.used_once(total) and total.type.dtype is float32:
                out, _, statistics = rewriter.items(rewriter.apply(add_norm, a, weight, bias, b, *rest))
                return out, None, statistics
    return None


# Attention


def _unscaled(rewriter: Rewriter, node: Any) -> tuple[Any, float]:
    match node:
        case Apply("mul", [x, int() | float() as factor] | [int() | float() as factor, x]) if rewriter.used_once(x):
            return x, factor
        case Apply("true_divide", [x, int() | float() as divisor]) if divisor and rewriter.used_once(x):
            return x, 1 / divisor
    return node, 1.0


@rule("matmul")
def attention(rewriter: Rewriter, node: Apply) -> Any:
    from ..nn.functional import scaled_dot_product_attention

    match node.arguments:
        case [Apply("softmax_rows", [scores, False]) as weights, value, None, None] if rewriter.used_once(
            weights, scores
        ):
            product, scale = _unscaled(rewriter, scores)
        case _:
            return None
    match product:
        case Apply("matmul", [query, keys, None, None]) if scale > 0 and query.type.dtype is not float64:
            *batch, size, length = keys.type.shape if keys.type.ndim > 2 else (0, 0)
            if batch and query.type.shape[:-2] == tuple(batch) and value.type.shape == (*batch, length, size):
                return rewriter.traced(
                    lambda q, k, v: scaled_dot_product_attention(q, k.mT, v, scale=scale), query, keys, value
                )
    return None


# Convolutions


@rule("batch_norm", "batch_norm_relu")
def into_convolution(rewriter: Rewriter, node: Apply) -> Any:
    image, *statistics, residual, eps, relu = node.arguments
    match image:
        case Apply("convolve", [x, Constant() as weight, Constant() | None as bias, *rest]):
            known = statistics[2] and all(part is None or isinstance(part, Constant) for part in statistics)
            if not (known and rewriter.used_once(image) and rewriter.wanted == {0}):
                return None
        case _:
            return None

    def folded(weight: Tensor, bias: Any, gain: Any, offset: Any, mean: Tensor, variance: Tensor) -> Any:
        scale = (variance.float() + eps).rsqrt() * (1 if gain is None else gain)
        shifted = ((zeros_like(mean) if bias is None else bias) - mean) * scale + (0 if offset is None else offset)
        return (weight * scale[:, None, None, None]).to(weight.dtype), shifted.to(weight.dtype)

    result = rewriter.apply(image.callee, x, *rewriter.traced(folded, weight, bias, *statistics), *rest)
    result = rewriter.traced(Tensor.add, result, residual) if residual else result
    return rewriter.traced(Tensor.relu, result) if relu else result, None, None
