"""Conversations as text, through a model's own template, which runs in a sandbox."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from wherry.errors import UserError

from .table import Row, listing

Message = Mapping[str, Any]

_ROLES = {role: role for role in "system user assistant tool developer function ipython".split()}
_ROLES |= {"human": "user", "gpt": "assistant", "model": "assistant"}  # as in ShareGPT's and Gemini's files


def read_messages(row: Row, column: str) -> list[Message]:
    messages: list[Message] = []
    for item in row.sequence(column) or [None]:
        role = item.get("role", item.get("from")) if isinstance(item, Mapping) else None
        if not isinstance(role, str):
            raise row.error(column, 'expected a list of messages such as {"role": "user", "content": "Hello"}')
        role, content = role.strip().lower(), item.get("content", item.get("value"))
        if role not in _ROLES:  # a misspelt assistant would silently not be learned
            raise row.error(column, f"the role {listing([role])} is none of {listing(_ROLES)}")
        content = "" if content is None and item.get("tool_calls") else row.as_text(content, column)
        rest = {key: value for key, value in item.items() if value is not None}
        messages.append(rest | {"role": _ROLES[role], "content": content})
    return messages


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


class ChatTemplate:
    """It has the settings and the functions that transformers gives a template."""

    def __init__(self, source: str, special_tokens: Mapping[str, str], model: str) -> None:
        import jinja2.sandbox

        self._model = model
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        sandbox.globals |= {
            "raise_exception": _refuse,
            "strftime_now": datetime.datetime.now().strftime,
            **special_tokens,
        }
        # The generation tag only marks the answers, and otherwise is a block like any other.
        source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", source)
        try:
            self._template = sandbox.from_string(source)
        except jinja2.TemplateError as error:
            raise UserError(f"the chat template of {model} cannot be read: {error}") from None

    def render(self, messages: Sequence[Message], *, prompting: bool) -> str:
        """With `prompting` it ends where the assistant's next answer starts."""
        try:
            return self._template.render(messages=messages, add_generation_prompt=prompting, tools=None, documents=None)
        except Exception as error:  # a template is a program, and can fail in any way
            raise UserError(f"the chat template of {self._model} fails on these messages: {error}") from None
