"""A rule that was fitted with --per-group is applied to groups, unasked."""

import pandas as pd
import pytest

import distclass
from distclass import DistclassWarning
from tests.inputs.archives.pictures import write_dicom
from tests.nightly.nights import Site, assert_same, read, work
from tests.samples import SCREENING, clinic

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def screening(tmp_path_factory, client):
    model = tmp_path_factory.mktemp("screening") / "usual"
    distclass.train(clinic(1500), model, sensitivity=0.95, per_group="max", client=client, **SCREENING)
    return model


@pytest.mark.slow
def test_every_verb_finds_the_share_of_patients_that_was_asked(screening, client, tmp_path):
    new, site = (
        clinic(1000, seed=1, prefix="Q").sample(frac=1, random_state=0),
        Site(tmp_path, screening.parent, client),
    )
    new.to_parquet(data := tmp_path / "new.parquet", index=False)
    site.configure(data="new.parquet", chunk_rows=700)
    predicted, ran = distclass.predict(screening, data, tmp_path / "out", client=client), site.run()
    table = read(tmp_path / "out")
    any_eye = (table["decision"] == "ill").groupby(table["group"]).transform("any")
    assert list(table["group_decision"] == "ill") == list(any_eye)
    found = any_eye[table["truth"] == "ill"].mean()
    assert found == pytest.approx(0.95, abs=0.04)
    assert_same(site.published().drop(columns="source_version"), table)
    assert (ran["per_group"], ran["warnings"]) == (predicted["per_group"], [])
    assert_same(distclass.load_model(screening).predict_frame(data, client=client), table)
    validated = distclass.validate(screening, data, tmp_path / "report", client=client)
    assert validated["decision"]["sensitivity"] == pytest.approx(found)


@pytest.mark.slow
def test_rows_without_groups_are_each_a_group(screening, client, tmp_path):
    new, site = clinic(10, seed=1).drop(columns="group"), Site(tmp_path, screening.parent, client)
    new.to_csv(tmp_path / "new.csv", index=False)
    site.configure(data="new.csv")
    for score in (
        lambda: read(site.run()["predictions"]),
        lambda: read(distclass.predict(screening, new, tmp_path / "out", client=client)["predictions"]),
        lambda: distclass.load_model(screening).predict_frame(new, client=client),
    ):
        with pytest.warns(DistclassWarning, match="each row counts as a group of its own"):
            table = score()
        assert list(table["group_decision"]) == list(table["decision"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
@pytest.mark.parametrize("named_by", ["tag", "--group", "sheet"])
def test_a_verdict_follows_a_new_picture_of_the_patient(named_by, client, tmp_path):
    def deliver(folder, pictures):
        for name, (patient, grey) in pictures.items():
            write_dicom(
                tmp_path / folder / name, grey, **({} if named_by == "sheet" else {"PatientID": patient})
            )
        sheet = pd.DataFrame({"file": list(pictures), "patient_id": [each[0] for each in pictures.values()]})
        sheet["label"] = ["ill" if name.startswith("ill") else "well" for name in pictures]
        sheet.to_csv(tmp_path / f"{folder}.csv", index=False)
        return {"label_file": str(tmp_path / f"{folder}.csv")} if named_by == "sheet" else {}

    greys = {"well": 40, "ill": 180}
    taught = {
        f"{label}/{n}.dcm": (f"{label}{n // 2}", grey + n) for label, grey in greys.items() for n in range(20)
    }
    options = {"extractor": "pixels", "settings": {"pixels.size": 4}, "members": "nb", "positive": "ill"}
    options |= deliver("taught", taught) | ({"group": "PatientID"} if named_by == "--group" else {})
    distclass.train(
        tmp_path / "taught", tmp_path / "usual", sensitivity=0.8, per_group="max", client=client, **options
    )
    site, pictures = Site(tmp_path, tmp_path, client), {"a.dcm": ("A", 50), "b.dcm": ("B", 50)}
    site.configure(chunk_rows=1, **deliver("archive", pictures))
    assert site.run()["per_group"]["decided"] == {"well": 2}
    write_dicom(site.archive / "c.dcm", 190, **({} if named_by == "sheet" else {"PatientID": "A"}))
    with open(tmp_path / "archive.csv", "a") as sheet:
        sheet.write("c.dcm,A,ill\n")
    assert work(site.run()) == (1, 1)
    assert list(site.published()["group_decision"]) == ["ill", "well", "ill"]
    for picture in site.archive.iterdir():
        picture.unlink()
    if named_by != "sheet":
        site.configure("gates", max_removed=False)
        assert site.run()["per_group"]["groups"] == 0
