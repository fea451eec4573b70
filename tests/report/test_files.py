"""What lies beside report.html, and the thumbnails in cases.html."""

import base64
import csv
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import distclass
from distclass.report.method import method
from distclass.report.page import Picture
from distclass.report.tables import as_csv
from tests.report.test_figures import texts
from tests.samples import SCREENING, clinic, read
from tests.views.scans import write_scans

pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")
FORMULA = '=HYPERLINK("x")'


@pytest.fixture(scope="module")
def report(client, tmp_path_factory):
    data, folder = (
        clinic().replace({"label": {"well": FORMULA}, "sex": {"M": "@男"}}),
        tmp_path_factory.mktemp("paper"),
    )
    data["id"], data["group"] = "-" + data["id"], "+" + data["group"]
    data.loc[0, "signal"] = -3  # of an ill patient
    options = {
        "by": "sex,age:60",
        "prevalence": 0.1,
        "importance": True,
        "sensitivity": 0.9,
        "members": "knn,nb",
    }
    result = distclass.evaluate(
        data.rename(columns={"noise_1": "=1+1"}),
        folder,
        outer_folds=2,
        repeats=2,
        client=client,
        **SCREENING | options,
    )
    return result, folder, data


def test_every_figure_of_the_page_is_a_file(report):
    result, folder, _ = report
    shown = re.findall(r'svg\+xml;base64,([^"]+)', (folder / "report.html").read_text())
    assert sorted(map(base64.b64decode, shown)) == sorted(
        path.read_bytes() for path in folder.glob("figures/*.svg")
    )
    assert {path.stem for path in folder.glob("figures/*")} == {
        *(
            "members",
            "confusion",
            "forest",
            "importance",
            "decision_curve",
            "calibration",
            "roc",
            "precision_recall",
            "settings_1",
        )
    }
    assert all((folder / name).is_file() for name in result["files"])


def test_the_legend_and_the_tables_give_the_results_figures(report):
    result, folder, data = report
    entries, table = (
        {"fused": result["fused"], **result["members"]},
        pd.read_csv(folder / "tables/metrics.csv"),
    )
    legend = texts(Picture((folder / "figures/roc.svg").read_bytes(), ""))
    for name, entry in entries.items():
        assert f"{name} ({entry['auc']:.3f})" in legend
        [row] = table.query("classifier == @name and metric == 'auc'")[["value", "low", "high"]].to_numpy()
        assert row == pytest.approx([entry["auc"], *entry["intervals"]["auc"]])
    cohort, ill = (
        pd.read_csv(folder / "tables/cohort.csv").set_index("row")["ill"],
        data[data["label"] == "ill"],
    )
    expected = [
        len(ill),
        ill["group"].nunique(),
        (ill["sex"] == "F").sum(),
        ill["age"].median(),
        (ill["age"] < 60).sum(),
    ]
    assert cohort[["cases", "groups", "F", "median", "<60"]].tolist() == expected


def test_the_doubtful_labels_are_those_contradicted_most(report):
    _, folder, _ = report
    table, found = read(folder / "predictions"), pd.read_csv(folder / "doubtful.csv")
    table["p_truth"] = np.where(table["truth"] == "ill", table["p_ill"], 1 - table["p_ill"])
    wrong = table["id"][table["truth"] != table["label"]].unique()
    expected = table.groupby("id")["p_truth"].mean()[wrong].sort_values()
    assert found["id"][0] == "'-P0" and set(found["id"]) == set("'" + expected.index)
    np.testing.assert_allclose(found["p_truth"], expected)


def test_users_text_stays_text_in_every_csv(report):
    cells = set()
    for path in report[1].rglob("*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells.update(cell for row in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC) for cell in row)
    assert cells >= {f"'{FORMULA}", "'@男", "'=1+1", "'+P0"}
    assert not [cell for cell in cells if isinstance(cell, str) and cell.startswith(tuple("=+-@"))]
    assert as_csv([["-1", -1.5, "007", " =1", "\t1", 'a,"b"\n', None, np.nan]]) == (
        b'"-1",-1.5,"007","\' =1","\'\t1","a,""b""\n","",""\r\n'
    )


def test_the_method_names_the_scaling_that_was_used(report):
    result = report[0]
    assert "were standardised)" in method(result) and "[−1, 1]" not in method(result)
    assert "scaling" not in method(result | {"members": {"nb": result["members"]["nb"]}})


def test_a_file_of_the_users_among_the_figures_keeps_the_folder_from_being_replaced(report, client, tmp_path):
    copy, options = (
        shutil.copytree(report[1], tmp_path / "r"),
        {"dry_run": True, "overwrite": True, "client": client},
    )
    distclass.evaluate(clinic(), copy, **SCREENING, **options)
    (copy / "figures/mine.svg").write_text("")
    with pytest.raises(distclass.InputError, match="never replaced"):
        distclass.evaluate(clinic(), copy, **SCREENING, **options)


def thumbnails(folder):
    found = re.findall(
        r'alt="([^"]+)" src="data:image/jpeg;base64,([^"]+)', (folder / "cases.html").read_text()
    )
    return [(name, np.asarray(Image.open(io.BytesIO(base64.b64decode(content))))) for name, content in found]


@pytest.mark.slow
@pytest.mark.parametrize("by_table", [False, True])
def test_thumbnails_show_the_mistakes_beside_their_nearest_training_cases(client, tmp_path, by_table):
    stores = {}
    for seed, name in enumerate(["old", "new"]):
        sheet = write_scans(tmp_path / name, seed=seed)
        sheet = (
            sheet.assign(path="images/" + sheet["file"], id="case " + sheet["file"]) if by_table else sheet
        )
        sheet.to_csv(tmp_path / name / "sheet.csv", index=False)
        source = {"data": tmp_path / name / "images", "label_file": tmp_path / name / "sheet.csv"}
        source = {"data": source["label_file"], "settings": {"images.column": "path"}} if by_table else source
        stores[name] = distclass.ingest(
            store=tmp_path / name / "store", extractor="pixels", client=client, **source
        )["store"]
    distclass.train(stores["old"], tmp_path / "model", members="knn", nearest=True, client=client)

    def validate(**options):
        result = distclass.validate(
            tmp_path / "model", stores["new"], tmp_path / "r", overwrite=True, client=client, **options
        )
        page, shown = (tmp_path / "r/cases.html").read_text(), thumbnails(tmp_path / "r")
        assert result["thumbnails"] == len(shown) and (f"holds {len(shown)} images" in page) == bool(shown)
        return shown

    shown, doubtful = validate(), pd.read_csv(tmp_path / "r/doubtful.csv")[:12]
    assert [name for name, _ in shown] == [
        name for row in doubtful.itertuples() for name in (row.id, *row.nearest.split("; "))
    ]
    for place, (name, pixels) in enumerate(shown):
        file = tmp_path / ("old" if place % 4 else "new") / "images" / name.removeprefix("case ")
        assert pixels.mean() == pytest.approx(np.mean(Image.open(file)), abs=1.5)
    assert validate(no_thumbnails=True) == []
    Image.new("L", (9, 9)).save(tmp_path / "new/images" / shown[0][0].removeprefix("case "))
    for file in (tmp_path / "old/images").iterdir():
        Image.new("L", (9, 9)).save(file)
    assert [name for name, _ in validate()] == list(doubtful["id"][1:])
    shutil.rmtree(tmp_path / "new/images")
    assert validate() == []
