"""Prints the lower bounds of pyproject.toml as pip's constraints."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
tested = [
    requirement for extra in ("delta", "dicom", "excel", "network", "s3") for requirement in extras[extra]
]
for requirement in project["dependencies"] + tested:
    name, bound = requirement.split(">=")
    print(f"{name}=={bound}")
