"""What is in an upload, and whether a job could use it. The suites' readers decide both."""

from __future__ import annotations

import base64
import io
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from wherry.errors import UserError
from wherry_suites.data import images
from wherry_suites.data.columns import Role, expected_names, find_columns
from wherry_suites.data.conll import is_conll, read_conll
from wherry_suites.data.readers import is_free_text, read_table
from wherry_suites.data.table import Row, Table
from wherry_suites.data.text_file import TextFile
from wherry_suites.finetuning import job_from
from wherry_suites.tasks import causal_lm, embedding, task_named, text_classification, token_classification
from wherry_suites.tasks.classifier import LABEL
from wherry_suites.tasks.image_classification import IMAGE, ImageClassification

from ..storage import Storage
from . import inputs
from .order import Order, Upload
from .scratch import Scratch

_SHOWN_ROWS, _SHOWN_COLUMNS, _SHOWN_CHARACTERS, _COUNTED_VALUES = 20, 200, 500, 100
_THUMBNAIL = 160, 160
_TAGGING, _LANGUAGE = token_classification.TokenClassification.name, causal_lm.CausalLM.name
_LAYOUTS: list[tuple[str, list[Role]]] = [
    (_TAGGING, [token_classification.WORDS, token_classification.TAGS]),
    (text_classification.TextClassification.name, [text_classification.TEXT, text_classification.PAIR, LABEL]),
    (_LANGUAGE, [causal_lm.PROMPT, causal_lm.COMPLETION]),
    (embedding.Embedding.name, [embedding.TEXT, embedding.PAIR, embedding.NEGATIVE, embedding.SCORE]),
    (text_classification.TextClassification.name, [text_classification.TEXT, text_classification.SCORE]),
    (_LANGUAGE, [causal_lm.TEXT]),
]
_EXPECTED = expected_names([IMAGE, *(role for _, roles in _LAYOUTS for role in roles)])


def _has_tags(row: Row, columns: dict[str, str]) -> bool:
    return len(row.texts(columns["text"], r"\s")) == len(row.texts(columns["label"], r"\s")) > 1


def _likely_tasks(table: Table, sample: list[Row]) -> dict[str, Any]:
    """First those that know the most columns by name."""
    found = []
    for task, roles in _LAYOUTS:
        with suppress(UserError):
            columns = find_columns(table, roles, {})
            if task != _TAGGING or any(_has_tags(row, columns) for row in sample):
                known = set(table.matching(expected_names(roles))).intersection(columns.values())
                found.append((len(known), task, {f"{role}_column": name for role, name in columns.items()}))
    tasks: dict[str, Any] = {}
    for _, task, options in sorted(found, key=lambda entry: -entry[0]):
        tasks.setdefault(task, options)
    return tasks


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False, default=str)
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return "" if value is None else str(value)[:_SHOWN_CHARACTERS]


def _describe(table: Table, kind: str) -> tuple[dict[str, Any], list[Row]]:
    table.require_rows()
    names, sample, rows = table.names[:_SHOWN_COLUMNS], [], 0
    values = {name: Counter[str]() for name in names}
    for rows, row in enumerate(table, 1):
        sample += [row] * (rows <= _SHOWN_ROWS)
        for name, counts in list(values.items()):
            counts[_shown(row.value(name))] += 1
            if len(counts) > _COUNTED_VALUES:
                del values[name]
    preview = {
        "rows": [[_shown(row.value(name)) for name in names] for row in sample],
        "values": {name: dict(counts.most_common()) for name, counts in values.items() if len(counts) < rows},
    }
    return {"kind": kind, "rows": rows, "columns": names, "preview": preview}, sample


def _thumbnail(path: Path) -> str:
    image, content = images.open_image(path, max(_THUMBNAIL)), io.BytesIO()
    image.thumbnail(_THUMBNAIL)
    image.save(content, "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def _of_images(folder: Path, rows: list[tuple[Path, str]]) -> dict[str, Any]:
    for _ in images.decoders().map(images.check_image, (path for path, _ in rows)):
        pass
    count = min(len(rows), _SHOWN_ROWS)
    sample = [rows[number * len(rows) // count] for number in range(count)]  # of every label, not only the first
    preview = {
        "rows": [[str(path.relative_to(folder)), label] for path, label in sample],
        "images": [_thumbnail(path) for path, _ in sample],
        "values": {"label": dict(Counter(label for _, label in rows).most_common(_COUNTED_VALUES))},
    }
    tasks: dict[str, Any] = {ImageClassification.name: {}}
    return {"kind": "images", "rows": len(rows), "columns": ["image", "label"], "tasks": tasks, "preview": preview}


def _of_file(file: TextFile) -> dict[str, Any]:
    def lines() -> Iterator[tuple[int, list[str]]]:
        return ((number, [line.rstrip()]) for number, line in enumerate(file, 1) if line.strip())

    if is_conll(file, labelled=True):
        with suppress(*[UserError] * (file.suffix != ".conll")):
            facts, sample = _describe(read_conll(file), "table")
            if facts["rows"] > 1 and "tags" in facts["columns"] and any(len(row.value("tags")) > 1 for row in sample):
                return facts | {"tasks": {_TAGGING: {}}}
    with suppress(*[UserError] * is_free_text(file)):
        table = read_table(file, _EXPECTED)
        if not is_free_text(file) or (len(table.names) > 1 and table.matching(_EXPECTED)):
            facts, sample = _describe(table, "table")
            return facts | {"tasks": _likely_tasks(table, sample)}
    return _describe(Table(file.name, ["text"], lines), "text")[0] | {"tasks": {_LANGUAGE: {}}}


def _of_upload(path: Path, was_zipped: bool) -> dict[str, Any]:
    if path.is_dir():
        table = images.read_folder(path, labelled=True)
        return _of_images(path, [(path / row.text("image"), row.text("label")) for row in table])
    if images.is_image(path):
        raise UserError(f"{path.name} is one image; upload a zip file with a folder of images for each label")
    if was_zipped and any(map(images.is_image, path.parent.rglob("*"))):
        return _of_images(path.parent, [(Path(row["image"]), row["label"]) for row in inputs.image_rows(path, {})])
    return _of_file(TextFile(path))


def examine(storage: str, upload: Upload) -> dict[str, Any]:
    """The fields of a dataset."""
    with Scratch() as scratch:
        try:
            path = inputs.fetch(Storage(storage), upload, scratch.path / "dataset")
            return _of_upload(path, upload.filename.lower().endswith(".zip")) | {"status": "ready"}
        except UserError as error:
            return {"status": "failed", "error": scratch.hidden_in(str(error))}


def rehearse(storage: str, order: Order) -> dict[str, Any]:
    """All that a fine-tuning job does before it loads the weights."""
    with Scratch(order) as scratch:
        try:
            given, options = inputs.arguments(order, inputs.gather(Storage(storage), order, scratch.path))
            options |= {"task": order.task, "model": order.base or given["version"], "output": ""}
            job = job_from(options | {"train": given["dataset"], "eval": given.get("eval_dataset")})
            task, examples, held_out = task_named(job.task).plan(job)
        except UserError as error:
            return {"error": scratch.hidden_in(str(error))}
        columns = {f"{role}_column": name for role, name in task.settings["columns"].items()}
        share = job.eval_fraction and f"{job.eval_fraction * 100:g}% of those are held out"
        return {"train": examples.summary, "eval": held_out.summary if held_out else share, "columns": columns}
