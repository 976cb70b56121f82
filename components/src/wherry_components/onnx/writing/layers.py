"""The ONNX forms of products, norms, attention, convolution, pooling and recurrence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import wherry as wy
from wherry._ops.pooling import resample as resampled

from ..registry import Unsupported, require
from .arithmetic import ELEMENTWISE
from .builder import Builder, Value
from .forms import FORMS, form
from .sizes import Varying

_HIDDEN = -1e30  # finite, so that a query that sees nothing gives no NaN


@form
def matmul(g: Builder, input: Value, other: Value, precision: Any, dtype: Any) -> Value:
    return g.MatMul(input.to(g.result.dtype), other.to(g.result.dtype))


@form
def add_product_(g: Builder, input: Value, other: Value, total: Value, precision: Any) -> Value:
    return total + matmul(g, input, other, precision, None)


@form
def linear(g: Builder, input: Value, weight: Value, bias: Value | None, precision: Any) -> Value:
    """The file holds the weight transposed, as quantisers expect, unless it is tied to a table that is there."""
    dtype = precision or input.dtype
    is_free = weight.known is not None and weight.name not in g.used
    right = g.derived(weight, wy.t) if is_free else weight.permute(1, 0)
    product = g.MatMul(input.to(dtype), right.to(dtype))
    return product if bias is None else product + bias.to(dtype)


@form
def linear_activation(
    g: Builder, input: Value, weight: Value, bias: Value | None, activation: str, precision: Any, keep: bool
) -> Any:
    require(activation=(activation, *ELEMENTWISE))
    hidden = linear(g, input, weight, bias, precision)
    out = ELEMENTWISE[activation](g, hidden)
    return (out, hidden) if keep else out


@form
def norm(
    g: Builder, input: Value, weight: Any, bias: Any, residual: Any, seed: Any, streams: Any, p: float, eps: float,
    centred: bool,
) -> Any:  # fmt: skip
    dtype = g.result[0].dtype
    total = input.to(dtype) if residual is None else input.to(dtype) + residual.to(dtype)
    weight = weight.to(dtype) if weight else g.Expand(g.value(1, dtype), input.shape[-1:])
    if centred:
        return g.LayerNormalization(total, weight, *[bias.to(dtype)] if bias else [], epsilon=eps), total, None
    out = total / g.Sqrt(g.ReduceMean(g.Pow(total, 2), [-1]) + eps) * weight
    return out + bias.to(dtype) if bias else out, total, None


@form
def batch_norm(
    g: Builder, input: Value, weight: Any, bias: Any, mean: Any, variance: Any, residual: Any, eps: float, relu: bool
) -> Any:
    if mean is None:
        dims = [0, *range(2, input.ndim)]
        centre = g.ReduceMean(input, dims)
        mean, variance = g.Squeeze(centre, dims), g.ReduceMean(g.Pow(input - centre, 2), dims, keepdims=0)
    weight, bias = (
        x or g.Expand(g.value(usual, input.dtype), input.shape[1:2]) for x, usual in [(weight, 1), (bias, 0)]
    )
    out = g.BatchNormalization(input, weight, bias, mean, variance, epsilon=eps)
    out = out if residual is None else out + residual
    return g.Relu(out) if relu else out, mean, variance


FORMS |= {"add_norm": norm, "batch_norm_relu": batch_norm}


@form
def rotary(g: Builder, input: Value, cos: Value, sin: Value, sign: int) -> Value:
    first, second = g.Split(input, axis=-1, num_outputs=2, outputs=2)
    cos, sin = (g.Unsqueeze(g.Concat(*halves, axis=-1), [1]) for halves in [(cos, cos), (sin * -sign, sin * sign)])
    return input * cos.to(input.dtype) + g.Concat(second, first, axis=-1) * sin.to(input.dtype)


@form
def attention(
    g: Builder, query: Value, key: Value, value: Value, offsets: Value, key_offsets: Value, seed: Any, streams: Any,
    scale: float, causal: bool, p: float,
) -> Any:  # fmt: skip
    """The rows must be of one length, which makes them a batch. `g.key_mask` may say which keys are padding."""
    for own, tokens in [(offsets, query), (key_offsets, key)] * (g.key_mask is None):
        versions = g.in_each_trace(own)
        counts = getattr(tokens.shape[0], "values", None) or [tokens.shape[0]] * len(versions)
        if not versions or any(
            (x * (len(x) - 1) != wy.arange(len(x)) * count).any() for x, count in zip(versions, counts, strict=True)
        ):
            raise Unsupported("packed rows of unequal lengths have no ONNX form; pad them, and give a mask")
    rows, (_, heads, size), key_heads = offsets.shape[0] - 1, query.shape, key.shape[1]
    queries, keys = query.shape[0] // rows, key.shape[0] // rows
    q = query.reshape(rows, queries, heads, size).permute(0, 2, 1, 3)
    k = key.reshape(rows, keys, key_heads, size).permute(0, 2, 3, 1)
    v = value.reshape(rows, keys, key_heads, size).permute(0, 2, 1, 3)
    if shares := heads != key_heads:
        q = q.reshape(rows, key_heads, heads // key_heads, queries, size)
        k = g.Unsqueeze(k, [2])
        v = g.Unsqueeze(v, [2])
    scores, seen = g.MatMul(q, k) * scale, []
    if g.key_mask:
        seen.append(g.Unsqueeze(g.key_mask.to(wy.bool), list(range(1, 3 + shares))))
    if causal:
        seen.append(g.LessOrEqual(g.counting(keys), g.Unsqueeze(g.counting(queries), [1]) + (keys - queries)))
    if seen:
        scores += g.Where(g.And(*seen) if len(seen) > 1 else seen[0], g.value(0, query.dtype), _HIDDEN)
    mixed = g.MatMul(g.Softmax(scores), v)
    mixed = mixed.reshape(rows, heads, queries, size) if shares else mixed
    return mixed.permute(0, 2, 1, 3).reshape(*query.shape), None


def _window(sliding: Any) -> dict[str, Any]:
    stride, padding, dilation = sliding
    return {"strides": stride, "pads": padding * 2, "dilations": dilation}


@form
def convolve(
    g: Builder, image: Value, weight: Value, bias: Value | None, sliding: Any, groups: int, precision: Any
) -> Value:
    operands = (x.to(g.result.dtype) for x in (image, weight, bias) if x)
    return g.Conv(*operands, kernel_shape=weight.shape[2:], group=groups, **_window(sliding))


@form
def convolve_back(
    g: Builder, grad: Value, weight: Value, shape: Sequence[Any], sliding: Any, groups: int, precision: Any
) -> Value:
    sizes = zip(shape[2:], grad.shape[2:], weight.shape[2:], *sliding, strict=True)
    extra = [new - (old - 1) * step + 2 * pad - gap * (taps - 1) - 1 for new, old, taps, step, pad, gap in sizes]
    return g.ConvTranspose(grad, weight, group=groups, output_padding=extra, **_window(sliding))


@form
def max_pool(g: Builder, image: Value, taps: Sequence[int], sliding: Any, ceil: bool) -> Any:
    return g.MaxPool(image, kernel_shape=taps, ceil_mode=int(ceil), **_window(sliding)), None


@form
def resample(g: Builder, image: Value, down: Any, across: Any, backward: bool) -> Value:
    require(backward=(backward, False))
    (name, *_), sizes, outputs, *options = zip(down, across, strict=True)
    if name == "adaptive" and outputs == (1, 1):
        return g.GlobalAveragePool(image)
    if name == "average":
        taps, strides, padding, (counts_padding, _) = options
        floors = tuple((x + 2 * pad - n) // step + 1 for x, n, step, pad in zip(sizes, *options[:3], strict=True))
        window = {"kernel_shape": taps, "strides": strides, "pads": padding * 2}
        return g.AveragePool(image, ceil_mode=int(floors != outputs), count_include_pad=int(counts_padding), **window)
    if not any(isinstance(number, Varying) for number in (*down, *across)):  # each axis is then a fixed matrix
        left, right = (
            resampled(wy.eye(size, dtype=image.dtype)[None, None], axis, ("adaptive", size, size))[0, 0]
            for axis, size in zip((down, across), sizes, strict=True)
        )
        return g.MatMul(g.MatMul(g.constant(left), image), g.constant(right.t()))
    if name == "adaptive":
        raise Unsupported("adaptive pooling to more than one element has an ONNX form only for images of a fixed size")
    steps, (flag, _) = options
    is_scaled = not any(isinstance(step, Varying) for step in steps)
    target = [g.constant(wy.tensor([1, 1, *(1 / step for step in steps)]))] if is_scaled else [None, g.result.shape]
    if name == "nearest":
        how = {"coordinate_transformation_mode": "half_pixel" if flag else "asymmetric"}
        return g.Resize(image, None, *target, nearest_mode="round_prefer_ceil" if flag else "floor", **how)
    mapping = "align_corners" if flag else "half_pixel"
    return g.Resize(image, None, *target, mode=name, coordinate_transformation_mode=mapping)


_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


@form
def recur(g: Builder, shares: Value, weight: Value, bias: Any, hidden: Value, cell: Any, mode: str) -> Any:
    """`shares` has been through the input's weights already, so an identity stands in their place.

    ONNX gives only the last cell state, which is all that a layer reads. It is spread over the steps.
    """
    width, size = weight.shape
    order = wy.arange(width).view(-1, size)[list(_GATE_ORDERS[mode])].view(-1)
    identity, places = g.constant(wy.eye(width, dtype=weight.dtype)[order][None]), g.constant(order[None])
    biases = bias and g.Pad(g.Gather(bias, places), [0, width, 0, 0])
    states = [g.Unsqueeze(state, [0]) for state in (hidden, cell) if state]
    options = {"hidden_size": size, "outputs": 1 + len(states)} | ({"linear_before_reset": 1} if mode == "GRU" else {})
    hiddens, *_, last = g.apply(mode, shares, identity, g.Gather(weight, places), biases, None, *states, **options)
    return g.Squeeze(hiddens, [1]), cell and g.Expand(last, g.result[0].shape), None
