from . import elementwise, images, language, layers, linalg, products, reductions, shapes  # noqa: F401
from .record import RECORDS

__all__ = ["RECORDS"]
