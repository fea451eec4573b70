"""Storage whose server is named in the URL, and in no path. These mocks take URLs apart as the real clients do."""

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry
from fsspec.utils import infer_storage_options

import distclass
from distclass.nightly import job_file
from distclass.store.location import Location
from tests.inputs.tables.reading import csv
from tests.nightly.nights import toml

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")


class WebHDFS(MemoryFileSystem):
    protocol = "webhdfs"

    def __init__(self, host, **options):
        super().__init__(**options)
        self.store, self.pseudo_dirs = self.servers.setdefault(host, ({}, [""]))

    @classmethod
    def _strip_protocol(cls, path):
        return infer_storage_options(path)["path"].rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {
            key: value for key, value in infer_storage_options(url).items() if key not in ("path", "protocol")
        }


class Azure(fsspec.AbstractFileSystem):
    protocol, async_impl, mirror_sync_methods = ("abfs", "az"), True, False

    def __init__(self, account_name, **options):
        super().__init__(**options)
        self.blobs = self.servers.setdefault(account_name, {})

    @classmethod
    def _strip_protocol(cls, path):
        parts = infer_storage_options(path)
        return parts.get("username", "") + parts["path"]

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"account_name": infer_storage_options(url)["host"].partition(".")[0]}

    def cat_file(self, path):
        return self.blobs[path]

    def pipe_file(self, path, value):
        self.blobs[path] = value

    def cp_file(self, source, target):
        self.blobs[target] = b""  # the copy is pending


@pytest.fixture(autouse=True)
def mocks(monkeypatch):
    for name, mock in {"webhdfs": WebHDFS, "abfs": Azure}.items():
        monkeypatch.setitem(_registry, name, mock)
        monkeypatch.setattr(mock, "servers", {}, raising=False)
        mock.clear_instance_cache()


@pytest.mark.parametrize(
    "server", ["webhdfs://node", "webhdfs://me@node:9870", "abfs://scans@clinic.dfs.core.windows.net"]
)
def test_a_place_is_found_again_by_its_text(server):
    (place := Location.of(f"{server}/a") / "b").write_bytes(b"content")
    assert str(place) == f"{server}/a/b" and Location.of(str(place)).read_bytes() == b"content"


@pytest.mark.parametrize("url", ["webhdfs://node/a", "abfs://scans@clinic.dfs.core.windows.net/a"])
def test_a_cache_hides_no_server(url):
    assert str(Location.of(f"filecache::{url}")) == url


def test_a_password_is_not_spelled_and_servers_are_told_apart():
    place = Location.of("webhdfs://me:secret@node/a")
    assert str(place) == "webhdfs://me@node/a" and not place.is_within(Location.of("webhdfs://me@other/a"))


@pytest.mark.parametrize(
    "server", ["webhdfs://node:9870", "abfs://scans@clinic.dfs.core.windows.net", "http://127.0.0.1:1"]
)
def test_the_paths_of_a_job_file_are_on_its_server(server):
    assert job_file._resolved("../data", Location.of(f"{server}/site/jobs")) == f"{server}/site/data"


@pytest.mark.slow
def test_a_job_runs_on_the_server_that_it_names():
    site = Location.of("webhdfs://node:9870/site")
    (site / "cases.csv").write_bytes(
        csv(id=range(8), x=[n % 2 + n / 20 for n in range(8)], label="ab" * 4).encode()
    )
    train = {"data": "cases.csv", "model": "model", "members": "nb", "folds": 2}
    (site / "job.toml").write_bytes(
        toml({"train": train, "predict": {"data": "cases.csv", "output": "out"}}).encode()
    )
    assert len(distclass.read(distclass.run("webhdfs://node:9870/site/job.toml")["predictions"])) == 8
    model = distclass.load_model(site / "model")
    assert distclass.predict(model, f"{site}/cases.csv", f"{site}/again")["rows"] == 8


def test_a_copy_on_azure_is_whole_on_return():
    folder = Location.of("abfs://scans@clinic.dfs.core.windows.net/a")
    (folder / "old").write_bytes(b"content")
    (folder / "old").link_to(folder / "new")
    assert (folder / "new").read_bytes() == b"content"
