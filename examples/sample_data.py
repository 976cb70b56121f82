"""Data that needs no download: drawn shapes, and the text of Python's own help."""

from pydoc_data.topics import topics

import numpy as np

SHAPES = ["disc", "ring", "square", "cross"]


def shapes(count, size=32):
    """Images [count, 1, size, size] with values from 0 to 1, and their classes."""
    random = np.random.default_rng(0)
    classes = random.integers(len(SHAPES), size=count)
    y, x = np.abs(np.mgrid[:size, :size][:, None] / size - random.uniform(0.35, 0.65, (2, count, 1, 1)))
    y, x = np.array([y, x]) / random.uniform(0.15, 0.3, (count, 1, 1))
    radius, extent = np.hypot(x, y), np.maximum(x, y)
    drawn = np.array([radius < 1, abs(radius - 0.85) < 0.2, extent < 0.9, (extent < 1) & (np.minimum(x, y) < 0.3)])
    images = drawn[classes, np.arange(count)] * 0.8 + random.uniform(0, 0.2, (count, size, size))
    return images[:, None].astype(np.float32), classes


def text():
    """Each character as its ASCII code."""
    return np.frombuffer("".join(topics.values()).encode("ascii", "ignore"), np.uint8).astype(np.int64)
