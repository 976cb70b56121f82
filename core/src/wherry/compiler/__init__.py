"""The compiler. docs/compiler.md says how it is used, and what each of these files does."""

from .._modes import tracing
from .cell import Cell, Instance
from .cell_file import load_cell
from .control import cond, scan, while_loop
from .function import Jitted, jit
from .graph import Graph
from .tracer import TraceError, untraced
from .transforms import grad, value_and_grad, vmap

__all__ = [
    "Cell", "Graph", "Instance", "Jitted", "TraceError", "cond", "grad", "jit", "load_cell", "scan", "tracing",
    "untraced", "value_and_grad", "vmap", "while_loop",
]  # fmt: skip
