"""What the routes ask of the model. Each method here that takes tickets runs in the model's thread."""

from __future__ import annotations

import base64
import itertools
import re
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wherry.errors import UserError
from wherry_suites import Predictor
from wherry_suites.generation import Ending, Sampling

from .batching import Batcher, Ticket
from .guard import Limits


class Piece(NamedTuple):
    """Of the text for one of a request's prompts. The last one has an ending."""

    prompt: int
    text: str
    ending: Ending | None = None


class Model:
    def __init__(self, predictor: Predictor, batcher: Batcher, limits: Limits) -> None:
        self.predictor, self.task, self.limits = predictor, predictor.task, limits
        self._batcher = batcher

    def _submit(self, run: Any, kind: Any, rows: Sequence[Any]) -> AsyncIterator[Any]:
        if len(rows) > self.limits.rows:
            raise UserError(f"a request may have at most {self.limits.rows} inputs, got {len(rows):,}")
        return self._batcher.results(Ticket(run, kind, rows))

    async def predict(self, rows: list[Any]) -> list[dict[str, Any]]:
        """Columns are found by their names, so only rows with the same names share a batch."""
        kinds = {frozenset(row) if isinstance(row, dict) else None for row in rows}
        if len(kinds) > 1:
            raise UserError("the inputs must all be texts, or all be objects with the same fields")
        [outputs] = [outputs async for outputs in self._submit(self._predict, kinds.pop(), rows)] if rows else [[]]
        return outputs

    def _predict(self, tickets: Sequence[Ticket]) -> None:
        rows = [row for ticket in tickets for row in ticket.rows]
        outputs = iter(
            self._classify_images(rows) if self.task.name == "image-classification" else self.predictor.predict(rows)
        )
        for ticket in tickets:
            ticket.send(list(itertools.islice(outputs, len(ticket.rows))))

    def _classify_images(self, rows: Sequence[Any]) -> list[dict[str, Any]]:
        """A client sends an image's bytes. It never names a path, which would be the server's."""
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"input {number}") for number in range(1, len(rows) + 1)]
            for path, row in zip(paths, rows, strict=True):
                try:
                    path.write_bytes(base64.b64decode(re.sub("^data:[^,]*,", "", row), validate=True))
                except (ValueError, TypeError):
                    raise UserError(f"{path.name} must be an image file's bytes in base64, or a data URL") from None
            try:
                outputs = self.predictor.predict(list(map(str, paths)))
            except UserError as error:
                raise UserError(str(error).replace(f"{folder}/", "")) from None
        return [{name: value for name, value in output.items() if name != "image"} for output in outputs]

    async def embed(self, texts: list[str]) -> tuple[list[list[float]], int]:
        """The vectors, and the tokens of all the texts."""
        [result] = [result async for result in self._submit(self._embed, None, texts)]
        return result

    def _embed(self, tickets: Sequence[Ticket]) -> None:
        examples = self.task.read([text for ticket in tickets for text in ticket.rows], {}, labelled=False)
        with self.task.inferring():
            outputs = [
                output for rows in self.task.in_batches(examples) for output in self.task.predict(examples, rows)
            ]
        for ticket, end in zip(tickets, np.cumsum([len(ticket.rows) for ticket in tickets]), strict=True):
            own = slice(end - len(ticket.rows), end)
            ticket.send(([output["embedding"] for output in outputs[own]], int(examples.costs[own].sum())))

    def generate(self, prompts: list[Any], sampling: Sampling) -> AsyncIterator[Piece]:
        """A prompt is plain text, or a list of messages."""
        if sampling.max_new_tokens > self.limits.new_tokens:
            raise UserError(
                f"at most {self.limits.new_tokens:,} new tokens may be asked for, got {sampling.max_new_tokens:,}"
            )
        alone = object() if sampling.seed is not None else None  # a seed counts from the batch's first prompt
        return self._submit(self._generate, (sampling, alone), prompts)

    def _generate(self, tickets: Sequence[Ticket]) -> None:
        generator, sampling = self.task.generator, tickets[0].kind[0]  # type: ignore[attr-defined, index]
        prompts = [generator.encode(prompt, chat=False) for ticket in tickets for prompt in ticket.rows]
        owners = [(ticket, number) for ticket in tickets for number in range(len(ticket.rows))]
        for number, text, ending in generator.events(prompts, sampling):
            ticket, own = owners[number]
            ticket.send(Piece(own, text, ending))
            if all(ticket.abandoned for ticket in tickets):
                return
