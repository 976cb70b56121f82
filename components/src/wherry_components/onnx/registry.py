"""How an ONNX operator is declared: as a function of its inputs, in order, and of its attributes, by name.

An input annotated `Known` decides shapes, so the function gets its values as Python numbers. ONNX has turned many an
attribute into such an input of the same name, and one parameter serves both. `opset` and `outputs` get the operator
set's version and the node's number of outputs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import onnx

import wherry as wy
from wherry.errors import UserError

Known = Any
F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}

_DTYPES = {
    getattr(onnx.TensorProto, theirs): getattr(wy, ours)
    for theirs, ours in zip(
        "BOOL UINT8 INT8 INT32 INT64 FLOAT16 BFLOAT16 FLOAT DOUBLE".split(),
        "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64".split(),
        strict=True,
    )
}


class Unsupported(UserError):
    """A model uses something that the importer or the exporter does not offer."""


def operator(function: F) -> F:
    OPERATORS[function.__name__] = function
    return function


def dtype_of(code: int) -> wy.dtype:
    if code not in _DTYPES:
        raise Unsupported(f"the element type {onnx.TensorProto.DataType.Name(code)} is not supported")
    return _DTYPES[code]


def code_of(dtype: wy.dtype) -> int:
    if dtype not in _DTYPES.values():
        raise Unsupported(f"the dtype {dtype.name} is not supported")
    return next(code for code, own in _DTYPES.items() if own is dtype)


def require(**options: tuple[Any, ...]) -> None:
    """Each is an attribute's value, then those that are offered."""
    for name, (value, *offered) in options.items():
        if value not in offered:
            raise Unsupported(f"{name}={value!r} is not supported; it must be {' or '.join(map(repr, offered))}")
