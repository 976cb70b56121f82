"""The activations and elementwise losses behind `nn.functional`."""

import math
from typing import Any

from .catalogue import (
    ARITHMETIC,
    FLOATING,
    abs,
    clamp_between,
    erf,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    tanh,
    where,
)
from .language import Fused, Value, formula, select


@formula(FLOATING, input=Fused(lambda grad, out: grad * out * (1 - out)))
def sigmoid(input: Value) -> Any:
    return 1 / (1 + exp(-input))


@formula(ARITHMETIC, input=Fused(lambda grad, out: where(out <= 0, 0, grad)))
def relu(input: Value) -> Value:
    return select(input < 0, 0, input)


def _silu_slope(input: Any) -> Any:
    gate = sigmoid(input)
    return gate * (1 + input * (1 - gate))


@formula(FLOATING, public=False, input=Fused(lambda grad, input: grad * _silu_slope(input)))
def silu(input: Value) -> Any:
    return input / (1 + exp(-input))


@formula(
    FLOATING,
    public=False,
    gate=Fused(lambda grad, gate, up: grad * up * _silu_slope(gate)),
    up=Fused(lambda grad, gate: grad * silu(gate)),
)
def swiglu(gate: Value, up: Value) -> Any:
    return silu(gate) * up


def _normal_below(input: Any) -> Any:
    return 0.5 + 0.5 * erf(input * math.sqrt(0.5))


def _gelu_slope(input: Any) -> Any:
    return _normal_below(input) + input * exp(-0.5 * input * input) * (1 / math.sqrt(2 * math.pi))


@formula(FLOATING, public=False, input=Fused(lambda grad, input: grad * _gelu_slope(input)))
def gelu(input: Value) -> Any:
    return input * _normal_below(input)


_GELU_LINEAR, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)


def _gelu_tanh_gate(input: Any) -> Any:
    return 0.5 + 0.5 * tanh(input * (_GELU_LINEAR + _GELU_CUBIC * input * input))


def _gelu_tanh_slope(input: Any) -> Any:
    gate = _gelu_tanh_gate(input)
    return gate + 2 * input * gate * (1 - gate) * (_GELU_LINEAR + 3 * _GELU_CUBIC * input * input)


@formula(FLOATING, public=False, input=Fused(lambda grad, input: grad * _gelu_tanh_slope(input)))
def gelu_tanh(input: Value) -> Any:
    return input * _gelu_tanh_gate(input)


@formula(
    FLOATING,
    public=False,
    input=Fused(lambda grad, input, slope: where(input > 0, grad, grad * slope)),
    slope=Fused(lambda grad, input: where(input > 0, 0, grad * input)),
)
def leaky_relu(input: Value, slope: Value) -> Value:
    return select(input > 0, input, input * slope)


@formula(
    FLOATING,
    public=False,
    input=Fused(lambda grad, input, alpha: where(input > 0, grad, grad * alpha * exp(minimum(input, 0)))),
)
def elu(input: Value, alpha: Value) -> Value:
    return select(input > 0, input, alpha * expm1(input))


@formula(
    ARITHMETIC, public=False, input=Fused(lambda grad, out, low, high: where((out <= low) | (out >= high), 0, grad))
)
def hardtanh(input: Value, low: Value, high: Value) -> Any:
    return clamp_between(input, low, high)


def _hard_gate(input: Value) -> Value:
    return select(input <= -3, 0, select(input >= 3, 1, input / 6 + 0.5))


@formula(FLOATING, public=False, input=Fused(lambda grad, input: where((input > -3) & (input < 3), grad / 6, 0)))
def hardsigmoid(input: Value) -> Value:
    return _hard_gate(input)


@formula(
    FLOATING,
    public=False,
    input=Fused(lambda grad, input: where(input <= -3, 0, where(input < 3, grad * (input / 3 + 0.5), grad))),
)
def hardswish(input: Value) -> Value:
    return input * _hard_gate(input)


@formula(
    FLOATING,
    public=False,
    input=Fused(
        lambda grad, input, beta, threshold: where(input * beta > threshold, grad, grad * sigmoid(input * beta))
    ),
)
def softplus(input: Value, beta: Value, threshold: Value) -> Value:
    return select(input * beta > threshold, input, log1p(exp(input * beta)) / beta)


@formula(FLOATING, public=False, input=Fused(lambda grad, input: grad * sigmoid(-input)))
def logsigmoid(input: Value) -> Any:
    return minimum(input, 0) - log1p(exp(-abs(input)))


def _mish_slope(input: Any) -> Any:
    gate = tanh(input - logsigmoid(input))
    return gate + input * sigmoid(input) * (1 - gate * gate)


@formula(FLOATING, public=False, input=Fused(lambda grad, input: grad * _mish_slope(input)))
def mish(input: Value) -> Any:
    return input * tanh(log1p(exp(input)))


@formula(
    FLOATING,
    public=False,
    logit=Fused(lambda grad, logit, target: grad * (sigmoid(logit) - target)),
    target=lambda grad, logit: -grad * logit,
)
def logistic_loss(logit: Value, target: Value) -> Any:
    return (1 - target) * logit - logsigmoid(logit)


_LEAST_VARIANCE = 9.999999960041972e-13  # PyTorch's: 1e-12 in float32


@formula(
    FLOATING,
    public=False,
    chance=Fused(
        lambda grad, chance, target: grad * (chance - target) / maximum((1 - chance) * chance, _LEAST_VARIANCE)
    ),
    target=lambda grad, chance: grad * (log1p(-chance) - log(chance)),
)
def bernoulli_loss(chance: Value, target: Value) -> Any:
    return (target - 1) * maximum(log1p(-chance), -100) - target * maximum(log(chance), -100)


@formula(
    FLOATING,
    public=False,
    error=Fused(lambda grad, error, delta: grad * where(error < -delta, -delta, where(error > delta, delta, error))),
)
def huber(error: Value, delta: Value) -> Value:
    return select(abs(error) < delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))
