"""Storage that fails is retried, then named; and it is never taken for a bad or absent file."""

import io
import threading

import fsspec.config
import numpy as np
import pandas as pd
import pytest
import zarr

import distclass
from distclass import DistclassWarning, InputError
from distclass.errors import StorageError
from distclass.inputs.fetching import UnreadableFileError, read_file
from distclass.inputs.foreign_zarr import ForeignArray
from distclass.store import faults, publish
from distclass.store.location import Location
from tests.nightly.nights import CLASSES, png, toml
from tests.s3.test_verbs import read
from tests.samples import cases
from tests.store.test_publish import KIND
from tests.store.test_publish import publish as publish_names

pytestmark = pytest.mark.slow


def through_proxy(location):
    return Location.of(str(location))


def read_open(file):
    with file.open(read_ahead=False) as stream:
        return stream.read(2) + stream.read()


REQUESTS = {  # what fails, the request, and its right answer
    "exists": ("HEAD", lambda at: (at / "a").exists(), True),
    "is_dir": ("list-type", lambda at: at.is_dir(), True),
    "children": ("list-type", lambda at: at.children(), ["a"]),
    "files": ("list-type", lambda at: at.files(), ["a"]),
    "read_bytes": ("GET", lambda at: (at / "a").read_bytes(), b"content"),
    "read_range": ("GET", lambda at: (at / "a").read_range(1, 4), b"ont"),
    "open": ("GET", lambda at: read_open(at / "a"), b"content"),
    "write": ("PUT", lambda at: (at / "b").write_bytes(b"new") or (at / "b").read_bytes(), b"new"),
    "create": ("PUT", lambda at: publish.create_new(at / "b", b"new"), True),
    "link": ("COPY", lambda at: (at / "a").link_to(at / "b") or (at / "b").read_bytes(), b"content"),
    "remove": ("POST", lambda at: at.remove() or at.files(), []),
}


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *((name, "InternalError") for name in REQUESTS),
        *(("read_bytes", fault) for fault in ("SlowDown", "reset", "cut", "ExpiredToken")),
        ("open", "cut"),
        ("files", "cut"),
        ("exists", "SlowDown"),
        ("remove", "ignored"),
    ],
)
def test_a_fault_is_named_if_it_lasts_and_unseen_if_it_passes(s3, proxy, name, fault):
    pattern, request, right = REQUESTS[name]
    (s3 / "a").write_bytes(b"content")
    rule = proxy.fail(pattern, fault)
    with pytest.raises(StorageError, match=rf"storage failed 2 times to .*{s3}.* \(.+\)"):
        request(through_proxy(s3))
    rule.left = 1
    assert request(through_proxy(s3)) == right
    assert rule.left == 0


def test_the_clients_own_retries_come_first(s3, s3_options, proxy, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {**s3_options, "endpoint_url": proxy.url})
    monkeypatch.setattr(faults, "RETRY_PAUSES", ())
    rule = proxy.fail("PUT", times=1)
    through_proxy(s3 / "a").write_bytes(b"content")
    assert (rule.met, (s3 / "a").read_bytes()) == (1, b"content")


def test_a_server_that_never_answers(s3, proxy, monkeypatch):
    impatient = {"read_timeout": 0.1, "retries": {"total_max_attempts": 1}}
    monkeypatch.setitem(fsspec.config.conf, "s3", {**fsspec.config.conf["s3"], "config_kwargs": impatient})
    ended = threading.Event()
    proxy.fail("HEAD", ended.wait)
    try:
        with pytest.raises(StorageError, match=f"{s3}.*Timeout"):
            through_proxy(s3).exists()
    finally:
        ended.set()


def test_ranges_end_with_the_object_and_links_replace(s3, proxy):
    at = through_proxy(s3)
    (s3 / "a").write_bytes(b"content")
    (s3 / "empty").write_bytes(b"")
    spans = [(0, 3), (4, 99), (7, 9), (3, 3)]
    assert [(at / "a").read_range(*span) for span in spans] == [b"content"[a:b] for a, b in spans]
    assert (at / "empty").read_range(0, 9) == b""
    proxy.heal()
    (at / "a").link_to(at / "empty")
    assert {request.split()[0] for request in proxy.requests} == {"HEAD", "COPY"}
    assert (s3 / "empty").read_bytes() == b"content"


def test_an_object_replaced_while_it_is_open_is_not_called_damaged(s3):
    (s3 / "a").write_bytes(b"content")
    with (s3 / "a").open(read_ahead=False) as file:
        file.read(2)
        (s3 / "a").write_bytes(b"another")
        with pytest.raises(StorageError, match="was replaced while"):
            file.read()


@pytest.fixture
def lake(s3, cases_model, client, tmp_path):
    table = cases()
    (s3 / "cases.csv").write_bytes(table.to_csv(index=False).encode())
    (s3 / "cases.parquet").write_bytes(table.to_parquet())
    distclass.ingest(f"{s3}/cases.csv", f"{s3}/store", client=client)
    s3.fs.put(str(cases_model), f"{s3.path}/model", recursive=True)
    return s3


def test_throttling_anywhere_in_a_job_gives_status_1_and_the_path(lake, proxy, client):
    for data, failing, named in [
        ("cases.csv", r"GET .*cases\.csv", "cases.csv"),
        ("cases.parquet", r"GET .*cases\.parquet", "cases.parquet"),
        ("store", r"HEAD .*/store$", "store"),
        ("store", r"GET .*store/X/zarr\.json", "store/X/zarr.json"),
        ("store", r"GET .*store/X/c\.0", "store/X/c.0"),
        ("store", r"GET .*model\.json", "model/model.json"),
        ("store", r"PUT .*part-0", r".*part-0"),
    ]:
        proxy.fail(failing)
        with pytest.raises(StorageError, match=rf"{lake}/{named}.*(SlowDown|503)") as caught:
            distclass.predict(f"{lake}/model", f"{lake}/{data}", f"{lake}/out", client=client)
        assert caught.value.exit_status == 1
        proxy.heal()
    assert {name.split("/")[0] for name in lake.files()} == {"cases.csv", "cases.parquet", "model", "store"}


def test_other_peoples_zarr_is_not_filled_in_where_the_storage_fails(s3, proxy, tmp_path):
    zarr.create_array(tmp_path / "X", data=np.ones((4, 2)))
    s3.fs.put(str(tmp_path / "X"), f"{s3.path}/X", recursive=True)
    array, rule = ForeignArray.open(through_proxy(s3 / "X")), proxy.fail("GET .*X/c/", "InternalError")
    with pytest.raises(StorageError, match=f"{s3}/X"):
        array.read()
    rule.left = 1
    assert array.read().tolist() == [[1, 1]] * 4


def fill(archive):
    for label, level in CLASSES.items():
        for number in range(4):
            (archive / f"{label}/{number}.png").write_bytes(png(level, level + number))


def test_nights_at_a_buckets_root_with_bad_objects_and_a_failing_cache(s3, bucket, proxy, client, tmp_path):
    fill(s3 / "archive")
    distclass.train(
        f"{s3}/archive", tmp_path / "model", extractor="pixels", members="nb", folds=2, client=client
    )
    job = {"model": str(tmp_path / "model"), "data": f"{s3}/archive", "output": str(bucket)}
    (tmp_path / "job.toml").write_text(toml({"predict": job, "gates": {"max_failed": 0.9}}))

    def errors():
        with pytest.warns(DistclassWarning):
            result = distclass.run(tmp_path / "job.toml", client=client)
        rows = read(Location.of(result["predictions"])).set_index("id")
        assert rows["label"].notna().equals(rows["error"].isna())
        return result, rows["error"].dropna().to_dict()

    for name in ("empty.png", "no-ending"):
        (s3 / f"archive/dark/{name}").write_bytes(b"")
    for name, code in {
        "dark/0": "InvalidObjectState",
        "dark/1": "AccessDenied",
        "light/0": "NoSuchKey",
    }.items():
        proxy.fail(rf"GET .*archive/{name}\.png", code)
    (s3 / "archive/dark/IM1").write_bytes(b"not yet restored")
    proxy.fail("GET .*archive/dark/IM1", "InvalidObjectState")
    _, found = errors()
    assert "archived" in found.pop("dark/IM1")
    assert "empty" in found.pop("dark/empty.png")
    assert found == {
        "dark/0.png": "The file cannot be read: it is archived, and must be restored first. [unreadable]",
        "dark/1.png": "The file cannot be read: permission denied. [unreadable]",
        "light/0.png": "The file cannot be read: no such file or directory. [unreadable]",
    }

    proxy.heal()
    proxy.fail("GET .*/cache/.*parquet", "InternalError")
    cached = set((bucket / "cache").files())
    with pytest.raises(StorageError, match=f"{bucket}/cache/"):
        distclass.run(tmp_path / "job.toml", client=client)
    assert cached <= set((bucket / "cache").files())

    proxy.heal()  # and the objects are restored, with the ETags that they had
    result, found = errors()
    assert (list(found), result["extracted"]) == (["dark/empty.png"], 3)
    assert not [
        path for path in bucket.fs.find(bucket.path) if "/.distclass" in path and not bucket.fs.isdir(path)
    ]


def test_a_role_that_may_read_no_image_is_no_fault_of_the_images(s3, proxy):
    fill(s3)
    (s3 / "dark/.notes.txt").write_bytes(b"readable")
    rule = proxy.fail(r"(HEAD|GET) .*/dark/.*\.png", "AccessDenied")
    with pytest.raises(UnreadableFileError, match="permission denied"):
        read_file(through_proxy(s3), b"dark/0.png")
    rule.pattern = r"(HEAD|GET) .*\.png"
    with pytest.raises(StorageError, match=r"dark/0\.png"):
        read_file(through_proxy(s3), b"dark/0.png")
    with pytest.raises(StorageError, match="NoSuchBucket"):
        read_file(Location.of("s3://vanished/archive"), b"dark/0.png")


def test_a_buckets_root_is_an_output_while_it_holds_nothing_else(bucket, cases_model, client, tmp_path):
    def predict(rows, out=bucket, **options):
        distclass.predict(cases_model, cases()[:rows], str(out), client=client, **options)

    predict(20, settings={"chunk_rows": 10})
    with pytest.raises(InputError, match="--overwrite"):
        predict(1)
    predict(1, overwrite=True)
    stored = bucket.fs.find(bucket.path, detail=True).values()
    names = [entry["name"].partition("/")[2] for entry in stored if entry["type"] == "file"]
    assert names == ["_SUCCESS", "part-00000000.parquet"]

    (bucket / "theirs/notes.txt").write_bytes(b"theirs")
    with pytest.raises(InputError, match=r"never replaced.*a folder inside the bucket"):
        predict(9, overwrite=True)
    with pytest.raises(InputError, match="never removed"):
        bucket.remove()
    with pytest.raises(InputError, match="Name a file in it"):
        publish.publish_file(bucket, b"")
    with pytest.raises(InputError, match="There is no bucket"):
        predict(9, "s3://absent")
    assert len(pd.read_parquet(io.BytesIO((bucket / names[1]).read_bytes()))) == 1
    assert (bucket / "theirs/notes.txt").read_bytes() == b"theirs"


def test_the_server_copies_many_files_at_once_and_the_marker_last(s3, proxy):
    names, together = [f"part-{number}" for number in range(8)], threading.Barrier(8, timeout=60)
    proxy.fail("COPY .*part-", together.wait)
    publish_names(through_proxy(s3 / "out"), *names)
    assert not together.broken and (s3 / "out").children() == ["done", *names]
    assert [request for request in proxy.requests if request.startswith("COPY")][-1].endswith("/out/done")
    assert not [request for request in proxy.requests if request.startswith("GET") and "part-" in request]


def test_a_copy_that_was_cut_short_does_not_block_the_output(s3, proxy):
    out = through_proxy(s3 / "out")
    proxy.fail("COPY .*/b$", "InternalError")
    with pytest.raises(StorageError):
        publish_names(out, "a", "b")
    assert out.files() == ["a"]
    proxy.heal()
    (out / "theirs").write_bytes(b"x")
    with pytest.raises(InputError, match="never replaced"):
        publish.check_target(out, KIND, overwrite=True)
    (out / "theirs").remove()
    publish_names(out, "c")
    assert s3.files() == ["out/c", "out/done"]
