"""What an op does on a GPU: a few launches and library calls, in the words that native/runtime/gpu.cpp runs.

Every argument is one 64-bit word, or a tuple of them for a struct. So a kernel takes `Index` for an int, `double` for
a float, and a pointer for a buffer or None.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._dtypes import dtype as DType
from .._dtypes import uint8
from .._native import Layout
from .._plans import real
from ._compiler import Source, function
from ._devices import Gpu

_POINTER, _VALUE, _SCRATCH, _STREAM, _ADDRESS = range(5)  # Patch in native/runtime/gpu.cpp
_CONSTANT = -1  # needs no patch
_CALL_ARGUMENTS = 16
_BY_VALUE = 16  # Any in _kernels/elements.cuh
_SCRATCH_ALIGNMENT = 256

_TYPES = {
    "bool": "Truth",
    "float16": "Half",
    "bfloat16": "Brain",
    "float32": "float",
    "float64": "double",
    "uint8": "uint8_t",
    "int8": "int8_t",
    "int32": "int32_t",
    "int64": "int64_t",
}


def type_name(dtype: DType) -> str:
    return _TYPES[dtype.name]


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(count: int, most: int, least: int = 1) -> int:
    """The lowest that is at least `count`, within limits."""
    return max(least, min(most, 1 << max(count - 1, 0).bit_length()))


class Patched(NamedTuple):
    """A word that is completed at the launch."""

    kind: int
    operand: int = 0
    offset: int = 0

    @classmethod
    def constant(cls, value: float) -> Patched:
        return cls(_CONSTANT, 0, real(value) if isinstance(value, float) else int(value))


STREAM = Patched(_STREAM)


class AddressOf(NamedTuple):
    word: Any


class Buffer(NamedTuple):
    """An operand, or a part of the program's scratch memory."""

    start: Patched
    layout: Layout

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def type(self) -> str:
        return type_name(self.layout.dtype)

    @property
    def on_host(self) -> bool:
        return self.start.kind in (_VALUE, _CONSTANT)

    def viewed(self, layout: Layout | None = None, shift: int = 0) -> Buffer:
        """`shift` counts elements of the new layout."""
        layout = layout or self.layout
        return Buffer(self.start._replace(offset=self.start.offset + shift * layout.dtype.itemsize), layout)

    def any(self) -> tuple[Patched, int]:
        """For a kernel that learns the dtype at run time, and takes a number from the host as well."""
        return self.start, self.dtype.code | _BY_VALUE * self.on_host


class Program:
    """`operands` are those of the CPU's kernel of the same name: the inputs, then the outputs."""

    def __init__(self, gpu: Gpu, inputs: Sequence[Layout | None], outputs: Sequence[Layout | int | None]) -> None:
        self.gpu = gpu
        self.operands: list[Any] = [
            layout and Buffer(Patched(_POINTER if layout.device else _VALUE, index), layout)
            for index, layout in enumerate(inputs)
        ]
        self.operands += [
            self.operands[output] if isinstance(output, int) else output and Buffer(Patched(_POINTER, index), output)
            for index, output in enumerate(outputs, len(inputs))
        ]
        self.inputs = len(inputs)
        self.kept: dict[int, DType] = {}  # inputs that are read from a copy in another dtype, kept with their storage
        self.owners: list[Any] = []  # of what the words point to
        self._aligned: dict[int, tuple[int, bool]] = {}
        self._scratch_bytes = 0
        self._steps: list[list[int]] = []

    @property
    def processors(self) -> int:
        return self.gpu.properties.multi_processor_count

    def scratch(self, layout: Layout) -> Buffer:
        start = self._scratch_bytes
        self._scratch_bytes += blocks(layout.span * layout.dtype.itemsize, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return Buffer(Patched(_SCRATCH, 0, start), layout)

    def workspace(self, size: int) -> Buffer | None:
        return self.scratch(Layout((size,), uint8)) if size else None

    def align(self, buffer: Buffer, *, written: bool = False) -> None:
        """Has an input start at a multiple of 16 bytes, as the libraries expect."""
        if buffer.start.kind == _POINTER and buffer.start.operand < self.inputs:
            self._aligned[buffer.start.operand] = buffer.layout.span * buffer.dtype.itemsize, written

    def launch(
        self,
        header: str,
        kernel: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Any,
        shared: int = 0,
        prelude: str = "",
    ) -> None:
        """Launches a kernel of `header`.cuh, unless the grid is empty. `prelude` defines what its template needs."""
        sizes = [n for part in (grid, block) for n in (*((part,) if isinstance(part, int) else part), 1, 1)[:3]]
        if 0 not in sizes:
            source = Source(f'#include "{header}.cuh"\n{prelude}using namespace wherry;\n', f"wherry::{kernel}")
            self._step(function(source, self.gpu, shared > 0), [*sizes, shared], arguments)

    def call(self, address: int, *arguments: Any) -> None:
        """Calls a C function that takes integers and returns a status."""
        self._step(address, [0] * 7, (*arguments, *[0] * (_CALL_ARGUMENTS - len(arguments))))

    def _step(self, target: int, sizes: list[int], arguments: Sequence[Any]) -> None:
        words: list[int] = []
        patches: list[int] = []
        pointed_at: list[tuple[int, Any]] = []

        def add(value: Any) -> None:
            if isinstance(value, int | None):
                words.append(value or 0)
            elif isinstance(value, float):
                words.append(real(value))
            elif isinstance(value, Buffer):
                add(self._on_device(value).start)
            elif isinstance(value, Patched):
                patches.extend((value.kind, len(words), value.operand) if value.kind != _CONSTANT else ())
                words.append(value.offset)
            elif isinstance(value, AddressOf):
                pointed_at.append((len(words), value.word))
                add(Patched(_ADDRESS))
            else:
                for item in value:
                    add(item)

        starts = []
        for argument in arguments:
            starts.append(len(words))
            add(argument)
        for place, value in pointed_at:
            words[place] = len(words)
            add(value)
        self._steps.append([target, *sizes, len(words), len(patches) // 3, len(starts), *words, *patches, *starts])

    def _on_device(self, buffer: Buffer) -> Buffer:
        from ._kernels.elementwise import copied

        return copied(self, buffer, Layout((), buffer.dtype)) if buffer.on_host else buffer

    def settings(self) -> list[int]:
        words = [self.gpu.code, self._scratch_bytes, len(self._aligned), len(self._steps)]
        for operand, (size, written) in self._aligned.items():
            words += operand, size, written
        for step in self._steps:
            words += step
        return words


Lowering = Callable[[Program, Sequence[Any]], None]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """Declares the GPU's form of the kernels of these names. It is given a program to fill, and their settings."""

    def declare(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return declare
