"""Reads a table from CSV, TSV, JSON Lines or JSON, or takes it from Python."""

from __future__ import annotations

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import chardet

from wherry.errors import UserError

from .table import Table, normal_name

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Iterable[str]

_ENCODINGS = "utf-8 utf-8-sig utf-16 cp1252 cp1250 cp1251 cp932 cp949 gb18030".split()  # Unicode, and Windows' own
_DELIMITERS = ",\t;|"
_UNQUOTED_FIELD = re.compile(
    r'(?<![^\t])(?! *"(?:[^"\t]|"")*+"(?:\t|$)) *"[^\t\n]*'
)  # that starts with a quotation mark
_TITLE_ROWS = 10
_LONGEST_FIELD = 2**31 - 1


def read_table(source: Source, expected: Collection[str] = ()) -> Table:
    """`expected` are column names, in their normal form, by which a header is known below a title."""
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(source), expected)
    if isinstance(source, Mapping):
        raise UserError("the data must be a path or a list of rows, not one dict")
    rows = ({"text": row} if isinstance(row, str) else row for row in source)
    return _from_records("the data", enumerate(rows, 1), "row")


def _read_file(path: Path, expected: Collection[str]) -> Table:
    if not os.path.exists(path):  # noqa: PTH110  (unlike Path.exists, it takes a name that is too long)
        raise UserError(f"there is no file {str(path)[:200]}")
    if path.is_dir():
        raise UserError(f"{path} is a folder; give a CSV or JSON Lines file")
    text = _decode(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith("{"):
        return _read_json(str(path), text)
    return _read_delimited(str(path), text, expected)


def _decode(path: Path) -> str:
    """Refuses what would be a guess."""
    content, cure = path.read_bytes(), "save it as CSV or JSON Lines in UTF-8"
    guesses = chardet.detect_all(
        content, ignore_threshold=True, max_bytes=len(content) + 1, include_encodings=_ENCODINGS
    )
    encoding = guesses[0]["encoding"] or "utf-8"
    if not encoding.lower().startswith(("utf", "ascii")):
        as_utf8 = re.sub("[\0-\x7f]+", "", content.decode("utf-8", "replace"))
        rivals = [str(guess["encoding"]) for guess in guesses if 2 * guess["confidence"] > guesses[0]["confidence"]]
        if 2 * as_utf8.count("\ufffd") <= len(as_utf8):
            encoding = "utf-8"  # with some damage, which is reported below
        elif encoding != "Windows-1252" and len({content.decode(rival, "replace") for rival in rivals}) > 1:
            raise UserError(f"{path} could be in {' or in '.join(rivals)}, which read differently; {cure}")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not text in {encoding}; {cure}") from None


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
    lines = io.StringIO(text, newline=None).readlines()
    if delimiter == "\t" and len({row.count("\t") for row in lines if row.strip()}) == 1:
        # Each line is a whole row, so a quotation mark opens nothing: many such files do not quote at all.
        lines = [_UNQUOTED_FIELD.sub(lambda field: '"{}"'.format(field[0].replace('"', '""')), row) for row in lines]
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)
    line = 1
    try:
        for fields in reader:
            while fields and not fields[-1].strip():
                fields.pop()
            if fields or lines[line - 1].strip() == '""':  # how a row of one empty field is written
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{source}, line {line}: a quotation mark is not closed properly ({error}). A field that starts with one "
            'must end with one, and have those inside it doubled: "say ""hi"""'
        ) from None


def _find_header(text: str, delimiters: str, expected: Collection[str]) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header. Without an expected name, it is the first row."""
    candidates = []
    for delimiter in delimiters:
        only_titles_above = True
        sample = itertools.islice(_records("", text[: 1 << 20], delimiter, strict=False), _TITLE_ROWS)
        for above, (_, fields) in enumerate(sample):
            known = len({normal_name(field) for field in fields}.intersection(expected))
            # One name alone could be a label in a row of data.
            if above == 0 or known > 1 or (known and only_titles_above and len(fields) > 1):
                candidates.append(((known, -above, len(fields)), delimiter))
            if known and len(fields) > 1:
                break
            only_titles_above &= len(fields) == 1
    (_, above, _), delimiter = max(candidates, key=lambda candidate: candidate[0], default=((0, 0, 0), ","))
    return delimiter, -above


def _read_delimited(source: str, text: str, expected: Collection[str]) -> Table:
    delimiters = "\t" * source.lower().endswith(".tsv") + _DELIMITERS  # the first wins a tie
    if hint := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # Excel's
        delimiters, text = hint[1], text[hint.end() :]
    delimiter, above = _find_header(text, delimiters, expected)
    records = itertools.islice(_records(source, text, delimiter), above, None)
    _, header = next(records, (0, []))
    names = [name.strip() for name in header]
    repeats = (
        [header, ["\ufeff" + name for name in header[:1]] + header[1:]] if len(header) > 1 else []
    )  # in joined files
    body = [(line, fields) for line, fields in records if fields not in repeats]
    for line, fields in body:
        if len(fields) > len(names):
            raise UserError(
                f"{source}, line {line}: there are {len(fields)} fields but {len(names)} columns; "
                f"put quotation marks around a text that contains {delimiter!r}"
            )
    return Table(source, names, [fields for _, fields in body], [line for line, _ in body])
