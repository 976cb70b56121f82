"""Constant folding, and the identities that hold for floating-point numbers too (but for the sign of a zero)."""

from __future__ import annotations

from typing import Any

from .._op import Op
from .._ops.reductions import reduced_dims, reduced_shape
from .._shapes import lies_as, may_overlap
from .graph import SCAN, Apply, Builder, Constant, Graph, Node, root_of, start_of
from .interpreter import evaluate
from .rewriting import ANY, Rewriter, Rules

rule = RULES = Rules()

_LARGE = 1 << 20
_SMALL = 1 << 12  # elements that folding may make out of fewer


def number_in(value: Any) -> Any:
    """The one number that a value holds throughout, if that is known."""
    if not isinstance(value, Node):
        return value
    match root_of(value):
        case Constant() as constant if constant.type.numel == 1 and constant.type.dtype is value.type.dtype:
            return None if constant.type.device else constant.value.item()
        case Apply("filled", [0 | 1 as number, *_]) as filled if filled.type.dtype is value.type.dtype:
            return number
    return None


def _is_known(node: Node) -> bool:
    """A filled tensor is no constant by itself, since a loop makes it quicker than it reads it."""
    is_filled = isinstance(node, Apply) and node.name == "filled" and not node.operands
    return isinstance(node, Constant) or (is_filled and node.type.numel <= _LARGE)


@rule(ANY)
def fold_constants(rewriter: Rewriter, node: Apply) -> Any:
    if not isinstance(node.callee, Op) or not all(map(_is_known, node.operands)):
        return None
    if node.is_view:
        [source] = node.operands
        if not isinstance(source, Constant):
            return None
        return Constant(node.callee.apply([source.value, *node.arguments[1:]]), source.name)
    types = node.type if isinstance(node.type, tuple) else (node.type,)
    room = max(_SMALL, sum(operand.type.span for operand in node.operands)) if node.operands else 1
    if node.name == "allocate" or max((layout.numel for layout in types if layout), default=0) > room:
        return None
    parts = Builder().items(node)
    try:
        values = iter(evaluate(Graph("folded", [], [part for part in parts if part]), []))
    except (RuntimeError, IndexError):  # it may stand in a branch that is never taken
        return None
    constants = tuple(part and Constant(next(values)) for part in parts)
    return constants if isinstance(node.type, tuple) else constants[0]


@rule(ANY)
def shorten_views(rewriter: Rewriter, node: Apply) -> Any:
    """Views that undo each other."""
    source: Any = node
    while isinstance(source, Apply) and source.is_view:
        source = source.operands[0]
        if source.type is node.type and start_of(source) == start_of(node):
            return source
    return None


def _fits(operand: Any, node: Apply) -> bool:
    return isinstance(operand, Node) and (operand.type.shape, operand.type.dtype) == (node.type.shape, node.type.dtype)


@rule("add", "mul", "sub", "true_divide")
def drop_identities(rewriter: Rewriter, node: Apply) -> Any:
    neutral = 0 if node.name in ("add", "sub") else 1
    orders = [node.arguments, node.arguments[::-1]][: 1 + (node.name in ("add", "mul"))]
    if node.name == "add" and len(node.operands) == 1:  # `x + 0` is how a program gets rid of -0.0
        return None
    return next((kept for kept, other in orders if number_in(other) == neutral and _fits(kept, node)), None)


@rule("neg", "add", "sub")
def cancel_signs(rewriter: Rewriter, node: Apply) -> Any:
    match node:
        case Apply("neg", [Apply("neg", [x])]) if _fits(x, node):
            return x
        case Apply("add" | "sub", [Node() as x, Apply("neg", [y])]) if _fits(y, node) and _fits(x, node):
            return rewriter.traced(lambda x, y: x - y if node.name == "add" else x + y, x, y)
    return None


@rule("pow")
def multiply_out(rewriter: Rewriter, node: Apply) -> Any:
    base, exponent = node.arguments
    if _fits(base, node) and base.type.dtype.itemsize >= 4 and type(exponent) in (int, float) and exponent in (1, 3, 4):
        return rewriter.traced(
            {1: lambda x: x, 3: lambda x: x * x * x, 4: lambda x: x.square().square()}[exponent], base
        )
    return None


@rule("convert")
def drop_copies(rewriter: Rewriter, node: Apply) -> Any:
    match node.operands[0]:
        case x if x.type.dtype is node.type.dtype and lies_as(x.type, node.type) and not may_overlap(x.type):
            return x
        case Apply("convert", [x, *_]) as copy if x.type.dtype is copy.type.dtype:
            return rewriter.apply(node.callee, x, node.type.dtype, node.type.strides)
    return None


@rule("update")
def drop_writing_back(rewriter: Rewriter, node: Apply) -> Any:
    """`x[i] += y` assigns a view to itself."""
    base, value, window, shift = node.arguments
    same_place = start_of(value) - start_of(base) == shift * window.dtype.itemsize
    return base if value.type is window and root_of(value) is root_of(base) and same_place else None


@rule("restride")
def read_what_was_written(rewriter: Rewriter, node: Apply) -> Any:
    match node.arguments:
        case [Apply("update", [_, value, window, shift]), *view] if [window, shift] == view and value.type is window:
            return value
    return None


@rule("reshape", "view", "unsqueeze", "basic_index")
def keep_reduced_dimensions(rewriter: Rewriter, node: Apply) -> Any:
    """So that no view stands between a reduction and the ops that broadcast it."""
    match node.operands[0]:
        case Apply("sum" | "amax" | "amin", [x, dim, False, *rest]) as reduced if reduced.type.contiguous:
            kept = reduced_shape(x.type.shape, reduced_dims(reduced.name, dim, x.type.ndim), True)
            if node.type.shape == kept and node.type.contiguous and rewriter.used_once(reduced):
                return rewriter.apply(reduced.callee, x, dim, True, *rest)
    return None


@rule("scan")
def drop_unused_stacks(rewriter: Rewriter, node: Apply) -> Any:
    wanted, (body, state, *rest) = rewriter.wanted, node.arguments
    if wanted is None or len(kept := sorted({*range(len(state)), *wanted})) == len(body.results):
        return None
    rewriter.wanted = None
    lighter = Graph(body.name, body.parameters, [body.results[index] for index in kept])
    results = dict(zip(kept, rewriter.items(rewriter.apply(SCAN, lighter, state, *rest)), strict=True))
    return tuple(map(results.get, range(len(body.results))))


@rule("cond")
def take_known_branch(rewriter: Rewriter, node: Apply) -> Any:
    flag, if_true, if_false, operands = node.arguments
    if number_in(flag) is None:
        return None
    rewriter.wanted = None
    results = rewriter.copy(if_true if number_in(flag) else if_false, operands)
    return tuple(results) if isinstance(node.type, tuple) else results[0]
