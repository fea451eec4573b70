"""A scheduled job extracts each view of each image once."""

import shutil

import pandas as pd
import pytest

import distclass
from tests.images.networks import tiny_dinov2, tiny_onnx
from tests.inputs.archives.conftest import moody  # noqa: F401
from tests.inputs.archives.moody_extractor import RAISE
from tests.inputs.archives.pictures import stored, write_classes, write_png
from tests.nightly.nights import Site, assert_same, work
from tests.views.scans import write_scans

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")


@pytest.fixture
def job(tmp_path, client):
    """It ingests, trains and scores."""
    job = Site(tmp_path, tmp_path, client)
    job.tables["predict"].pop("model")
    job.configure("train", model="model", members="nb", folds=2)
    return job


@pytest.mark.slow
@pytest.mark.parametrize("scale", [None, "at_scale"])
def test_a_new_view_or_classifier_extracts_nothing_that_is_known(job, moody, request, scale):  # noqa: F811
    scale and request.getfixturevalue(scale)
    (
        write_classes(job.folder / "training"),
        write_classes(job.archive, each=4),
        tiny_dinov2(job.folder / "weights"),
    )
    job.configure("ingest", data="training", store="store", extractor="moody")
    assert work(job.run()) == (8, 8) and len(moody()) == 20
    job.configure("ingest", extractor=["moody", "dinov2"], **{"dinov2.model": "weights", "dinov2.size": 28})
    assert work(job.run()) == (8, 8) and len(moody()) == 20
    job.configure("train", members="knn")
    result = job.run()
    assert work(result) == (0, 8) and result["steps"]["ingest"]["skipped"]
    write_png(job.folder / "training" / "dark" / "added.png", 30)
    assert work(job.run()) == (0, 8) and len(moody()) == 21
    settings = {"dinov2.model": job.folder / "weights", "dinov2.size": 28}
    options = {"extractor": "moody,dinov2", "settings": settings, "client": job.client}
    distclass.ingest(job.folder / "training", job.folder / "anew", **options)
    taken, anew = (pd.DataFrame(stored(job.folder / name)).T for name in ("store", "anew"))
    assert taken.drop(columns="X").equals(anew.drop(columns="X"))
    # The second feature is the number of a process.
    assert [[X[0], *X[2:]] for X in taken["X"]] == [[X[0], *X[2:]] for X in anew["X"]]


@pytest.mark.slow
def test_a_network_counts_by_its_content_and_not_by_its_path(job):
    write_classes(job.folder / "training"), write_classes(job.archive, each=2)
    tiny_onnx(job.folder / "one.onnx"), tiny_onnx(job.folder / "copy.onnx")
    job.configure("ingest", data="training", store="store", extractor="onnx", **{"onnx.model": "one.onnx"})
    first = job.run()["model_id"]
    job.configure("ingest", **{"onnx.model": "copy.onnx"})
    assert job.run()["steps"]["ingest"]["skipped"]
    shutil.rmtree(job.folder / "store")
    result = job.run()
    assert not result["steps"]["train"]["skipped"] and result["model_id"] == first
    tiny_onnx(job.folder / "copy.onnx", seed=1)
    assert job.run()["model_id"] != first


@pytest.mark.slow
def test_a_view_that_failed_is_tried_again_and_the_others_are_not(job, moody):  # noqa: F811
    (
        write_classes(job.folder / "training"),
        write_classes(job.archive, each=2),
        write_png(job.archive / "x.png", RAISE),
    )
    job.configure("ingest", data="training", store="store", extractor="pixels,moody", **{"pixels.size": 1})
    assert job.run()["failed"] == 0
    calls = len(moody())
    assert job.run()["scored"] == 1 and [grey for grey, _ in moody()[calls:]] == [RAISE]
    assert job.published()["warning"].dropna().str.contains("'moody' failed.*no tissue").tolist() == [True]


@pytest.mark.slow
def test_a_changed_cell_is_scored_again_and_no_image_is_read(job):
    sheet = write_scans(job.folder, rows=16)
    reading = {"data": "images", "label_file": "sheet.csv"}
    job.configure(
        "ingest", store="store", extractor="pixels", **reading, **{"with": ["age", "sex"], "pixels.size": 2}
    )
    sheet.to_csv(job.folder / "new.csv", index=False)
    job.configure(**reading | {"label_file": "new.csv"})
    assert work(job.run()) == (16, 16)
    before = job.published()
    sheet.loc[0, "age"] += 30
    sheet[::-1].to_csv(job.folder / "new.csv", index=False)
    assert work(job.run()) == (0, 1)
    assert (job.published()["p_ill"] != before["p_ill"]).tolist() == [True] + 15 * [False]
    assert_same(job.published(), job.from_nothing())
