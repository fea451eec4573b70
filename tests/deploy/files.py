"""Reads the deployment files, and finds the tools that check them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

import pytest
import yaml

from tests.compute.nodes import HANG_GUARD, REPOSITORY

DEPLOY = REPOSITORY / "deploy"
SLURM_SCRIPT = DEPLOY / "slurm" / "distclass.sbatch"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def tool(name):
    return shutil.which(name, path=PATH) or unavailable(f"{name} is not on PATH")


def run(*command, **how):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=HANG_GUARD, **how)


def output_of(*command, **how):
    done = run(*command, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose_services(**variables):
    """The services as Compose itself understands them, with anchors and variables resolved."""
    command = (tool("docker-compose"), "--profile", "job", "config", "--format", "json")
    return json.loads(output_of(*command, cwd=REPOSITORY, env={"PATH": PATH, **variables}))["services"]


def dockerfile(instruction):
    """The words of each instruction of this kind."""
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{instruction} ")]


def image_environment():
    arguments = dict(word.split("=") for [word] in dockerfile("ARG"))
    return dict(
        Template(word).substitute(arguments).split("=") for words in dockerfile("ENV") for word in words
    )


def manifests():
    files = sorted((DEPLOY / "kubernetes").glob("*.yaml"))
    return [document for file in files for document in yaml.safe_load_all(file.read_text())]
