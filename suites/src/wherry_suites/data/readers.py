"""Reads a table from CSV, TSV, JSON Lines or JSON, or takes it from Python."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import charset_normalizer

from wherry.errors import UserError

from .table import Table

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Iterable[str]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = ",\t;|"
_SAMPLE_ROWS = 50
_LONGEST_FIELD = 2**31 - 1


def read_table(source: Source) -> Table:
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source))
    if isinstance(source, Mapping):
        raise UserError("the data must be a path or a list of rows, not one dict")
    rows = ({"text": row} if isinstance(row, str) else row for row in source)
    return _from_records("the data", enumerate(rows, 1), "row")


def _read_file(path: Path) -> Table:
    if path.is_dir() or not path.exists():
        raise UserError(
            f"{path} is a folder; give a CSV or JSON Lines file" if path.is_dir() else f"there is no file {path}"
        )
    decoded = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS).best()
    text = str(decoded).removeprefix("\ufeff")
    if decoded is None or "\0" in text:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV or JSON Lines in UTF-8")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith("{"):
        return _read_json(str(path), text)
    return _read_delimited(str(path), text)


def _from_records(source: str, records: Iterable[tuple[int, Any]], unit: str) -> Table:
    rows, lines, names = [], [], dict[str, None]()
    for line, record in records:
        if not isinstance(record, Mapping):
            raise UserError(
                f"{source}, {unit} {line}: expected an object with named fields, got a {type(record).__name__}"
            )
        names.update(dict.fromkeys(map(str, record)))
        rows.append(record)
        lines.append(line)
    return Table(source, list(names), rows, lines, unit)


def _read_json(source: str, text: str) -> Table:
    def parse(piece: str, line: int) -> Any:
        try:
            return json.loads(piece, strict=False)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{source}, line {line + error.lineno - 1}, column {error.colno}: not valid JSON ({error.msg})"
            ) from None
        except (RecursionError, ValueError) as error:
            raise UserError(f"{source}, line {line}: the JSON cannot be read ({error})") from None

    if text.lstrip().startswith("["):
        return _from_records(source, enumerate(parse(text, 1), 1), "item")
    lines = enumerate(io.StringIO(text, newline=None), 1)  # not splitlines: U+2028 may stand inside a string
    return _from_records(source, ((n, parse(line.rstrip(), n)) for n, line in lines if line.strip()), "line")


def _records(source: str, text: str, delimiter: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line that it starts on and without empty fields at its end."""
    csv.field_size_limit(_LONGEST_FIELD)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, strict=strict, skipinitialspace=True)
    line = 1
    try:
        for fields in reader:
            while fields and not fields[-1].strip():
                fields.pop()
            if fields:
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{source}, line {line}: a quotation mark is not closed properly ({error}). A field that starts with one "
            'must end with one, and have those inside it doubled: "say ""hi"""'
        ) from None


def _usual_width(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows have the most usual number of fields, if that is over 1, and that number."""
    sample = itertools.islice(_records("", text[: 1 << 20], delimiter, strict=False), _SAMPLE_ROWS)
    widths = Counter(len(fields) for _, fields in sample)
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
    return (count if width > 1 else 0), width


def _read_delimited(source: str, text: str) -> Table:
    if text[:4].lower() == "sep=" and text[5:6] in "\r\n" and text[4:5] in _DELIMITERS:  # Excel's hint
        delimiters, text = text[4], text[5:]
    else:
        delimiters = _DELIMITERS
    header = text.lstrip().partition("\n")[0]
    delimiter = max(delimiters, key=lambda mark: (_usual_width(text, mark)[0], mark in header))
    width = _usual_width(text, delimiter)[1]

    records = list(_records(source, text, delimiter))
    # A title above the header has a single field where the table has several.
    start = (
        next((index for index, (_, fields) in enumerate(records[:_SAMPLE_ROWS]) if len(fields) > 1), 0)
        if width > 1
        else 0
    )
    if not records:
        return Table(source, [], [], [])
    names = [name.strip() for name in records[start][1]]
    body = [(line, fields) for line, fields in records[start + 1 :] if fields != records[start][1]]
    for line, fields in body:
        if len(fields) > len(names):
            raise UserError(
                f"{source}, line {line}: there are {len(fields)} fields but {len(names)} columns; "
                f"put quotation marks around a text that contains {delimiter!r}"
            )
    return Table(source, names, [fields for _, fields in body], [line for line, _ in body])
