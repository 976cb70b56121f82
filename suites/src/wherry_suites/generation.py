"""Text from a language model, one token at a time for several prompts at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import wherry as wy
from wherry.errors import UserError

from .data.batches import on_device, within_budget
from .data.chat import ChatTemplate, Message
from .data.tokens import Encoder
from .hardware import Hardware
from .job import flag, require_known
from .repetition import compiled_once_repeated
from .zoo.decoder import Cache, LanguageModel, Memory

Prompt = str | Sequence[Message]

CACHED_TOKENS = 8192  # for the prompts that run together
_CONTEXT = 4  # tokens of the prompt that new ones are decoded after, since a leading space can depend on them


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int = 256
    temperature: float = 0.0  # 0 takes the likeliest token
    top_k: int | None = None
    top_p: float = 1.0
    stop: Sequence[str] = ()  # the text ends before the first of these
    seed: int | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        require_known(options, [field.name for field in fields(cls)])
        given = {option: value for option, value in options.items() if value is not None}
        if isinstance(given.get("stop"), str):
            given["stop"] = [given["stop"]]
        return cls(**given)

    def __post_init__(self) -> None:
        for option, least in (("max_new_tokens", 0), ("top_k", 1), ("seed", 0)):
            if (value := getattr(self, option)) is not None and not (isinstance(value, int) and value >= least):
                raise UserError(f"{flag(option)} must be a whole number from {least}, got {value!r}")
        if not 0 <= self.temperature < math.inf:
            raise UserError(f"--temperature must be 0 or a positive number, got {self.temperature}")
        if not 0 < self.top_p <= 1:
            raise UserError(f"--top-p must be above 0 and at most 1, got {self.top_p}")
        if not self.temperature and (self.top_k or self.top_p < 1):
            raise UserError("--top-k and --top-p narrow a random choice, so they need a --temperature above 0")
        if not all(self.stop):
            raise UserError("--stop cannot be empty")

    def chances(self, logits: NDArray[np.float32]) -> NDArray[np.float64]:
        """Of each token: temperature, then top-k, then top-p. Tokens that tie are kept or dropped together."""
        weights = np.exp((logits.astype(np.float64) - logits.max()) / self.temperature)
        if self.top_k and self.top_k < len(weights):
            weights[logits < np.partition(logits, -self.top_k)[-self.top_k]] = 0
        if self.top_p < 1:
            falling = np.sort(weights)[::-1]
            totals = np.cumsum(falling)
            weights[weights < falling[np.searchsorted(totals, self.top_p * totals[-1])]] = 0
        return weights / weights.sum()


class Ending(NamedTuple):
    prompt_tokens: int
    new_tokens: int
    cut: bool  # by the limit on tokens, and not by an end token or a stop string


class _Continuation:
    """One prompt's new text. It holds back what may yet turn out to be a stop string or part of a character."""

    def __init__(self, prompt: Sequence[int], number: int, room: int, encoder: Encoder, sampling: Sampling) -> None:
        self._decode, self._stops, self._room = encoder.tokenizer.decode, sampling.stop, room
        self._ids = [int(token) for token in prompt[-_CONTEXT:]]
        self._start = self._given = len(self._decode(self._ids))
        self.random = np.random.default_rng(None if sampling.seed is None else (sampling.seed, number))
        self.ended, self.ending = room == 0, Ending(len(prompt), 0, True)  # were it to end now

    def add(self, token: int, is_end: bool) -> str:
        self._ids += [] if is_end else [token]
        self._room -= 1
        text = self._decode(self._ids)
        stops = [place for stop in self._stops if (place := text.find(stop, self._start)) >= 0]
        self.ended = is_end or not self._room or bool(stops)
        self.ending = Ending(self.ending.prompt_tokens, self.ending.new_tokens + 1, not (is_end or stops))
        end = min(stops, default=len(text))
        if not self.ended:
            text = text.rstrip("\ufffd")
            begun = (size for stop in self._stops for size in range(len(stop)) if text.endswith(stop[:size]))
            end = len(text) - max(begun, default=0)
        piece, self._given = text[self._given : end], max(self._given, end)
        return piece


@dataclass
class TextGenerator:
    model: LanguageModel
    encoder: Encoder
    template: ChatTemplate | None
    chats: bool  # whether a text is by default a user's message
    ends: Sequence[int]  # the tokens that end a text
    hardware: Hardware

    def encode(self, prompt: Prompt, chat: bool | None = None) -> list[int]:
        """A template writes its own special tokens, so the tokenizer adds none to it."""
        if isinstance(prompt, str) and prompt.encode(errors="replace").decode() != prompt:
            raise UserError("the prompt is not valid text; give it in UTF-8")
        if isinstance(prompt, str) and not (self.chats if chat is None else chat):
            ids = self.encoder([prompt])[0].ids or list(self.ends[:1])
        elif self.template is None:
            raise UserError("this model has no chat template, so its prompt must be plain text")
        else:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            ids = self.encoder([self.template.render(messages, prompting=True)], special=False)[0].ids
        if not 0 < len(ids) < (limit := self.model.backbone.config.positions):
            raise UserError(f"the prompt has {len(ids):,} tokens, and this model can go on from 1 to {limit - 1:,}")
        return ids

    def _logits(self, batch: dict[str, wy.Tensor], memory: Memory) -> Any:
        return self.model.logits(self.model.backbone.advance(batch, memory))

    _next_logits = compiled_once_repeated(_logits)  # once the prompts have set the memory up

    def _choose(self, logits: wy.Tensor, rows: list[_Continuation], sampling: Sampling) -> list[int]:
        if not sampling.temperature:
            return logits.argmax(1).tolist()
        chances = map(sampling.chances, logits.float().cpu().numpy())
        return [int(row.random.choice(len(p), p=p)) for row, p in zip(rows, chances, strict=True)]

    def stream(self, prompts: Sequence[Any], sampling: Sampling) -> Iterator[tuple[int, str]]:
        """Pieces of new text, each with the number of its prompt. The prompts are token ids."""
        return ((number, piece) for number, piece, _ in self.events(prompts, sampling) if piece)

    def events(self, prompts: Sequence[Any], sampling: Sampling) -> Iterator[tuple[int, str, Ending | None]]:
        """The same, but each prompt's last piece, which may be empty, comes with its ending."""
        lengths = np.array([len(prompt) for prompt in prompts], np.int64)
        limit = self.model.backbone.config.positions
        rooms = np.minimum(min(sampling.max_new_tokens, limit), limit - lengths)
        for numbers in within_budget(np.arange(len(prompts)), lengths + rooms, CACHED_TOKENS):
            rows = {n: _Continuation(prompts[n], n, rooms[n], self.encoder, sampling) for n in numbers.tolist()}
            cache, ids, counts = (
                Cache((lengths + rooms)[numbers]),
                np.concatenate([prompts[n] for n in rows]),
                lengths[numbers],
            )
            while running := {number: row for number, row in rows.items() if not row.ended}:
                with wy.no_grad(), self.hardware.autocast():
                    batch = on_device(cache.extend(ids.astype(np.int64), counts), self.hardware.device)
                    logits = (self._next_logits if cache.memory.layers else self._logits)(batch, cache.memory)
                tokens = dict(zip(running, self._choose(logits, list(running.values()), sampling), strict=True))
                for number, token in tokens.items():
                    row = rows[number]
                    if (piece := row.add(token, token in self.ends)) or row.ended:
                        yield number, piece, row.ending if row.ended else None
                ids = np.array([token for number, token in tokens.items() if not rows[number].ended])
                counts = np.array([not row.ended for row in rows.values()], np.int64)

    def complete(self, prompts: Sequence[Any], sampling: Sampling) -> list[str]:
        texts = [""] * len(prompts)
        for number, piece in self.stream(prompts, sampling):
            texts[number] += piece
        return texts
