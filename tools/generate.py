"""Writes the type stubs and the reference page from the declarations: python -m tools.generate"""

import inspect
import re
import textwrap
from pathlib import Path

import wherry as wy
from wherry._op import Op, Role
from wherry._tensor import FUNCTIONS, METHODS

ROOT = Path(__file__).parents[1]

STUB_HEAD = """\
# The functions and methods that the ops declare at run time. Written by `python -m tools.generate`.
import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._dtypes import DeviceLike, memory_format as MemoryFormat, dtype as DType
from ._ops.ordering import ValuesAndIndices
from ._ops.random import Generator
from ._serialization import File
from ._shapes import Dims
from ._tensor import Tensor
"""
ROLE_TYPES = {
    Role.TENSOR: "Tensor",
    Role.OPTIONAL_TENSOR: "Tensor | None",
    Role.OPERAND: "Tensor | complex",
    Role.TENSORS: "Sequence[Tensor]",
}
MODULES = """
    nn nn.functional nn.init nn.utils nn.utils.rnn optim optim.lr_scheduler autograd compiler custom linalg fft
    utils.data utils.checkpoint amp cpu cuda
"""


def signature_of(function):
    if not isinstance(function, Op):
        return inspect.signature(function)
    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD if index < function.positional else inspect.Parameter.KEYWORD_ONLY,
            default=default[0] if default else inspect.Parameter.empty,
            annotation=ROLE_TYPES.get(role) or function.rule.__annotations__[name],
        )
        for index, (name, role, default, _) in enumerate(function.parameters)
    ]
    return inspect.Signature(parameters, return_annotation="Tensor")


def stub_type(annotation, otherwise):
    if annotation is inspect.Parameter.empty:
        return otherwise
    text = annotation if isinstance(annotation, str) else annotation.__name__
    text = text.replace("memory_format", "MemoryFormat").replace("Shape", "Sequence[int]")
    return re.sub(r"\b(bool|int|float|complex)\b", r"builtins.\1", text)  # which methods and functions hide


def stub(name, function, is_method):
    signature, parts, starred = signature_of(function), [], False
    for parameter in signature.parameters.values():
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if parameter.kind is parameter.KEYWORD_ONLY and not starred:
            parts.append("*")
        starred |= bool(stars) or parameter.kind is parameter.KEYWORD_ONLY
        default = "" if parameter.default is parameter.empty else " = ..."
        parts.append(f"{stars}{parameter.name}: {stub_type(parameter.annotation, 'Any')}{default}")
    parts = ["self", *parts[1:]] if is_method else parts
    result = stub_type(signature.return_annotation, "Tensor")
    return f"{'    ' * is_method}def {name}({', '.join(parts)}) -> {result}: ...\n"


def stubs():
    methods = "".join(stub(name, METHODS[name], True) for name in sorted(METHODS) if name not in vars(object))
    functions = "".join(stub(name, FUNCTIONS[name], False) for name in sorted(FUNCTIONS))
    properties = "".join(f"    {name}: Tensor\n" for name in ("T", "mT", "real", "imag"))
    return f"{STUB_HEAD}\n__all__ = {sorted(FUNCTIONS)}\n\nclass TensorMethods:\n{properties}{methods}\n{functions}"


def offered(module):
    """A package offers what it gathers; a module, what it defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    home = "wherry" if hasattr(module, "__path__") else module.__name__
    return [
        name
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", "").startswith(home)
    ]


def section(title, names):
    listed = " ".join(
        f"`{name}`" for name in sorted(set(names), key=lambda name: (name.lower(), name)) if not name.startswith("_")
    )
    return f"\n## {title}\n\n{textwrap.fill(listed, 120, break_on_hyphens=False)}\n"


def reference():
    text = (
        "# What the core offers\n\n"
        "Names mean what they do in PyTorch, but for the [differences](pytorch.md). Any other raises an error.\n"
        "`python -m tools.generate` writes this page from the declarations.\n"
    )
    members = {name for name in dir(wy.Tensor) if not name.startswith("_")}
    own = {name for name, value in vars(wy).items() if not inspect.ismodule(value) and not name.isupper()}
    own |= set(wy._COMPILER_NAMES)
    text += section("Functions that are also methods of `Tensor`", own & members & FUNCTIONS.keys())
    text += section("Only in `wherry`", own - (members & FUNCTIONS.keys()))
    text += section("Only on `Tensor`", members - FUNCTIONS.keys())
    for name in MODULES.split():
        text += section(f"`wherry.{name}`", offered(__import__(f"wherry.{name}", fromlist=["_"])))
    return text


def files():
    return {ROOT / "core/src/wherry/_declared.pyi": stubs(), ROOT / "docs/reference.md": reference()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
