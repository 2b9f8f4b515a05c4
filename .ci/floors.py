"""Print pip constraints that pin each dependency in pyproject.toml to its declared floor."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for group in [project["dependencies"], *project["optional-dependencies"].values()]:
    for name, floor in re.findall(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", "\n".join(group)):
        print(f"{name}=={floor}")
