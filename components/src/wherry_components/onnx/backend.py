"""The importer as an `onnx.backend` Backend. The module itself can be used as one too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.backend import base

import wherry as wy

from .importer import Imported


class Prepared(base.BackendRep):
    def __init__(self, module: Imported, device: str) -> None:
        self.module, self.device = module.to(device), device

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            inputs = dict(
                zip(self.module.input_names, inputs if isinstance(inputs, list | tuple) else [inputs], strict=True)
            )
        with wy.no_grad():
            outputs = self.module(**{name: wy.tensor(array, device=self.device) for name, array in inputs.items()})
        return tuple(x.numpy(force=True) for x in (outputs if isinstance(outputs, tuple) else [outputs]))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device.startswith("CUDA") and wy.cuda.is_available())

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
        return Prepared(Imported(model), device.lower())

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        def described(names: Any) -> list[onnx.ValueInfoProto]:  # the importer checks only that these are tensors
            return [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names if name]

        graph = onnx.helper.make_graph([node], "node", described(node.input), described(node.output))
        opsets = [onnx.helper.make_opsetid("", options["opset_version"])] if "opset_version" in options else []
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=opsets), device).run(inputs)


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
supports_device, is_compatible = Backend.supports_device, Backend.is_compatible
