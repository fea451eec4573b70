"""Keys are opaque, and a directory bucket lists only folders. The proxy does what the test server cannot."""

# ruff: noqa: F811
import re
import uuid

import pytest

import distclass
from distclass.inputs.fetching import read_file
from distclass.store import temporary
from distclass.store.location import Location
from tests.inputs.archives.pictures import SMALL, stored
from tests.nightly.conftest import image_models  # noqa: F401
from tests.nightly.nights import CLASSES, Site, cache_as_0_1_did, png, toml

pytestmark = pytest.mark.slow


def serve(proxy, folder, contents):
    """Hold objects whose keys the test server would tidy."""
    prefix, entries = folder.path.partition("/")[2], ""
    for name, content in contents.items():
        proxy.fail(f"^(GET|HEAD) /{re.escape(f'{folder.path}/{name}')}$", content)
        entries += f"<Contents><Key>{prefix}/{name}</Key><Size>{len(content)}</Size><ETag>e</ETag></Contents>"
    proxy.fail(f"prefix={prefix}/(a/+)?(&|$)", f"<ListBucketResult>{entries}</ListBucketResult>".encode())


@pytest.mark.parametrize("key", ["a//x", "a/./x", "b/../a/x", "/a/x", "a/s3://x"])
def test_a_key_is_fetched_as_it_is_spelled(s3, proxy, key):
    serve(proxy, s3, {key: b"own", "a/x": b"other"})
    assert read_file(Location.of(str(s3)), key.encode()) == b"own"


def test_a_double_slash_gives_its_own_pixels(s3, proxy, client, tmp_path):
    serve(proxy, s3, {"a//x.png": png(230, 0), "a/x.png": png(30, 0)})
    distclass.ingest(str(s3), tmp_path / "all", client=client, **SMALL)
    distclass.ingest(f"{s3}/a//x.png", tmp_path / "one", client=client, **SMALL)
    rows = stored(tmp_path / "all") | stored(tmp_path / "one")
    is_light = {name: row["X"].mean() > 0.5 for name, row in rows.items()}
    assert is_light == {"a//x.png": True, "a/x.png": False, "x.png": True}


@pytest.fixture
def directory_bucket(proxy, s3_options):
    keys = "<AccessKeyId>{key}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>".format(**s3_options)
    token = "<SessionToken>t</SessionToken><Expiration>2100-01-01T00:00:00Z</Expiration>"
    proxy.fail(r"\?session", f"<Result><Credentials>{keys}{token}</Credentials></Result>".encode())
    bucket = Location.of(f"s3://own-{uuid.uuid4().hex[:8]}--use1-az4--x-s3")
    bucket.fs.mkdir(bucket.path)
    refusal = proxy.fail(r"[?&](prefix=[^&]*[^/&](&|$)|start-after=)", "InvalidRequest")
    yield bucket
    bucket.fs.rm(bucket.path, recursive=True)
    assert not refusal.met


@pytest.mark.filterwarnings("ignore:.*trained on")
def test_a_job_in_a_directory_bucket(directory_bucket, client):
    site = directory_bucket / "site"
    for label, level in CLASSES.items():
        for number in range(4):
            (site / f"images/{label}/{number}.png").write_bytes(png(level, level + number))
    train = {"data": "images", "model": "model", "extractor": "pixels", "members": "nb", "folds": 2}
    job = toml({"train": train, "predict": {"data": "images", "output": "scores"}})
    (site / "job.toml").write_bytes(job.encode())
    assert [distclass.run(f"{site}/job.toml", client=client)["scored"] for _ in range(2)] == [8, 0]

    left = temporary.new_folder(site, "partial")
    (left / "part").write_bytes(b"x")
    assert left in temporary.folders_in(site)


def test_features_that_were_cached_for_such_a_key_are_not_imported(s3, proxy, image_models, client, tmp_path):
    site = Site(tmp_path, image_models, client)
    serve(proxy, s3, {"a//x.png": png(170, 0), "a/x.png": png(70, 0)})
    site.configure(data=str(s3))
    cache_as_0_1_did(str(s3), site.output, extractor="pixels", settings={"pixels.size": 4}, client=client)
    result = site.run()
    assert (result["rows"], result["extracted"]) == (2, 1)
