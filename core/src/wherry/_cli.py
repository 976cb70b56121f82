"""The `wherry` command. Layers add sub-commands through the entry point group "wherry.commands"."""

import os
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Annotated, Any

import typer

from . import __version__
from .errors import UserError


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"wherry {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Fine-tune pretrained models on your own files, and use them."""


def main() -> None:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, callback=_options)
    commands = entry_points(group="wherry.commands")
    chosen = [command for command in commands if command.name in sys.argv[1:2]]
    if sys.argv[1:] and not chosen:
        _require_layer(sys.argv[1])
    for command in chosen or commands:  # only the one that will run is imported
        _add(app, command.load(), command.name)
    _run(app)


def _require_layer(command: str) -> None:
    from ._installation import LAYERS, advice_for_layer

    for layer, commands in LAYERS.items():
        if command in commands:
            sys.exit(f"error: `wherry {command}` needs the {layer} layer; {advice_for_layer(layer)}")


def run(command: Callable[..., Any]) -> None:
    """One sub-command as a program of its own."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    _add(app, command)
    _run(app)


def _add(app: typer.Typer, command: Callable[..., Any], name: str | None = None) -> None:
    app.command(name, context_settings=getattr(command, "context_settings", None))(command)


def _run(app: typer.Typer) -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # results are JSON, whatever the locale
    try:
        app(prog_name="wherry")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        sys.exit(1)
    except (UserError, OSError, MemoryError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))
