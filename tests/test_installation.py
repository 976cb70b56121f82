import json
import os
import re
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from wherry import _cli, _installation, _settings

ROOT = Path(__file__).parents[1]


def env(**environment):
    usual = {name: value for name, value in os.environ.items() if not name.startswith("WHERRY_")}
    return subprocess.run(
        [sys.executable, "-m", "wherry", "env"], env=usual | environment, capture_output=True, text=True, timeout=300
    )


def test_env_reports_every_part():
    finished = env()
    lines = dict(line.split(maxsplit=1) for line in finished.stdout.splitlines() if line)
    assert lines.keys() >= {"Python", *_installation.LAYERS, "kernels", "threads", "GPU"}
    assert lines["MPI"].startswith("MPICH")
    assert "safetensors" in lines["libraries"]


def test_env_names_what_is_wrong_and_the_cure():
    finished = env(WHERRY_ISA="emulated", WHERRY_THREADS="1000", MPI4PY_LIBMPI="/no/such/libmpi.so")
    assert finished.returncode == 1
    for cure in ("unset WHERRY_ISA", "unset WHERRY_THREADS", "unset MPI4PY_LIBMPI"):
        assert cure in finished.stdout


@pytest.mark.parametrize("command", [[sys.executable, "-m", "wherry"], [Path(sys.executable).with_name("wherry")]])
@pytest.mark.parametrize("setting", ["WHERRY_ISA=mmx", "WHERRY_THREADS=two", "WHERRY_THREADS=0", "WHERRY_THREADS=5000"])
def test_a_bad_setting_is_named_in_one_line(command, setting):
    finished = subprocess.run(["env", setting, *command, "env"], capture_output=True, text=True, timeout=300)
    name, value = setting.split("=")
    assert finished.returncode == 1
    assert re.fullmatch(f"error: .*{name} must be .*, got '{value}'\n", finished.stderr)


def test_a_program_can_catch_a_bad_setting(monkeypatch):
    monkeypatch.setenv("WHERRY_THREADS", "-1")
    with pytest.raises(ValueError, match="WHERRY_THREADS"):
        _settings.threads()


def test_every_command_is_known_by_its_layer():
    for layer, commands in _installation.LAYERS.items():
        package = metadata.distribution(f"wherry-{layer}")
        assert package.entry_points.select(group="wherry.commands").names == set(commands)


@pytest.mark.parametrize(
    ("origin", "sources"),
    [
        ({"url": (ROOT / "core").as_uri(), "dir_info": {}}, [f"{ROOT}/distributed", f"{ROOT}/suites"]),
        (
            {"url": "https://example.org/wherry", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            [f"git+https://example.org/wherry@abc#subdirectory={layer}" for layer in ("distributed", "suites")],
        ),
        (
            {"url": "https://example.org/wherry_core-0.1.0-cp311-cp311-linux_x86_64.whl", "archive_info": {}},
            [f"https://example.org/wherry_{layer}-0.1.0-py3-none-any.whl" for layer in ("distributed", "suites")],
        ),
        ({"url": "file:///gone/wherry_core-0.1.0.tar.gz", "archive_info": {}}, ["./distributed", "./suites"]),
        (None, ["./distributed", "./suites"]),
    ],
)
def test_a_missing_layer_is_named_with_a_command_that_needs_no_index(tmp_path, monkeypatch, origin, sources):
    core = tmp_path / "wherry_core-0.1.0.dist-info"
    core.mkdir()
    (core / "METADATA").write_text("Name: wherry-core\nVersion: 0.1.0\n")
    if origin:
        (core / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(metadata, "distributions", lambda **by: metadata.Distribution.discover(path=[tmp_path], **by))
    monkeypatch.setattr(sys, "argv", ["wherry", "finetune"])
    with pytest.raises(SystemExit, match="`wherry finetune` needs the suites layer") as refusal:
        _cli.main()
    assert shlex.split(str(refusal.value).partition("pip install")[2]) == sources


def test_a_missing_extra_is_named_by_its_own_packages():
    assert _installation.command_for_extra("distributed", "ray") == "pip install 'ray>=2.61'"
    command = _installation.command_for_extra("distributed", "cuda")
    assert "cupy-cuda13x" in command
    assert "nvidia-nccl-cu13" in command
    assert "wherry" not in command


@pytest.mark.parametrize("layer", _installation.LAYERS)
def test_each_package_has_the_licence(layer):
    """As a copy: a source package would keep a link, with nothing at its end."""
    assert not (ROOT / layer / "LICENSE").is_symlink()
    assert (ROOT / layer / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
