"""Small flows, chains of elementwise ops and a training step under `wy.jit`, beside the peers' compilers."""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .harness import TUNED_MALLOC, best_time, isolated, machine, print_table, require_agreement

FLOWS = [(1, 256, 64), (1, 64, 32), (1, 128, 10), (1, 512, 128), (8, 64, 64)]  # rows, inputs, outputs
SIZES = [(10, 100), (256, 256), (1024, 1024), (16384, 1024)]
WIDTHS, BATCH = (64, 128, 128, 10), 32

# Each is given the library's array functions, which take NumPy's spellings, and two arrays.
CHAINS = {
    "x * y + 2x - y": lambda m, x, y: x * y + 2 * x - y,
    "GELU, spelled out": lambda m, x, y: 0.5 * x * (1 + m.tanh(0.7978846 * (x + 0.044715 * x * x * x))) * y,
    "sum((x - y)²)": lambda m, x, y: m.sum((x - y) * (x - y)),
    "sum(exp(x) * y) by row": lambda m, x, y: m.sum(m.exp(x) * y, axis=-1),
    "sum(x * y) by column": lambda m, x, y: m.sum(x * y, axis=0),
    "softmax(x + y), spelled out": lambda m, x, y: softmax(m, x + y),
    "layer norm of x * y, spelled out": lambda m, x, y: normalise(m, x * y),
}


def softmax(m: Any, x: Any) -> Any:
    powers = m.exp(x - m.amax(x, axis=-1, keepdims=True))
    return powers * m.reciprocal(m.sum(powers, axis=-1, keepdims=True))


def normalise(m: Any, x: Any) -> Any:
    x = x - m.mean(x, axis=-1, keepdims=True)
    return x / m.sqrt(m.mean(x * x, axis=-1, keepdims=True) + 1e-5)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", choices=["flows", "chains", "step"])
    parser.add_argument("--alone", action="store_true", help="run only Wherry")


def normal(*shapes: Any) -> list[Any]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def timed(call: Callable[[], Any], result: Any = None) -> dict[str, Any]:
    values = np.asarray(call() if result is None else result).ravel()
    return {"result": values[:: 1 + len(values) // 50].tolist(), "seconds": best_time(call)}


def onnx_flow(weight: Any, bias: Any, x: Any) -> Callable[[], Any]:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    steps = [("MatMul", "xW", "p"), ("Add", "pb", "s"), ("Relu", "s", "h"), ("Softmax", "h", "y")]
    graph = helper.make_graph(
        [helper.make_node(op, list(inputs), [output]) for op, inputs, output in steps],
        "flow",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight, "W"), numpy_helper.from_array(bias, "b")],
    )
    with tempfile.TemporaryDirectory() as folder:
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        (path := Path(folder) / "flow.onnx").write_bytes(model.SerializeToString())
        session, feed = onnxruntime.InferenceSession(path), {"x": x}
    return lambda: session.run(None, feed)


def flows(side: str) -> dict[str, Any]:
    def measure(rows: int, inputs: int, outputs: int) -> dict[str, Any]:
        x, weight, bias = normal((rows, inputs), (inputs, outputs), outputs)
        if side == "ONNX Runtime":
            return timed(onnx_flow(weight / 16, bias, x))
        m = __import__("torch" if side == "PyTorch" else "wherry")
        x, weight, bias = map(m.tensor, (x, weight / 16, bias))
        if side == "PyTorch":
            with m.inference_mode():
                return timed(lambda: m.addmm(bias, x, weight).relu_().softmax(-1))
        f = m.jit(lambda x: softmax(m, m.relu(x @ weight + bias)))
        if side == "f(x)":
            return timed(lambda: f(x))
        run = f.compile(x).instance()
        run["x"] = x
        run.compute()
        return timed(run.compute, run.outputs[0])

    return {"{0}x{1} by {1}x{2}".format(*shape): measure(*shape) for shape in FLOWS}


def chains(side: str) -> dict[str, Any]:
    def measure(chain: Any, shape: tuple[int, int]) -> dict[str, Any]:
        if side == "jax.jit":
            import jax

            f, (x, y) = jax.jit(lambda x, y: chain(jax.numpy, x, y)), map(jax.numpy.array, normal(shape, shape))
            return timed(lambda: f(x, y).block_until_ready())
        m = __import__("torch" if side == "torch.compile" else "wherry")
        if side == "torch.compile":
            m.compiler.reset()
        plain, (x, y) = lambda x, y: chain(m, x, y), map(m.tensor, normal(shape, shape))
        f = m.compile(plain, dynamic=False) if side == "torch.compile" else m.jit(plain)
        return timed(lambda: f(x, y))

    return {f"{name}, {np.prod(shape):,}": measure(chain, shape) for name, chain in CHAINS.items() for shape in SIZES}


def jax_step(weights: list[Any], x: Any, y: Any) -> Callable[[], Any]:
    import jax
    import jax.numpy as jnp

    def loss_of(weights: list[Any], x: Any, y: Any) -> Any:
        for index in range(0, len(weights), 2):
            x = (jax.nn.relu(x) if index else x) @ weights[index].T + weights[index + 1]
        return -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean()

    def step(state: Any, x: Any, y: Any) -> Any:
        weights, means, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(weights, x, y)
        means = [0.9 * mean + 0.1 * grad for mean, grad in zip(means, grads, strict=True)]
        squares = [0.999 * square + 0.001 * grad * grad for square, grad in zip(squares, grads, strict=True)]
        weights = [
            weight - 1e-3 / (1 - 0.9**count) * mean / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
            for weight, mean, square in zip(weights, means, squares, strict=True)
        ]
        return (weights, means, squares, count + 1), loss

    compiled, x, y = jax.jit(step, donate_argnums=0), jnp.array(x), jnp.array(y)
    state = list(map(jnp.array, weights)), *(list(map(jnp.zeros_like, weights)) for _ in range(2)), jnp.float32(1)

    def call() -> Any:
        nonlocal state
        state, loss = compiled(state, x, y)
        return loss.block_until_ready()

    return call


def step(side: str) -> dict[str, Any]:
    shapes = [shape for narrow, wide in itertools.pairwise(WIDTHS) for shape in ((wide, narrow), wide)]
    x, *weights = normal((BATCH, WIDTHS[0]), *shapes)
    # Each row comes with two labels, so the loss cannot go to 0, and the gradients stay ordinary numbers.
    x[BATCH // 2 :], y, weights = x[: BATCH // 2], np.arange(BATCH) % WIDTHS[-1], [w / 10 for w in weights]
    if side == "jax.jit":
        call = jax_step(weights, x, y)
    else:
        m = __import__("wherry" if side.startswith(("wy", "Wherry")) else "torch")
        layers = [layer for sizes in itertools.pairwise(WIDTHS) for layer in (m.nn.Linear(*sizes), m.nn.ReLU())]
        model, x, y = m.nn.Sequential(*layers[:-1]), m.tensor(x), m.tensor(y)
        model.load_state_dict(dict(zip(model.state_dict(), map(m.tensor, weights), strict=True)))
        optimizer = m.optim.Adam(model.parameters(), fused=True)

        def loss_of(x: Any, y: Any) -> Any:
            return m.nn.functional.cross_entropy(model(x), y)

        def train(x: Any, y: Any) -> Any:
            optimizer.zero_grad()
            (loss := forward(x, y)).backward()
            optimizer.step()
            return loss.detach()

        forward = m.compile(loss_of) if side == "torch.compile" else loss_of
        whole = m.jit(train) if side == "wy.jit" else train

        def call() -> Any:
            return whole(x, y)

    return {"an Adam step": timed(call, [float(call()) for _ in range(5)])}


SIDES = {
    flows: (["compute()", "f(x)"], ["PyTorch", "ONNX Runtime"]),
    chains: (["wy.jit"], ["torch.compile", "jax.jit"]),
    step: (["wy.jit", "Wherry eager"], ["PyTorch eager", "torch.compile", "jax.jit"]),
}


def run(options: argparse.Namespace) -> None:
    measure = globals()[options.part]
    ours, peers = SIDES[measure][0], [] if options.alone else SIDES[measure][1]
    sides = {side: isolated(measure, TUNED_MALLOC if side in peers else None, side=side) for side in ours + peers}
    rows = []
    for case, first in sides[ours[0]].items():
        for results in sides.values():
            require_agreement(case, first["result"], results[case]["result"], 1e-3)
        times = {side: results[case]["seconds"] * 1e6 for side, results in sides.items()}
        ratios = [f"{min(times[peer] for peer in peers) / times[side]:.2f}x" for side in ours if peers]
        rows.append([case, *(f"{time:,.{2 if time < 100 else 0}f}" for time in times.values()), *ratios])
    print(f"microseconds, {machine()}\n")
    print_table(["case", *sides, *(f"{side} against the best peer" for side in ours if peers)], rows)
