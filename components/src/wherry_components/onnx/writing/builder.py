"""An ONNX graph under construction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import onnx

import wherry as wy

from ..registry import Unsupported, code_of
from .sizes import Varying, explain
from .traces import FIX_THE_AXIS

_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}


def _operator(kind: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return (lambda a, b: a.graph.apply(kind, a, b)), (lambda a, b: a.graph.apply(kind, b, a))


@dataclass(frozen=True, eq=False)
class Value:
    graph: Builder
    name: str
    dtype: wy.dtype
    shape: Any = None  # known, with the strides, for the result of a traced op
    strides: Any = None
    known: Any = None  # the tensor, if it is a constant
    unshaped: Value | None = None  # what it is a reshaping of

    __add__, __radd__ = _operator("Add")
    __sub__, __rsub__ = _operator("Sub")
    __mul__, __rmul__ = _operator("Mul")
    __truediv__, __rtruediv__ = _operator("Div")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def to(self, dtype: wy.dtype) -> Value:
        if dtype is self.dtype:
            return self
        if self.known is not None and self.known.numel() == 1:
            return self.graph.constant(self.known.to(dtype))
        return replace(self.graph.Cast(self, to=code_of(dtype)), dtype=dtype, shape=self.shape)

    def reshape(self, *shape: Any) -> Value:
        """One size is left to ONNX: the only one that varies, or else one that cannot be explained."""
        free = [dim for dim, size in enumerate(shape) if isinstance(size, Varying)]
        free = free if len(free) == 1 else [dim for dim in free if not self.graph.can_compute(shape[dim])]
        source, sizes = self.unshaped or self, [-1 if dim in free[:1] else size for dim, size in enumerate(shape)]
        if source.shape == shape:
            return source
        result = self.graph.Reshape(source, sizes, **{"allowzero": 1} if 0 in shape else {})
        return replace(result, shape=shape, unshaped=source)

    def permute(self, *dims: int) -> Value:
        return self if list(dims) == sorted(dims) else self.graph.Transpose(self, perm=dims)


class Builder:
    """`graph.Add(a, b)` adds a node, unless an equal one is there.

    Among its inputs a list is a vector of int64, and a number takes the dtype of the node's first tensor.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, wy.Tensor] = {}
        self.used: set[str] = set()
        self.key_mask: Value | None = None  # [rows, length], for attention over rows that are padded to one length
        self.result: Any = None  # the type of the op at hand
        self._made: dict[Any, Any] = {}
        self._sizes: dict[Varying, tuple[Value, int]] = {}  # the first tensor that has each

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        if not kind[0].isupper():
            raise AttributeError(kind)
        return partial(self.apply, kind)

    def constant(self, tensor: wy.Tensor, name: str = "") -> Value:
        name = f"{name or 'constant'}:{len(self.constants)}"
        self.constants[name] = tensor = tensor.detach()
        return Value(self, name, tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor)

    def derived(self, source: Value, function: Callable[[wy.Tensor], wy.Tensor]) -> Value:
        """A function of a constant, which the file holds once however often it is asked for."""
        if (source.name, function) not in self._made:
            self._made[source.name, function] = self.constant(function(source.known), source.name.rpartition(":")[0])
        return self._made[source.name, function]

    def in_each_trace(self, value: Value) -> list[wy.Tensor]:
        """What a traced value holds, or nothing if that depends on more than sizes."""
        raise NotImplementedError

    def _literal(self, content: Any, dtype: wy.dtype) -> Value:
        key = repr(content), dtype
        if key not in self._made:
            self._made[key] = self.constant(wy.tensor(content, dtype=dtype))
        return self._made[key]

    def value(self, given: Any, dtype: wy.dtype) -> Value:
        if isinstance(given, Value):
            return given.to(dtype)
        return self._computed(given).to(dtype) if isinstance(given, Varying) else self._literal(given, dtype)

    def _vector(self, sizes: Sequence[Any]) -> Value:
        if not any(isinstance(size, Varying) for size in sizes):
            return self._literal(list(sizes), wy.int64)
        return self.Concat(
            *(self.Unsqueeze(self._computed(x), [0]) if isinstance(x, Varying) else [x] for x in sizes), axis=0
        )

    def apply(self, kind: str, *given: Any, outputs: int = 1, **attributes: Any) -> Any:
        given = tuple(self._vector(x) if isinstance(x, list | tuple) else x for x in given)
        typed = [x.dtype for x in given[kind == "Where" :] if isinstance(x, Value)]
        dtype = typed[0] if typed else wy.int64
        inputs = [x.name if isinstance(x, Value) else "" if x is None else self.value(x, dtype).name for x in given]
        key = kind, *inputs, repr(attributes)
        if key not in self._made:
            name = f"{kind}:{len(self.nodes)}"
            names = [name] if outputs == 1 else [f"{name}.{number}" for number in range(outputs)]
            self.nodes.append(onnx.helper.make_node(kind, inputs, names, name, **attributes))
            self.used.update(inputs)
            dtype = wy.bool if kind in _PREDICATES else wy.int64 if kind in ("Shape", "ArgMax", "ArgMin") else dtype
            self._made[key] = [Value(self, own, dtype) for own in names]
        return self._made[key][0] if outputs == 1 else self._made[key]

    def counting(self, count: Any) -> Value:
        return self.Range(0, count, 1)

    # Sizes

    def note_sizes(self, value: Value) -> None:
        for dim, size in enumerate(value.shape):
            if isinstance(size, Varying):
                self._sizes.setdefault(size, (value, dim))

    def can_compute(self, number: Varying) -> bool:
        return explain(number, list(self._sizes)) is not None

    def _computed(self, number: Varying) -> Value:
        if number in self._sizes:
            value, dim = self._sizes[number]
            return self.Gather(self.Shape(value), self.value(dim, wy.int64))
        if not (found := explain(number, list(self._sizes))):
            raise Unsupported(
                f"a number follows the sizes of the inputs in a way that cannot be told from its values "
                f"{', '.join(map(str, number.values))}; {FIX_THE_AXIS}"
            )
        result = reduce(self.Mul, map(self._computed, found.factors))
        result = result + found.slack if found.slack else result
        if isinstance(found.scale, float):
            return self.Pow(result.to(wy.float64), found.power) * found.scale
        result = result if found.scale.numerator == 1 else result * found.scale.numerator
        result = result if found.scale.denominator == 1 else result / found.scale.denominator
        return result + found.shift if found.shift else result
