"""CoNLL files: a word on each line, its tag in the last column, and a blank line after each sentence."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from wherry.errors import UserError

from .table import Table
from .text_file import TextFile

_ASIDE = re.compile(r"-DOCSTART-|# [\w. -]+ = ")  # the start of a document, or a comment such as "# id = 7"


def read_conll(file: TextFile) -> Table:
    """A table with a row for each sentence, of `tokens` and, unless the file has one column, `tags`."""
    if file.suffix == ".conllu":
        raise UserError(
            f"{file.name} is CoNLL-U, which has several kinds of tag; keep the word and one tag on each line"
        )

    def lines() -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(file, 1):
            if not _ASIDE.match(line):
                fields = line.strip(" \t\n").split("\t") if "\t" in line.strip(" \t\n") else re.split("[ \t\n]+", line)
                yield number, [field.strip(" ") for field in fields if field.strip(" ")]

    width = next((len(fields) for _, fields in lines() if fields), 0)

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
                yield (
                    words[0][0],
                    {"tokens": [fields[0] for _, fields in words], "tags": [fields[-1] for _, fields in words]},
                )

    return Table(file.name, ["tokens", "tags"][:width], sentences, "sentence at line")
