"""Recurrent layers."""

from __future__ import annotations

from typing import Any

from .._creation import arange
from .._dtypes import DeviceLike
from .._dtypes import dtype as DType
from .._nested import listed
from .._ops.joins import cat, stack
from .._ops.recurrent import GATES, recur
from .._tensor import Tensor
from . import functional as F
from .layers import fill_by_fan, new_parameter
from .module import Module
from .utils.rnn import PackedSequence, pad_packed_sequence


class _Recurrent(Module):
    mode: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _add_weights(self, suffix: str, inputs: int, device: DeviceLike, dtype: DType | None) -> None:
        gates = GATES[self.mode] * self.hidden_size
        shapes = {
            "weight_ih": (gates, inputs),
            "weight_hh": (gates, self.hidden_size),
            "bias_ih": (gates,),
            "bias_hh": (gates,),
        }
        for name, shape in shapes.items():
            self.register_parameter(
                name + suffix, new_parameter(shape, device, dtype) if self.bias or len(shape) > 1 else None
            )

    def reset_parameters(self) -> None:
        fill_by_fan(self, self.hidden_size)

    def _states(self, given: Any, shape: tuple[int, ...], batched: bool) -> list[Tensor]:
        """The hidden state, and an LSTM's cell state, each of this shape with the batch second to last."""
        count = 1 + (self.mode == "LSTM")
        if given is None:
            return [next(self.parameters()).new_zeros(shape)] * count
        states = [state if batched else state.unsqueeze(-2) for state in listed(given)]
        if len(states) != count or any(state.shape != shape for state in states):
            raise RuntimeError(
                f"{type(self).__name__}: needs {count} states of shape {shape}, got {[tuple(s.shape) for s in states]}"
            )
        return states

    def _returned(self, states: list[Tensor], batched: bool) -> Any:
        states = states if batched else [state.squeeze(-2) for state in states]
        return tuple(states) if self.mode == "LSTM" else states[0]

    def _run(self, suffix: str, steps: Tensor, states: list[Tensor]) -> list[Tensor]:
        """The states after each of [steps, batch, features]."""
        weight_ih, weight_hh, bias_ih, bias_hh = (
            getattr(self, name + suffix) for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        hidden, cell = [*states, None][:2]
        return list(
            recur(F.linear(steps, weight_ih, bias_ih), weight_hh, bias_hh, hidden, cell, self.mode)[: len(states)]
        )

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class _Cell(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(f"{type(self).__name__}: needs 1 or 2 dimensions, got {tuple(input.shape)}")
        step = input.view(1, -1, input.shape[-1]) if input.ndim == 1 else input[None]
        states = self._states(hx, (step.shape[1], self.hidden_size), input.ndim == 2)
        return self._returned([state[0] for state in self._run("", step, states)], input.ndim == 2)


class LSTMCell(_Cell):
    mode = "LSTM"


class GRUCell(_Cell):
    mode = "GRU"


class RNNCell(_Cell):
    mode = "RNN_TANH"


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self._directions = ["", "_reverse"][: 1 + bidirectional]
        for layer in range(num_layers):
            for direction in self._directions:
                self._add_weights(
                    f"_l{layer}{direction}", hidden_size * len(self._directions) if layer else input_size, device, dtype
                )
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """The kernel reads each weight where it lies, so there is nothing to do."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        if isinstance(input, PackedSequence):
            steps, lengths = pad_packed_sequence(input)
            steps, last = self._layers(steps, hx, True, lengths)
            times, rows = (arange(len(lengths)) < input.batch_sizes[:, None]).nonzero(as_tuple=True)
            return input._replace(
                data=steps[times, rows if input.sorted_indices is None else input.sorted_indices[rows]]
            ), last
        if input.ndim == 2:
            steps, last = self._layers(input[:, None], hx, False)
            return steps[:, 0], last
        if input.ndim != 3:
            raise ValueError(f"{type(self).__name__}: needs 2 or 3 dimensions, got {tuple(input.shape)}")
        steps, last = self._layers(input.transpose(0, 1) if self.batch_first else input, hx, True)
        return steps.transpose(0, 1) if self.batch_first else steps, last

    def _layers(self, steps: Tensor, hx: Any, batched: bool, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        """A row runs on past its length, and what it computes there is never used."""
        first = self._states(hx, (self.num_layers * len(self._directions), steps.shape[1], self.hidden_size), batched)
        rows, finals = arange(steps.shape[1]), list[list[Tensor]]()

        def backward(x: Tensor) -> Tensor:
            return x.flip(0) if lengths is None else x[(lengths - 1 - arange(len(x))[:, None]) % len(x), rows]

        for layer in range(self.num_layers):
            steps, outputs = F.dropout(steps, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                states = self._run(
                    f"_l{layer}{direction}", backward(steps) if direction else steps, [x[len(finals)] for x in first]
                )
                finals.append([x[-1] if lengths is None else x[lengths - 1, rows] for x in states])
                outputs.append(backward(states[0]) if direction else states[0])
            steps = cat(outputs, 2) if self.bidirectional else outputs[0]
        return steps, self._returned([stack(kind) for kind in zip(*finals, strict=True)], batched)


class LSTM(_Stack):
    mode = "LSTM"


class GRU(_Stack):
    mode = "GRU"


class RNN(_Stack):
    mode = "RNN_TANH"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *options: Any,
        **named: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"RNN: the nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
        super().__init__(input_size, hidden_size, num_layers, *options, **named)
        self.mode = f"RNN_{nonlinearity.upper()}"
