"""A hook for schemathesis: ids that it makes up become real ones, so that its requests get past the look-up."""

import json
import re
from pathlib import Path

import schemathesis

IDS = json.loads(Path("ids.json").read_text())
KINDS = {"dataset": "datasets", "eval_dataset": "datasets", "version": "versions", "against": "versions"}


def _is_id(value):
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{12}", value)


def _with_real_ids(body):
    if not isinstance(body, dict):
        return body
    return {key: IDS[KINDS[key]] if key in KINDS and _is_id(x) else _with_real_ids(x) for key, x in body.items()}


@schemathesis.hook
def before_call(context, case, kwargs):
    kind = case.path.removeprefix("/api/v1").split("/")[1]
    if _is_id((case.path_parameters or {}).get("id")):  # left alone, it would delete what it finds in lists
        case.path_parameters["id"] = IDS[kind] if case.method.upper() != "DELETE" or "shares" in case.path else "0" * 12
    case.body = _with_real_ids(case.body)
