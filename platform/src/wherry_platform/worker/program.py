"""What each rank of a job runs, unless the job has a script of its own: one call of a lower layer."""

from __future__ import annotations

import pickle
import sys
from pathlib import Path
from typing import Any

import wherry_distributed as dist
import wherry_suites
from wherry.errors import UserError
from wherry.files import write_json

from .inputs import arguments
from .order import Order

ORDER, RESULT, OUTPUT = Path("order.pickle"), Path("result.json"), Path("output")  # in the working folder


def _perform(order: Order, paths: dict[str, Path]) -> dict[str, Any]:
    (inputs, options), kind = arguments(order, paths), order.request["kind"]
    version, data = inputs.get("version"), inputs.get("dataset")
    training: dict[str, Any] = options | {"train": data, "eval": inputs.get("eval_dataset"), "output": OUTPUT}
    if kind == "finetune":
        metrics = wherry_suites.finetune(order.task, model=order.base or version, **training)
        del metrics["train"]["losses"]
        return metrics
    if kind == "evaluate":
        return wherry_suites.load(inputs["version"], together=True).evaluate(inputs["dataset"], **options)

    import wherry_components

    def own(*names: str) -> dict[str, Any]:
        return {name: order.request[name] for name in names if name in order.request}

    version = inputs["version"]
    if kind == "prune":
        return wherry_components.prune(version, **own("layers", "heads", "channels"), **training)
    if kind == "distill":
        teaching = own("temperature", "teacher_share")
        return wherry_components.distill(version, student=str(order.base), **teaching, **training)
    if kind == "quantize":
        return wherry_components.quantize(
            version, output=OUTPUT, data=data, eval=training["eval"], **own("bits", "group_size"), **options
        )
    OUTPUT.mkdir(exist_ok=True)
    if kind == "export":
        return wherry_components.export(version, onnx=OUTPUT / "model.onnx")
    report = wherry_components.inspect(version, data=data, against=inputs.get("against"))
    for findings, field in zip(report.models, ("version", "against"), strict=False):
        findings.name = order.names[field]
    report.save(OUTPUT / "report.html")
    return report.summary()


if __name__ == "__main__":
    try:
        result = _perform(*pickle.loads(ORDER.read_bytes()))
    except (UserError, OSError, MemoryError) as error:
        sys.exit(str(error))
    if dist.rank() == 0:
        write_json(RESULT, result)
