"""A replaced file is noticed, whatever its storage calls the mark of a change."""

import io
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image

import distclass
from tests.inputs.archives.pictures import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
OLD, NEW = (f"id,size\nfirst,{size}\n".encode() for size in (1, 2))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def nightly(client):
    """Runs a job that ingests some DATA unless it is up to date, and gives the stored values."""

    def nightly(data):
        Path("job.toml").write_text(f'[ingest]\ndata = "{data}"\nstore = "kept"\n')
        distclass.run("job.toml", client=client)
        return distclass.read("kept")["size"].tolist()

    return nightly


def picture(grey):
    Image.new("L", (4, 4), grey).save(content := io.BytesIO(), "bmp")
    return content.getvalue()


def image_versions(folder, client):
    """Of the folder's one image, as it is listed and as a table of paths names it."""
    Path("paths.csv").write_text(f"file\n{folder}/a.bmp\n")
    found = []
    for data, column in ((folder, {}), ("paths.csv", {"images.column": "file"})):
        options = SMALL | {"settings": SMALL["settings"] | column}
        distclass.ingest(data, "store", overwrite=True, client=client, **options)
        found.append(distclass.read("store")["source_version"][0])
    return found


def serve(monkeypatch, scheme, kind):
    monkeypatch.setitem(import_module("fsspec.registry")._registry, scheme, kind)


class Store(MemoryFileSystem):
    """Tells of a file only its size, and a mark under the name `key`."""

    protocol, cachable, find = "marked", False, fsspec.AbstractFileSystem.find
    key, mark = "ETag", "1"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).rpartition("://")[2])

    def ls(self, path, detail=True, **options):
        found = super().ls(path, detail, **options)
        return [self.info(entry["name"]) for entry in found] if detail else found

    def info(self, path, **options):
        found = super().info(path, **options)
        return {name: found[name] for name in ("name", "size", "type")} | {self.key: self.mark}


@pytest.mark.slow
@pytest.mark.parametrize("key", ["ETag", "etag", "mtime", "LastModified", "last_modified", "Last-Modified"])
def test_an_object_replaced_by_one_of_the_same_size(key, nightly, client, tmp_path, monkeypatch):
    serve(monkeypatch, "marked", Store)
    monkeypatch.setattr(Store, "key", key)
    root, seen = f"marked://{tmp_path.name}", []
    for mark, table in (("1", OLD), ("2", NEW)):
        monkeypatch.setattr(Store, "mark", mark)
        Store().pipe({f"{root}/lake/a.csv": table, f"{root}/images/a.bmp": picture(9)})
        images = image_versions(f"{root}/images", client) if key in ("etag", "LastModified") else []
        seen.append((nightly(f"{root}/lake"), *images))
    assert all(now != then for now, then in zip(*seen, strict=True))


@pytest.mark.slow
def test_a_file_replaced_on_a_web_server(nightly, client, tmp_path):
    Path("images").mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root, seen = f"http://127.0.0.1:{server.server_port}", []
        try:
            for moment, table in ((1_600_000_000, OLD), (1_700_000_000, NEW)):
                for name, content in {"a.csv": table, "images/a.bmp": picture(9)}.items():
                    Path(name).write_bytes(content)
                    os.utime(name, (moment, moment))
                seen.append((nightly(f"{root}/a.csv"), *image_versions(f"{root}/images", client)))
        finally:
            server.shutdown()
    assert all(now != then for now, then in zip(*seen, strict=True))


@pytest.mark.slow
def test_a_glob_follows_what_it_matches(nightly):
    Path("a.csv").write_bytes(OLD)
    before = nightly("*.csv")
    Path("a.csv").write_bytes(NEW)
    os.utime("a.csv", ns=(1, 1))
    assert nightly("*.csv") != before


class Cloud(Store):
    """As every client of an object store, it keeps its listings in the base class's cache."""

    cachable = True

    def ls(self, path, detail=True, **options):
        found = self.dircache.get(path) or super().ls(path, True, **options)
        self.dircache[path] = found
        return found if detail else [entry["name"] for entry in found]


@pytest.mark.parametrize("scheme", ["s3", "gs", "az", "oss"])
def test_no_object_store_answers_from_a_cached_listing(scheme, monkeypatch):
    serve(monkeypatch, scheme, Cloud)
    for parts in (1, 2):
        Store().pipe(f"cloud-{scheme}/{parts}.csv", b"size\n1.5\n")
        assert distclass.ingest(f"{scheme}://cloud-{scheme}", "store", overwrite=True)["rows"] == parts
