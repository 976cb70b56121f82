"""A model as a file that other runtimes open."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wherry_suites
from wherry import nn
from wherry.errors import UserError


def export(
    model: str | os.PathLike[str] | nn.Module,
    inputs: Any = None,
    *,
    onnx: str | os.PathLike[str],
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
    output_names: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Writes a folder, a model on the hub or a module as an ONNX file, if ONNX Runtime then agrees with it.

    A module needs example `inputs`: a tensor, a tuple of them, or a dict of keyword arguments. `dynamic_axes`, such as
    `{"x": {0: "batch"}}`, are by default the first axis, and the second of inputs that are matrices of integers.
    """
    from .onnx import exporter, folders  # ONNX takes a while to import

    path = Path(onnx).expanduser()
    if path.is_dir():
        raise UserError(f"{path} is a folder; name the file to write, such as {path / 'model.onnx'}")
    if path.exists() and not (path.is_file() and path.suffix == ".onnx"):
        raise UserError(f"{path} exists and is no .onnx file, so it is not overwritten; name another")
    if isinstance(model, nn.Module):
        if inputs is None:
            raise UserError("a module is exported with example inputs: export(module, inputs, onnx=...)")
        return exporter.write_module(model, inputs, path, dynamic_axes, output_names)
    if any(option is not None for option in (inputs, dynamic_axes, output_names)):
        raise UserError("inputs, dynamic_axes and output_names are for a module; a folder's follow from its task")
    task = wherry_suites.load(model, precision="fp32", device="cpu", floats=True).task
    return {"task": task.name} | folders.write_task(task, path)
