"""Using a fine-tuned model."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from wherry.errors import UserError

from .data.readers import Source
from .generation import Prompt, Sampling, TextGenerator
from .hardware import Hardware
from .job import chosen_columns
from .tasks import TASKS, CausalLM
from .tasks.task import Task
from .team import ALONE, Team
from .zoo import Pretrained


class Predictor:
    """Data is the path of a file, a table, or a list of texts or of dicts. `columns` are such as `text_column`."""

    def __init__(self, task: Task) -> None:
        self.task, self.model = task, task.model

    def _read(self, source: Source, columns: dict[str, str | None], labelled: bool) -> Any:
        chosen = chosen_columns(columns)
        self.task.require_roles(chosen)
        return self.task.read(source, chosen, labelled=labelled)

    def predict(self, rows: Source, **columns: str | None) -> list[dict[str, Any]]:
        """One result for each row, in order."""
        return list(self.stream(rows, **columns))

    def stream(self, rows: Source, **columns: str | None) -> Iterator[dict[str, Any]]:
        """The same results, as they are computed."""
        examples = self._read(rows, columns, labelled=False)

        def predict(batch: Any) -> list[dict[str, Any]]:
            with self.task.inferring():
                return self.task.predict(examples, batch)

        for _, results in self.task.for_each_batch(examples, predict):
            yield from results

    def evaluate(self, data: Source, **columns: str | None) -> dict[str, Any]:
        return self.task.score(self._read(data, columns, labelled=True))

    def _generator(self) -> TextGenerator:
        if not isinstance(self.task, CausalLM):
            raise UserError(f"{self.task.pretrained.name} is a model for {self.task.name}, which cannot generate text")
        return self.task.generator

    def generate(self, prompts: Any, *, chat: bool | None = None, **sampling: Any) -> Any:
        """The new text for a prompt, or a list of them for a list. A prompt is a text or a list of messages."""
        generator, options = self._generator(), Sampling.of(sampling)
        alone = isinstance(prompts, str) or any(isinstance(item, dict) for item in prompts)
        texts = generator.complete(
            [generator.encode(prompt, chat) for prompt in ([prompts] if alone else prompts)], options
        )
        return texts[0] if alone else texts

    def generate_stream(self, prompt: Prompt, *, chat: bool | None = None, **sampling: Any) -> Iterator[str]:
        """The new text in pieces, as it is made."""
        generator = self._generator()
        return (piece for _, piece in generator.stream([generator.encode(prompt, chat)], Sampling.of(sampling)))


def load(
    model: str | os.PathLike[str],
    *,
    precision: str = "auto",
    device: str = "auto",
    together: bool = False,
    floats: bool = False,
) -> Predictor:
    """Opens a folder that `finetune` wrote, or any supported model with a head, in a folder or on the hub.

    With `together`, all launched ranks make the same calls, share the rows, and get all results. With `floats`, a
    quantised model gets ordinary layers, with the weights that its integers stand for.
    """
    hardware, pretrained = Hardware.for_team(Team.join() if together else ALONE, device, precision), Pretrained(model)
    for task in TASKS.values():
        if task.fits(pretrained):
            return Predictor(task.open(pretrained, hardware, floats))
    raise UserError(f"{pretrained.name} has no head for any of the tasks; train one with `wherry finetune`")


def generate(
    model: str | os.PathLike[str], prompts: Any, *, precision: str = "auto", device: str = "auto", **options: Any
) -> Any:
    """`load(model).generate(prompts)`."""
    return load(model, precision=precision, device=device).generate(prompts, **options)
