"""A worker's container holds the worker and its decoders, and a process that is killed for memory stops no unit."""

import re

import yaml
from dask.utils import parse_bytes

from distclass.images.pool import Room
from tests.deploy.files import DEPLOY, REPOSITORY, SLURM_SCRIPT, manifests

NANNY = 200 * 2**20


def needed(limit):
    return limit + Room(limit, 1).share + NANNY


def after(flag, words):
    return words[words.index(flag) + 1]


def test_kubernetes():
    [deployment] = (each for each in manifests() if each["metadata"]["name"] == "distclass-worker")
    [worker] = deployment["spec"]["template"]["spec"]["containers"]
    limit = parse_bytes(after("--memory-limit", worker["command"]))
    assert all(parse_bytes(each["memory"]) >= needed(limit) for each in worker["resources"].values())


def test_compose():
    text = re.sub(r"\$\{\w+:-(\w+)\}", r"\1", (REPOSITORY / "docker-compose.yml").read_text())
    worker = yaml.safe_load(text)["services"]["worker"]
    limit = parse_bytes(after("--memory-limit", worker["command"]))
    assert parse_bytes(worker["mem_limit"] + "iB") >= needed(limit)  # Docker's units are binary


def test_slurm():
    pattern = r"(?s)--cpus-per-task=(\d+).*--mem-per-cpu=(\d+)G.*SLURM_CPUS_PER_TASK \* (\d+) / (\d+)"
    cpus, gigabytes, above, below = map(int, re.search(pattern, SLURM_SCRIPT.read_text()).groups())
    task = cpus * gigabytes * 2**30
    assert task >= needed(task * above // below)


def test_systemd():
    services = [unit.read_text() for unit in DEPLOY.glob("systemd/*.service")]
    assert services and all("\nOOMPolicy=continue\n" in text for text in services)
