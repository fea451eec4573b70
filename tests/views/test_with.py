"""--with: columns of a label sheet or a table of paths, as one more view."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import distclass
from distclass import DistclassWarning, InputError
from distclass.cli.commands import cli
from tests.inputs.archives.listings import source_of
from tests.inputs.archives.pictures import SMALL, stored, write_classes
from tests.views.scans import QUICK, predicted, write_scans

pytestmark = pytest.mark.filterwarnings("ignore:.*lack a view")


@pytest.fixture(scope="module")
def scans(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("scans")
    sheet = write_scans(folder)
    sheet.loc[[3, 5], "age"] = sheet.loc[[5, 6], "sex"] = None
    sheet.to_csv(folder / "sheet.csv", index=False)
    options = {"label_file": folder / "sheet.csv", "client": client, **SMALL}
    distclass.ingest(folder / "images", folder / "store", with_="age,sex", **options)
    distclass.ingest(folder / "images", folder / "plain", **options)
    distclass.train(folder / "store", folder / "model", client=client, **QUICK)
    return folder


@pytest.fixture
def sheet(scans):
    return pd.read_csv(scans / "sheet.csv")


def cells(data, **options):
    """The columns as the listing has them, with categories by name."""
    archive = source_of(data, **SMALL, **options).archive
    block = archive.block(range(len(archive)))
    frame = pd.DataFrame(block.X.astype(float), columns=[each.name for each in archive.schema.with_features])
    for feature in (each for each in archive.schema.with_features if each.categories):
        frame[feature.name] = frame[feature.name].map(dict(enumerate(feature.categories)))
    return frame.assign(label=block.columns["label"].to_pylist())


def test_the_columns_are_a_view_that_is_left_out_where_all_are_missing(scans, sheet, client, tmp_path):
    X = np.array([row["X"] for row in stored(scans / "store").values()])
    np.testing.assert_array_equal(X[:, 4], sheet["age"])
    assert list(distclass.load_model(scans / "model").members) == [
        "pixels.knn",
        "pixels.nb",
        "columns.knn",
        "columns.nb",
    ]
    found = predicted(scans / "model", scans / "store", tmp_path / "out", client=client)
    assert found["warning"].dropna().to_dict() == {
        "05.png": "The view 'columns' has no values, so it is left out."
    }


def test_every_way_to_give_the_columns_reads_the_same(scans, sheet, tmp_path):
    sheet[::-1].to_csv(
        tmp_path / "german.csv", index=False, sep=";", decimal=",", na_rep="NA", encoding="utf-8-sig"
    )
    sheet.to_excel(tmp_path / "sheet.xlsx", index=False)
    paths = sheet.assign(file=[str(scans / "images" / name) for name in sheet["file"]])
    paths.drop(columns=["sex", "label"]).to_parquet(tmp_path / "paths.parquet")
    table = {"settings": {"images.column": "file", "pixels.size": 2}}
    for data, options in (
        (scans / "images", {"label_file": tmp_path / "german.csv"}),
        (scans / "images", {"label_file": tmp_path / "sheet.xlsx"}),
        (paths, table),
        (tmp_path / "paths.parquet", table | {"label_file": scans / "sheet.csv"}),
    ):
        archive = source_of(data, with_="AGE, sex", **SMALL | options).archive
        age, sex = archive.block(range(48)).X.T
        np.testing.assert_array_equal(age, sheet["age"])
        names = pd.Series(sex).map(dict(enumerate(archive.schema.features[-1].categories)))
        assert names.fillna("").tolist() == sheet["sex"].fillna("").tolist()


def test_labels_may_come_from_folders_and_numbers_may_be_categories(tmp_path):
    write_classes(tmp_path / "images", each=12)
    names = [f"{name}{number}" for name in ("dark", "light") for number in range(12)]
    pd.DataFrame({"id": names, "age": range(40, 64), "site": [1, 2, 3] * 8}).to_csv(
        tmp_path / "s.csv", index=False
    )
    found = cells(tmp_path / "images", label_file=tmp_path / "s.csv", with_="age,site", categorical="site")
    assert found.loc[0].to_dict() == {"site": "1", "age": 40, "label": "dark"}
    assert found["label"].value_counts().to_dict() == {"dark": 12, "light": 12}


@pytest.mark.slow
def test_prediction_takes_the_columns_from_a_sheet_without_labels(scans, sheet, client, tmp_path):
    expected = predicted(scans / "model", scans / "store", tmp_path / "a", client=client)["p_ill"]
    sheet.loc[6, "sex"] = "unknown"
    sheet[["sex", "file", "age"]][::-1].to_csv(tmp_path / "new.csv", index=False)
    for data in ("images", "plain"):
        with pytest.warns(DistclassWarning, match="never saw.*'unknown'"):
            options = {"label_file": tmp_path / "new.csv", "client": client}
            distclass.predict(scans / "model", scans / data, tmp_path / data, **options)
        np.testing.assert_allclose(pd.read_parquet(tmp_path / data)["p_ill"], expected, atol=1e-12)
    sheet.assign(file=[str(scans / "images" / name) for name in sheet["file"]]).to_csv(
        tmp_path / "paths.csv", index=False
    )
    found = predicted(scans / "model", tmp_path / "paths.csv", tmp_path / "b", client=client)
    np.testing.assert_allclose(found["p_ill"], expected, atol=1e-12)


def test_a_store_takes_the_columns_later_without_new_extraction(scans, client, tmp_path):
    options = {"with_": "age,sex", "client": client, **QUICK}
    distclass.train(scans / "plain", tmp_path / "later", label_file=scans / "sheet.csv", **options)
    repeated = distclass.train(scans / "store", tmp_path / "again", **options)
    assert repeated["model_id"] == distclass.load_model(scans / "model").model_id
    later, first = (
        predicted(model, scans / "store", tmp_path / "out", client=client)["p_ill"]
        for model in (tmp_path / "later", scans / "model")
    )
    np.testing.assert_allclose(later, first, atol=1e-12)


def test_a_sheet_adds_to_the_stored_columns_and_drop_reaches_both(scans, sheet, client, tmp_path):
    sheet.assign(site=["a", "b", "c"] * 16).drop(columns="age").to_csv(tmp_path / "s.csv", index=False)
    options = {"label_file": tmp_path / "s.csv", "with_": "site,sex", "client": client}
    own = distclass.inspect(scans / "plain")["columns"]
    for drop, left in (((), ["age", "site", "sex"]), (["sex", "age"], ["site"]), ("columns.*", [])):
        result = distclass.ingest(scans / "store", tmp_path / "store", drop=drop, overwrite=True, **options)
        assert result["columns"] == own + left
        if "age" in left:
            ages = [row["X"][len(own)] for row in stored(tmp_path / "store").values()]
            np.testing.assert_array_equal(ages, sheet["age"])
    expected = predicted(scans / "model", scans / "store", tmp_path / "a", client=client)
    found = predicted(
        scans / "model", scans / "store", tmp_path / "b", label_file=tmp_path / "s.csv", client=client
    )
    np.testing.assert_allclose(found["p_ill"], expected["p_ill"], atol=1e-12)


@pytest.mark.parametrize(("name", "role"), [("diagnosis", "label"), ("patient", "group")])
def test_the_label_and_the_group_that_a_store_remembers_are_refused(
    name, role, scans, sheet, client, tmp_path
):
    sheet.rename(columns={"label": "diagnosis"}).assign(patient=sheet.index // 2).to_csv(
        tmp_path / "s.csv", index=False
    )
    options = {"label_file": tmp_path / "s.csv", "client": client}
    distclass.ingest(scans / "plain", tmp_path / "store", label="diagnosis", group="patient", **options)
    with pytest.raises(InputError, match=f"--with '{name}' is the {role} of"):
        distclass.train(tmp_path / "store", tmp_path / "model", with_=name, **options)


def test_what_is_wrong_with_the_columns_is_named(scans, sheet, tmp_path):
    pd.concat([sheet, sheet[:1].assign(sex="other")]).to_csv(tmp_path / "twice.csv", index=False)
    sheet.drop(columns="age").to_csv(tmp_path / "ageless.csv", index=False)
    ours = {"label_file": scans / "sheet.csv"}
    for data, options, message in (
        ("images", {"with_": "age"}, "--with 'age'.*--label-file"),
        ("images", {"with_": "agee", **ours}, "no column 'agee' \\(--with\\). Did you mean 'age'"),
        ("images", {"with_": "label", **ours}, "is the label of"),
        ("images", {"with_": "age", "categorical": "sex", **ours}, "not among the columns of --with"),
        (
            "images",
            {"with_": "sex", "label_file": tmp_path / "twice.csv"},
            "the sex '.' in row 1 and 'other'",
        ),
        ("sheet.csv", {"with_": "age"}, "is a table"),
        ("plain", {"with_": "age"}, "--with 'age' cannot be applied"),
    ):
        with pytest.raises(InputError, match=message):
            distclass.ingest(scans / data, tmp_path / "store", **options)
    for data, options, message in (
        ("images", {}, "trained --with 'age', 'sex'.*--label-file"),
        ("plain", {}, "trained --with 'age', 'sex'.*--label-file"),
        ("images", {"label_file": tmp_path / "ageless.csv"}, "no column 'age'"),
        ("images", {"with_": "weight", **ours}, "not trained with that column"),
    ):
        with pytest.raises(InputError, match=message):
            distclass.predict(scans / "model", scans / data, tmp_path / "out", **options)


@pytest.mark.slow
def test_the_command_line_shows_what_the_columns_add(scans, tmp_path):
    arguments = [scans / "plain", tmp_path / "report", "--label-file", scans / "sheet.csv", "--with", "age"]
    arguments += ["--members", "nb", "--outer-folds", "3"]
    result = CliRunner().invoke(cli, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0 and "It adds" in result.output and "columns.nb" in result.output
