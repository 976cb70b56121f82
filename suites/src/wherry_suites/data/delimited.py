"""CSV and its kin: which delimiter a file has, where its header is, and its rows."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from wherry.errors import UserError

from .table import Table, normal_name
from .text_file import TextFile

Records = Iterator[tuple[int, list[Any]]]

_DELIMITERS = ",\t;|"
_UNQUOTED_FIELD = re.compile(
    r'(?<![^\t])(?! *"(?:[^"\t]|"")*+"(?:\t|$)) *"[^\t\n]*'
)  # that starts with a quotation mark
_TITLE_ROWS = 10
_FENCE = "```"
_LONGEST_FIELD = 2**31 - 1


def without_empty_end(fields: list[Any]) -> list[Any]:
    while fields and isinstance(fields[-1], str) and not fields[-1].strip():
        fields.pop()
    return fields


def _records(source: str, lines: Iterable[str], delimiter: str, *, strict: bool = True) -> Records:
    """Each row that is not blank, with the line that it starts on and without empty fields at its end."""
    csv.field_size_limit(_LONGEST_FIELD)
    line, latest = 1, ""
    reader = csv.reader((latest := text for text in lines), delimiter=delimiter, strict=strict, skipinitialspace=True)
    try:
        for fields in reader:
            if without_empty_end(fields) or latest.strip() == '""':  # how a row of one empty field is written
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{source}, line {line}: a quotation mark is not closed properly ({error}). A field that starts with one "
            'must end with one, and have those inside it doubled: "say ""hi"""'
        ) from None


def _unquoted(lines: Iterable[str]) -> Iterator[str]:
    """For tabs, when each line is a whole row: a quotation mark then opens nothing, as many such files never quote."""
    return (_UNQUOTED_FIELD.sub(lambda field: '"{}"'.format(field[0].replace('"', '""')), line) for line in lines)


def _has_even_tabs(lines: Iterable[str]) -> bool:
    return len({line.count("\t") for line in lines if line.strip()}) == 1


def rate_header(records: Records, expected: Collection[str]) -> tuple[int, int, int]:
    """For the likeliest header: its expected names, minus the rows above it, and its width. By default it is first."""
    best, only_titles_above = (0, 0, 0), True
    for above, (_, fields) in enumerate(itertools.islice(records, _TITLE_ROWS)):
        known = len({normal_name(str(field)) for field in fields}.intersection(expected))
        # One name alone could be a label in a row of data.
        if above == 0 or known > 1 or (known and only_titles_above and len(fields) > 1):
            best = max(best, (known, -above, len(fields)))
        if known and len(fields) > 1:
            break
        only_titles_above &= len(fields) == 1
    return best


def below_header(source: str, records: Callable[[], Records], above: int, cure: str, unit: str = "line") -> Table:
    _, header = next(itertools.islice(records(), above, None), (0, []))
    names = [str(name).strip() for name in header]
    repeats = [header, [f"\ufeff{header[0]}", *header[1:]]] if len(header) > 1 else []  # in joined files
    is_fenced = any(str(field).startswith(_FENCE) for _, row in itertools.islice(records(), above + 1) for field in row)

    def body() -> Records:
        for line, fields in itertools.islice(records(), above + 1, None):
            if is_fenced and [str(field).strip() for field in fields] == [_FENCE]:
                raise UserError(
                    f"{source}, {unit} {line}: the table is inside a Markdown code block; "
                    f"remove the two lines with {_FENCE}, and whatever is outside them"
                )
            if len(fields) > len(names):
                raise UserError(
                    f"{source}, {unit} {line}: there are {len(fields)} fields but {len(names)} columns; {cure}"
                )
            if fields not in repeats:
                yield line, fields

    return Table(source, names, body, unit)


def read_delimited(file: TextFile, expected: Collection[str]) -> Table:
    delimiters = "\t" * (file.suffix == ".tsv") + _DELIMITERS  # the first wins a tie
    hint = re.match(r'"?sep=(.)"?\n', file.start)  # Excel's

    def lines(source: Iterable[str]) -> Iterator[str]:
        return itertools.chain(["\n"], itertools.islice(source, 1, None)) if hint else iter(source)

    def rating(delimiter: str) -> tuple[int, int, int]:
        sample: Any = list(lines(line + "\n" for line in file.start.split("\n")))
        sample = _unquoted(sample) if delimiter == "\t" and _has_even_tabs(sample[:-1] or sample) else sample
        return rate_header(_records("", sample, delimiter, strict=False), expected)

    delimiter = hint[1] if hint else max(delimiters, key=rating)
    prepare = _unquoted if delimiter == "\t" and _has_even_tabs(lines(file)) else iter
    cure = f"put quotation marks around a text that contains {delimiter!r}"
    return below_header(
        file.name, lambda: _records(file.name, prepare(lines(file)), delimiter), -rating(delimiter)[1], cure
    )
