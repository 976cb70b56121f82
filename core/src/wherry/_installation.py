"""Which layers are installed, and the commands that add what is missing.

Wherry is in no package index, where its names could be anyone's. So no command leaves one for pip to look up.
"""

import json
import re
import shlex
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

# From the lowest up, each with its sub-commands.
LAYERS = {
    "core": ("env",),
    "distributed": ("launch",),
    "suites": ("finetune", "evaluate", "predict", "generate", "zoo"),
    "components": ("inspect", "explain", "quantize", "prune", "distill", "export", "serve"),
    "platform": ("platform",),
}


def version_of(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def _sources(layers: list[str]) -> list[str] | None:
    """Where these layers are, given where pip took the core from (PEP 610)."""
    for package in metadata.distributions(name="wherry"), metadata.distributions(name="wherry-core"):
        for origin in (json.loads(text) for found in package if (text := found.read_text("direct_url.json"))):
            url, path = origin["url"], Path(url2pathname(urlsplit(origin["url"]).path))
            if control := origin.get("vcs_info"):
                return [f"{control['vcs']}+{url}@{control['commit_id']}#subdirectory={layer}" for layer in layers]
            if "archive_info" in origin:
                ending = "-py3-none-any.whl" if path.suffix == ".whl" else ".tar.gz"
                names = [f"wherry_{layer}-{version_of('wherry-core')}{ending}" for layer in layers]
                if not url.startswith("file:"):
                    return [f"{url.rpartition('/')[0]}/{name}" for name in names]
                paths = [path.with_name(name) for name in names]
            else:
                paths = [(path if (path / "core").is_dir() else path.parent) / layer for layer in layers]
            if all(path.exists() for path in paths):
                return list(map(str, paths))
    return None


def advice_for_layer(layer: str) -> str:
    """It names the missing layers below that one too."""
    needed = list(LAYERS)[: list(LAYERS).index(layer) + 1]
    missing = [name for name in needed if name == layer or not version_of(f"wherry-{name}")]
    if sources := _sources(missing):
        return f"run pip install {shlex.join(sources)}"
    return f"in a clone of Wherry, run pip install {' '.join(f'./{name}' for name in missing)}"


def _requirements(layer: str, extra: str) -> Iterator[str]:
    for line in metadata.requires(f"wherry-{layer}") or ():
        requirement, _, marker = line.partition(";")
        if re.fullmatch(rf"\s*extra == .{extra}.", marker):
            own = re.match(r"wherry-(\w+)\[(\w+)\]", requirement)
            yield from _requirements(*own.groups()) if own else [requirement.strip()]


def command_for_extra(layer: str, extra: str) -> str:
    """It names the extra's own packages, so the layer is not built again."""
    return f"pip install {shlex.join(_requirements(layer, extra))}"
