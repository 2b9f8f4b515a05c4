"""Run the manual's examples, and put their output and pictures in it: python examples/manual.py

A ``text`` block right after a ``python`` block is that block's output. Name pages to run just them.
"""

import io
import re
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.compile(
    r"^(```python\n((?:(?!```).*\n)*)```\n)(\n```text\n(?:(?!```).*\n)*```\n)?", re.M
)


def refresh(page):
    names = {"__name__": "__main__"}

    def with_output(match):
        with redirect_stdout(io.StringIO()) as output:
            exec(match[2], names)
        printed = re.sub(r" +\n", "\n", output.getvalue())
        return f"{match[1]}\n```text\n{printed}```\n" if match[3] else match[1]

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(ROOT / "examples", "examples")
        page.write_text(text := EXAMPLE.sub(with_output, page.read_text()))
        for picture in Path().glob("*.png"):
            if f"(pictures/{picture})" in text:
                shutil.copy(picture, ROOT / "docs" / "pictures")
    plt.close("all")


if __name__ == "__main__":
    plt.rcParams |= {"savefig.dpi": 90, "backend": "agg"}
    for name in sys.argv[1:] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        refresh(Path(name).resolve())
