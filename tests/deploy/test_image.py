"""What would break the image's build, as far as that shows without building it."""

import os
import re
import shutil
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import distclass
from tests.deploy.files import DEPLOY, REPOSITORY, dockerfile, image_environment
from tests.samples import cases, run_python


def pins():
    lines = (DEPLOY / "constraints.txt").read_text().splitlines()
    found = [re.fullmatch(r"([a-z0-9-]+)==([\w.]+)", line) for line in lines if not line.startswith("#")]
    assert all(found)
    return dict(match.groups() for match in found)


def direct_requirements():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    [extras] = re.findall(r"source\[(.*)\]", (DEPLOY / "Dockerfile").read_text())
    optional = [text for extra in extras.split(",") for text in project["optional-dependencies"][extra]]
    return [Requirement(text) for text in project["dependencies"] + optional]


def test_every_requirement_has_a_pin_that_meets_it():
    pinned = pins()
    for requirement in direct_requirements():
        assert pinned[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_the_copied_files_exist_and_are_all_that_the_build_sees():
    rules = (REPOSITORY / ".dockerignore").read_text().splitlines()
    copied = {source for *sources, _ in dockerfile("COPY") for source in sources}
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert all((REPOSITORY / source).exists() for source in copied)


def test_every_file_names_this_version_of_the_image():
    files = [REPOSITORY / "docker-compose.yml", DEPLOY / "Dockerfile", *DEPLOY.glob("kubernetes/*.yaml")]
    for file in files:
        assert set(re.findall(r"\bdistclass:(\S+)", file.read_text())) == {distclass.__version__}, file


def test_the_image_and_compose_have_the_same_unprivileged_user():
    services = yaml.safe_load((REPOSITORY / "docker-compose.yml").read_text())["services"]
    assert dockerfile("USER") == [["10001:10001"]]
    assert {service["user"] for service in services.values()} == {"10001:10001"}


@pytest.mark.slow
def test_a_job_compiles_nothing_after_the_images_build_step(tmp_path):
    package = shutil.copytree(
        REPOSITORY / "distclass", tmp_path / "distclass", ignore=lambda *_: ["__pycache__"]
    )
    environment = os.environ | image_environment() | {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    done = run_python(DEPLOY / "compile.py", env=environment, timeout=900)
    assert done.returncode == 0, done.stderr

    cases().to_csv(tmp_path / "cases.csv", index=False)
    # Root can write anywhere, so the installation only seems read-only.
    script = f"""
import os
access = os.access
os.access = lambda path, *how, **more: not str(path).startswith({str(package)!r}) and access(path, *how, **more)
from numba.core import event
import distclass
with event.install_recorder("numba:compile") as compiled:
    distclass.train("cases.csv", "model")
    distclass.predict("model", "cases.csv", "scores")
print(distclass.__file__, *(each.data["dispatcher"] for _, each in compiled.buffer))
"""
    done = run_python(
        "-c", script, cwd=tmp_path, env=environment | {"NUMBA_CACHE_DIR": str(tmp_path / "tmp")}
    )
    assert done.stdout.split() == [str(package / "__init__.py")], done.stderr
    assert any((tmp_path / "tmp").rglob("*.nbc"))
