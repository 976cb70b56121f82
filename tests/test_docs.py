"""Every command and example in the manual runs, as a reader who began with the README would run it."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import typer
from PIL import Image

from tools import generate
from wherry_platform import commands as platform_commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", ROOT / "examples/README.md"]
PAGES += sorted((ROOT / "docs").glob("*.md"))
MANUAL = [page for page in PAGES if not page.name.startswith("platform")]  # tests/platform has a server for those
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())


def run_commands(code, folder):
    """Recipes stop after two steps. tools/check_installs.py is what tries pip, and make is what runs this."""
    cut = "--max-steps 2" if "wherry finetune" in code else "--epochs 1"  # of 4 steps; prune and distill count epochs
    code = re.sub(r"(?m)^(make|pip) .*", "", re.sub(r"--epochs \d+", cut, code))
    code = code.replace("wherry env", "wherry env | grep MPI")  # it fails if the machine has a problem
    return subprocess.run(["sh", "-ec", code], cwd=folder, env=ENVIRONMENT, check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture(scope="module")
def commands():
    app = typer.Typer()
    for command in entry_points(group="wherry.commands"):
        app.command(command.name)(command.load())
    return typer.main.get_command(app).commands


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    (folder / "examples").symlink_to(ROOT / "examples")
    Image.radial_gradient("L").save(folder / "photo.jpg")
    run_commands(next(code for _, code in blocks(PAGES[0]) if "--output runs/tickets" in code), folder)
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\(([^):#]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_quoted_commands_and_their_options_exist(page, commands):
    """Also those in running text, and those that need a platform's server."""
    for quoted in re.findall(r"(?m)(?:^|`|\$[ (])wherry ([a-z][^`)\n]*)", page.read_text().replace("\\\n", "")):
        name, *words = quoted.split()
        command = commands[name]
        if name == "platform" and words:
            command = typer.main.get_command(platform_commands.app).commands[words[0]]
        if name == "launch":  # the rest is the program's
            words = itertools.takewhile(lambda word: word != "-m" and not word.endswith(".py"), words)
        options = {"--help"}.union(*(parameter.opts + parameter.secondary_opts for parameter in command.params))
        assert {word for word in words if re.fullmatch(r"--?[a-z-]+", word)} <= options, quoted


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, folder):
    for language, code in blocks(page):
        if name := re.match(r"# (\w+\.\w+)\n", code):  # a file, for a command further down
            (folder / name[1]).write_text(code)
            assert page.read_text().count(name[1]) > 1
        elif language == "python":
            subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)
        elif language == "sh":
            run_commands(code, folder)
        elif language != "mermaid" and not code.startswith("$ wherry serve"):
            assert language == "text" and not re.search(r"(?m)^(\$|wherry|import|from) ", code), "this would not run"


def test_the_demo_runs(folder):
    recipe = re.search(r"(?m)^demo:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text())[1]
    assert b'"label"' in run_commands(recipe.replace("$(BIN)/", ""), folder)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_server_answers_as_shown(folder):
    [code] = [code for _, code in blocks(ROOT / "docs/serving.md") if code.startswith("$ wherry serve")]
    serve, request, answer = (line.removeprefix("$ ") for line in code.splitlines())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*serve.split(), "--port", str(port)], cwd=folder, env=ENVIRONMENT) as server:
        try:
            while subprocess.run(["curl", "-sf", "--noproxy", "*", f"localhost:{port}/health"]).returncode:
                assert server.poll() is None
                time.sleep(0.1)
            given = run_commands(request.replace("8000", str(port)) + " --noproxy '*'", folder)
        finally:
            server.kill()
    assert json.loads(given)["outputs"][0].keys() == json.loads(answer)["outputs"][0].keys()


def test_generated_files_are_current():
    for path, text in generate.files().items():
        assert path.read_text() == text, "run python -m tools.generate"
