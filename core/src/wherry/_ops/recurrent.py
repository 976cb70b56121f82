"""A whole sequence through one recurrent layer."""

from __future__ import annotations

from typing import Any

from .._dtypes import float32
from .._modes import is_grad_enabled
from .._native import Layout
from .._op import op
from .._plans import Plan, kernel, staged
from .._shapes import describe, require_forms
from .._tensor import Tensor
from ..autograd._engine import pull_back
from .joins import cat, stack
from .products import linear

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


@op(outputs=("hiddens", "cells", "gates"), differentiable=2)
def recur(
    shares: Layout, weight: Layout, bias: Layout | None, hidden: Layout, cell: Layout | None, mode: str
) -> Plan | None:
    """`shares` is the input's part of the gates, [steps, batch, gates]. Returns the states after every step."""
    steps, batch, width = shares.shape
    size = weight.shape[1]
    if not steps or width != GATES[mode] * size or weight.shape[0] != width or (bias and bias.shape != (width,)):
        raise RuntimeError(
            f"{mode}: needs at least one step, and weights that fit each other, got {describe(shares, weight)}"
        )
    if bool(cell) != (mode == "LSTM") or any(state and state.shape != (batch, size) for state in (hidden, cell)):
        raise RuntimeError(
            f"{mode}: each state must have the shape {(batch, size)}, got {describe(*filter(None, (hidden, cell)))}"
        )
    if (
        mode.startswith("RNN")
        or shares.device
        or not shares.numel
        or any(x and x.dtype is not float32 for x in (weight, bias, hidden, cell))
    ):
        return None
    states = Layout((steps, batch, size), float32)
    inputs = [staged(shares, float32), None, staged(bias), staged(hidden), staged(cell)]
    return kernel("recurrent", [states, cell and states, Layout((steps, batch, 4 * size), float32)], inputs=inputs)


@recur.plain
def _plain(shares: Tensor, weight: Tensor, bias: Tensor | None, hidden: Any, cell: Any, mode: str) -> Any:
    hiddens, cells = [], []
    for share in shares:
        own = linear(hidden, weight, bias)
        if mode == "LSTM":
            admit, keep, candidate, show = (share + own).chunk(4, 1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            hidden = show.sigmoid() * cell.tanh()
        elif mode == "GRU":
            (reset, keep, _), size = (share + own).sigmoid().chunk(3, 1), hidden.shape[1]
            hidden = (share[:, 2 * size :] + reset * own[:, 2 * size :]).tanh().lerp(hidden, keep)
        else:
            hidden = (share + own).tanh() if mode == "RNN_TANH" else (share + own).relu()
        hiddens.append(hidden)
        cells.append(cell)
    return stack(hiddens), None if cell is None else stack(cells), None


@op(outputs=("shares", "own", "hidden", "cell"), differentiable=0)
def recur_backward(
    for_hiddens: Layout | None,
    for_cells: Layout | None,
    weight: Layout,
    before: Layout,
    cells: Layout | None,
    gates: Layout,
) -> Plan:
    steps, batch, size = before.shape
    states, width = Layout(before.shape, float32), GATES["LSTM" if cells else "GRU"] * size
    if weight.dtype is not float32 or not before.numel:
        raise RuntimeError("recur_backward: its kernel does not take these operands")
    require_forms(
        "recur_backward",
        *((gradient, before.shape) for gradient in (for_hiddens, for_cells)),
        *((saved, states) for saved in (before, cells)),
        (weight, (width, size)),
        (gates, Layout((steps, batch, 4 * size), float32)),
    )
    shares, state = Layout((*before.shape[:2], weight.shape[0]), float32), Layout(before.shape[1:], float32)
    return kernel(
        "recurrent_backward",
        [shares, None if cells else shares, state, cells and state],
        inputs=[staged(for_hiddens, float32), staged(for_cells, float32)],
    )


@recur.derivative("shares", "weight", "bias", "hidden", "cell")
def _(
    grads: Any,
    shares: Tensor,
    weight: Tensor,
    bias: Any,
    hidden: Tensor,
    cell: Any,
    mode: str,
    hiddens: Tensor,
    cells: Any,
    gates: Tensor,
    needs: Any,
) -> Any:
    if is_grad_enabled():
        given = [index for index in range(2) if grads[index] is not None]

        def states(shares: Tensor, weight: Tensor, bias: Any, hidden: Tensor, cell: Any) -> Any:
            results = _plain(shares, weight, bias, hidden, cell, mode)
            return stack([results[index] for index in given])

        return pull_back(states, (shares, weight, bias, hidden, cell), stack([grads[index] for index in given]))
    before = cat([hidden[None], hiddens[:-1]])
    for_shares, for_own, *for_states = recur_backward(
        *grads[:2], weight, before if cell is None else cat([cell[None], cells[:-1]]), cells, gates
    )
    for_own = (for_shares if for_own is None else for_own).flatten(0, 1)
    return for_shares, for_own.t() @ before.flatten(0, 1) if needs[1] else None, for_own, *for_states
