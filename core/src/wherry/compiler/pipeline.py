"""The passes, in their order."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _settings
from .._modes import no_grad, tracing
from . import algebra, fusion, recognition
from .graph import Graph
from .interpreter import Interpreter
from .lowering import Executable, lower
from .outline import outline
from .rewriting import Rules, rewrite
from .verifier import verify

Pass = Callable[[Graph], Graph]

# Their result says nothing of a machine, and is what a cell file holds.
PORTABLE: dict[str, Pass] = {
    "inlining": lambda graph: rewrite(graph, Rules()) if any(node.graphs for node in graph.body) else graph,
    "simplifying": lambda graph: rewrite(graph, algebra.RULES),
    "recognition": lambda graph: rewrite(graph, algebra.RULES | recognition.RULES),
}
FINAL: dict[str, Pass] = {
    "opening": lambda graph: rewrite(graph, recognition.AFTERWARDS | fusion.OPENING),
    "fusion": fusion.fuse,
}

_dumps = itertools.count(1)
_MOST_DRAWN = 2000  # nodes; Graphviz takes minutes to place more


class Interpreted(NamedTuple):
    graph: Graph
    run: Interpreter


def _dump(graph: Graph, stage: str) -> None:
    if folder := _settings.dump_folder():
        folder.mkdir(parents=True, exist_ok=True)
        stem = f"{os.getpid()}-{next(_dumps):03}-{graph.name}-{stage}"
        (folder / f"{stem}.txt").write_text(f"{graph}\n", encoding="utf-8")
        if sum(len(member.body) for member in graph.family()) <= _MOST_DRAWN:
            (folder / f"{stem}.svg").write_text(graph.svg(), encoding="utf-8")


def optimise(graph: Graph, passes: dict[str, Pass]) -> Graph:
    with no_grad(), tracing(None):
        if passes is PORTABLE and _settings.dump_folder():
            _dump(outline(graph), "tracing")
        for stage, run in passes.items():
            before, graph = graph, run(graph)
            if graph is not before:
                verify(graph, stage)
            _dump(graph, stage)
    return graph


def finish(graph: Graph, written: Sequence[int]) -> Executable | Interpreted:
    """For a graph that has been through the portable passes. Its last results replace the `written` inputs."""
    graph = optimise(graph, FINAL)
    nodes: Any = (node for member in graph.family() for node in (*member.parameters, *member.body, *member.results))
    if any(getattr(node.type, "device", 0) for node in nodes):
        return Interpreted(graph, Interpreter(graph, written))
    return lower(graph, [*[None] * (len(graph.results) - len(written)), *written])


def build(graph: Graph, written: Sequence[int]) -> Executable | Interpreted:
    return finish(optimise(graph, PORTABLE), written)
