"""From a kernel's source to a function on a GPU: NVRTC, behind a cache on disk. No source holds a size."""

from __future__ import annotations

import ctypes
import functools
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .. import _settings
from ..files import replacing
from ._devices import Gpu
from ._libraries import CudaError, library

HEADERS = Path(__file__).with_name("_kernels")

_MAX_DYNAMIC_SHARED_BYTES = 8  # the function's attribute
SHARED_BYTES = 96 << 10  # what a block can have on every supported GPU, besides 3 KiB that it declares itself


class Source(NamedTuple):
    text: str
    kernel: str  # a template with its arguments, such as "wherry::softmax<float>"


@functools.cache
def headers() -> dict[bytes, bytes]:
    return {path.name.encode(): path.read_bytes() for path in sorted(HEADERS.glob("*.cuh"))}


def compile_kernels(text: str, kernels: list[str], architecture: str) -> tuple[bytes, list[bytes]]:
    """Machine code, and the name that each kernel has in it."""

    def strings(items: object) -> ctypes.Array[ctypes.c_char_p]:
        return (ctypes.c_char_p * len(listed := list(items)))(*listed)  # type: ignore[call-overload]

    def fetch(size_function: str, function: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, size_function)(program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, function)(program, content)
        return content.raw

    def symbol(kernel: str) -> bytes:
        name = ctypes.c_char_p()
        nvrtc.nvrtcGetLoweredName(program, kernel.encode(), ctypes.byref(name))
        return name.value or b""

    nvrtc, included = library("nvrtc"), headers()
    program = nvrtc.get(
        "nvrtcCreateProgram", text.encode(), b"kernel.cu", len(included), strings(included.values()), strings(included)
    )
    try:
        for kernel in kernels:
            nvrtc.nvrtcAddNameExpression(program, kernel.encode())
        options = [f"-arch={architecture}".encode(), b"-std=c++17", b"-default-device", b"-minimal"]
        if nvrtc.status("nvrtcCompileProgram", program, len(options), strings(options)):
            log = fetch("nvrtcGetProgramLogSize", "nvrtcGetProgramLog").rstrip(b"\0").decode()
            raise CudaError(f"{', '.join(kernels)} did not compile for {architecture}:\n{log}")
        return fetch("nvrtcGetCUBINSize", "nvrtcGetCUBIN"), [symbol(kernel) for kernel in kernels]
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(ctypes.c_void_p(program)))


def machine_code(source: Source, architecture: str) -> tuple[bytes, bytes]:
    """The code, and the kernel's name in it. A cached file starts with a digest of the rest."""
    key = hashlib.sha256(b"\0".join([repr((source, architecture)).encode(), *headers().values()])).hexdigest()
    path = _settings.cache_folder() / "cuda" / key
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            name, _, code = stored[32:].partition(b"\0")
            return code, name
    code, [name] = compile_kernels(source.text, [source.kernel], architecture)
    with suppress(OSError):  # a cache that cannot be written costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(hashlib.sha256(content := name + b"\0" + code).digest() + content)
    return code, name


@functools.cache
def function(source: Source, gpu: Gpu, large_shared: bool) -> int:
    code, name = machine_code(source, f"sm_{gpu.properties.major}{gpu.properties.minor}")
    cuda = gpu.driver
    handle: int = cuda.get("cuModuleGetFunction", cuda.get("cuModuleLoadData", code), name)
    if large_shared:
        cuda.cuFuncSetAttribute(handle, _MAX_DYNAMIC_SHARED_BYTES, SHARED_BYTES)
    return handle
