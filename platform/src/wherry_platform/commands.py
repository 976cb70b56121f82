"""`wherry platform` and its commands. Progress goes to stderr, and results to stdout as JSON."""

import json
import os
import sys
from contextlib import closing, redirect_stderr, suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from wherry.errors import UserError

from .client import Client
from .settings import GB, Settings

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Kind = Literal["datasets", "jobs", "sweeps", "models", "versions", "deployments", "tokens", "users"]
Fields = Annotated[list[str] | None, Argument(metavar="[FIELD=VALUE]...", help="As in the API; a dot goes into one.")]
Wait = Annotated[bool, Option(help="Stay until it has ended, or is ready.")]
Home = Annotated[Path, Option(help="The folder for the database and the files.")]
DatabaseUrl = Annotated[
    str | None, Option(envvar="WHERRY_DATABASE", metavar="URL", help="PostgreSQL.", show_default="SQLite, in --home")
]

_HOME = Path("~/.local/share/wherry")
_TEXTS = ("name", "model_name", "dataset", "eval_dataset", "version", "against", "sweep", "search", "script")


def platform(context: typer.Context) -> None:
    """Run the platform, or use one: datasets, jobs, models and deployments."""
    app(context.args, prog_name="wherry platform")


vars(platform)["context_settings"] = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}


@app.callback()
def _describe() -> None:
    """Run the platform, or use the one at WHERRY_URL with the token in WHERRY_TOKEN."""


def _parse(words: list[str] | None) -> dict[str, Any]:
    """A value is JSON if it can be, and @FILE is that file's text. Ids and names are always text."""
    fields: dict[str, Any] = {}
    for word in words or []:
        path, equals, text = word.partition("=")
        if not equals:
            raise UserError(f"expected FIELD=VALUE, got {word!r}")
        *parents, name = path.replace("-", "_").split(".")
        value: Any = Path(text[1:]).read_text("utf-8") if name == "script" and text.startswith("@") else text
        if name not in _TEXTS and not name.endswith("_column"):
            with suppress(ValueError):
                value = json.loads(text)
        place = fields
        for parent in parents:
            if not isinstance(place := place.setdefault(parent, {}), dict):
                raise UserError(f"{parent} has been given a value, and cannot also have fields")
        place[name] = value
    return fields


def _print(result: Any) -> None:
    print(json.dumps(result, ensure_ascii=False))


def _follow(client: Client, kind: str, item: Any, wait: bool) -> None:
    if wait:
        print(f"{kind[:-1]:<8} {item['id']}; Ctrl-C leaves it running", file=sys.stderr)
    _print(item | client.wait(kind, item, log=kind == "jobs") if wait else item)


@app.command()
def serve(
    home: Home = _HOME,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes a free one.")] = 8000,
    database: DatabaseUrl = None,
    storage: Annotated[
        str | None, Option(metavar="URL", help="Any store of fsspec's.", show_default="a folder in --home")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="A running cluster.", show_default="one on this host")
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="NAME[=DIR]", help="A base model to offer: on the hub, or in a folder.")
    ] = None,
    max_upload: Annotated[float, Option(min=0, max=1e6, help="In GB.")] = Settings.max_upload / GB,
    max_unpacked: Annotated[float, Option(min=0, max=1e6, help="Of an archive, in GB.")] = Settings.max_unpacked / GB,
) -> None:
    """Start the server: pages, API, jobs and deployments."""
    from . import server

    os.environ.pop("WHERRY_DATABASE", None)  # workers inherit the rest
    models = {}
    for name, _, folder in (each.partition("=") for each in model or []):
        if folder and not Path(folder).expanduser().is_dir():
            raise UserError(f"--model {name}: there is no folder {folder}")
        models[name] = str(Path(folder).expanduser().resolve()) if folder else name
    limits = int(max_upload * GB), int(max_unpacked * GB)
    server.serve(Settings(home.expanduser().resolve(), database, storage, ray, models, *limits), host, port)


@app.command()
def reset(user: str, home: Home = _HOME, database: DatabaseUrl = None) -> None:
    """On the server's host, for a lost password: print the path of a one-time link."""
    import sqlalchemy

    from . import accounts
    from .database import Database
    from .tables import User

    settings = Settings(home.expanduser().resolve(), database)
    if not (database or (settings.home / "platform.db").exists()):
        raise UserError(f"there is no platform in {settings.home}; give its --home or --database")
    with closing(Database(settings.database_url)) as opened, opened.writing() as session:
        if not (found := session.scalar(sqlalchemy.select(User).filter_by(name=user.lower()))):
            raise UserError(f"there is no user {user}")
        print(accounts.new_link(session, found))


@app.command()
def login(user: str) -> None:
    """Ask for the password, and print a new API token for WHERRY_TOKEN."""
    print(Client().log_in(user, typer.prompt("Password", hide_input=True, err=True), "command line"))


@app.command()
def upload(path: Path, name: str | None = None) -> None:
    """Upload a data file, or a folder of images."""
    _print(Client().upload(path, name))


@app.command()
def submit(
    kind: Literal["finetune", "evaluate", "inspect", "quantize", "prune", "distill", "export", "script"],
    fields: Fields = None,
    wait: Wait = True,
) -> None:
    """Run a job."""
    _follow(client := Client(), "jobs", client.submit(kind, **_parse(fields)), wait)


@app.command()
def create(kind: Literal["sweeps", "deployments", "tokens", "users"], fields: Fields = None, wait: Wait = True) -> None:
    """Start a sweep, deploy a version, make a token or invite a user."""
    item = (client := Client()).create(kind, **_parse(fields))
    _follow(client, kind, item, wait and "status" in item)


@app.command("list")
def list_(kind: Kind, fields: Fields = None) -> None:
    """Print the newest of a kind, as JSON Lines. The fields are filters, such as status=running or limit=200."""
    for item in Client().list(kind, **_parse(fields)):
        _print(item)


@app.command()
def show(kind: Kind, id: str) -> None:
    """Print one item."""
    _print(Client().get(kind, id))


@app.command()
def change(kind: Kind, id: str, fields: Fields = None) -> None:
    """Rename an item, or change a deployment or a user."""
    _print(Client().change(kind, id, **_parse(fields)))


@app.command()
def delete(kind: Kind, id: str) -> None:
    """Delete an item, or revoke a token."""
    Client().delete(kind, id)


@app.command()
def share(kind: Kind, id: str, user: str, undo: Annotated[bool, Option("--undo")] = False) -> None:
    """Let another user read and use an item."""
    Client().share(kind, id, user, not undo)


@app.command()
def log(job: str, follow: Annotated[bool, Option("--follow", "-f", help="Until the job ends.")] = False) -> None:
    """Print a job's log."""
    if follow:
        with redirect_stderr(sys.stdout):
            Client().wait("jobs", job, log=True)
    else:
        print(Client().log(job), end="")


@app.command()
def cancel(kind: Literal["jobs", "sweeps"], id: str) -> None:
    """Stop a job or a sweep, with checkpoints."""
    _print(Client().request("POST", f"/{kind}/{id}/cancel"))


@app.command()
def resume(job: str, wait: Wait = True) -> None:
    """Go on with a job from its checkpoint."""
    _follow(client := Client(), "jobs", client.resume(job), wait)


@app.command()
def clone(job: str, fields: Fields = None, wait: Wait = True) -> None:
    """Run a job again, with changes such as options.lr=1e-4."""
    _follow(client := Client(), "jobs", client.clone(job, **_parse(fields)), wait)


@app.command()
def key(deployment: str) -> None:
    """Replace a deployment's key, and print the new one."""
    _print(Client().request("POST", f"/deployments/{deployment}/key"))


@app.command()
def predict(kind: Literal["versions", "deployments"], id: str, texts: list[str]) -> None:
    """Print a prediction for each text, as JSON Lines."""
    for output in Client().predict(kind, id, texts):
        _print(output)


@app.command()
def download(
    kind: Literal["datasets", "versions", "jobs"],
    id: str,
    to: Path,
    file: Annotated[str | None, Option(help="Which of a job's files.", show_default="the name of TO")] = None,
) -> None:
    """Save a dataset, a version as a zip file, or a file of a job."""
    Client().download(kind, id, to, (file or to.name) if kind == "jobs" else None)
