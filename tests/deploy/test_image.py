"""What would break the image's build, as far as that shows without building it."""

import re
import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import distclass
from tests.deploy.files import DEPLOY, REPOSITORY, dockerfile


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
