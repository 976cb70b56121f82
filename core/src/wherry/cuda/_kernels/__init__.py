"""The GPU's form of each kernel in native/cpu: a header of CUDA C++, beside the Python that plans its launches."""

from . import (
    attention,
    batch_norm,
    convolution,
    elementwise,
    indexing,
    norm,
    optimizer,
    pooling,
    products,
    random,
    reduce,
    rows,
    softmax,
)
