"""What earlier releases stored still opens, whole. The fixtures are never made again: they are what users have.

Format 1 holds 60 seeded rows of `samples.cases` with a `group` column; its model has all five members.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import distclass
from tests.samples import read

FORMATS = sorted((Path(__file__).resolve().parents[1] / "fixtures").glob("format-*"))
pytestmark = pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)


def test_everything_opens_and_verifies(stored):
    found = {
        name: distclass.inspect(stored / name, verify=True)
        for name in ("store", "model", "predictions", "scores")
    }
    assert [each["kind"] for each in found.values()] == [
        "feature store",
        "model",
        "predictions",
        "job output",
    ]
    assert {found[name]["rows"] for name in ("store", "model", "predictions")} == {60}
    assert found["model"]["model_id"] == found["predictions"]["model_id"]


def test_the_store_holds_its_source(stored):
    source, store = (
        pd.read_csv(stored / "cases.csv", dtype={"id": str}),
        zarr.open_group(stored / "store", mode="r"),
    )
    np.testing.assert_array_equal(store["X"][:, :3], source[["size", "density", "age"]])
    assert store["id"][:].tolist() == source["id"].tolist()


@pytest.mark.parametrize("data", ["store", "cases.csv"])
def test_the_model_gives_the_predictions_that_it_gave(stored, data, client, tmp_path):
    distclass.predict(stored / "model", stored / data, tmp_path / "out", memberships=True, client=client)
    then = read(stored / "predictions")
    pd.testing.assert_frame_equal(read(tmp_path / "out")[then.columns], then, atol=1e-5, rtol=0)


def test_a_job_goes_on_from_its_output(stored, client, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    last = json.loads((copy / "scores" / "latest.json").read_text())
    result = distclass.run(copy / "job.toml", client=client)
    assert result["previous"]["run_id"] == last["run_id"]
    assert [result[key] for key in ("rows", "changed", "added")] == [60, 0, 0]
