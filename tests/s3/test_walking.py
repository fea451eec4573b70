"""The test server lists folder by folder, and not by bytes as Amazon does. The archive is the same."""

import os

import pytest

from tests.inputs.test_walking import paths_in, random_paths

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", [1000, 20, 3])
def test_a_bucket_is_listed_whole_whatever_a_page_holds(s3, client, tmp_path, monkeypatch, page):
    first_keys, expected = type(s3).first_keys, random_paths(0, 60)
    monkeypatch.setattr(
        type(s3), "first_keys", lambda *given, **more: first_keys(*given, **{"MaxKeys": page} | more)
    )
    s3.fs.pipe({f"{s3.path}/root/all/{os.fsdecode(path)}": b"x" for path in [*expected, b".hidden/1.png"]})
    s3.fs.pipe(f"{s3.path}/root-beside.png", b"x")
    assert paths_in(s3 / "root", client, tmp_path) == [b"all/" + path for path in expected]
