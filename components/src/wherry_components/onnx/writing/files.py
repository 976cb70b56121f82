"""Writing a model, and letting it take its place only once ONNX Runtime agrees with it."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime  # type: ignore[import-untyped]

import wherry as wy
from wherry.errors import UserError
from wherry.files import replacing

from ..registry import code_of

OPSET = 18
TOLERANCE = 1e-4  # of an output's largest magnitude, or of 1 if that is smaller
LARGEST_FILE = 2**31 - 2**25  # bytes of weights; Protocol Buffers end at 2 GiB, and the graph needs some room

_PAGE = 1 << 16  # a runtime can map a weight that starts at a multiple of it
_INLINE = 1 << 12  # bytes, up to which a constant stays in the graph, where shape inference can read it


class Case(NamedTuple):
    """Inputs, and what the outputs must be."""

    inputs: Mapping[str, wy.Tensor]
    outputs: Sequence[wy.Tensor]
    mask: wy.Tensor | None = None  # [rows, length]: of an output for each token, only these count, row after row


def _store(graph: onnx.GraphProto, constants: Mapping[str, wy.Tensor], path: Path) -> list[Path]:
    """Returns the files, the model last. Large weights are written one at a time, so they are never held twice."""
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=opsets, producer_name="wherry", producer_version=wy.__version__
    )
    data, is_large = path.with_name(f"{path.name}.data"), sum(x.nbytes for x in constants.values()) > LARGEST_FILE
    with ExitStack() as stack:
        file = stack.enter_context(data.open("wb")) if is_large else None
        for name, tensor in constants.items():
            stored = model.graph.initializer.add(name=name, data_type=code_of(tensor.dtype), dims=tensor.shape)
            content = tensor.contiguous().numpy(force=True).reshape(-1).view(np.uint8)
            if file is None or tensor.nbytes <= _INLINE:
                stored.raw_data = content.tobytes()
                continue
            start, stored.data_location = file.seek(-file.tell() % _PAGE, os.SEEK_CUR), onnx.TensorProto.EXTERNAL
            for key, value in {"location": data.name, "offset": start, "length": file.write(content.data)}.items():
                stored.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return [data, path] if is_large else [path]


def _difference(found: Any, expected: Any) -> float:
    if found.shape != expected.shape:
        return np.inf
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    differs = ~((found == expected) | (np.isnan(found) & np.isnan(expected)))
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return float(np.nan_to_num(np.abs(found[differs] - expected[differs]), nan=np.inf).max(initial=0) / scale)


def _check(path: Path, cases: Iterable[Case]) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = wy.get_num_threads(), 4
    worst, session = 0.0, None
    for case in cases:
        shapes = ", ".join(f"{name} of {tuple(x.shape)}" for name, x in case.inputs.items())
        try:
            session = session or onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            results = session.run(None, {name: x.numpy(force=True) for name, x in case.inputs.items()})
        except Exception as error:  # the library's errors share no narrower class
            raise UserError(f"ONNX Runtime cannot run the model with {shapes}, so it is not written: {error}") from None
        for output, found, expected in zip(session.get_outputs(), results, case.outputs, strict=True):
            found = found[case.mask.bool().numpy()] if case.mask is not None and found.ndim == 3 else found
            worst = max(worst, _difference(found, expected.numpy(force=True)))
            if worst > TOLERANCE:
                raise UserError(
                    f"with {shapes}, ONNX Runtime's {output.name} differs from the model's by {worst:.2g}, "
                    f"more than {TOLERANCE:g}, so the model is not written"
                )
    return worst


def write(graph: onnx.GraphProto, constants: Mapping[str, wy.Tensor], path: Path, cases: Iterable[Case]) -> Any:
    """Returns what the command prints."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
        staged = _store(graph, constants, Path(folder, path.name))
        difference, size = _check(staged[-1], cases), sum(file.stat().st_size for file in staged)
        for file in staged:
            with replacing(path.with_name(file.name)) as temporary:
                shutil.move(file, temporary)

    def shapes(values: Iterable[onnx.ValueInfoProto]) -> dict[str, list[Any]]:
        return {
            x.name: [dim.dim_param or dim.dim_value or None for dim in x.type.tensor_type.shape.dim] for x in values
        }

    return {
        "files": [str(path.with_name(file.name)) for file in staged[::-1]],
        "megabytes": round(size / 1e6, 1),
        "opset": OPSET,
        "inputs": shapes(graph.input),
        "outputs": shapes(graph.output),
        "difference": float(f"{difference:.2g}"),
    }
