"""Scalar instructions as LLVM IR on vectors of any width, one lane included."""

from __future__ import annotations

import ast
import math
import struct
from typing import NamedTuple

from .regions import Instruction

_ELEMENTS = {"bool": "i1", "uint8": "i8", "int8": "i8", "int32": "i32", "int64": "i64"}
_ELEMENTS |= {"bfloat16": "i16", "float32": "float", "float64": "double"}
_SUFFIXES = {"float": "f32", "double": "f64"}

_FLOAT_OPERATORS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_INTEGER_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "ashr"}
_FLOAT_COMPARISONS = {"<": "olt", "<=": "ole", "==": "oeq", "!=": "une", ">": "ogt", ">=": "oge"}
_INTEGER_COMPARISONS = {"<": "slt", "<=": "sle", "==": "eq", "!=": "ne", ">": "sgt", ">=": "sge"}


class Register(NamedTuple):
    name: str  # or a constant
    type: str  # a dtype's name
    lanes: int

    @property
    def vector(self) -> str:
        return vector_type(self.type, self.lanes)

    @property
    def suffix(self) -> str:
        """As the names of intrinsics have it."""
        element = _ELEMENTS[self.type]
        return f"v{self.lanes}{_SUFFIXES.get(element, element)}"

    @property
    def is_float(self) -> bool:
        return self.type in ("float32", "float64")

    def __str__(self) -> str:
        return f"{self.vector} {self.name}"


def element_type(type: str) -> str:
    return _ELEMENTS[type]


def vector_type(type: str, lanes: int) -> str:
    return f"<{lanes} x {_ELEMENTS[type]}>"


def constant(value: float, type: str, lanes: int) -> Register:
    if type == "float32" and math.isfinite(value):
        value = struct.unpack("f", struct.pack("f", value))[0]
    text = f"0x{struct.pack('>d', value).hex()}" if type.startswith("float") else str(int(value))
    return Register(f"splat ({_ELEMENTS[type]} {text})", type, lanes)


class Printer:
    """The lines of one function, and the intrinsics that they call."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = "entry"
        self._names = 0

    def fresh(self, stem: str = "%v") -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def assign(self, text: str) -> str:
        self.lines.append(f"  {(name := self.fresh())} = {text}")
        return name

    def value(self, text: str, type: str, lanes: int) -> Register:
        return Register(self.assign(text), type, lanes)

    def enter(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def call(self, result: str, name: str, *arguments: str) -> str:
        types = (x[: x.index(">") + 1] if x.startswith("<") else x.split()[0] for x in arguments)
        self.declarations[f"declare {result} @llvm.{name}({', '.join(types)})"] = None
        return f"call {result} @llvm.{name}({', '.join(arguments)})"

    def intrinsic(self, name: str, first: Register, *rest: object) -> Register:
        text = self.call(first.vector, f"{name}.{first.suffix}", str(first), *map(str, rest))
        return self.value(text, first.type, first.lanes)

    def shuffle(self, source: Register, lanes: list[int]) -> Register:
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.value(f"shufflevector {source}, {source.vector} poison, {mask}", source.type, len(lanes))

    def select(self, condition: Register, if_true: Register, if_false: Register) -> Register:
        return self.value(f"select {condition}, {if_true}, {if_false}", if_true.type, if_true.lanes)

    def operate(self, symbol: str, left: Register, right: Register | float, contract: bool = False) -> Register:
        other = right if isinstance(right, Register) else constant(right, left.type, left.lanes)
        if symbol in _FLOAT_COMPARISONS:
            test = f"fcmp {_FLOAT_COMPARISONS[symbol]}" if left.is_float else f"icmp {_INTEGER_COMPARISONS[symbol]}"
            return self.value(f"{test} {left}, {other.name}", "bool", left.lanes)
        name = _FLOAT_OPERATORS[symbol] + " contract" * contract if left.is_float else _INTEGER_OPERATORS[symbol]
        return self.value(f"{name} {left}, {other.name}", left.type, left.lanes)

    def convert(self, how: str, source: Register, type: str) -> Register:
        return self.value(f"{how} {source} to {vector_type(type, source.lanes)}", type, source.lanes)

    def cast(self, source: Register, type: str) -> Register:
        """As native/cpu/convert.cpp does it."""
        if source.type == type:
            return source
        if source.type == "bfloat16":
            bits = self.operate("<<", self.convert("zext", source, "int32"), 16)
            return self.cast(self.convert("bitcast", bits, "float32"), type)
        if type == "bool":
            return self.operate("!=", source, 0)
        if type == "bfloat16":
            wide = self.cast(source, "float32")
            bits = self.convert("bitcast", wide, "int32")
            odd = self.operate("&", self.operate(">>", bits, 16), 1)
            rounded = self.operate(">>", self.operate("+", self.operate("+", bits, 0x7FFF), odd), 16)
            quiet = constant(0x7FC0, "int32", source.lanes)
            return self.convert("trunc", self.select(self.operate("!=", wide, wide), quiet, rounded), type)
        unsigned = source.type in ("bool", "uint8")
        if type.startswith("float"):
            if source.type == "bool":
                return self.select(source, constant(1, type, source.lanes), constant(0, type, source.lanes))
            widening = "fpext" if type == "float64" else "fptrunc"
            return self.convert(widening if source.is_float else "uitofp" if unsigned else "sitofp", source, type)
        if source.is_float:
            whole = self.convert("fptosi", source, "int64" if type == "int64" else "int32")
            return self.cast(self.value(f"freeze {whole}", whole.type, whole.lanes), type)
        growth = int(_ELEMENTS[type][1:]) - int(_ELEMENTS[source.type][1:])
        how = "bitcast" if not growth else "trunc" if growth < 0 else "zext" if unsigned else "sext"
        return self.convert(how, source, type)

    def compute(self, instruction: Instruction, operands: list[Register], lanes: int) -> Register:
        name, type, _, detail = instruction
        if name == "constant":
            return constant(float(detail) if type.startswith("float") else ast.literal_eval(detail), type, lanes)
        first = operands[0]
        if name in ("cast", "to_float", "to_double"):
            return self.cast(first, type)
        if name in ("bits", "from_bits"):
            return self.convert("bitcast", first, type)
        if name == "select":
            return self.select(*operands)
        if name == "checked":
            return self._checked(detail, *operands)
        if name == "abs":
            return self.intrinsic("fabs", first) if first.is_float else self.intrinsic("abs", first, "i1 false")
        if name.isidentifier():
            return self.intrinsic(name, *operands)
        if len(operands) == 2:
            return self.operate(name, first, operands[1], detail)
        if first.is_float:
            return self.value(f"fneg {first}", type, lanes)
        return self.operate("-", constant(0, type, lanes), first)

    def _checked(self, name: str, argument: Register, quick: Register) -> Register:
        doubtful = self.operate("!=", quick, quick)
        some = self.assign(self.call("i1", f"vector.reduce.or.{doubtful.suffix}", str(doubtful)))
        before, slow, after = self.block, self.fresh("exact"), self.fresh("checked")
        self.lines.append(f"  br i1 {some}, label %{slow}, label %{after}, !prof !0")
        self.enter(slow)
        exact = self.select(doubtful, self.intrinsic(name, argument), quick)
        self.lines.append(f"  br label %{after}")
        self.enter(after)
        return self.value(
            f"phi {quick.vector} [{quick.name}, %{before}], [{exact.name}, %{slow}]", quick.type, quick.lanes
        )
