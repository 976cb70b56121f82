"""What each op is in ONNX.

A form is a function of the builder and of the op's arguments, in which tensors are values and a number may vary with
the sizes of the inputs. `g.result` is the type of what it must return, which is then cast to that dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

FORMS: dict[str, Callable[..., Any]] = {}  # by the name of the op


def form(function: F) -> F:
    FORMS[function.__name__] = function
    return function
