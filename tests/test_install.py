import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import entry_points, packages_distributions
from pathlib import Path

import partita
from partita.cli import main

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "partita", *map(str, arguments)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return set(re.findall(r"\| +(\w+)", log))


def test_entry_point_and_version():
    assert entry_points(group="console_scripts")["partita"].load() is main
    assert PROJECT["version"] == partita.__version__


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & {"numpy", "numba", "pandas", "scipy", "sklearn"}


def test_opening_a_model_needs_no_extra(tmp_path):
    partita.RBM.from_weights([[1.0]], [0], [0]).save(tmp_path / "m.npz")
    modules = imported_by("info", tmp_path / "m.npz")
    assert "numpy" in modules
    assert not modules & {"torch", "distributed", "matplotlib", "h5py"}


def test_every_import_is_declared():
    modules = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                modules |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.split(".")[0])
    declared = {re.match(r"[\w-]+", line)[0] for line in PROJECT["dependencies"]}
    extras, homes = {"torch", "triton", "dask", "distributed", "cyvcf2"}, packages_distributions()
    undeclared = {
        module
        for module in modules - sys.stdlib_module_names - extras - {"partita"}
        if not declared & {name.lower().replace("_", "-") for name in homes.get(module, ())}
    }
    assert not undeclared
