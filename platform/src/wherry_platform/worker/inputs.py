"""Brings a job's data and models from the storage, in the form that the suites take."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from wherry.errors import UserError
from wherry_suites.data import images
from wherry_suites.data.columns import expected_names, find_columns
from wherry_suites.data.readers import read_table
from wherry_suites.tasks.classifier import LABEL
from wherry_suites.tasks.image_classification import IMAGE, ImageClassification

from ..storage import Storage
from . import archives
from .order import Order, Upload

_LISTS = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")  # that may label the images beside them


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not images.is_hidden(path.name))


def _is_image_list(path: Path) -> bool:
    with suppress(UserError):
        return bool(read_table(path, expected_names([IMAGE, LABEL])).matching(IMAGE.usual_names))
    return False


def fetch(storage: Storage, upload: Upload, folder: Path) -> Path:
    """A file, or a folder of images."""
    packed = folder.with_suffix(".stored") / upload.filename
    (storage.get(upload.key, packed.parent) / "data").rename(packed)
    path = folder / upload.filename
    folder.mkdir()
    if path.suffix.lower() != ".zip":
        archives.require_within(packed, upload.max_unpacked)
        return packed.rename(path)
    archives.unpack(packed, path, upload.max_unpacked)
    packed.unlink()
    while len(entries := _entries(path)) == 1 and entries[0].is_dir():
        path = entries[0]
    if len(entries) == 1 and not images.is_image(entries[0]):
        archives.require_within(entries[0], upload.max_unpacked)
        return entries[0]
    for entry in entries:
        if entry.suffix.lower() in _LISTS and entry.is_file():
            archives.require_within(entry, upload.max_unpacked)
            if _is_image_list(entry):
                return entry
    return path


def image_rows(path: Path, given: dict[str, str]) -> list[dict[str, str]]:
    """From a table of paths, each of which must stay within the upload."""
    table = read_table(path, expected_names([IMAGE, LABEL], given))
    columns, rows = find_columns(table, [IMAGE, LABEL], given), []
    for row in table:
        image = Path(row.text(columns["image"]).replace("\\", "/"))
        if image.is_absolute() or ".." in image.parts or "\0" in str(image):
            raise row.error(columns["image"], "the path must start from this file's folder, and stay within it")
        rows.append({"image": str(path.parent / image), "label": row.text(columns["label"])})
    return rows


def gather(storage: Storage, order: Order, folder: Path) -> dict[str, Path]:
    versions = {field: storage.get(key, folder / field) for field, key in order.versions.items()}
    return versions | {field: fetch(storage, upload, folder / field) for field, upload in order.uploads.items()}


def arguments(order: Order, paths: dict[str, Path]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs as the suites take them, and the options that go with them."""
    inputs: dict[str, Any] = dict(paths)
    options = dict(order.request.get("options", {}))
    if order.task == ImageClassification.name:  # the one task whose data names other files
        given = {role: options.pop(f"{role}_column", None) for role in ImageClassification.roles}
        for field in order.uploads:
            if not paths[field].is_dir():
                inputs[field] = image_rows(paths[field], {role: name for role, name in given.items() if name})
    return inputs, options
