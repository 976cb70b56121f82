"""An ONNX graph as a module.

What follows from shapes and constants alone is kept as NumPy arrays. So sizes are known when the module is traced,
though no traced tensor has a value.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

import wherry as wy
from wherry import nn
from wherry.compiler import untraced
from wherry.errors import UserError

from . import arithmetic, layers, shapes  # noqa: F401  (importing them declares the operators)
from .registry import OPERATORS, Unsupported, dtype_of

OPSETS = range(7, 30)


def _array(tensor: onnx.TensorProto) -> np.ndarray[Any, Any]:
    dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):  # the library would look for it in the working folder
        raise Unsupported(f"the values of {tensor.name} are in another file; open the model with `load`, by its path")
    return onnx.numpy_helper.to_array(tensor)


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return (
        _array(value) if isinstance(value, onnx.TensorProto) else value.decode() if isinstance(value, bytes) else value
    )


class _Step:
    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        self.kind, self.name, self.inputs, self.outputs = node.op_type, node.name, list(node.input), list(node.output)
        if node.domain not in ("", "ai.onnx") or node.op_type not in OPERATORS:
            raise Unsupported(f"the operator {'.'.join(filter(None, (node.domain, node.op_type)))} is not supported")
        parameters = inspect.signature(OPERATORS[self.kind]).parameters
        taken = [name for name, own in parameters.items() if own.kind is own.POSITIONAL_OR_KEYWORD][: len(self.inputs)]
        with self.named():
            self.attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
            if unknown := self.attributes.keys() - (parameters.keys() - set(taken)):
                raise Unsupported(f"the attribute {min(unknown)} is not supported")
        extras = {"opset": opset, "outputs": len(self.outputs)}
        self.attributes |= {name: value for name, value in extras.items() if name in parameters}
        self.known = {place for place, own in enumerate(parameters.values()) if own.annotation == "Known"}

    @contextmanager
    def named(self) -> Iterator[None]:
        try:
            yield
        except Unsupported as error:
            raise Unsupported(f"{self.kind}: {error}") from None
        except Exception as error:
            error.add_note(f"in the ONNX node {self.name or self.outputs[0]!r}, a {self.kind}")
            raise

    def run(self, inputs: list[Any], device: wy.device | None) -> list[Any]:
        def argument(place: int, value: Any) -> Any:
            if value is not None and place in self.known:
                return value.tolist()
            return wy.tensor(value, device=device) if isinstance(value, np.ndarray) else value

        with self.named():
            results = OPERATORS[self.kind](*map(argument, range(len(inputs)), inputs), **self.attributes)
        return list(results) if isinstance(results, tuple) else [results]


class Imported(nn.Module):
    """It takes the graph's inputs in order or by name, and returns its output, or a tuple of several.

    Each floating initializer with a dimension is a parameter in `weights`, in the order of `weight_names`.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        graph = model.graph
        opset = max((own.version for own in model.opset_import if own.domain in ("", "ai.onnx")), default=OPSETS[-1])
        if opset not in OPSETS:
            raise Unsupported(f"the operator set {opset} is not supported; it must be from {OPSETS[0]} to {OPSETS[-1]}")
        if graph.sparse_initializer:
            raise Unsupported("sparse initializers are not supported")
        self._steps = [_Step(node, opset) for node in graph.node]
        for value in (*graph.input, *graph.output):
            if not value.type.HasField("tensor_type"):
                raise Unsupported(f"{value.name} is no tensor; sequences, maps and optional values are not supported")
            dtype_of(value.type.tensor_type.elem_type)

        self._constants = {tensor.name: _array(tensor) for tensor in graph.initializer}
        self.input_names = [value.name for value in graph.input if value.name not in self._constants]
        self.output_names = [value.name for value in graph.output]
        sizing = {step.inputs[place] for step in self._steps for place in step.known if place < len(step.inputs)}
        self.weight_names = [
            tensor.name
            for tensor in graph.initializer
            if tensor.dims and dtype_of(tensor.data_type).is_floating_point and tensor.name not in sizing
        ]
        self.weights = nn.ParameterList(
            nn.Parameter(wy.tensor(self._constants.pop(name))) for name in self.weight_names
        )
        last_uses = {name: number for number, step in enumerate(self._steps) for name in step.inputs}
        self._last_uses = last_uses | dict.fromkeys([*self.output_names, ""], len(self._steps))

    def forward(self, *inputs: wy.Tensor, **named: wy.Tensor) -> Any:
        given = dict(zip(self.input_names, inputs, strict=False)) | named
        if len(inputs) + len(named) != len(self.input_names) or given.keys() != set(self.input_names):
            raise TypeError(f"the model takes the inputs {', '.join(self.input_names)}")
        values = {"": None, **self._constants, **dict(zip(self.weight_names, self.weights, strict=True)), **given}
        device = next((x.device for x in (*given.values(), *self.weights)), None)
        for number, step in enumerate(self._steps):
            operands = [values[name] for name in step.inputs]
            if any(isinstance(operand, wy.Tensor) for operand in operands):
                results = step.run(operands, device)
            else:
                with untraced():
                    results = [x.numpy() if isinstance(x, wy.Tensor) else x for x in step.run(operands, None)]
            for name in step.inputs:
                if self._last_uses[name] == number:
                    values.pop(name, None)
            values |= {name: result for name, result in zip(step.outputs, results, strict=False) if name}
        outputs = [values[name] for name in self.output_names]
        outputs = [wy.tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def load(path: str | os.PathLike[str]) -> Imported:
    """An operator, attribute or element type that is not offered is refused by name."""
    try:
        onnx.checker.check_model(os.fspath(path))
        return Imported(onnx.load(os.fspath(path), "protobuf"))
    except UserError:
        raise
    except (onnx.checker.ValidationError, DecodeError, ValueError) as error:
        raise UserError(f"{path} is not a valid ONNX model: {error}") from None
