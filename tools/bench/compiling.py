"""What `wy.jit` does for MiniLM's inference, beside ONNX Runtime, and how long it takes to compile."""

import argparse
import csv
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from .harness import TUNED_MALLOC, best_time, isolated, machine, print_table, require_agreement

MINILM, ONNX, BERT = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "Xenova/all-MiniLM-L6-v2",
    "google-bert/bert-base-uncased",
)
NODES = (1250, 2500, 5000, 10000, 20000)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("part", choices=["inference", "times"])
    parser.add_argument("--texts", required=True, help="Banking77's test.csv")
    parser.add_argument("--profile", action="store_true", help="print the steps of the cell for one row")


def batches(texts: str) -> dict[str, list[list[int]]]:
    from wherry_suites.zoo import Pretrained

    tokenizer = Pretrained(MINILM).tokenizer
    tokenizer.no_padding()
    with Path(texts).open(newline="", encoding="utf-8") as file:
        rows = [
            encoding.ids for encoding in tokenizer.encode_batch([row["text"] for row in csv.DictReader(file)][:512])
        ]
    return {"one row": [next(row for row in rows if len(row) == 16)], "64 rows": rows[:64]}


def peer(rows: list[list[int]]) -> dict[str, Any]:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    session = onnxruntime.InferenceSession(hf_hub_download(ONNX, "onnx/model.onnx"))
    ids = np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])
    feed = {"input_ids": ids, "attention_mask": (ids > 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}
    states = session.run(None, feed)[0][ids > 0]
    return {"result": states[::7, :8].tolist(), "seconds": best_time(lambda: session.run(None, feed), 2)}


def ours(rows: list[list[int]], form: str, precision: str, profile: bool = False) -> dict[str, Any]:
    import wherry as wy
    from wherry_suites.zoo import PackedTokens, backbone

    model, tokens = backbone(MINILM), PackedTokens.pack(rows)
    with wy.no_grad(), wy.autocast("cpu", enabled=precision == "bf16"):
        start = time.perf_counter()
        call = {"eager": lambda: model, "f(x)": lambda: wy.jit(model), "cell": lambda: wy.jit(model).compile(tokens)}[
            form
        ]()
        states = call(tokens).float()
        first = time.perf_counter() - start
        steps = str(call.profile(tokens)) if profile else ""
        return {
            "result": states[::7, :8].tolist(),
            "seconds": best_time(lambda: call(tokens), 2),
            "first": first,
            "steps": steps,
        }


def inference(options: argparse.Namespace) -> None:
    import wherry as wy

    table, precisions = [], ["bf16", "fp32"] if wy.cpu.is_bf16_supported() else ["fp32"]
    for name, rows in batches(options.texts).items():
        theirs = isolated(peer, TUNED_MALLOC, rows=rows)
        for precision in precisions:
            sides = [isolated(ours, rows=rows, form=form, precision=precision) for form in ("eager", "f(x)", "cell")]
            for side in sides:
                require_agreement(name, side["result"], theirs["result"], 1e-3 if precision == "fp32" else 5e-2)
            times = [f"{side['seconds'] * 1e3:.2f}" for side in (*sides, theirs)]
            case = f"{name}, {sum(map(len, rows))} tokens, {precision}"
            table.append([case, *times, f"{theirs['seconds'] / sides[-1]['seconds']:.2f}x"])
        if options.profile and len(rows) == 1:
            print(isolated(ours, rows=rows, form="cell", precision=precisions[0], profile=True)["steps"])
    print(f"milliseconds, {machine()}\n")
    print_table(["case", "eager", "f(x)", "cell", "ONNX Runtime fp32", "the cell is"], table)


def training(rows: list[list[int]]) -> float:
    """The time of the two calls that compile, less that of two that do not."""
    import wherry as wy
    from wherry_suites.zoo import PackedTokens, backbone

    model, head, tokens = backbone(BERT).train(), wy.nn.Linear(768, 77), PackedTokens.pack(rows)
    optimizer, labels = wy.optim.AdamW([*model.parameters(), *head.parameters()], 5e-5), wy.arange(len(rows))

    def step(tokens: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = wy.nn.functional.cross_entropy(head(model(tokens, first_only=True)), labels)
        loss.backward()
        wy.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    marks, compiled = [time.perf_counter()], wy.jit(step)
    for _ in range(4):
        compiled(tokens, labels)
        marks.append(time.perf_counter())
    return (marks[2] - marks[0]) - (marks[4] - marks[2])


def long_program(nodes: int) -> float:
    """Blocks of ten nodes: a product, a chain drawn from a few ops, and a reduction."""
    import wherry as wy

    weight, random = wy.randn(16, 16) / 4, np.random.default_rng(0)
    choices = random.choice([wy.tanh, wy.sigmoid, wy.abs, wy.square], (nodes // 10, 2))

    def program(x: Any) -> Any:
        for first, second in choices:
            y = second(first(x @ weight * 0.5 + x) - 1)
            x = y / (y.abs().sum(-1, True) + 1) if first is not wy.abs else (y - y.amax(-1, True)) * 0.1 + x
        return x

    compiled, start = wy.jit(program), time.perf_counter()
    compiled(wy.randn(4, 16))
    return time.perf_counter() - start


def times(options: argparse.Namespace) -> None:
    rows = batches(options.texts)

    def minilm(cache: dict[str, str], form: str) -> float:
        return isolated(ours, cache, rows=rows["one row"], form=form, precision="fp32")["first"]

    cases = {
        "MiniLM, the first `f(x)`": lambda cache: minilm(cache, "f(x)"),
        "MiniLM, a cell": lambda cache: minilm(cache, "cell"),
        "a training step of BERT-base": lambda cache: isolated(training, cache, rows=rows["64 rows"][:8]),
    }
    cases |= {
        f"{count:,} nodes": lambda cache, count=count: isolated(long_program, cache, nodes=count) for count in NODES
    }
    table = []
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            table.append([name, *(f"{case({'WHERRY_CACHE': folder}):.2f}" for _ in range(2))])
    print(f"seconds in a new process, {machine()}\n")
    print_table(["case", "empty cache", "warm cache"], table)


def run(options: argparse.Namespace) -> None:
    globals()[options.part](options)
