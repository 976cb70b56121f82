"""Texts as token ids."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tokenizers import Encoding, Tokenizer

from wherry.errors import UserError

from .batches import Indices

T = TypeVar("T")

_TEXTS_AT_ONCE = 256  # the tokenizer's results are many times the size of the ids


def in_groups(items: Iterable[T], size: int = _TEXTS_AT_ONCE) -> Iterator[list[T]]:
    items = iter(items)
    return iter(lambda: list(itertools.islice(items, size)), [])


class Encoder:
    """A model's tokenizer, with no padding, and held to the model's vocabulary."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int, model: str, cut_side: str = "right") -> None:
        self._cut_side = cut_side
        self.tokenizer, self._vocabulary, self._model = tokenizer, vocabulary, model
        self._may_overflow = tokenizer.get_vocab_size() > vocabulary
        tokenizer.no_padding()

    def __call__(
        self, texts: Sequence[Any], max_length: int | None = None, *, special: bool = True, words: bool = False
    ) -> list[Encoding]:
        """Each of `texts` is one, or a pair, or with `words` a list of words. `special` adds tokens such as [CLS]."""
        if max_length:
            self.tokenizer.enable_truncation(max_length, direction=self._cut_side)
        else:
            self.tokenizer.no_truncation()
        encode = self.tokenizer.encode_batch if words else self.tokenizer.encode_batch_fast
        encodings = encode(texts, is_pretokenized=words, add_special_tokens=special)
        if self._may_overflow and any(max(encoding.ids, default=0) >= self._vocabulary for encoding in encodings):
            raise UserError(f"the tokenizer of {self._model} gives ids beyond the model's vocabulary")
        return encodings

    def each(self, texts: Iterable[Any], max_length: int | None = None, **options: bool) -> Iterator[Encoding]:
        for group in in_groups(texts):
            yield from self(group, max_length, **options)


def describe_lengths(lengths: Indices, cut: int, max_length: int) -> str:
    text = f"{lengths.mean():.0f} tokens a row (at most {lengths.max()})" if len(lengths) else "no tokens"
    return text + (f", {cut:,} cut to --max-length {max_length}" if cut else "")
