"""What `pack_fixture` made with each release opens, whole. Format 2 is by commit 3f9b7e7."""

import json
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import distclass
from tests.samples import cases, read

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
DATA = {"table": "cases.csv", "slices": "images"}
every_format = pytest.mark.parametrize("version", [2, 3, 4, 5, 6, 7, 8])
every_job = pytest.mark.parametrize("name", DATA)
pytestmark = pytest.mark.slow


@pytest.fixture
def job(version, name, client, no_report, tmp_path, monkeypatch):
    subprocess.run(["tar", "-xf", FIXTURES / f"packed-format-{version}.tar.gz"], cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path / name)
    with client.as_current():
        yield


def latest():
    return json.loads(Path("scores/latest.json").read_text())


@every_format
@every_job
def test_everything_opens_and_the_model_gives_the_answers_that_it_gave(job, name):
    found = {
        each: distclass.inspect(each, verify=True) for each in ("store", "model", "predictions", "scores")
    }
    then = read("predictions")
    assert {found[each]["rows"] for each in ("store", "model", "predictions")} == {len(then)}
    assert found["model"]["model_id"] == then["model_id"][0] == latest()["model_id"]
    for data in ("store", DATA[name]):
        result = distclass.predict("model", data, "out", memberships=True, overwrite=True)
        pd.testing.assert_frame_equal(read("out")[then.columns], then, atol=1e-5, rtol=0)
        assert (result["known"], result["accuracy"]) == (len(then), None)
    figures = json.loads(Path("report/metrics.json").read_text())["fused"]
    paired = distclass.diff("report", "report")["paired"]["old"]
    assert paired["intervals"]["auc"] == pytest.approx(figures["intervals"]["auc"])


@every_format
@every_job
def test_a_job_goes_on_without_decoding_anew(job):
    Path("job.toml").write_text(
        "[predict]\nmodel = 'model'" + Path("job.toml").read_text().split("[predict]")[1]
    )
    last, result = latest(), distclass.run("job.toml")
    assert (result["published"], result["previous"]["run_id"]) == (True, last["run_id"])
    assert [result[key] for key in ("extracted", "changed", "added", "removed")] == [0] * 4
    then = read(f"scores/{last['predictions']}")
    pd.testing.assert_frame_equal(read(result["predictions"])[then.columns], then, atol=1e-9, rtol=0)
    assert distclass.run("job.toml")["scored"] == 0


@pytest.mark.parametrize(("version", "name"), [(7, "series"), (8, "series")])
def test_a_model_of_series_and_targets_gives_the_answers_that_it_gave(job):
    then = read("predictions").drop(columns=["grade.truth", "ill.truth"])
    assert distclass.inspect("model", verify=True)["model_id"] == then["model_id"][0] == latest()["model_id"]
    assert Path("model/arrays.zarr/target0_fusion.order").exists()
    for data in ("store", "images"):
        distclass.predict("model", data, "out", memberships=True, overwrite=True)
        pd.testing.assert_frame_equal(read("out")[then.columns], then, atol=1e-5, rtol=0)
    Path("job.toml").write_text(
        "[predict]\nmodel = 'model'" + Path("job.toml").read_text().split("[predict]")[1]
    )
    result = distclass.run("job.toml")
    assert [result[key] for key in ("published", "extracted", "changed", "added")] == [True, 0, 0, 0]


@pytest.mark.filterwarnings("ignore:A wrapped model")
@pytest.mark.parametrize(("version", "name"), [(8, "wrapped")])
def test_wrapped_models_give_the_answers_that_they_gave(job):
    for model, data, stored in [("model", "cases.csv", "predictions"), ("network", "images", "pictures")]:
        then = read(stored)
        assert distclass.inspect(model, verify=True)["model_id"] == then["model_id"][0]
        distclass.predict(model, data, "out", memberships=True, overwrite=True)
        pd.testing.assert_frame_equal(read("out")[then.columns], then, atol=1e-5, rtol=0)
    result = distclass.run("job.toml")
    assert [result[key] for key in ("published", "changed", "added")] == [True, 0, 0]


@pytest.mark.parametrize(("version", "name"), [(2, "table")])
def test_an_old_model_judges_what_is_unfamiliar_by_what_it_has(job):
    new = cases(50, seed=1).assign(patient_id=110)
    assert distclass.predict("model", new, "out")["unfamiliar"] == 0
    for ruin, reason in [
        ({"age": 500}, "'age' is far above"),
        ({"shape": "rund"}, "'shape' has the unseen category 'rund'"),
        ({"age": float("nan")}, "'age' is missing"),
    ]:
        with pytest.raises(distclass.DistclassError, match=f"50 of the 50 rows .*{reason}"):
            distclass.predict("model", new.assign(**ruin), "ruined")


@pytest.mark.parametrize(("version", "name"), [(3, "table")])
def test_a_model_knows_its_patients_in_new_rows(job):
    new = cases(10, seed=1).assign(patient_id=[" 0100", "101.0", "129", *map(str, range(130, 137))])
    assert distclass.predict("model", new, "out")["known"] == 3


@pytest.mark.parametrize(("version", "name"), [(2, "table")])
def test_an_old_store_is_grouped_by_the_patients_among_its_features(job):
    result = distclass.evaluate("store", "out", members="nb", outer_folds=2)
    assert (result["groups"], list(result["set_aside"])) == (30, ["patient_id"])


@pytest.mark.parametrize(("version", "name"), [(2, "table")])
def test_an_old_model_that_learnt_from_the_patients_numbers_reads_a_new_store_that_keeps_them(job):
    distclass.ingest("cases.csv", "without")
    with pytest.raises(distclass.InputError, match=r"'patient_id' was set aside \(named like"):
        distclass.predict("model", "without", "out")
    distclass.ingest("cases.csv", "with", categorical="patient_id")
    distclass.predict("model", "with", "out", memberships=True)
    pd.testing.assert_frame_equal(
        read("out").drop(columns="unfamiliar"), read("predictions"), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(("version", "name"), [(2, "slices")])
def test_cached_dicom_files_get_their_patients_once_a_model_knows_any(job):
    Path("job.toml").write_text(
        Path("job.toml").read_text().replace("[ingest]", "[ingest]\nexclude = '00.dcm'")
        + "exclude = 'other'\n"
    )
    first, second = (distclass.run("job.toml") for _ in range(2))
    assert first["steps"]["train"]["rows"] == 23
    assert [(run["known"], run["extracted"]) for run in (first, second)] == [(24, 0), (24, 0)]


@pytest.mark.parametrize(("version", "name"), [(2, "slices")])
def test_an_old_store_of_dicom_files_gets_its_patients_from_the_next_ingest(job):
    how = {"members": "nb", "outer_folds": 2, "overwrite": True}
    before = distclass.evaluate("store", "out", **how)
    assert any("ingest" in text and "patient" in text for text in before["warnings"])
    assert distclass.run("job.toml")["steps"]["evaluate"]["groups"] == 12
    after = distclass.evaluate("store", "out", **how)
    assert (after["groups"], after["linked"]["identity"]) == (12, 24)
    assert not any("ingest" in text for text in after["warnings"])
