"""Shards and lakes on S3 cost the requests that they must."""

# ruff: noqa: F811
import re

import pytest

import distclass
from tests.inputs.archives.shards import by_member, packed, pictures
from tests.nightly.conftest import cases, image_models, table_models  # noqa: F401
from tests.nightly.nights import Site, assert_same, png, put, read, work

pytestmark = pytest.mark.slow


def fetched(proxy):
    """Name the files of the archive that were read since the last time."""
    names = [
        found[1] for each in proxy.requests if (found := re.match(r"GET [^?]*/archive/(\d[^?]+)$", each))
    ]
    proxy.heal()
    return sorted(names)


@pytest.mark.parametrize("kind", ["tar", "tar.gz", "zip", "parquet"])
def test_the_answers_are_those_on_a_disk_and_a_night_reads_only_a_new_shard(
    kind, s3, proxy, image_models, client, tmp_path
):
    site = Site(tmp_path, image_models, client)
    site.configure(data=f"{s3}/archive")
    for shard in range(3):
        (s3 / f"archive/{shard}.{kind}").write_bytes(packed(kind, pictures(shard)))
        for name, content in pictures(shard).items():
            put(site.archive / name, content)
        assert work(site.run()) == (6, 6)
        names = fetched(proxy)
        # The first file of Parquet tells which columns there are.
        assert set(names) - {"0.parquet"} == {f"{shard}.{kind}"} - {"0.parquet"} and (
            len(names) == 1 or "tar" not in kind
        )
    distclass.predict(image_models / "usual", site.archive, tmp_path / "loose", client=client)
    distclass.predict(image_models / "usual", f"{s3}/archive", f"{s3}/out", client=client)
    assert len(fetched(proxy)) == 3 or "tar" not in kind
    loose = by_member(read(tmp_path / "loose"))
    assert_same(by_member(site.published()), loose)
    assert_same(by_member(distclass.read(f"{s3}/out")), by_member(distclass.read(tmp_path / "loose")))
    assert distclass.ingest(f"{s3}/archive", f"{s3}/store", extractor="pixels", client=client)["rows"] == 18


def test_a_download_that_breaks_goes_on_and_one_that_is_denied_fails_the_job(
    s3, proxy, image_models, client, tmp_path
):
    (s3 / "archive/0.tar").write_bytes(
        packed("tar", {f"{number}.png": png(70, number, 64) for number in range(200)})
    )
    arguments = image_models / "usual", f"{s3}/archive", tmp_path / "out"
    proxy.fail(r"GET .*0\.tar", "cut", times=1)
    result = distclass.predict(*arguments, client=client, max_unfamiliar=False)
    assert (result["rows"], result["failed"], fetched(proxy)) == (200, 0, ["0.tar"] * 2)
    for fault, said in [("AccessDenied", "permission denied"), ("InternalError", "storage failed")]:
        proxy.fail(r"GET .*0\.tar", fault)
        with pytest.raises(distclass.DistclassError, match=said):
            distclass.predict(*arguments, client=client, overwrite=True)
        proxy.heal()


def test_a_night_on_a_lake_reads_only_the_new_part(s3, proxy, table_models, cases, client, tmp_path):
    site = Site(tmp_path, table_models, client)
    site.configure(data=f"{s3}/archive", output=f"{s3}/scores")
    for day in range(2):
        (s3 / f"archive/{day}.parquet").write_bytes(cases.assign(id=cases["id"] + f"-{day}").to_parquet())
        assert (work(site.run()), set(fetched(proxy))) == ((0, 20), {f"{day}.parquet"})
    assert (site.run()["unchanged"], fetched(proxy)) == (40, [])


def test_a_table_on_s3_may_name_files_above_it_or_on_a_disk(s3, client, tmp_path):
    put(tmp_path / "c.png", png(70, 2))
    for name in ("images/a.png", "tables/b.png"):
        (s3 / name).write_bytes(png(70, 0))
    (s3 / "tables/t.csv").write_bytes(f"path\n../images/a.png\n./b.png\n{tmp_path}/c.png\n".encode())
    options = {"extractor": "pixels", "settings": {"images.column": "path"}, "client": client}
    result = distclass.ingest(f"{s3}/tables/t.csv", tmp_path / "store", **options)
    assert (result["rows"], result["failed"]) == (3, 0)
