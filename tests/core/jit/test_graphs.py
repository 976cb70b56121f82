"""The graph as it is traced, as text and as a picture."""

import re
from xml.etree import ElementTree

import pygraphviz
import pytest

import wherry as wy
from tests.core.jit.programs import callees, flow
from wherry.compiler.graph import Graph, Parameter
from wherry.compiler.pipeline import build
from wherry.compiler.verifier import InvalidGraph, verify


@wy.jit
def func(x, y):
    return x / y


@wy.jit
def outer(x, y):
    a = x - 1
    b = a + y
    c = b * func(a, b)
    return c


def without_lines(graph):
    return re.sub(r"  # .*", "", str(graph))


def test_a_nested_function_stays_a_graph():
    graph = outer.graph(wy.ones(2, 3), wy.ones(3))
    assert without_lines(graph) == (
        "graph outer(x: float32[2x3], y: float32[3]) -> float32[2x3]:\n"
        "  %1: float32[2x3] = sub(x, 1)\n"
        "  %2: float32[2x3] = add(%1, y)\n"
        "  %3: float32[2x3] = @func(%1, %2)\n"
        "  %4: float32[2x3] = mul(%2, %3)\n"
        "  return %4\n\n"
        "graph func(x: float32[2x3], y: float32[2x3]) -> float32[2x3]:\n"
        "  %1: float32[2x3] = div(x, y)\n"
        "  return %1"
    )
    first = outer.function.__code__.co_firstlineno
    assert [node.location for node in graph.body] == [(__file__, first + line) for line in (2, 3, 4, 4)]
    assert graph.body[2].inputs[0] is graph.family()[1]
    [result] = build(graph, []).run([wy.full((2, 3), 3.0), wy.ones(3)])
    assert result.tolist() == [[2.0] * 3] * 2


def test_arguments_specialise_it():
    assert "%1: float64[] = div(x, y)" in str(outer.graph(3.0, 2.0))
    assert "%1: float32[] = div(x, y)" in str(outer.graph(wy.tensor(3), wy.tensor(2)))
    assert outer(3.0, 2.0) == outer(wy.tensor(3.0), wy.tensor(2.0)).item() == 2
    twice = wy.jit(lambda x, y: func(x, y) + func(y, x) + func(x[0], y))
    assert len(twice.graph(wy.ones(2), wy.ones(2)).family()) == 3


def test_closures_and_functions_as_arguments():
    @wy.jit
    def twice(function, x):
        return function(function(x))

    @wy.jit
    def shift(x, y):
        return twice(wy.jit(lambda z: z * y), x)

    x, y = wy.randn(3), wy.randn(3)
    assert wy.allclose(shift(x, y), x * y * y)
    graph = shift.graph(x, y)
    assert [member.name for member in graph.family()] == ["shift", "twice", "lambda"]
    assert "free y: float32[3]" in str(graph.family()[2])


def test_picture_of_the_functional_graph():
    graph = outer.graph(wy.ones(2), wy.ones(2))
    picture = pygraphviz.AGraph(graph.dot())
    assert {cluster.name for cluster in picture.subgraphs()} == {"cluster_outer", "cluster_func"}
    [callee] = [edge for edge in picture.edges() if edge.attr["style"] == "dashed"]
    assert (callee.attr["lhead"], callee.attr["label"]) == ("cluster_func", "0")
    sources = {edge.attr["label"]: edge[0].attr["label"] for edge in picture.in_edges("outer/%1")}
    assert sources == {"1": "x\\nfloat32[2]", "2": "1"}
    assert graph._repr_svg_() == graph.svg()


def test_picture_of_the_flow():
    graph = wy.jit(flow()).graph(wy.ones(1, 256))
    assert callees(graph) == ["matmul", "add", "relu", "amax", "sub", "exp", "sum", "reciprocal", "mul"]
    picture = pygraphviz.AGraph(wy.jit(flow()).compile(wy.ones(1, 256)).graph.dot())
    shapes = {picture.get_node(f"flow/{name}").attr["shape"] for name in ("x", "b", "%1", "output 0")}
    assert len(shapes) == 4
    svg = ElementTree.fromstring(graph.svg())
    tooltips = [value for element in svg.iter() for key, value in element.attrib.items() if key.endswith("}title")]
    assert "float32[256x64]" in "".join(svg.itertext())
    assert any("programs.py" in tooltip and "wy.relu(x @ W + b)" in tooltip for tooltip in tooltips)


def test_each_stage_is_dumped(tmp_path, monkeypatch):
    monkeypatch.setenv("WHERRY_JIT_DUMP", str(tmp_path / "stages"))
    wy.jit(outer.function)(wy.ones(2), wy.ones(2))
    texts, pictures = (sorted(tmp_path.glob(f"stages/*.{kind}")) for kind in ("txt", "svg"))
    stages = ["tracing", "inlining", "simplifying", "recognition", "opening", "fusion"]
    assert [path.stem.split("-")[-1] for path in texts] == [path.stem.split("-")[-1] for path in pictures] == stages
    assert "@func" in texts[0].read_text() and "fused(@region" in texts[-1].read_text()


def test_the_verifier_finds_faults():
    graph = outer.graph(wy.ones(2), wy.ones(2))
    verify(graph, "tracing")
    with pytest.raises(InvalidGraph, match=r"after a pass, .* uses a value from outside"):
        verify(Graph("open", graph.parameters[:1], graph.results), "a pass")
    graph.family()[1].parameters[0] = Parameter("x", wy.ones(3)._layout)
    with pytest.raises(InvalidGraph, match=r"func takes \(float32\[3\]"):
        verify(graph, "a pass")


def test_reading_a_traced_value_names_the_line():
    weight = wy.ones(())

    def branching(x):
        if x.sum() > 0:
            return x

    line = branching.__code__.co_firstlineno + 1
    with pytest.raises(wy.compiler.TraceError, match=rf"(?s)test_graphs.py:{line}: .*wy.cond.*if x.sum\(\) > 0"):
        wy.jit(branching)(wy.ones(2))
    for reading in (lambda x: x.numpy(), lambda x: x.tolist(), lambda x: x * float(weight), lambda x: x[x > 0]):
        with pytest.raises(wy.compiler.TraceError, match=r"test_graphs.py:\d+"):
            wy.jit(reading)(wy.ones(2))
    assert wy.jit(lambda x: x * wy.arange(4).sum().item())(wy.ones(1)).item() == 6
    assert "traced" in wy.jit(repr)(wy.ones(1))
