"""Compiles a kernel's source for the host."""

import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

from wherry.cuda._compiler import headers

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "emulated"


def _build(text, *options):
    """Returns the path of a shared library."""
    path = CACHE / f"{hashlib.sha256(repr((text, options)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        command = ["c++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-fno-strict-aliasing", *options]
        built = subprocess.run(
            [*command, "-xc++", "-", "-o", (own := f"{path}.{os.getpid()}")], input=text.encode(), capture_output=True
        )
        assert built.returncode == 0, built.stderr.decode()[:4000]
        Path(own).replace(path)
    return path


@functools.cache
def scheduler():
    return ctypes.PyDLL(_build((HERE / "scheduler.cpp").read_text(), "-O2"), ctypes.RTLD_GLOBAL)


def _expanded(text, seen):
    """With its includes written out, so that a change to one header leaves the other kernels' files valid."""
    lines = []
    for line in text.splitlines():
        name = line.removeprefix("#include ").strip('"')
        if not line.startswith("#include "):
            lines.append(line)
        elif name not in seen:
            seen.add(name)
            content = (HERE / "device.h").read_bytes() if name == "hardware.cuh" else headers()[name.encode()]
            lines.append(_expanded(content.decode(), seen))
    return "\n".join(lines)


def machine_code(source, architecture):
    """In place of the code, the path of a library with the functions `entry` and `measure`."""
    text = f"""{_expanded(source.text, set())}
        extern "C" void entry(void** arguments) {{ call_kernel({source.kernel}, arguments); }}
        extern "C" void measure(int* sizes) {{ measure_parameters({source.kernel}, sizes); }}
    """
    level = "-O1" if "attention" in source.kernel else "-O0"
    return os.fsencode(_build(text, level, "-fno-exceptions", "-nostartfiles")), b"entry"
