"""Opens a table, whatever kind of file or Python object it is in."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from wherry.errors import UserError

from .delimited import Records, below_header, rate_header, read_delimited, without_empty_end
from .table import Table, listing
from .text_file import TextFile

Source = str | os.PathLike[str] | Iterable[Any]

_NAMING_ROWS = 1000  # of those with named fields, whose names make the columns
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", *_WORKBOOKS)


def as_file(source: Source | TextFile) -> Any:
    """A path as a `TextFile`, and anything else as it is."""
    return TextFile(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source


def _is_json(file: TextFile) -> bool:
    return file.suffix in (".json", ".jsonl", ".ndjson") or file.start.lstrip().startswith("{")


def is_free_text(source: Any) -> bool:
    """Whether it is a file that neither by its name nor by its start is a table."""
    if not isinstance(source, TextFile) or source.suffix in _TABLES or source.magic().startswith(b"PAR1"):
        return False
    return not source.start.lstrip().startswith('{"')


def read_table(source: Source | TextFile, expected: Collection[str] = (), bare: str = "text") -> Table:
    """`expected` are column names, in their normal form, by which a header is known below a title.

    `bare` names the one column of a list of texts, or of a .txt file with no header.
    """
    source = as_file(source)
    if not isinstance(source, TextFile):
        return _from_python(source, bare)
    table = _from_file(source, expected, bare)
    table.folder = Path(source.name).parent
    return table


def _from_file(file: TextFile, expected: Collection[str], bare: str) -> Table:
    if file.suffix == ".parquet" or file.magic().startswith(b"PAR1"):
        return _read_parquet(file)
    if file.suffix in _WORKBOOKS:
        return _read_workbook(file, expected)
    if _is_json(file):
        return _read_json(file)
    table = read_delimited(file, expected)
    if file.suffix == ".txt" and not table.matching(expected) and "\t" not in file.start.partition("\n")[0]:
        return Table(file.name, [bare], lambda: ((n, [line]) for n, line in enumerate(file, 1) if line.strip()))
    return table


def _from_python(source: Any, bare: str) -> Table:
    if isinstance(source, Mapping) or not (isinstance(source, Iterable) or hasattr(source, "schema")):
        raise UserError(f"the data must be a path, a list of rows or a table, not one {type(source).__name__}")
    if hasattr(source, "itertuples"):  # a DataFrame of pandas
        frame = source.astype(object).where(source.notna(), None)
        names = list(map(str, frame.columns))
        rows: list[Any] = [dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False)]
    elif hasattr(source, "schema") and hasattr(source, "__arrow_c_stream__"):
        import pyarrow

        table = pyarrow.table(source)
        return Table("the data", table.column_names, lambda: _arrow_rows(table.to_batches(1024)), "row")
    else:
        rows = [row if isinstance(row, Mapping) else {bare: row} for row in source]
    return _from_records("the data", lambda: enumerate(rows, 1), "row")


def _arrow_rows(batches: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    return enumerate((row for batch in batches for row in batch.to_pylist()), 1)


def _read_parquet(file: TextFile) -> Table:
    import pyarrow.parquet

    def unreadable(error: Exception) -> UserError:
        return UserError(f"{file.name} cannot be read as Parquet: {error}")

    def records() -> Iterator[tuple[int, Any]]:
        try:
            with pyarrow.parquet.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet:
                yield from _arrow_rows(parquet.iter_batches(256, use_threads=False))
        except (pyarrow.ArrowException, OSError) as error:
            raise unreadable(error) from None

    try:
        return Table(file.name, pyarrow.parquet.read_schema(file.path).names, records, "row")
    except (pyarrow.ArrowException, OSError) as error:
        raise unreadable(error) from None


def _read_workbook(file: TextFile, expected: Collection[str]) -> Table:
    """The one sheet that has data, or of several the one with expected names in its header."""
    import python_calamine

    try:
        with file.path.open("rb") as content, python_calamine.load_workbook(content) as book:
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
            cells = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    except python_calamine.CalamineError as error:
        raise UserError(f"{file.name} cannot be read as a workbook: {error}") from None

    def records(sheet: str) -> Records:
        return ((number, row) for number, row in enumerate(cells[sheet], 1) if without_empty_end(row))

    ratings = {sheet: rate_header(records(sheet), expected) for sheet in cells}
    best = max((known, width > 0) for known, _, width in ratings.values())
    sheet, *rivals = [sheet for sheet, (known, _, width) in ratings.items() if (known, width > 0) == best]
    if rivals and best[1]:
        raise UserError(
            f"{file.name} has data in the sheets {listing([sheet, *rivals])}; save one as a file of its own"
        )
    return below_header(file.name, lambda: records(sheet), -ratings[sheet][1], "give each column a name", "row")


def _from_records(source: str, items: Callable[[], Iterable[tuple[int, Any]]], unit: str) -> Table:
    def records() -> Iterator[tuple[int, Any]]:
        for line, record in items():
            if not isinstance(record, Mapping):
                raise UserError(
                    f"{source}, {unit} {line}: expected an object with named fields, got a {type(record).__name__}"
                )
            yield line, record

    names = dict.fromkeys(str(name) for _, record in itertools.islice(records(), _NAMING_ROWS) for name in record)
    return Table(source, list(names), records, unit)


def _read_json(file: TextFile) -> Table:
    def parse(piece: str, line: int) -> Any:
        try:
            return json.loads(piece, strict=False)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{file.name}, line {line + error.lineno - 1}, column {error.colno}: not valid JSON ({error.msg})"
            ) from None
        except (RecursionError, ValueError) as error:
            raise UserError(f"{file.name}, line {line}: the JSON cannot be read ({error})") from None

    if file.start.lstrip().startswith("["):
        items = parse("".join(file), 1)
        return _from_records(file.name, lambda: enumerate(items, 1), "item")
    return _from_records(
        file.name, lambda: ((n, parse(line.rstrip(), n)) for n, line in enumerate(file, 1) if line.strip()), "line"
    )
