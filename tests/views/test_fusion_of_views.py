"""Several extractors on one decoding: each is a view with its own members, and one that fails is left out."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

import distclass
from distclass import DistclassWarning, InputError
from distclass.images.extractors import get_extractor
from distclass.images.extractors.texture import TextureExtractor
from distclass.model.views import subsets
from tests.inputs.archives.pictures import stored
from tests.views.scans import CRASH, QUICK, Fussy, Logged, predicted, write_scan, write_scans

SPOILT = (4, 9, 10)
pytestmark = pytest.mark.filterwarnings("ignore:.*lack a view")


@pytest.fixture(scope="module")
def scans(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("scans")
    write_scans(folder, spoilt=SPOILT)
    options = {"label_file": folder / "sheet.csv", "extractor": [Logged(), Fussy()], "client": client}
    with pytest.warns(
        DistclassWarning, match="3 of the 48 images lack a view.*'04.png'.*lower half is spoilt"
    ):
        result = distclass.ingest(folder / "images", folder / "store", **options)
    assert result["failed"] == 0 and result["views"] == {"upper": {"features": 2}, "lower": {"features": 2}}
    distclass.train(folder / "store", folder / "model", client=client, **QUICK)
    return folder


def test_views_lie_side_by_side_and_a_row_says_which_failed(scans):
    rows = stored(scans / "store")
    assert distclass.inspect(scans / "store")["columns"] == [
        "upper.mean",
        "upper.spread",
        "lower.mean",
        "lower.spread",
    ]
    assert np.isnan(rows["04.png"]["X"]).tolist() == [False, False, True, True]
    assert (
        rows["04.png"]["warning"]
        == "The view 'lower' failed, so it is left out: The lower half is spoilt. [image]"
    )
    assert sum(row["warning"] is not None for row in rows.values()) == 3
    assert all(row["error"] is None for row in rows.values())


def test_the_product_of_the_views_is_that_of_scikit_learn_on_the_rows_that_have_each(scans, client, tmp_path):
    distclass.train(scans / "store", tmp_path / "model", members="nb", fusion="bayes", client=client)
    found = predicted(tmp_path / "model", scans / "store", tmp_path / "out", client=client)
    rows = stored(scans / "store").values()
    X, y = np.array([row["X"] for row in rows], float), np.array([row["label"] for row in rows])
    expected = np.ones((len(X), 2))
    for own in (X[:, :2], X[:, 2:]):
        has = ~np.isnan(own[:, 0])
        expected[has] *= 0.99 * GaussianNB().fit(own[has], y[has]).predict_proba(own[has]) + 0.01 * 0.5
    np.testing.assert_allclose(found["p_ill"], expected[:, 0] / expected.sum(axis=1), atol=1e-6)


def test_a_row_that_lacks_a_view_is_answered_as_by_a_model_without_it(scans, client, tmp_path):
    distclass.train(scans / "store", tmp_path / "alone", drop="lower.*", client=client, **QUICK)
    alone = predicted(tmp_path / "alone", scans / "store", tmp_path / "a", client=client)
    with pytest.warns(DistclassWarning, match="3 of the 48 rows lack a view"):
        distclass.predict(scans / "model", scans / "store", tmp_path / "b", memberships=True, client=client)
    both = pd.read_parquet(tmp_path / "b").set_index("id")
    lacks = both["warning"].notna()
    assert list(both.index[lacks]) == [f"{row:02}.png" for row in SPOILT]
    np.testing.assert_allclose(both["p_ill"][lacks], alone["p_ill"][lacks], atol=1e-12)
    assert (both["p_ill"] - alone["p_ill"])[~lacks].abs().max() > 0.1
    assert both["lower.knn_label"].isna().equals(lacks) and both["lower.nb_p_ill"].isna().equals(lacks)
    assert both["upper.knn_label"].tolist() == alone["knn_label"].tolist()


@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.slow
def test_a_dropped_view_is_as_if_it_had_never_been_measured(scans, client, tmp_path):
    options = {"label_file": scans / "sheet.csv", "extractor": Fussy(), "client": client}
    distclass.ingest(scans / "images", tmp_path / "lower", **options)
    alone = distclass.train(tmp_path / "lower", tmp_path / "alone", client=client, **QUICK)
    dropped = distclass.train(scans / "store", tmp_path / "model", drop="upper.*", client=client, **QUICK)
    assert (dropped["rows"], dropped["model_id"]) == (48 - len(SPOILT), alone["model_id"])
    own, among_others = (
        predicted(tmp_path / "model", data, tmp_path / "out", client=client)
        for data in (tmp_path / "lower", scans / "store")
    )
    pd.testing.assert_series_equal(own["p_ill"], among_others["p_ill"])
    assert among_others["error"].dropna().str.contains("lower half is spoilt").tolist() == [True] * 3
    with pytest.raises(InputError, match=r"names none for the view 'upper'.*--drop 'upper\.\*'"):
        distclass.train(scans / "store", tmp_path / "other", members="lower.nb", client=client)


def test_an_object_must_have_settings(scans, tmp_path):
    class Unset(Logged):
        def __init__(self):
            self.log = None

    with pytest.raises(InputError, match=r"Unset.__init__ must call super"):
        distclass.ingest(scans / "images", tmp_path / "store", extractor=Unset())


def test_nearest_names_only_cases_that_have_the_view(scans, client, tmp_path):
    result = distclass.train(
        scans / "store", tmp_path / "model", members="upper.nb,lower.knn", nearest=True, client=client
    )
    found = predicted(tmp_path / "model", scans / "store", tmp_path / "out", client=client)
    assert list(result["members"]) == ["upper.nb", "lower.knn"]
    assert found["nearest"].isna().equals(found["warning"].notna())
    assert all(near[0] == name for name, near in found["nearest"].dropna().items())
    with pytest.raises(InputError, match=r"no view 'uper'. Did you mean 'upper'"):
        distclass.train(scans / "store", tmp_path / "other", members="uper.nb", client=client)


@pytest.mark.slow
def test_a_sample_for_tuning_and_a_class_that_lacks_a_view_wholly(client, tmp_path):
    write_scans(tmp_path, spoilt=range(1, 48, 2))
    options = {"label_file": tmp_path / "sheet.csv", "extractor": [Fussy(), Logged()], "client": client}
    distclass.ingest(tmp_path / "images", tmp_path / "store", **options)
    result = distclass.train(
        tmp_path / "store", tmp_path / "model", settings={"tune_rows": 30}, client=client
    )
    found = predicted(tmp_path / "model", tmp_path / "store", tmp_path / "out", client=client)
    assert result["tune_rows"] == 30 and (found["label"] == found["truth"]).mean() > 0.7


@pytest.mark.slow
def test_objects_are_given_again_and_a_crash_costs_one_view(scans, client, tmp_path):
    write_scan(tmp_path / "new" / "a.png", 140, 140, CRASH)
    write_scan(tmp_path / "new" / "b.png", 90, 90)
    (tmp_path / "new" / "c.png").write_bytes(b"")
    given = {"model": scans / "model", "data": tmp_path / "new", "out": tmp_path / "out", "client": client}
    found = predicted(**given, extractor=[Fussy(), Logged()])
    assert found["label"].tolist()[:2] == ["ill", "well"]
    assert (
        found["warning"].notna().tolist() == [True, False, False] and "SIGSEGV" in found["warning"]["a.png"]
    )
    assert found["error"]["c.png"] == "The file is empty. [image]"
    assert b"tests.views" not in (scans / "model" / "model.json").read_bytes()
    for extractor, message in (
        (None, "No extractor named 'upper' is installed.*pass its object"),
        ([Logged(gain=2), Fussy()], "upper.gain is 2.0, and the model's is 1.0"),
        ([Logged(), Fussy(), "texture"], "is not the model's, which is 'upper,lower'"),
    ):
        with pytest.raises(InputError, match=message):
            predicted(**given, extractor=extractor)


class Impostor(TextureExtractor):
    pass


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        ("pixels, pixels", "a second view the name 'pixels'"),
        ("pixels,dino", "Did you mean 'dinov2'"),
        (Logged, "is neither"),
        (Impostor(), "needs another `name`"),
        ("", "should name an extractor"),
    ],
)
def test_bad_extractors_are_refused(scans, tmp_path, extractor, message):
    with pytest.raises(InputError, match=message):
        distclass.ingest(scans / "images", tmp_path / "store", extractor=extractor)


@pytest.mark.slow
def test_a_built_in_view_equals_that_extractor_alone(scans, client, tmp_path):
    pixels = get_extractor("pixels", {"size": 2})
    for name, extractor in {"both": ["texture", pixels], "texture": "texture"}.items():
        distclass.ingest(scans / "images", tmp_path / name, extractor=extractor, client=client)
    both, alone = (
        np.array([row["X"] for row in stored(tmp_path / name).values()]) for name in ("both", "texture")
    )
    assert both.shape == (48, 274) and np.array_equal(both[:, :270], alone)


@pytest.mark.slow
def test_the_report_shows_what_each_view_adds(scans, client, tmp_path):
    options = {"outer_folds": 3, "repeats": 2, "client": client, **QUICK}
    result = distclass.evaluate(scans / "store", tmp_path / "both", **options)
    alone = distclass.evaluate(scans / "store", tmp_path / "alone", drop="lower.*", **options)
    upper, lower = result["views"]["upper"], result["views"]["lower"]
    answers = pd.read_parquet(tmp_path / "alone" / "predictions")
    assert upper["alone"]["log_loss"] == pytest.approx(
        log_loss(answers["truth"], answers[["p_ill", "p_well"]])
    )
    assert lower["without"]["accuracy"] == alone["fused"]["accuracy"]
    gain = result["fused"]["auc"] - alone["fused"]["auc"]
    assert lower["without"]["fused_minus"]["auc"] == pytest.approx(gain)
    assert json.loads((tmp_path / "both" / "metrics.json").read_text())["views"] == result["views"]
    assert (
        "views" not in alone and "What each view adds" not in (tmp_path / "alone" / "report.html").read_text()
    )
    assert "What each view adds" in (tmp_path / "both" / "report.html").read_text()


def test_inspect_and_the_plan_know_the_views(scans, client, tmp_path):
    found = distclass.inspect(scans / "model", explain="nb", verify=True)
    assert list(found["views"]) == ["upper", "lower"] and list(found["explained"]) == ["upper.nb", "lower.nb"]
    assert found["explained"]["lower.nb"][0].startswith("lower.mean: ")
    plan = distclass.train(scans / "store", tmp_path / "model", dry_run=True, client=client, **QUICK)
    assert [step["name"] for step in plan["steps"]] == ["knn", "nb", "read and fuse"]


def test_every_set_of_up_to_five_views_has_a_fusion():
    assert [len(set(subsets("abcdefg"[:count]))) for count in range(1, 8)] == [1, 3, 7, 15, 31, 43, 57]
    assert subsets("abc")[0] == ("a", "b", "c")
