"""Runs the commands of docker-compose.yml as its user, with its environment and volumes, on separate hosts."""

import json
from types import SimpleNamespace

import pytest

from tests.compute.nodes import until
from tests.deploy.files import REPOSITORY, compose_services
from tests.deploy.hosts import Hosts
from tests.samples import cases, files_under, read

pytestmark = pytest.mark.slow
JOB = """
[train]
data = "cases.csv"
model = "model"
members = ["nb"]

[predict]
data = "cases.csv"
output = "scores"
"""


def doing(service, *command, **changed):
    return service | {"command": command, **changed}


def assert_succeeded(done):
    assert done.returncode == 0, done.stderr


def is_healthy(hosts, host, service):
    kind, *check = service["healthcheck"]["test"]
    assert kind == "CMD"
    return hosts.run(host, doing(service, *check)).returncode == 0


def bring_up(hosts, service, names):
    assert not is_healthy(hosts, names[0], service)
    started = {host: hosts.start(host, service) for host in names}

    def is_up(host):
        assert started[host].poll() is None, (hosts.folder / f"{host}.log").read_text()
        return is_healthy(hosts, host, service)

    until(lambda: all(map(is_up, names)), f"{names} to be healthy")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    services = compose_services()
    workers = [f"worker-{number}" for number in range(services["worker"]["scale"])]
    with Hosts(tmp_path_factory.mktemp("compose")) as hosts:
        hosts.add_bridge()
        for host in ("keys", "scheduler", *workers, "job"):
            hosts.add(host)
        assert_succeeded(hosts.run("keys", services["keys"]))
        bring_up(hosts, services["scheduler"], ["scheduler"])
        bring_up(hosts, services["worker"], workers)
        data = hosts.volume("data", services["job"]["user"])
        cases().to_csv(data / "cases.csv", index=False)
        (data / "job.toml").write_text(JOB)
        yield SimpleNamespace(hosts=hosts, workers=workers, data=data, **services)


def test_the_job_runs_on_the_workers_hosts(stack):
    assert_succeeded(stack.hosts.run("job", stack.job))
    latest = stack.data / "scores" / "latest.json"
    predictions = latest.parent / json.loads(latest.read_text())["predictions"]
    rows = read(predictions)
    assert list(rows["id"]) == list(cases()["id"])
    assert (rows["label"] == rows["truth"]).mean() > 0.8
    assert {path.stat().st_uid for path in predictions.iterdir()} == {10001}

    ask = "print(*Client().run(lambda dask_worker: dask_worker.state.executed_count and dask_worker.ip).values())"
    busy = stack.hosts.run("job", doing(stack.job, "python", "-c", f"from distributed import Client; {ask}"))
    assert set(busy.stdout.split()) == {stack.hosts.addresses[host] for host in stack.workers}


def test_a_client_without_the_keys_is_refused(stack):
    """One speaks no TLS. The other trusts the cluster's authority, but has its own key from another."""
    assert_succeeded(
        stack.hosts.run("keys", doing(stack.keys, *stack.keys["command"][:-1], "/srv/keys/other"))
    )
    usual = stack.job["environment"]
    for environment in (
        {"DASK_SCHEDULER_ADDRESS": usual["DASK_SCHEDULER_ADDRESS"].replace("tls:", "tcp:")},
        usual | {"DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": "/srv/keys/other/client.pem"},
    ):
        command = ("distclass", "train", "cases.csv", "refused", "--timeout", "2s", "--quiet")
        done = stack.hosts.run("job", doing(stack.job, *command, environment=environment))
        assert done.returncode == 1, done.stderr
        [message] = done.stderr.splitlines()
        assert "No Dask scheduler accepts this client" in message
    assert not (stack.data / "refused").exists()


def test_a_second_start_keeps_the_keys(stack):
    keys = stack.hosts.volume("keys", stack.keys["user"])
    before = files_under(keys)
    assert_succeeded(stack.hosts.run("keys", stack.keys))
    assert files_under(keys) == before
    assert {path.stat().st_mode & 0o777 for path in keys.glob("*.pem")} == {0o600}
    assert b"PRIVATE KEY" not in before["ca.pem"]


def test_http_is_out_of_other_hosts_reach(stack):
    addresses = stack.hosts.addresses
    assert sorted(stack.hosts.listening("scheduler")) == [f"{addresses['scheduler']}:8786", "127.0.0.1:8787"]
    for host in stack.workers:
        assert [found for found in stack.hosts.listening(host) if found.endswith(":8787")] == [
            "127.0.0.1:8787"
        ]


def test_what_compose_itself_does_not_check():
    services = compose_services()
    build = services["keys"]["build"]
    assert (REPOSITORY / build["context"] / build["dockerfile"]).is_file()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    for service in services.values():
        for name, dependency in service.get("depends_on", {}).items():
            assert dependency["condition"] != "service_healthy" or "healthcheck" in services[name]


def test_a_folder_can_take_the_data_volumes_place(tmp_path):
    services = compose_services(DISTCLASS_DATA=str(tmp_path))
    for name in ("worker", "job"):
        mounts = {
            volume["target"]: (volume["type"], volume["source"]) for volume in services[name]["volumes"]
        }
        assert mounts["/srv/data"] == ("bind", str(tmp_path))
