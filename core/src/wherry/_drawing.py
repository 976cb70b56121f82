"""Laying a graph out with Graphviz."""

import functools
import os
from pathlib import Path

import pygraphviz


@functools.cache
def _load_fonts() -> None:
    """pygraphviz's wheel has an old Fontconfig, which at its first use complains of a newer system's settings."""
    graph, errors = pygraphviz.AGraph(label="text"), os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        graph.draw(format="svg", prog="dot")
    finally:
        os.dup2(errors, 2)
        os.close(errors)


def svg(graph: pygraphviz.AGraph) -> str:
    _load_fonts()
    return graph.draw(format="svg", prog="dot").decode()
