"""The op declarations. Importing this package declares them all and completes the Tensor type."""

from .. import _native
from .._plans import lower
from .._tensor import Tensor
from . import (
    attention,
    complex_numbers,
    contractions,
    copies,
    counting,
    elementwise,
    gathers,
    indexing,
    joins,
    norms,
    optimizers,
    ordering,
    products,
    random,
    reductions,
    scans,
    softmax,
    views,
    writes,
)

_ARITHMETIC = ("add", "sub", "mul", "true_divide", "floor_divide", "remainder", "pow")
_ARITHMETIC += ("bitwise_and", "bitwise_or", "bitwise_xor")  # type: ignore[assignment]
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")

# In the order of Operator in native/runtime/registry.h.
_native.register_tensor(
    type=Tensor,
    operators=[
        *(elementwise.OPERATORS[name] for name in _ARITHMETIC),
        products.matmul,
        *(elementwise.OPERATORS[name] for name in _COMPARISONS),
    ],
    in_place_operators=[elementwise.OPERATORS[f"{name}_"] for name in _ARITHMETIC],
    index=views.basic_index,
    get_item=indexing.get_item,
    restride=views.restride,
    conform=reductions.conform,
    copy_like=copies.copy_like,
    lower=lower,
)
