"""The tensors that a module trains."""

from typing import Self

from .._dtypes import float32
from .._ops.copies import allocate
from .._tensor import Tensor


class Parameter(Tensor):
    """A tensor that registers itself when it is assigned to a module. It shares the memory of `data`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return super().__new__(cls, allocate((0,), float32) if data is None else data).requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
