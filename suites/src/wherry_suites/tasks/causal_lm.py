"""The next token: of plain text, of the completion to a prompt, or of an assistant's answers in a conversation."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

import wherry as wy
from wherry import nn
from wherry.errors import UserError

from ..data.batches import IGNORED, Batch, Indices, Tensors, padded, scored_places, within_budget
from ..data.chat import Message, read_messages
from ..data.columns import Columns, Role, expected_names, find_columns
from ..data.examples import Examples, RaggedWriter
from ..data.packing import PackedTokens, pack
from ..data.readers import Source, as_file, is_free_text, read_table
from ..data.table import Row, Table
from ..data.text_file import TextFile
from ..data.tokens import describe_lengths, in_groups
from ..generation import CACHED_TOKENS, Prompt, Sampling, TextGenerator
from ..job import Job
from ..zoo import Pretrained
from ..zoo.decoder import DecoderConfig, LanguageModel
from ..zoo.preprocessing import chat_template_of
from .task import Task

TEXT = Role.of("text", "text content body document messages conversation conversations")
PROMPT = Role.of("prompt", "prompt question instruction input query")
COMPLETION = Role.of("completion", "completion answer response output target")

USUAL_BLOCK = 1024  # tokens of plain text


class _Sample(NamedTuple):
    ids: Sequence[int]
    scored: Sequence[tuple[int, int]]  # the stretches of ids that are learned


def _field(row: Row, column: str) -> Prompt:
    """Messages if it holds some, and otherwise text, spaces and all."""
    items = row.sequence(column)
    chats = items and isinstance(items[0], dict) and items[0].keys() & {"role", "from"}
    return read_messages(row, column) if chats or isinstance(row.value(column), list) else row.text(column, strip=False)


def _as_messages(field: Prompt, role: str) -> list[Message]:
    return [{"role": role, "content": field}] if isinstance(field, str) else list(field)


@dataclass
class _Fields:
    """A file of free text, or a table with a column of texts or of messages, or with prompts and completions."""

    source: Table | TextFile
    columns: dict[str, str]
    plain: bool

    @classmethod
    def read(cls, source: Source, given: Columns, before: dict[str, str] | None = None) -> Self:
        opened = as_file(source)
        if is_free_text(opened) and not given:
            if not opened.start.strip():
                raise UserError(f"{opened.name} has no text")
            return cls(opened, {}, True)
        table = read_table(opened, expected_names([TEXT, PROMPT, COMPLETION], given, before))
        first, last = table.require_rows(), (before or {}).get("completion")
        answers = table.matching(COMPLETION.usual_names) or (last and table.column_named(last))
        paired = given.keys() & {"prompt", "completion"} or (answers and "text" not in given)
        if paired and "text" in given:
            raise UserError("give --text-column, or --prompt-column and --completion-column, not both kinds")
        columns = find_columns(table, [PROMPT, COMPLETION] if paired else [TEXT], given, before)
        plain = not paired and isinstance(_field(first, columns["text"]), str)
        for row in table:
            for column in columns.values():
                _field(row, column) if paired else row.text(column) if plain else read_messages(row, column)
        return cls(table, columns, plain)

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, TextFile) else self.source.source


class CausalLM(Task):
    name = "causal-lm"
    head = "ForCausalLM"
    peft_task = "CAUSAL_LM"
    takes = (DecoderConfig,)
    roles = ("text", "prompt", "completion")
    model: LanguageModel

    def __init__(self, pretrained: Pretrained, settings: dict[str, Any]) -> None:
        super().__init__(pretrained, settings)
        self.block = settings.get("max_length") or min(USUAL_BLOCK, self.config.positions)
        self.encoder = self.text_encoder(2, self.block if settings.get("plain") else None)
        self.template = chat_template_of(pretrained)
        named = pretrained.special_tokens().get("eos_token")
        ends = [pretrained.tokenizer.token_to_id(named) if named else None]
        for config in (pretrained.json("generation_config.json"), pretrained.config):
            ends += np.ravel(config.get("eos_token_id", [])).tolist()
        self.ends: list[int] = [token for token in dict.fromkeys(ends) if isinstance(token, int)]

    @classmethod
    def fits(cls, pretrained: Pretrained) -> bool:
        return super().fits(pretrained) or "GPT2LMHeadModel" in (pretrained.config.get("architectures") or [])

    @classmethod
    def plan(cls, job: Job) -> tuple[Self, Examples, Examples | None]:
        train = _Fields.read(job.train, job.columns)
        held_out = None if job.eval is None else _Fields.read(job.eval, job.columns, train.columns)
        task = cls(
            Pretrained(job.model), {"columns": train.columns, "max_length": job.max_length, "plain": train.plain}
        )
        return task, task._encode(train), task._encode(held_out) if held_out else None

    def build(self) -> nn.Module:
        return LanguageModel(self.config)

    def for_inference(self) -> None:
        """Each new token reads every weight, so those that can stay in 16 bits do."""
        self.model.requires_grad_(False)

    @functools.cached_property
    def generator(self) -> TextGenerator:
        chats = self.template is not None and not self.settings.get("plain")
        return TextGenerator(self.model, self.encoder, self.template, chats, self.ends, self.hardware)

    def _blocks(self, pieces: Iterator[list[int]]) -> Iterator[_Sample]:
        ids: list[int] = []
        for piece in pieces:
            ids += piece
            whole = len(ids) // self.block * self.block
            yield from (_Sample(ids[at : at + self.block], [(0, self.block)]) for at in range(0, whole, self.block))
            del ids[:whole]
        if len(ids) > 1:
            yield _Sample(ids, [(0, len(ids))])

    def _free_text(self, file: TextFile) -> Iterator[list[int]]:
        pieces = file.pieces()
        yield self.encoder([next(pieces)])[0].ids
        for group in in_groups(pieces, 8):
            yield from (encoding.ids for encoding in self.encoder(group, special=False))

    def _with_end(self, ids: list[int]) -> list[int]:
        return ids if ids[-1:] == self.ends[:1] else ids + self.ends[:1]

    def _renderings(self, row: Row, columns: dict[str, str]) -> list[str]:
        """The whole conversation, and then for each answer the text up to its start and up to its end."""
        column = columns.get("completion") or columns["text"]
        if self.template is None:
            raise row.error(column, f"{self.pretrained.name} has no chat template, so it cannot be given messages")
        given = _as_messages(_field(row, columns["prompt"]), "user") if "prompt" in columns else []
        messages = given + _as_messages(_field(row, column), "assistant")
        try:
            texts = [self.template.render(messages, prompting=False)]
            for turn in range(max(len(given), 1), len(messages)):
                if messages[turn]["role"] == "assistant":
                    texts += [self.template.render(messages[: turn + end], prompting=not end) for end in (0, 1)]
        except UserError as error:
            raise row.error(column, str(error)) from None
        if not all(map(texts[0].startswith, texts)):
            raise row.error(
                column, "the chat template rewrites earlier turns, so the answers cannot be told from the rest"
            )
        return texts

    def _conversations(self, table: Table, columns: dict[str, str]) -> Iterator[_Sample]:
        for group in in_groups(table, 64):
            renderings = [self._renderings(row, columns) for row in group]
            texts = list({text: None for texts in renderings for text in texts})
            ids = {text: np.array(x.ids) for text, x in zip(texts, self.encoder(texts, special=False), strict=True)}
            for whole, *parts in renderings:
                edges = [_common_start(ids[part], ids[whole]) for part in parts]
                yield _Sample(ids[whole].tolist(), list(zip(edges[::2], edges[1::2], strict=True)))

    def _completions(self, table: Table, columns: dict[str, str]) -> Iterator[_Sample]:
        """With no template, the prompt has the ids that it will have in generation, and the completion follows."""
        prompts = self.encoder.each(row.text(columns["prompt"], strip=False) for row in table)
        completions = self.encoder.each((row.text(columns["completion"], strip=False) for row in table), special=False)
        for prompt, completion in zip(prompts, completions, strict=True):
            ids = prompt.ids + self._with_end(completion.ids)
            yield _Sample(ids, [(len(prompt), len(ids))])

    def _samples(self, fields: _Fields) -> Iterator[_Sample]:
        source, columns = fields.source, fields.columns
        if isinstance(source, TextFile):
            return self._blocks(self._free_text(source))
        if fields.plain:
            texts = self.encoder.each(row.text(columns["text"], strip=False) for row in source)
            return (block for text in texts for block in self._blocks(iter([self._with_end(text.ids)])))
        is_text = "prompt" in columns and isinstance(_field(source.require_rows(), columns["prompt"]), str)
        return (self._completions if is_text and self.template is None else self._conversations)(source, columns)

    def _encode(self, fields: _Fields) -> Examples:
        """A row keeps its tokens but the last, and for each the next one as its target."""
        ids, targets, items, cut, unscored = RaggedWriter(), RaggedWriter(), [], 0, 0
        for sample in self._samples(fields):
            tokens = np.array(sample.ids[: self.max_length])
            wanted = np.full_like(tokens, IGNORED)
            for start, end in sample.scored:
                wanted[start:end] = tokens[start:end]
            count = np.count_nonzero(wanted[1:] != IGNORED)
            cut, unscored = cut + (len(sample.ids) > self.max_length), unscored + (not count)
            if count:
                ids.append(tokens[:-1])
                targets.append(wanted[1:])
                items.append(count)
        if not items:
            cause = f"within --max-length {self.max_length}; raise that" if cut else "to learn from"
            raise UserError(f"{fields.name} has no {'text' if fields.plain else 'answer'} {cause}")
        rows = ids.finish()
        found = [f"{len(rows):,} {'blocks' if fields.plain else 'rows'}"]
        found += [f"{role} in {column!r}" for role, column in fields.columns.items()]
        found += [f"{sum(items):,} tokens scored", describe_lengths(rows.lengths + 1, cut, self.max_length)]
        found += [f"{unscored:,} left out as they have no answer within that"] * bool(unscored)
        return Examples({"ids": rows, "targets": targets.finish()}, rows.lengths, ", ".join(found), np.array(items))

    def read(self, source: Source, columns: Columns, *, labelled: bool) -> Examples:
        before = self.settings.get("columns")
        if labelled:
            return self._encode(_Fields.read(source, columns, before or None))
        table = read_table(source, expected_names([TEXT, PROMPT], columns, before), "prompt")
        prompted = "prompt" in (columns or before or ()) or (not columns and table.matching(PROMPT.usual_names))
        role = (PROMPT if prompted else TEXT)._replace(usual_names=PROMPT.usual_names | TEXT.usual_names)
        column = find_columns(table, [role], columns, before)[role.name] if table.first() else ""
        prompts = RaggedWriter.of(self._prompt(row, column) for row in table)
        return Examples({"ids": prompts}, prompts.lengths + Sampling.max_new_tokens)

    def _prompt(self, row: Row, column: str) -> list[int]:
        prompt = _field(row, column)
        if not isinstance(prompt, str) and len(prompt) > 1 and prompt[-1]["role"] == "assistant":
            prompt = prompt[:-1]  # as with a label, a given answer is ignored
        try:
            return self.generator.encode(prompt)
        except UserError as error:
            raise row.error(column, str(error)) from None

    def batch(self, examples: Examples, rows: Indices, filler: bool = False, epoch: int | None = None) -> Batch:
        ids, targets = examples["ids"][rows], examples["targets"][rows].joined().astype(np.int64)
        batch = pack(ids.joined(), ids.lengths, rows, filler)
        if (targets == IGNORED).any():
            return batch | scored_places(targets, filler)
        return batch | {"targets": padded(targets, len(batch["ids"]), IGNORED)}

    def loss(self, batch: Tensors) -> wy.Tensor:
        return self.model.loss(PackedTokens.of(batch), batch.get("places"), batch["targets"])

    def in_batches(self, examples: Examples) -> Iterator[Indices]:
        if "targets" in examples.columns:
            return super().in_batches(examples)
        return within_budget(np.arange(len(examples)), examples.costs, CACHED_TOKENS)

    def evaluate(self, examples: Examples) -> dict[str, float]:
        tokens = examples.scored_items(np.arange(len(examples)))
        losses = self.for_each_batch(examples, lambda rows: self.loss(self.tensors(examples, rows)).item())
        loss = sum(each for _, each in losses) / tokens
        return {"loss": loss, "perplexity": math.exp(min(loss, 700)), "tokens": tokens}

    def predict(self, examples: Examples, rows: Indices) -> list[dict[str, Any]]:
        return [{"completion": text} for text in self.generator.complete(list(examples["ids"][rows]), Sampling())]

    def files(self) -> dict[str, bytes]:
        return self.pretrained.tokenizer_files() | self.pretrained.files(
            "generation_config.json", "chat_template.jinja"
        )


def _common_start(part: Indices, whole: Indices) -> int:
    size = min(len(part), len(whole))
    return int(np.append(part[:size] != whole[:size], True).argmax())
