"""CoNLL files: a word on each line with its tag, and a blank line after each sentence."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from wherry.errors import UserError

from .readers import is_free_text
from .table import Table
from .text_file import TextFile

_ASIDE = re.compile(r"-DOCSTART-|# [\w. -]+ = ")  # the start of a document, or a comment such as "# id = 7"
_TAG = re.compile(r'"?(O|[BIESLU][-_].+)"?')
_HEADER = re.compile(r"(?i)(token|word)s?\s.*(tag|label|ner)s?\s*")


def _fields(line: str) -> list[str]:
    line = line.strip(" \t\n")
    return [field.strip(" ") for field in line.split("\t" if "\t" in line else " ") if field.strip(" ")]


def is_conll(source: Any, labelled: bool) -> bool:
    """A .tsv file may instead have a sentence in each row, and a .txt file with no tags one on each line."""
    if not isinstance(source, TextFile) or not (source.suffix == ".tsv" or is_free_text(source)):
        return False
    sample = [_fields(line) for line in source.start.split("\n")[:-1][:1000] if not _ASIDE.match(line)]
    if source.suffix == ".tsv":
        return any(sample[1:]) and not any(" " in field for fields in sample[1:] for field in fields)
    return labelled or source.suffix != ".txt" or (len(set(map(len, sample))) == 2 and not all(sample))


def read_conll(file: TextFile) -> Table:
    """A table with a row for each sentence, of `tokens` and, unless the file has one column, `tags`.

    The tags are in the last column of IOB tags, or else in the last. The words are in the first other one that is not
    a count.
    """
    if file.suffix == ".conllu":
        raise UserError(f"{file.name} is CoNLL-U, with several kinds of tag; keep the word and one tag on each line")

    def lines() -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(file, 1):
            if not (_ASIDE.match(line) or (number == 1 and _HEADER.fullmatch(line))):
                yield number, _fields(line)

    sample = [fields for _, fields in itertools.islice(lines(), 1000) if fields]
    width = len(sample[0]) if sample else 0
    columns = list(zip(*(fields for fields in sample if len(fields) == width), strict=True))
    quoted = all(len(field) > 2 and field[0] == field[-1] == '"' for column in columns for field in column)
    tag = max(range(width), key=lambda place: (all(map(_TAG.fullmatch, columns[place])), place), default=0)
    word = min(range(width), key=lambda place: (place == tag, all(map(str.isdigit, columns[place]))), default=0)

    def column(words: list[tuple[int, list[str]]], place: int) -> list[str]:
        return [fields[place][1:-1].replace('""', '"') if quoted else fields[place] for _, fields in words]

    def sentences() -> Iterator[tuple[int, Any]]:
        for filled, group in itertools.groupby(lines(), lambda line: bool(line[1])):
            words = list(group) if filled else []
            for number, fields in words:
                if len(fields) != width:
                    raise UserError(
                        f"{file.name}, line {number}: there are {len(fields)} fields, but {width} on the first line; "
                        "each line needs a word and its tag"
                    )
            if words:
                yield words[0][0], {"tokens": column(words, word), "tags": column(words, tag)}

    return Table(file.name, ["tokens", "tags"][:width], sentences, "sentence at line")
