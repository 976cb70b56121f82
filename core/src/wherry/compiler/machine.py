"""From a region's program to the address of its machine code, by way of a cache on disk."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import platform
import threading
from collections import Counter

import llvmlite

from .. import _settings, cpu
from .llvm_loops import Schedule, module_text
from .regions import Program

_AVX512 = "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl"
_TARGETS = {"avx2": ("+avx2,+fma", 8), "avx512": (_AVX512, 16), "avx512_bf16": (_AVX512, 16), "emulated": ("", 16)}
_NAME = "REGION"

counts: Counter[str] = Counter()  # of the regions that this process has "generated", and "loaded" from the disk

_lock = threading.Lock()


class _Machine:
    def __init__(self, features: str) -> None:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        target = binding.Target.from_triple(binding.get_process_triple())
        self.llvm = binding
        self.compiler, owned = (target.create_target_machine(features=features, opt=2, jit=True) for _ in range(2))
        self.engine = binding.create_mcjit_compiler(binding.parse_assembly(""), owned)

    def compile(self, text: str) -> bytes:
        with self.llvm.create_context() as context, self.llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = self.compiler.triple, str(self.compiler.target_data)
            module.verify()
            return self.compiler.emit_object(module)

    def load(self, code: bytes, name: str) -> int:
        self.engine.add_object_file(self.llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()
        return self.engine.get_function_address(name)


_machine = functools.cache(_Machine)


def _object_code(machine: _Machine, text: str, key: str) -> bytes:
    """A file holds the digest of its code and then the code. One that is damaged is made again."""
    path = _settings.cache_folder() / "regions" / f"{key}.o"
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            counts["loaded"] += 1
            return content[32:]
    code = machine.compile(text)
    counts["generated"] += 1
    with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
    return code


@functools.cache
def _compiled(program: Program, features: str, lanes: int) -> tuple[int, Schedule]:
    schedule = Schedule(program)
    text = module_text(schedule, _NAME, lanes)
    key = hashlib.sha256(
        f"{llvmlite.__version__} {platform.system()} {platform.machine()} {features} {text}".encode()
    ).hexdigest()[:40]
    machine = _machine(features)
    return machine.load(_object_code(machine, text.replace(_NAME, f"region_{key}"), key), f"region_{key}"), schedule


def machine_code(program: Program) -> tuple[int, Schedule]:
    with _lock:
        return _compiled(program, *_TARGETS.get(cpu.get_instruction_set(), ("", 4)))
