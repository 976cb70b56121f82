"""A cell as a safetensors file: its constants, and in the header its graph as JSON.

It holds names and numbers, and no code. Loading applies each op's rule again, and compiles for the machine at hand.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from .. import _native
from .._creation import from_numpy
from .._dtypes import dtype, dtype_named, uint8
from .._native import Layout
from .._op import OPS, Op
from .._ops.copies import convert, on_device
from .._tensor import Tensor
from ..errors import UserError
from ..files import write_safetensors
from .cell import Cell
from .cell_checks import check_application, check_arguments, check_ends, check_state, require
from .graph import PRIMITIVES, Apply, Constant, Graph, Location, Node, Parameter, cone
from .memory import bytes_of
from .verifier import verify

FORMAT, VERSION = "wherry-cell", 1
LONGEST_GRAPH = 32 << 20  # characters of JSON, which is about 200,000 ops


def _digest(description: str, arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(f"{name}:{len(arrays[name])}".encode())
        digest.update(arrays[name])
    return digest.hexdigest()


def _without_folders(location: Location | None) -> Location | None:
    """A cell file is passed on, and the folders may name its author."""
    return location and Location(Path(location.file).name, location.line)


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graphs = {member: number for number, member in enumerate(graph.family())}
        self.arrays: dict[str, Any] = {}
        self.nodes: dict[Node, int] = {}

    def tensor(self, tensor: Tensor) -> Any:
        """As the bytes that it spans, gaps as zeros."""
        layout, name = tensor._layout, str(len(self.arrays))
        self.arrays[name] = np.zeros(bytes_of(layout), np.uint8)
        strides = [stride * layout.dtype.itemsize for stride in layout.strides]
        np.ndarray(layout.shape, layout.dtype.numpy, self.arrays[name], 0, strides)[...] = tensor.cpu().numpy()
        return [name, self.value(layout)]

    def value(self, value: Any) -> Any:
        if isinstance(value, Node):
            return {"node": self.nodes[value]}
        if isinstance(value, Graph):
            return {"graph": self.graphs[value]}
        if isinstance(value, Layout):
            return {"layout": [list(value.shape), value.dtype.name, list(value.strides), value.device]}
        if isinstance(value, tuple):
            return [self.value(item) for item in value]
        if isinstance(value, slice):
            return {"slice": [value.start, value.stop, value.step]}
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, dtype):
            return {"dtype": value.name}
        if value is None or isinstance(value, int | float | str):
            return value
        if value is ...:
            return {"ellipsis": None}
        if isinstance(value, Op) and "." not in value.__name__:
            return {"op": value.__name__}
        if any(value is primitive for primitive in PRIMITIVES.values()):
            return {"primitive": value.__name__}
        raise TypeError(f"save: a cell file holds no code, and this cell needs that of {value!r}")

    def graph(self, graph: Graph) -> Any:
        nodes = [*graph.parameters, *cone(graph.results, graph.parameters)]
        self.nodes = {node: number for number, node in enumerate(nodes)}
        return {
            "name": graph.name,
            "recursive": graph.recursive,
            "parameters": [[x.name, self.value(x.type), x.free] for x in graph.parameters],
            "nodes": [
                {"apply": self.value(x.inputs), "type": self.value(x.type), "at": _without_folders(x.location)}
                if isinstance(x, Apply)
                else {"constant": self.tensor(x.value), "name": x.name}  # type: ignore[attr-defined]
                for x in nodes[len(graph.parameters) :]
            ],
            "results": self.value(tuple(graph.results)),
            "types": self.value(tuple(result.type for result in graph.results)),
        }


def save(path: str | os.PathLike[str], graph: Graph, state: Sequence[Tensor], written: Sequence[int]) -> None:
    writer = _Writer(graph)
    graphs = [writer.graph(member) for member in writer.graphs]
    description = json.dumps({"graphs": graphs, "state": list(map(writer.tensor, state)), "written": list(written)})
    require(len(description) <= LONGEST_GRAPH, f"save: a cell's graph may take {LONGEST_GRAPH >> 20} MiB at most")
    header = {"format": FORMAT, "version": str(VERSION), "cell": description}
    write_safetensors(path, writer.arrays, header | {"sha256": _digest(description, writer.arrays)})


class _Reader:
    def __init__(self, graphs: list[Any], arrays: dict[str, Any]) -> None:
        self.arrays = arrays
        self.nodes: list[Node] = []
        self.graphs = []
        for entry in graphs:
            parameters = [Parameter(str(name), self.value(type), free) for name, type, free in entry["parameters"]]
            name = re.sub(r"[^\w<>.-]", "_", entry["name"])  # WHERRY_JIT_DUMP makes a file's name of it
            self.graphs.append(Graph(name, parameters, list(map(Node, self.value(entry["types"])))))
            self.graphs[-1].recursive = bool(entry["recursive"])
        for graph, entry in zip(self.graphs, graphs, strict=True):
            self.nodes = list(graph.parameters)
            for node in entry["nodes"]:
                self.nodes.append(
                    self.application(node) if "apply" in node else Constant(self.tensor(node["constant"]), node["name"])
                )
            graph.define(graph.parameters, self.value(entry["results"]))
            check_ends(graph)

    def tensor(self, entry: Any) -> Tensor:
        layout = self.value(entry[1])
        tensor = _native.window(convert(from_numpy(self.arrays[entry[0]]), uint8), layout.on(0), 0)
        return convert(on_device(tensor, layout.device), None, layout.strides) if layout.device else tensor

    def application(self, entry: Any) -> Node:
        callee, *arguments = self.value(entry["apply"])
        check_arguments(callee, arguments)
        node = Apply(callee, tuple(arguments), type := self.value(entry["type"]))
        check_application(node, type)
        node.location = Location(str(entry["at"][0]), int(entry["at"][1])) if entry["at"] else None
        return node

    def value(self, entry: Any) -> Any:
        match entry:
            case list():
                return tuple(map(self.value, entry))
            case {"node": int(number)}:
                return self.nodes[number]
            case {"graph": int(number)}:
                return self.graphs[number]
            case {"layout": [shape, name, strides, device]}:
                return Layout(shape, dtype_named(name), strides).on(device)
            case {"slice": ends}:
                return slice(*self.value(ends))
            case {"complex": parts}:
                return complex(*parts)
            case {"dtype": name}:
                return dtype_named(name)
            case {"ellipsis": _}:
                return ...
            case {"op": name} if name in OPS:
                return OPS[name]
            case {"primitive": name} if name in PRIMITIVES:
                return PRIMITIVES[name]
            case dict():
                raise ValueError(f"this version of Wherry does not know {entry}")
            case int():
                require(-(2**63) <= entry < 2**63, "a number has more than 64 bits")
        return entry


def load_cell(path: str | os.PathLike[str]) -> Cell:
    """The cell that `cell.save(path)` wrote. It needs nothing of the model's source."""
    from .. import fft, linalg, nn  # noqa: F401  (they declare ops)

    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            names = file.keys() if header.get("format") == FORMAT else []
            forms = {(len(part.get_shape()), part.get_dtype()) for part in map(file.get_slice, names)}
            require(forms <= {(1, "U8")}, "its arrays are not plain bytes")
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, ValueError) as error:
        raise UserError(f"{path} is damaged or is no cell file: {error}") from None
    if header.get("format") != FORMAT:
        raise UserError(f"{path} is no cell file; cell.save(path) writes one")
    if header.get("version") != str(VERSION):
        raise UserError(
            f"{path} is a cell file of version {header.get('version')}, and this Wherry reads version {VERSION}"
        )
    if header.get("sha256") != _digest(header.get("cell", ""), arrays):
        raise UserError(f"{path} is damaged: its contents do not match their checksum")
    try:
        require(len(header["cell"]) <= LONGEST_GRAPH, f"its graph takes more than {LONGEST_GRAPH >> 20} MiB")
        description = json.loads(header["cell"])
        reader = _Reader(description["graphs"], arrays)
        verify(reader.graphs[0], "loading")
        state = list(map(reader.tensor, description["state"]))
        check_state(reader.graphs[0], state, description["written"])
        return Cell(reader.graphs[0], state, description["written"])
    except Exception as error:  # a rule that is given nonsense may raise anything
        raise UserError(f"{path} does not hold a valid cell: {error}") from error
