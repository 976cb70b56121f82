"""What several of the tests compile."""

import wherry as wy
from wherry import nn


def flow(inputs=256, outputs=64):
    """softmax(relu(x @ W + b)), in nine ops."""
    W, b = wy.randn(inputs, outputs) / 16, wy.randn(outputs)

    def flow(x):
        h = wy.relu(x @ W + b)
        e = wy.exp(h - h.amax(-1, keepdim=True))
        return e * wy.reciprocal(e.sum(-1, keepdim=True))

    return flow


def mlp(*more):
    return nn.Sequential(nn.Linear(6, 16), *more, nn.Tanh(), nn.Linear(16, 3))


def counted(function):
    """Jitted, and a list that grows each time that it is traced."""
    traces = []

    def counting(*arguments, **keywords):
        traces.append(None)
        return function(*arguments, **keywords)

    return wy.jit(counting), traces


def callees(graph):
    return [node.name for node in graph.body if node.name != "item" and not node.is_view]
