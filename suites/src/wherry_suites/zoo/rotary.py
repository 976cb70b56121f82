"""The frequencies of a rotary position embedding, with the scalings that stretch it to longer texts."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .config import Config


class Rotary(NamedTuple):
    frequencies: tuple[float, ...]
    gain: float  # of the cosines and sines


def read_rotary(config: Config, size: int, positions: int) -> Rotary:
    """Each scaling slows the frequencies by `factor`, some wholly, some in part and some not at all."""
    options = Config(
        {**config.values, **(config.section("rope_scaling").values or config.section("rope_parameters").values)}
    )
    options.require(partial_rotary_factor=1.0)
    base = options.number("rope_theta", 10000.0)
    key = "rope_type" if "rope_type" in options.values else "type"
    kind = options.choice(key, "default", ("default", "linear", "llama3", "yarn"))
    frequencies = 1 / (base ** (np.arange(0, size, 2) / size).astype(np.float32).astype(float)).astype(np.float32)
    factor, gain = 1.0 if kind == "default" else options.number("factor"), 1.0
    trained = options.count("original_max_position_embeddings", positions)
    slowed: Any = 1.0
    if kind == "llama3":
        low, high = options.number("low_freq_factor"), options.number("high_freq_factor")
        slowed = 1 - np.clip((trained * frequencies / (2 * math.pi) - low) / (high - low), 0, 1)
    elif kind == "yarn":
        options.require(mscale=None, mscale_all_dim=None, truncate=True)
        fast, slow = (
            size * math.log(trained / (2 * math.pi * turns)) / (2 * math.log(base))
            for turns in (options.number("beta_fast", 32), options.number("beta_slow", 1))
        )
        first, last = max(math.floor(fast), 0), min(math.ceil(slow), size - 1)
        slowed = np.clip((np.arange(size // 2) - first) / (last - first or 0.001), 0, 1)
        gain = options.number("attention_factor", 0.1 * math.log(max(factor, 1)) + 1)
    return Rotary(tuple((frequencies * (1 - slowed + slowed / factor)).tolist()), gain)
