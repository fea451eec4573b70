"""Prints the lower bounds of pyproject.toml as pip's constraints."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["dicom"] + extras["excel"] + extras["s3"]:
    name, bound = requirement.split(">=")
    print(f"{name}=={bound}")
