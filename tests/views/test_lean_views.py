"""`--lean` drops a view that adds nothing, and scoring then never extracts it."""

import shutil

import numpy as np
import pandas as pd
import pytest

import distclass
from tests.images.networks import tiny_dinov2
from tests.nightly.nights import Site
from tests.views.scans import SPOILT, Fussy, Logged, predicted, write_scan

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
HOW = {"members": "nb", "folds": 3, "ungrouped": True}  # near copies are sought in the first view
LEAN = HOW | {"lean": True, "settings": {"lean_tolerance": 0.5}}


@pytest.fixture(scope="module")
def scans(tmp_path_factory, client):
    """The lower half of a picture tells the label, and the upper half the side."""
    folder, random = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    ill, left = np.arange(48) % 2, np.arange(48) // 2 % 2
    for row, halves in enumerate(100 + 40 * np.c_[left, ill] + random.normal(0, 12, (48, 2))):
        write_scan(folder / "images" / f"{row:02}.png", *halves, seed=row)
    names, age = [f"{row:02}.png" for row in range(48)], random.integers(40, 70, 48)
    sheet = pd.DataFrame({"file": names, "label": np.where(ill, "ill", "well"), "left": left, "age": age})
    sheet.assign(ill=ill).to_csv(folder / "sheet.csv", index=False)
    options = {
        "label_file": folder / "sheet.csv",
        "extractor": [Logged(folder / "log"), Fussy(folder / "log")],
    }
    distclass.ingest(folder / "images", folder / "store", client=client, **options)
    return folder


def test_the_model_is_the_one_that_never_had_the_view(scans, client, tmp_path):
    lean = distclass.train(scans / "store", tmp_path / "lean", client=client, **LEAN)
    alone = distclass.train(scans / "store", tmp_path / "alone", drop="upper.*", client=client, **HOW)
    assert lean["left_out"] == ["upper.nb"] and lean["set_aside"] == {"upper": "left out by --lean"}
    assert lean["model_id"] == alone["model_id"] and lean["features"] == 2
    with pytest.warns(distclass.DistclassWarning, match="48 of the 48 labelled rows are rows that the model"):
        distclass.predict(tmp_path / "lean", scans / "store", tmp_path / "out", client=client)


@pytest.mark.slow
def test_scoring_does_not_extract_it_even_if_asked_as_in_training(scans, client, tmp_path):
    distclass.train(scans / "store", tmp_path / "model", client=client, **LEAN)
    given = {"extractor": [Logged(log := tmp_path / "log"), Fussy(log)], "client": client}
    found = predicted(tmp_path / "model", scans / "images", tmp_path / "a", **given)
    assert set(log.read_text().split()) == {"lower"}
    expected = predicted(tmp_path / "model", scans / "store", tmp_path / "b", client=client)
    np.testing.assert_allclose(found["p_ill"], expected["p_ill"], atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("targets", "views"), [("label,ill", []), ("label,left", ["upper", "lower"])])
def test_a_view_stays_while_any_target_needs_it(targets, views, scans, client, tmp_path):
    given = {"label_file": scans / "sheet.csv", "targets": targets, "client": client}
    result = distclass.train(scans / "store", tmp_path / "model", **given, **LEAN)
    assert list(result.get("views", [])) == views and result["targets"]["label"]["left_out"] == ["upper.nb"]
    distclass.train(scans / "store", tmp_path / "alone", drop="upper.*", client=client, **HOW)
    found, alone = (
        predicted(tmp_path / name, scans / "store", tmp_path / "out") for name in ("model", "alone")
    )
    [column] = [name for name in found if "label" in name and name.endswith("p_ill")]
    np.testing.assert_allclose(found[column], alone["p_ill"], atol=1e-9)


@pytest.mark.slow
def test_a_sheets_columns_and_one_view_of_the_pictures_always_stay(scans, client, tmp_path):
    given = {"label_file": scans / "sheet.csv", "with_": "age", "settings": {"lean_tolerance": 100}}
    result = distclass.train(scans / "store", tmp_path / "model", client=client, **LEAN | given)
    assert list(result["members"]) == ["lower.nb", "columns.nb"]
    found = predicted(tmp_path / "model", scans / "store", tmp_path / "out", label_file=scans / "sheet.csv")
    assert found["error"].isna().all()


@pytest.mark.slow
def test_evaluate_scores_the_lean_model_and_still_compares_the_views(scans, client, tmp_path):
    lean, full = (
        distclass.evaluate(scans / "store", tmp_path / name, outer_folds=2, client=client, **how)
        for name, how in {"lean": LEAN, "full": HOW}.items()
    )
    assert lean["fused"]["log_loss"] == pytest.approx(full["views"]["lower"]["alone"]["log_loss"])
    assert lean["views"]["upper"]["alone"]["log_loss"] == full["views"]["upper"]["alone"]["log_loss"]


@pytest.mark.slow
def test_a_job_keeps_no_network_that_was_dropped(scans, client, tmp_path):
    job, network = Site(tmp_path, tmp_path, client), {"dinov2.model": "weights", "dinov2.size": 28}
    tiny_dinov2(tmp_path / "weights")
    shutil.copytree(scans / "images", job.archive, dirs_exist_ok=True)
    job.tables["predict"].pop("model")
    labelled = {"data": str(scans / "images"), "label_file": str(scans / "sheet.csv")}
    job.configure(
        "ingest", store="store", extractor="pixels,dinov2", **labelled, **network, **{"pixels.size": 2}
    )
    job.configure("train", model="model", lean=True, lean_tolerance=100, **HOW)
    job.configure("predict", extractor="pixels,dinov2", **network)
    assert job.run()["rows"] == 48 and not (tmp_path / "model" / "networks").exists()
    frame = distclass.load_model(tmp_path / "model").predict_frame(job.archive)
    assert frame["error"].isna().all() and "nb_label" in frame
    distclass.explain(tmp_path / "model", job.archive, tmp_path / "why", client=client)
    assert (tmp_path / "why").exists()


@pytest.mark.slow
def test_a_column_that_is_named_like_a_feature_of_the_last_view_stays_apart(scans, client, tmp_path):
    pd.read_csv(scans / "sheet.csv").rename(columns={"age": "mean"}).to_csv(
        tmp_path / "sheet.csv", index=False
    )
    sheet = {"label_file": tmp_path / "sheet.csv", "client": client}
    with pytest.warns(distclass.DistclassWarning, match="still extracted"):
        distclass.train(scans / "store", tmp_path / "model", with_="mean", **sheet, **LEAN)
    found = predicted(tmp_path / "model", scans / "store", tmp_path / "out", **sheet)
    assert (found["label"] == found["truth"]).mean() > 0.9
    with pytest.raises(distclass.InputError, match="has a feature of that name"):
        distclass.train(scans / "store", tmp_path / "other", with_="mean", drop="upper.*", **sheet, **HOW)


@pytest.mark.slow
def test_a_row_that_lacks_a_targets_only_view_gets_no_answer(scans, client, tmp_path):
    given = {"label_file": scans / "sheet.csv", "targets": "label,left", "client": client}
    distclass.train(scans / "store", tmp_path / "model", **given, **LEAN)
    for name, mark in (("spoilt", SPOILT), ("whole", 0)):
        write_scan(tmp_path / "new" / f"{name}.png", 100, 140, mark)
    how = {"extractor": [Logged(), Fussy()], "max_unfamiliar": False, "client": client}
    found = predicted(tmp_path / "model", tmp_path / "new", tmp_path / "out", **how)
    assert found["label.label"].isna().tolist() == found["error"].notna().tolist() == [True, False]


def test_the_knn_that_stays_names_the_nearest_cases(scans, client, tmp_path):
    distclass.train(
        scans / "store", tmp_path / "model", client=client, **LEAN | {"members": "knn"}, nearest=True
    )
    found = predicted(tmp_path / "model", scans / "store", tmp_path / "out", client=client)
    assert [ids[0] for ids in found["nearest"]] == [f"{row:02}.png" for row in range(48)]
