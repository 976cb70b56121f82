"""The arithmetic in a node."""

import math
from collections.abc import Sequence

from .graph import FUSED, Apply

_PRODUCTS = ("matmul", "linear", "linear_activation", "integer_linear", "add_product_")


def product_flops(name: str, operands: Sequence[Sequence[int]], results: int) -> int:
    """Two for each multiplication, from the operands' shapes and the result's elements. 0 if the op is no product."""
    if name in _PRODUCTS:
        return 2 * results * operands[0][-1]
    return 2 * results * math.prod(operands[1][1:]) if name == "convolve" else 0


def flops(node: Apply) -> int:
    """An elementwise op or a reduction counts one for each element."""
    if node.callee is FUSED:
        return sum(map(flops, node.arguments[0].body))
    result = node.type[0] if isinstance(node.type, tuple) and node.type else node.type
    if node.name in (*_PRODUCTS, "convolve"):
        return product_flops(node.name, [operand.type.shape for operand in node.operands], result.numel)
    kernel = getattr(node.plan, "name", None)
    return result.numel if kernel == "elementwise" else node.operands[0].type.numel if kernel == "reduce" else 0
