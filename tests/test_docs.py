"""The manual's Python examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from partita.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _fresh_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    shutil.copytree(ROOT / "examples", "examples")


def test_the_readme_commands_run_as_written():
    lines = re.findall(r"^partita ([^#\n]*)", PAGES[0].read_text(), flags=re.MULTILINE)
    assert len(lines) > 2
    for line in lines:
        result = CliRunner().invoke(app, line.split())
        assert result.exit_code == 0, result.output


@pytest.mark.full_effort
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_examples(page):
    code = "\n".join(examples(page))
    if "torch" in code:
        pytest.importorskip("torch")
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), flags=re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
