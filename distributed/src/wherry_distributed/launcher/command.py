"""The command line of `wherry launch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..settings import DEFAULT_TIMEOUT
from . import job


def launch(
    program: Annotated[list[str], Argument(metavar="SCRIPT | -m MODULE [ARGS]...", help="As it would follow python.")],
    ranks: Annotated[int | None, Option("-n", help="How many ranks.", show_default="one for each GPU")] = None,
    devices: Annotated[str | None, Option(help="cpu, cuda, or the GPUs of each host, as in 0,1.")] = None,
    hosts: Annotated[str | None, Option(help="Hosts to reach by ssh, as in a,b or a:4,b:4.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Place the ranks on this Ray cluster.")] = None,
    log_dir: Annotated[Path | None, Option(help="Keep each rank's output in this folder.")] = None,
    max_restarts: Annotated[
        int | None,
        Option(help="Start again after a failure.", show_default=f"0; on Ray {job.RESTARTS_ON_RAY}, if nodes are lost"),
    ] = None,
    timeout: Annotated[
        float | None, Option(help="Seconds that a rank may keep others waiting.", show_default=f"{DEFAULT_TIMEOUT:g}")
    ] = None,
) -> None:
    """Run a script or module on several ranks."""
    raise Exit(job.launch(**locals()))


# Everything from the script or -m on is the program's.
vars(launch)["context_settings"] = {"allow_interspersed_args": False, "ignore_unknown_options": True}
