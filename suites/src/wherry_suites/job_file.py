"""A job's options in a TOML or YAML file."""

from __future__ import annotations

import os
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from wherry.errors import UserError

from .data.text_file import TextFile
from .job import Job, require_known

_KINDS = {"int": "a whole number", "float": "a number", "bool": "true or false"}


def _parse(file: TextFile) -> Any:
    import yaml

    if file.suffix not in (".toml", ".yaml", ".yml"):
        raise UserError(f"the job file must end in .toml, .yaml or .yml, got {file.name}")
    text = "".join(file)
    try:
        return tomllib.loads(text) if file.suffix == ".toml" else yaml.safe_load(text)
    except (tomllib.TOMLDecodeError, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file.name} cannot be read: {error}") from None


def _typed(value: Any, kind: str) -> Any:
    """None if it is not of that kind."""
    if isinstance(value, bool) != (kind == "bool") or not isinstance(value, str | int | float):
        return None
    try:  # YAML takes 3e-4 for text
        return {"bool": bool, "int": lambda x: int(str(x)), "float": float}.get(kind, str)(value)
    except ValueError:
        return None


def read_job_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Its keys are the options of the command, with dashes or underscores."""
    content = _parse(TextFile(Path(path).expanduser()))
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold options and their values, such as those of `epochs` and `lr`")
    kinds = {field.name: str(field.type).split()[0] for field in fields(Job)}
    options = {str(key).lstrip("-").replace("-", "_"): value for key, value in content.items() if value is not None}
    require_known(options, kinds, f" in {path}")
    for option, value in options.items():
        options[option] = _typed(value, kinds[option])
        if options[option] is None:
            raise UserError(f"{option} in {path} must be {_KINDS.get(kinds[option], 'text')}, got {value!r}")
    return options
