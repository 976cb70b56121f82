"""The flow of data inside one module, with each of its children folded into a box."""

from __future__ import annotations

import pygraphviz

from wherry._drawing import svg

from .recording import Layer, Step, lineage

_MOST_BOXES = 150


def picture(layer: Layer, layers: dict[str, Layer]) -> str | None:
    """As SVG, if there is a flow to show and it can be read."""
    depth = len(lineage(layer.name))
    owners: dict[Step, Step | str] = {step: next(iter(lineage(step.module)[depth:]), step) for step in layer.steps}
    numbers = {owner: number for number, owner in enumerate(dict.fromkeys(owners.values()))}
    if not 1 < len(numbers) <= _MOST_BOXES or not any(isinstance(owner, str) for owner in numbers):
        return None
    graph = pygraphviz.AGraph(directed=True, ranksep=0.25, bgcolor="transparent")
    graph.node_attr.update(shape="box", fontname="sans-serif", fontsize=11, color="#8c959f", height=0.3)
    graph.edge_attr.update(color="#8c959f", arrowsize=0.6)
    for owner, number in numbers.items():
        if isinstance(owner, str):
            label = f"{owner.rpartition('.')[2]}: {layers[owner].kind}"
            label = label.replace("&", "&amp;").replace("\\", "\\\\")  # Graphviz reads entities and escapes
            graph.add_node(number, label=label, style="filled", fillcolor="#ddf0ff")
        else:
            graph.add_node(number, label=owner.name, style="rounded")
    for step, owner in owners.items():
        graph.add_edges_from(
            (numbers[owners[x]], numbers[owner]) for x in step.sources if owners.get(x, owner) != owner
        )
    document = svg(graph)
    return document[document.index("<svg") :]
