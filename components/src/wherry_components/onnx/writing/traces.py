"""A function's graph at several sizes of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import wherry as wy
from wherry._native import Layout
from wherry.compiler import TraceError
from wherry.compiler.graph import Apply, Constant, Graph, Node
from wherry.compiler.outermost import Recording
from wherry.compiler.trees import Structure, paths

from ..registry import Unsupported
from .sizes import varying

Axes = Mapping[str, Mapping[int, str]]  # for an input's name, the names of its dimensions that may have any size
Sizes = dict[str, int]  # by those names

FIX_THE_AXIS = "leave that axis out of dynamic_axes"
OTHER_OPS = f"the model runs other ops when the sizes of its inputs change; {FIX_THE_AXIS}"
REJECTIONS = RuntimeError, ValueError, IndexError, AssertionError  # by which a model says that a size does not fit

_PACKAGE = Path(__file__).parents[1]
_TRACES = 5  # an expression has two numbers to fit, and the other traces test it
# What an example's size is multiplied by. They lie far apart, so that even a size that was divided by 32 varies.
_SHARES = (0.83, 0.41, 2.27, 0.62, 1.53, 0.3, 0.94, 0.52, 3.1, 0.73)
_MULTIPLES = (2, 5, 3, 7, 4, 6, 9, 8)  # for a model that takes no others
_SMALL_SIZES = (2, 7, 3, 11, 5, 13, 4, 6, 17, 19)  # in place of the shares of a small size


def trial_sizes(usual: Sizes) -> Iterator[Sizes]:
    """None is 1, at which views and broadcasting take other paths, and no two axes rise and fall together."""
    for trial in range(len(_SHARES)):
        sizes: Sizes = {}
        for axis, (name, size) in enumerate(usual.items()):
            turn = (trial + 3 * axis) % len(_SHARES)
            own = round(size * _SHARES[turn]) if size >= 16 else _SMALL_SIZES[turn]
            while own in sizes.values():
                own += 1
            sizes[name] = own
        yield sizes
    for trial in range(len(_MULTIPLES)):
        yield {name: size * _MULTIPLES[(trial + 3 * axis) % 8] for axis, (name, size) in enumerate(usual.items())}


def resized(shape: Sequence[int], axes: Mapping[int, str], sizes: Mapping[str, Any]) -> list[Any]:
    return [sizes[axes[dim]] if dim in axes else size for dim, size in enumerate(shape)]


class Trace(NamedTuple):
    sizes: Sizes
    graph: Graph  # its first parameters are the inputs
    held: list[wy.Tensor]  # the tensors that its other parameters stand for
    structure: Structure | None  # of what the function returns


def _trace(function: Callable[..., Any], inputs: Mapping[str, wy.Tensor], axes: Axes, sizes: Sizes) -> Trace:
    given = [wy.empty(resized(x.shape, axes.get(name, {}), sizes), dtype=x.dtype) for name, x in inputs.items()]
    recording = Recording("export", lambda leaves: function(*leaves), [("", function)], given, list(inputs))
    recording.forget()
    graph, held = recording.graph(), recording.body.inputs
    if None in recording.returned or not recording.returned:
        raise Unsupported("the model must return tensors alone, or tuples, lists, dicts or dataclasses of them")
    if written := [held[index].parameter.name for index in recording.written if index >= len(given)]:
        is_random = any(node.name == "draw_seed" for node in graph.body)
        problem = "draws random numbers" if is_random else f"writes to {written[0]}"
        raise Unsupported(f"the model {problem}, which an exported one cannot")
    graph.define(graph.parameters, [graph.results[index] for index in recording.returned])  # type: ignore[index]
    return Trace(sizes, graph, [input.tensor for input in held[len(given) :]], recording.structure)


def trace_at_several_sizes(
    function: Callable[..., Any], inputs: Mapping[str, wy.Tensor], axes: Axes, usual: Sizes
) -> list[Trace]:
    """Sizes that the function rejects are passed over.

    So are those at which views happen to coincide, or a reshaping needs no copy, which leaves a graph fewer nodes.
    """
    traces: list[Trace] = []
    failure = ""
    for sizes in trial_sizes(usual):
        if any(sizes == trace.sizes for trace in traces):
            continue
        try:
            traces.append(_trace(function, inputs, axes, sizes))
        except TraceError as error:
            raise Unsupported(str(error)) from None
        except Unsupported:
            raise
        except REJECTIONS as error:
            failure = f"the model does not run at other sizes, such as with {sizes}: {error}; {FIX_THE_AXIS}"
            continue
        _require_the_same_work(traces[0].graph, traces[-1].graph)
        most = max(len(trace.graph.body) for trace in traces)
        traces = [trace for trace in traces if len(trace.graph.body) == most]
        if len(traces) == (_TRACES if usual else 1):
            return traces
    _trace(function, inputs, axes, usual)  # the fault may lie with the example
    raise Unsupported(failure or OTHER_OPS)


def _require_the_same_work(*graphs: Graph) -> None:
    if len({(len(graph.parameters), len(graph.results)) for graph in graphs}) > 1:
        raise Unsupported(OTHER_OPS)
    for nodes in zip_longest(*([x for x in graph.body if not x.is_view and x.name != "convert"] for graph in graphs)):
        if None in nodes or len({node.name for node in nodes}) > 1:
            raise refusal(next(filter(None, nodes)), OTHER_OPS)


def refusal(node: Apply, problem: object) -> Unsupported:
    """It names the user's line, if there is one: a module may be wholly of Wherry's own layers."""
    line = node.location
    return Unsupported(f"{line}: {problem}" if line and not Path(line.file).is_relative_to(_PACKAGE) else str(problem))


class Type(NamedTuple):
    """A layout whose numbers may vary."""

    shape: tuple[Any, ...]
    dtype: wy.dtype
    strides: tuple[Any, ...]


def overlaid(versions: Sequence[Any], value_of: Callable[[Node], Any]) -> Any:
    """One argument or type, from what it is in each trace."""
    first = versions[0]
    if all(isinstance(x, Constant) for x in versions):
        if not all(x.type is first.type and (x.value == first.value).all() for x in versions[1:]):
            raise Unsupported("a tensor that is made from Python's or NumPy's values follows the sizes; make it by ops")
        return value_of(first)
    if all(isinstance(x, Node) for x in versions) and len(set(map(value_of, versions))) == 1:
        return value_of(first)
    if all(isinstance(x, Layout) for x in versions):
        return Type(*overlaid([(tuple(x.shape), x.dtype, tuple(x.strides)) for x in versions], value_of))
    if all(isinstance(x, slice) for x in versions):
        return slice(*overlaid([(x.start, x.stop, x.step) for x in versions], value_of))
    if all(isinstance(x, tuple) and len(x) == len(first) for x in versions):
        return tuple(overlaid(items, value_of) for items in zip(*versions, strict=True))
    if all(x == first for x in versions) or all(x != x for x in versions):
        return first
    if all(type(x) in (int, float) for x in versions):
        return varying(versions)
    raise Unsupported(OTHER_OPS)


def output_names(structure: Structure | None) -> list[str]:
    """The keys of a dict or the fields of a dataclass, and otherwise `output` or `output_0` and so on."""
    is_named = structure is not None and (structure.keys or hasattr(structure.kind, "_fields"))
    return [path.removeprefix("output." if is_named else "").replace(".", "_") for path in paths("output", structure)]
