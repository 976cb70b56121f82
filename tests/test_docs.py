import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import generate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_examples_run(page, tmp_path):
    text = page.read_text()
    for link in re.findall(r"\]\(([^):#]+)\)", text):
        assert (page.parent / link).exists()
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        elif code.startswith("wherry "):
            subprocess.run(
                ["sh", "-ec", re.sub(r"(?m)^wherry ", f"{sys.executable} -m wherry ", code)], cwd=tmp_path, check=True
            )


def test_generated_files_are_current():
    for path, text in generate.files().items():
        assert path.read_text() == text, "run python -m tools.generate"
