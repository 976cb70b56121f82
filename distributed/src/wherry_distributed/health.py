"""This layer's line in `wherry env`."""

import subprocess
import sys

from wherry._health import Finding

_PROBE = """
from mpi4py import MPI
name, version = MPI.get_vendor()
assert MPI.Query_thread() == MPI.THREAD_MULTIPLE, f"{name} was built without threads"
print(name, ".".join(map(str, version)))
"""
_PATIENCE = 60  # seconds


def mpi() -> Finding:
    """In a process of its own, since an MPI that cannot start aborts."""
    try:
        probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return Finding("not usable", f"MPI did not start in {_PATIENCE} s; check that this host's name resolves")
    if probe.returncode == 0:
        return Finding(probe.stdout.strip())
    cause = probe.stderr.strip().rpartition("\n")[2] or f"exit status {probe.returncode}"
    return Finding(
        "not usable",
        f"MPI cannot start ({cause}); unset MPI4PY_LIBMPI, or run pip install --force-reinstall 'mpich<6' mpi4py",
    )
