"""Patients are found with no option, however the data names them; and what is no patient is left alone."""

import numpy as np
import pandas as pd
import pytest
import zarr

import distclass
from benchmarks.honesty import LAYOUTS, noise, write_pictures
from distclass import InputError
from tests.samples import blobs, cases, files_under

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")]
PIXELS = {"extractor": "pixels", "settings": {"pixels.size": 4}}
PATIENT, LABEL, FEATURES = noise(0)
TABLE = pd.DataFrame(FEATURES).add_prefix("f").assign(label=LABEL)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_store_keeps_what_names_the_patients_and_none_of_their_names(layout, evaluate, client, tmp_path):
    data, options = LAYOUTS[layout](tmp_path / "data", PATIENT, LABEL, FEATURES)
    distclass.ingest(data, tmp_path / "store", client=client, **options)
    result = evaluate(tmp_path / "store")
    assert (result["groups"], list(result["linked"].values()), result["grouped_by"]) == (24, [96], None)
    table = distclass.read(tmp_path / "report")
    assert table["group"].isna().all() and table.groupby("linked_group")["truth"].nunique().max() == 1
    if layout in ("tag", "sheet", "column"):
        stored = [
            distclass.read(tmp_path / "store").to_csv().encode(),
            *files_under(tmp_path / "store").values(),
        ]
        assert not any(b"MRN00" in each for each in [*stored, *files_under(tmp_path / "report").values()])


@pytest.mark.parametrize(
    "name",
    [
        "{label}/{row}_{code}_MG_L_CC.png",
        "{label}/IMG{patient}L{row}.png",
        "{label}/scan {row} ({code}).png",
        "{code}/{label}/{row}.png",
        "{label}/case{within}_{row}.png",  # each class counts its patients from 0
        "{label}/{row}-{within}.png",
        "{label}/{row}_{half}_{rest}.png",  # each site counts its patients from 0
        "{label}/{surname}{row}.png",
        "{label}/{numbered}.png",
    ],
)
def test_a_part_of_the_path_is_found_wherever_it_stands(name, evaluate, held_together, tmp_path):
    within = pd.Series(PATIENT).groupby(LABEL).rank("dense").astype(int)
    paths = [
        name.format(
            label=LABEL[row],
            row=1000 + row,
            patient=each,
            code=f"{each * 7919:x}",
            within=within[row],
            half=each % 4,
            rest=each // 4,
            surname="smith" + chr(97 + each),
            numbered=(100 + each) * 100 + np.sum(PATIENT[:row] == each),
        )
        for row, each in enumerate(PATIENT)
    ]
    result = evaluate(write_pictures(tmp_path / "scans", paths, FEATURES + noise(1)[2][::-1] / 2), **PIXELS)
    assert (held_together(dict(zip(paths, PATIENT, strict=True))), result["linked"]["hidden_key"]) == (1, 96)


@pytest.mark.parametrize("name", ["patient_id", "PatientID", "Subject", "MRN", "lesion_id", "record no."])
def test_a_column_named_like_an_identity_links_and_is_no_feature(name, evaluate):
    result = evaluate(TABLE.assign(**{name: 100 + PATIENT}))
    assert (result["linked"], result["features"], name in result["set_aside"]) == ({"identity": 96}, 16, True)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"x": [f"P{each}" for each in PATIENT]}, {"drop": "x"}),
        ({"x": [f"P{each}" for each in PATIENT]}, {}),
        ({"x": 7 * PATIENT % 29}, {}),
        ({"x": 1e11 + PATIENT}, {"drop": "x"}),
        ({"id": [f"{each}_{row}" for row, each in enumerate(PATIENT)]}, {}),
        ({"file": [f"{each}/{row}.png" for row, each in enumerate(PATIENT)]}, {}),
        ({"x": PATIENT, "record_id": 500 + np.arange(96)}, {"drop": "x"}),
        ({"x": PATIENT, "lesion_id": np.arange(96) % 3}, {"drop": "x"}),
    ],
)
def test_a_column_of_any_name_can_be_a_hidden_key(columns, options, evaluate, client, tmp_path):
    table = TABLE.assign(**columns)
    table.to_csv(tmp_path / "cases.csv", index=False)
    table.to_parquet(tmp_path / "cases.parquet")
    distclass.ingest(table, tmp_path / "store", client=client)
    for data in (table, *(tmp_path / name for name in ("cases.csv", "cases.parquet", "store"))):
        result = evaluate(data, **options)
        assert (result["linked"], result["groups"]) == ({"hidden_key": 96}, 24)


def test_a_dropped_column_may_hold_anything_and_a_part_may_lack_it(evaluate, tmp_path):
    (tmp_path / "lake").mkdir()
    table = TABLE.assign(x=PATIENT, blob=b"\xff", nested=[{"a": 1}] * 96)
    table[:80].to_parquet(tmp_path / "lake/1.parquet")
    table[80:].drop(columns="x").to_parquet(tmp_path / "lake/2.parquet")
    linked = evaluate(tmp_path / "lake", drop=["x", "blob", "nested"])["linked"]
    assert linked == {"hidden_key": np.count_nonzero(pd.Series(PATIENT[:80]).duplicated(keep=False))}
    assert evaluate(table.assign(nested=[[1], "a"] * 48), drop=["x", "blob", "nested"])["groups"] == 24


@pytest.mark.parametrize("options", [{}, {"group": "patient"}])
def test_letter_case_and_padding_make_no_other_patient(options, evaluate):
    spellings = [
        ("P{:02}", "p{:02}", " P{:02} ", "Ｐ{:02}")[row % 4].format(each) for row, each in enumerate(PATIENT)
    ]
    result = evaluate(TABLE.assign(patient=spellings), per_group="mean", **options)
    assert (result["groups"], result["per_group"]["groups"]) == (24, 24)


def test_ungrouped_turns_off_all_but_the_given_groups(evaluate):
    table = pd.concat([TABLE.assign(patient=PATIENT, visit=np.arange(96) // 2)] * 2, ignore_index=True)
    assert evaluate(table, ungrouped=True)["linked"] == {}
    assert evaluate(table, ungrouped=True, group="visit")["linked"] == {"group": 192}
    assert evaluate(table.assign(visit=range(192)), group="visit")["groups"] == 24


def test_a_few_values_that_mix_the_classes_are_a_feature_and_pure_ones_are_too_few_patients(
    evaluate, client, tmp_path
):
    result = evaluate(TABLE.assign(subject=["maths", "art"] * 48), outer_folds=None)
    assert (result["linked"], result["features"]) == ({}, 17)
    few = TABLE.assign(subject=[f"{label}{row % 2}" for row, label in enumerate(LABEL)])
    with pytest.raises(InputError, match=r"too few patients.*'subject' names only 4 patients.*--ungrouped"):
        evaluate(few, outer_folds=None)
    trained = distclass.train(few, tmp_path / "model", members="nb", client=client)
    assert "too few groups for the folds" in trained["warnings"][0]
    assert evaluate(few, categorical="subject")["features"] == 17


def test_a_class_of_one_patient_is_refused_if_stated_and_named_if_guessed(evaluate):
    table = TABLE.assign(label=np.where(PATIENT == 0, "rare", LABEL))
    with pytest.raises(InputError, match="only one patient of the class 'rare'"):
        evaluate(table.assign(patient=PATIENT))
    result = evaluate(table.assign(x=PATIENT), drop="x")
    assert (result["linked"], result["groups"]) == ({"hidden_key": 92}, 27)
    assert result["warnings"][0].startswith("4 rows belong together by the column 'x', but")


def test_the_number_of_a_patients_lesion_does_not_join_all_patients(evaluate):
    result = evaluate(
        TABLE.assign(lesion_id=np.random.default_rng(0).integers(6, size=96), patient_id=PATIENT)
    )
    assert result["groups"] == 24


@pytest.mark.parametrize("column", ["name", "record_id", "id"])
def test_a_word_of_a_code_is_found_and_the_code_is_not_stored(column, evaluate, client, tmp_path):
    table = TABLE.assign(**{column: [f"phon_{row}.S{each:02}" for row, each in enumerate(PATIENT)]})
    distclass.ingest(table, tmp_path / "store", client=client)
    assert [evaluate(data)["groups"] for data in (table, tmp_path / "store")] == [24, 24]
    assert any(b"phon" in each for each in files_under(tmp_path / "store").values()) == (column == "id")
    distclass.train(table[:60], tmp_path / "model", members="nb", folds=2, client=client)
    result = distclass.predict(tmp_path / "model", table[60:], tmp_path / "out", client=client)
    assert result["known"] == np.isin(PATIENT[60:], PATIENT[:60]).sum()


def test_an_odd_cell_or_notation_hides_no_key(evaluate):
    codes = [f"S{each}_{row}" for row, each in enumerate(PATIENT)]
    assert evaluate(TABLE.assign(x=["not recorded", *codes[1:]]))["linked"] == {"hidden_key": 95}
    assert evaluate(TABLE.assign(x=[f"{each + 101:.2E}" for each in PATIENT]), drop="x")["groups"] == 24


def test_a_dropped_column_of_file_names_links_without_being_stored(evaluate, client, tmp_path):
    table = TABLE.assign(scan=[f"Smith {each}/{row}.png" for row, each in enumerate(PATIENT)])
    distclass.ingest(table, tmp_path / "store", drop="scan", client=client)
    assert evaluate(tmp_path / "store")["groups"] == 24
    assert not any(b"Smith" in each for each in files_under(tmp_path / "store").values())


@pytest.mark.parametrize("spell", [int, "R{}".format])
def test_a_feature_that_numbers_the_patients_is_found_though_their_labels_vary(spell, evaluate):
    patient, label, features = noise(1, patients=60)
    label = np.where(np.arange(240) % 10 == 0, label[::-1], label)
    table = pd.DataFrame(features[::-1]).add_prefix("f").assign(label=label, RID=list(map(spell, patient)))
    assert evaluate(table)["linked_by"] == {"the column 'RID'": 240}


def test_a_placeholder_hides_no_patients_and_is_nobody_that_a_model_knows(evaluate, tmp_path):
    patient, label, features = noise(0, patients=40)
    names = np.where(patient < 12, "Unknown", np.char.add("Q", patient.astype(str)))
    table = pd.DataFrame(features).add_prefix("f").assign(label=label)
    assert evaluate(table.assign(x=names), drop="x")["groups"] == 29
    table = table.assign(patient=names)
    assert evaluate(table[patient % 2 == 0], test=table[patient % 2 == 1], outer_folds=None)["known"] == 0


@pytest.mark.parametrize("ending", ["npz", "zarr"])
def test_an_array_that_is_named_like_the_patients_gives_the_groups(ending, evaluate, tmp_path):
    path, arrays = tmp_path / f"cases.{ending}", {"X": FEATURES, "y": (LABEL == "a") + 0}
    save = np.savez if ending == "npz" else zarr.save_group
    save(path, **arrays, subject=np.arange(3), patient_id=PATIENT)
    assert evaluate(path)["groups"] == 24


def test_a_guess_that_is_no_patient_costs_no_test_row(evaluate):
    random, (X, y) = np.random.default_rng(0), blobs(450, 5, classes=2, spread=0.5)
    table = pd.DataFrame(X).add_prefix("f").assign(label=y, score=10 * y + random.integers(10, size=450))
    table["subject"] = random.choice(["maths", "art", "music", "biology", "history", "sport"], 450)
    table["study_id"] = random.integers(12, size=450)
    result = evaluate(table[:300], test=table[300:], drop="score", outer_folds=None)
    assert (result["rows"], result["known"], result["features"]) == (150, 0, 7)


def test_what_is_no_patient_links_nothing(evaluate):
    random, table = np.random.default_rng(0), cases(600).drop(columns="id")
    kinds = table["label"] + pd.Series(random.integers(4, size=600)).astype(str)
    towns = table["label"] + pd.Series(random.integers(12, size=600)).astype(str)
    spare = {"day": random.integers(60, size=600), "subtype": kinds, "side": ["L", "R"] * 300}
    spare["finding"] = towns.where(random.random(600) < 0.5, "none")
    features = {"patient_age": random.integers(20, 80, size=600), "inpatient": [0, 1] * 300, "town": towns}
    features["score"] = (20 * blobs(600, 3, spread=9)[0][:, 0]).round()
    names = [f"{label}/img_{row // 3}" for row, label in enumerate(table["label"])]
    result = evaluate(table.assign(id=names, **spare, **features), drop=list(spare))
    assert (result["linked"], result["groups"], result["features"]) == ({}, None, 8)


def test_folders_of_dates_within_the_classes_link_nothing(evaluate, tmp_path):
    paths = [f"{label}/2026-03-0{row % 8}/{row}.png" for row, label in enumerate(LABEL)]
    pictures = np.random.default_rng(0).normal(size=(96, 16))
    result = evaluate(
        write_pictures(tmp_path / "scans", paths, pictures), label_pattern="^([^/]+)/", **PIXELS
    )
    assert result["linked"] == {}


def test_training_and_its_rule_use_the_links_as_they_do_groups(client, tmp_path):
    table, how = TABLE.assign(patient=PATIENT), {"members": "knn", "positive": "b", "sensitivity": 0.8}
    found, given = (
        distclass.train(table, tmp_path / name, per_group="max", client=client, **how, **options)
        for name, options in [("found", {}), ("given", {"group": "patient"})]
    )
    assert (found["members"], found["decision"]) == (given["members"], given["decision"])
    assert (found["linked"], found["decision"]["cases"]) == ({"identity": 96}, 24)
    new = table.assign(patient=PATIENT + 50, f0=table["f0"] + 1)
    scored = [
        distclass.predict(tmp_path / name, new, tmp_path / f"{name}-out", per_group="max", client=client)
        for name in ("found", "given")
    ]
    assert scored[0]["per_group"] == scored[1]["per_group"]
    tables = [distclass.read(each["predictions"]).drop(columns=["group", "model_id"]) for each in scored]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("name", "folder", "key", "label"),
    [
        ("mini-mias", "images", "patient", "tissue"),
        ("fundus", "", "patient", "label"),
        ("busi", "", "group", "label"),
        ("skin", "", "group", "label"),
    ],
)
def test_real_groups_are_found_under_any_name(
    name, folder, key, label, shared_data, evaluate, held_together, tmp_path
):
    sheet = pd.read_csv(shared_data / name / "labels.csv").rename(columns={key: "x"})
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    evaluate(shared_data / name / folder, label_file=tmp_path / "sheet.csv", label=label, **PIXELS)
    patients = dict(zip(sheet.iloc[:, 0], sheet["x"], strict=True))
    assert held_together(lambda path: patients.get(path) or patients[path.removesuffix(".png")]) >= 0.95
