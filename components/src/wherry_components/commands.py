"""The sub-commands of `wherry`. Progress goes to stderr and results to stdout."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from wherry_suites.commands import Device, Model, Precision

from . import explaining


def explain(
    model: Model,
    text: Annotated[str | None, Option(help="The text to explain.")] = None,
    image: Annotated[Path | None, Option(help="The image to explain.")] = None,
    method: Annotated[
        str | None,
        Option(metavar="|".join(explaining.METHODS), show_default="grad-cam for a ResNet, else integrated-gradients"),
    ] = None,
    label: Annotated[str | None, Option(help="The label to explain.", show_default="the predicted one")] = None,
    html: Annotated[Path | None, Option(help="Also write a page that shows it.")] = None,
    device: Device = "auto",
) -> None:
    """Show which words or pixels decided a classifier's prediction, as one JSON object."""
    explanation = explaining.explain(model, text=text, image=image, method=method, label=label, device=device)
    if html:
        explanation.save(html)
    print(json.dumps(explanation.summary(), ensure_ascii=False))


def serve(
    model: Model,
    host: Annotated[str, Option(help="The address to listen on. Any but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    key: Annotated[
        str | None, Option(envvar="WHERRY_API_KEY", help="What clients must send as a bearer token.")
    ] = None,
    max_queue: Annotated[int | None, Option(help="Requests at once; more get 429.", show_default="128")] = None,
    max_rows: Annotated[int | None, Option(help="Inputs in a request.", show_default="256")] = None,
    max_bytes: Annotated[int | None, Option(help="The size of a request.", show_default="4 MiB")] = None,
    max_new_tokens: Annotated[int | None, Option(help="What a prompt may ask for.", show_default="1024")] = None,
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Answer predictions over HTTP, and for language and embedding models also OpenAI's routes."""
    from . import serving

    given = {"queue": max_queue, "rows": max_rows, "body_bytes": max_bytes, "new_tokens": max_new_tokens}
    limits = serving.Limits(**{name: value for name, value in given.items() if value is not None})
    serving.serve(model, host=host, port=port, key=key, limits=limits, precision=precision, device=device)
