"""Volumes on S3 are fetched in parts."""

import re

import pandas as pd
import pytest

import distclass
from tests.images.volumes import volume, write_series

pytestmark = pytest.mark.slow


def test_only_the_measured_slices_are_fetched_and_a_fault_of_the_storage_fails_the_job(
    s3, proxy, client, tmp_path
):
    for file in write_series(tmp_path / "ct", volume(shape=(10, 80, 80), low=-1000), modality="CT"):
        (s3 / f"ct/{file.name}").write_bytes(file.read_bytes())
    keys = {"case": "series", "extractor": "pixels", "settings": {"images.slices": 3}, "client": client}
    distclass.ingest(tmp_path / "ct", tmp_path / "local", **keys)
    proxy.fail(r"GET .*-3\.dcm", "InternalError", times=1)
    distclass.ingest(f"{s3}/ct", tmp_path / "remote", **keys)
    local, remote = (
        distclass.read(tmp_path / name).drop(columns="source_version") for name in ("local", "remote")
    )
    pd.testing.assert_frame_equal(local, remote)
    assert local["error"].isna().all()
    proxy.heal()
    distclass.ingest(f"{s3}/ct", tmp_path / "again", **keys)
    counts = pd.Series(
        [found[0] for each in proxy.requests if (found := re.match(r"GET .*\.dcm", each))]
    ).value_counts()
    assert (len(counts), (counts > counts.min()).sum()) == (10, 3)
    proxy.fail(r"GET .*\.dcm", "InternalError")
    with pytest.raises(distclass.DistclassError, match="storage failed"):
        distclass.ingest(f"{s3}/ct", tmp_path / "failed", **keys)
