"""The CPU as a device: its kernels, threads and memory."""

from pathlib import Path

from . import _native, _settings
from ._cores import available_cores
from ._op import OPS
from ._settings import MAX_THREADS
from .errors import UserError

_instruction_set = ""
_library = 0


def _library_path(name: str) -> Path:
    return Path(_native.__file__).with_name(f"_kernels_{name}.so")


def instruction_sets() -> list[str]:
    """The kernels that this machine can run, from the slowest to the fastest."""
    # "emulated" is the AVX-512 bf16 source on narrower instructions. Only a build for testing has it.
    return [name for name in ("emulated", *_native.instruction_sets()) if _library_path(name).exists()]


def get_instruction_set() -> str:
    return _instruction_set


def set_instruction_set(name: str) -> None:
    """Uses the kernels for one of `instruction_sets()` from now on."""
    global _instruction_set, _library
    if name not in instruction_sets():
        raise UserError(f"this machine cannot run the instruction set {name!r}; it has {', '.join(instruction_sets())}")
    _instruction_set, _library = name, _native.load_kernels(str(_library_path(name)))
    for op in OPS.values():
        _native.forget_plans(op)


def is_bf16_supported() -> bool:
    """Whether bfloat16 products are faster than float32 ones. They give the same results everywhere."""
    return _instruction_set == "avx512_bf16"


def get_num_threads() -> int:
    return _native.threads()


def set_num_threads(count: int) -> None:
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, got {count}")
    _native.set_threads(count)


def memory_allocated() -> int:
    """Bytes that tensors hold now."""
    return _native.memory_usage()[0]


def max_memory_allocated() -> int:
    """The most bytes that tensors have held at once."""
    return _native.memory_usage()[1]


def memory_reserved() -> int:
    """Bytes mapped for large tensors, whether in use or kept for reuse."""
    return _native.memory_usage()[2]


def empty_cache() -> None:
    """Returns unused memory to the system."""
    _native.empty_cache()


def _address(symbol: str) -> int:
    return _native.find_symbol(_library, symbol)


set_instruction_set(_settings.instruction_set(instruction_sets()) or instruction_sets()[-1])
set_num_threads(_settings.threads() or min(available_cores(), MAX_THREADS))
