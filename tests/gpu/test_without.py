"""What holds on a machine whose GPU is missing or cannot be used."""

import ctypes
import re
import subprocess
import sys

import pytest

from tests.oracle import run_python
from wherry.cuda import _libraries

PROGRAM = """
    import sys
    from tests.gpu import emulation
    from wherry_suites.hardware import Hardware
    {change}
    try:
        wy.zeros(1, device="cuda")
    except RuntimeError as error:
        print(wy.cuda.is_available(), wy.cuda.device_count(), error)
    print(Hardware.choose())
"""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("emulation.Driver.cuInit = lambda self, flags: 100", "finds no GPU; check nvidia-smi"),
        ("emulation.Driver.cuDriverGetVersion = lambda self, at: emulation.driver.put(at, 12040)", "release 580"),
        ("emulation.Driver.cuDeviceGetAttribute = lambda self, at, a, b: emulation.driver.put(at, 7)", "8.0 (Ampere)"),
        ("sys.modules['cuda.pathfinder'] = None", "run pip install 'cupy-cuda13x[ctk]"),
    ],
)
def test_an_unusable_gpu_gives_the_cause_and_the_cure(change, message):
    refusal, choice = run_python(PROGRAM.format(change=f"{change}; emulation.install()")).splitlines()
    assert refusal.startswith("False 0")
    assert choice.startswith("cpu")
    assert message in refusal
    assert message in choice


def test_a_missing_driver_is_named_only_to_those_who_ask_for_a_gpu():
    change = "import ctypes; ctypes.CDLL = lambda name, open=ctypes.CDLL: open('no such library')"
    refusal, choice = run_python(PROGRAM.format(change=change)).splitlines()
    assert "no NVIDIA driver is installed" in refusal
    assert "GPU" not in choice


def test_the_cache_of_kernels_survives_damage(tmp_path, monkeypatch):
    from wherry.cuda import _compiler

    monkeypatch.setenv("WHERRY_CACHE", str(tmp_path))
    source = _compiler.Source('#include "elementwise.cuh"\n', "wherry::counting<long long>")
    code, name = _compiler.machine_code(source, "sm_80")
    assert code.startswith(b"\x7fELF")
    assert b"counting" in name
    [stored] = (tmp_path / "cuda").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert _compiler.machine_code(source, "sm_80") == (code, name)
    monkeypatch.setattr(_compiler, "compile_kernels", None)
    assert _compiler.machine_code(source, "sm_80") == (code, name)


def test_every_kernel_compiles_for_every_architecture():
    printed = subprocess.run([sys.executable, "tools/gpu_check", "--compile-only"], capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    assert re.fullmatch(r"\d{4,} kernels compiled", printed.stdout.splitlines()[-1])


@pytest.mark.parametrize(("name", "is_alone"), [("cudnn", True), ("cuda", False)])
def test_threads_take_turns_at_cudnn_but_not_at_the_driver(monkeypatch, name, is_alone):
    holds_the_gil = ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p).value
    monkeypatch.setattr(_libraries, "open_symbols", lambda name: lambda symbol: holds_the_gil)
    assert _libraries.Library(name).status("function") == is_alone
