"""From a matrix of floats to integers: the scales, and the codes that disturb the layer's outputs least."""

from __future__ import annotations

from typing import Any

import wherry as wy
from wherry.nn import functional as F
from wherry.nn.integers import QUAD_LIMIT, STEP, IntegerMatrix

_NARROWINGS = (1.0, 0.95, 0.9, 0.85, 0.8)  # of a group's range of 4-bit codes, of which the best is taken
_DAMPING = 0.01
_BLOCK = 64
_TINY = 1e-30


def count_groups(features: int, size: int | None) -> int:
    """The groups are the largest, up to `size`, that divide the features evenly; failing that there is one."""
    sizes = range(STEP, min(size or 0, features) + 1, STEP)
    return features // max((size for size in sizes if features % size == 0), default=features)


def _quads(matrix: wy.Tensor) -> wy.Tensor:
    """[rows, features] to [rows, quads, 4], with zeros after the last feature."""
    padded = F.pad(matrix, (0, -matrix.shape[1] % STEP))
    return padded.reshape(len(matrix), -1, 2, 2, 2).transpose(2, 3).reshape(len(matrix), -1, 4)


def _quad_loads(matrix: wy.Tensor) -> wy.Tensor:
    """For each quad, the larger of what its positive and its negative values add up to."""
    fours = _quads(matrix).float()
    return (fours.abs().sum(2) + fours.sum(2).abs()) / 2


def _grid(matrix: wy.Tensor, bits: int, groups: int) -> tuple[Any, Any]:
    """Scales and offsets, as [rows, groups, 1]."""
    values = matrix.unflatten(1, (groups, -1))
    if bits == 8:  # each of a quad's four codes may be rounded up by a half
        loads = _quad_loads(matrix).unflatten(1, (groups, -1)).amax(2, True)
        return (loads / (QUAD_LIMIT - 2.5)).clamp_min(_TINY), None
    low, high, best = values.amin(2, True), values.amax(2, True), None
    for share in _NARROWINGS:
        scales = ((high - low) * (share / 15)).clamp_min(_TINY)
        offsets = (high + low) / 2 - 7.5 * scales
        errors = (_nearest(values, scales, offsets) * scales + offsets - values).square().sum(2, True)
        found = (errors, scales, offsets)
        best = found if best is None else tuple(map(wy.where, [errors < best[0]] * 3, found, best))
    assert best
    return best[1:]


def _nearest(values: wy.Tensor, scales: wy.Tensor, offsets: wy.Tensor | None) -> Any:
    return (values / scales).round() if offsets is None else ((values - offsets) / scales).round().clamp(0, 15)


def compensation(moments: wy.Tensor) -> tuple[wy.Tensor, wy.Tensor]:
    """From the inputs' `x.T @ x`: the order in which to round the features, and how each error spreads to the later."""
    energies = moments.diagonal()
    order, damping = energies.argsort(descending=True), _DAMPING * energies.median() + 1e-4 * energies.mean() + _TINY
    damped = moments[order][:, order].double() + damping * wy.eye(len(order), device=moments.device)
    upper = wy.linalg.inv(wy.linalg.cholesky(damped.flip(0, 1)).flip(0, 1))  # upper.T @ upper is damped's inverse
    return order, (upper / upper.diagonal()[:, None]).float()


def _compensated(matrix: wy.Tensor, scales: Any, offsets: Any, order: wy.Tensor, spread: wy.Tensor) -> wy.Tensor:
    """Rounds one feature at a time, and moves the others to make up for it (GPTQ, Frantar et al. 2022)."""
    features, size = order.tolist(), matrix.shape[1] // scales.shape[1]
    values, scales = matrix.t()[order], scales[..., 0].t().contiguous()
    offsets = None if offsets is None else offsets[..., 0].t().contiguous()
    codes, errors = wy.empty_like(values), values.new_empty((_BLOCK, len(matrix)))
    members = _quads(wy.arange(1, len(features) + 1)[None])[0].tolist()
    quad_of = {feature - 1: quad for quad, four in enumerate(members) for feature in four}
    most = values.new_full((len(members), len(matrix)), QUAD_LIMIT - 1)  # what is left of each quad's limit
    least = -most
    for start in range(0, len(features), _BLOCK):
        end = min(start + _BLOCK, len(features))
        for place in range(start, end):
            feature, done = features[place], place - start
            value = values[place] - spread[start:place, place] @ errors[:done]
            scale, offset = scales[feature // size], None if offsets is None else offsets[feature // size]
            code = _nearest(value, scale, offset)
            if offset is None:
                above, below = most[quad_of[feature]], least[quad_of[feature]]
                code = code.minimum(above).maximum(below)
                above.sub_(code.clamp_min(0))
                below.sub_(code.clamp_max(0))
            codes[feature], errors[done] = code, (value if offset is None else value - offset) - code * scale
        values[end:] -= spread[start:end, end:].t() @ errors[: end - start]
    return codes.t()


def round_matrix(matrix: wy.Tensor, bits: int, groups: int, guide: Any = None) -> IntegerMatrix:
    """To the nearest codes, or as a `guide` from `compensation` says."""
    matrix = matrix.detach().float()
    scales, offsets = _grid(matrix, bits, groups)
    if guide is None:
        codes = _nearest(matrix.unflatten(1, (groups, -1)), scales, offsets).flatten(1)
    else:
        codes = _compensated(matrix, scales, offsets, *guide)
    if offsets is None:
        return IntegerMatrix(codes.to(wy.int8), scales[..., 0])
    return IntegerMatrix((codes[:, ::2] + 16 * codes[:, 1::2]).to(wy.uint8), scales[..., 0], offsets[..., 0])
