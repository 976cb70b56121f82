"""A model's forward pass in float32, on rows of equal length, so that no side has padding to lose by."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..harness import TUNED_MALLOC, isolated, require_agreement
from .cases import MODELS, Result, flops_of, measured, peak_flops, workshop

SHAPES = {  # rows, and their tokens or the side of an image
    "MiniLM": [(1, 8), (1, 128), (7, 77), (256, 8), (4, 512)],
    "DistilBERT": [(1, 8), (3, 45), (2, 512)],
    "BERT": [(1, 33), (4, 128)],
    "DistilGPT-2": [(1, 8), (1, 1024)],
    "SmolLM2": [(1, 8), (1, 2048)],
    "ResNet-18": [(1, 224), (16, 224)],
    "ResNet-50": [(1, 224), (5, 161), (16, 224)],
    "ViT": [(1, 224), (3, 224)],
}


def _wherry(model: str, onnx: str, threads: int) -> Any:
    import wherry as wy
    import wherry_suites
    from wherry_suites.data.packing import PackedTokens, owners, pack

    wy.set_grad_enabled(False)
    task = wherry_suites.load(model, precision="fp32", device="cpu").task

    def prepare(input: Any) -> Any:
        network = task.model
        if input.ndim == 4:
            network = wy.nn.Sequential(network.backbone, network.classifier)
            arguments: list[Any] = [wy.tensor(input).contiguous(memory_format=wy.channels_last)]
        else:
            batch = pack(input.ravel(), np.full(len(input), input.shape[1]), np.arange(len(input)), False)
            batch["owners"] = owners(batch["offsets"])
            arguments = [PackedTokens.of({name: wy.tensor(array) for name, array in batch.items()})]
            arguments += [wy.arange(input.size)] * (task.name == "token-classification")
            network = network.backbone if task.name == "embedding" else network
        compiled = wy.jit(network)  # as `predict` does once a shape repeats
        return lambda: compiled(*arguments).numpy(), flops_of(lambda: network(*arguments))

    return prepare


def _pytorch(model: str, onnx: str, threads: int) -> Any:
    import torch
    import transformers as tf

    torch.set_grad_enabled(False)
    tf.logging.disable_progress_bar()
    kind = getattr(tf, tf.AutoConfig.from_pretrained(model).architectures[0])
    network = kind.from_pretrained(model, dtype=torch.float32).eval().to(memory_format=torch.channels_last)

    def prepare(input: Any) -> Any:
        tensor = torch.from_numpy(input)
        tensor = tensor.contiguous(memory_format=torch.channels_last) if input.ndim == 4 else tensor
        return lambda: network(tensor)[0].numpy(), 0

    return prepare


def _feed(input: Any, names: list[str]) -> dict[str, Any]:
    usual = {"attention_mask": np.ones_like(input), "token_type_ids": np.zeros_like(input)}
    return {name: usual.get(name, input) for name in names}


def _onnx_runtime(model: str, onnx: str, threads: int) -> Any:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(onnx, settings)

    def prepare(input: Any) -> Any:
        feed = _feed(input, [each.name for each in session.get_inputs()])
        return lambda: session.run(None, feed)[0], 0

    return prepare


def _openvino(model: str, onnx: str, threads: int) -> Any:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    network = openvino.Core().compile_model(onnx, "CPU", settings)
    request = network.create_infer_request()

    def prepare(input: Any) -> Any:
        feed = _feed(input, [each.any_name for each in network.inputs])
        return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0], 0

    return prepare


SIDES = {"Wherry": _wherry, "PyTorch": _pytorch, "ONNX Runtime": _onnx_runtime, "OpenVINO": _openvino}


def side(name: str, model: str, onnx: str, threads: int, shapes: list[Any], images: bool) -> list[dict[str, Any]]:
    prepare, results = SIDES[name](model, onnx, threads), []
    for rows, size in shapes:
        random = np.random.default_rng([rows, size])
        input = random.random((rows, 3, size, size), np.float32) if images else random.integers(999, 9999, (rows, size))
        call, flops = prepare(input)
        results.append({"sample": call().ravel()[:20000:41].tolist(), "flops": flops} | measured(call))
    return results


def export(model: str, onnx: str) -> None:
    import wherry_components

    wherry_components.export(model, onnx=onnx)


def results(options: argparse.Namespace) -> Iterator[Result]:
    import wherry as wy

    with workshop(options) as folder:
        for model, shapes in SHAPES.items():
            cases = {name: x for x in shapes if options.only.search(name := f"{model}, {x[0]} x {x[1]}")}
            if not cases:
                continue
            given = {"model": MODELS[model], "onnx": str(folder / f"{model}.onnx")}
            if not Path(given["onnx"]).exists():
                isolated(export, **given)
            given |= {"shapes": list(cases.values()), "images": model.startswith(("ResNet", "ViT"))}
            names = [name for name in SIDES if name != "PyTorch" or not MODELS[model].startswith("timm/")]
            found = [isolated(side, TUNED_MALLOC, name=x, threads=wy.get_num_threads(), **given) for x in names]
            for case, (ours, *peers) in zip(cases, zip(*found, strict=True), strict=True):
                for name, peer in zip(names[1:], peers, strict=True):
                    require_agreement(f"{case}, {name}", ours["sample"], peer["sample"], 1e-3)
                yield Result(case, dict(zip(names, (ours, *peers), strict=True)), ours["flops"] / peak_flops())
