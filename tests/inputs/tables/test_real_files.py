"""Files as their authors published them, and as other tools write them, with counts worked out independently."""

from collections import Counter

import pandas as pd
import pytest

import distclass
from tests.inputs.tables.reading import ANY_WARNING, predict, read, refused, train

pytestmark = ANY_WARNING

TISSUES = {"adi": 22, "car": 21, "mas": 18, "gla": 16, "fad": 15, "con": 14}
PROFILER = (
    "*_DNA",
    "ExecutionTime_*",
    "ModuleError_*",
    "Metadata_*",
    "Group_*",
    "ImageSet_*",
    "ProcessingStatus",
)
# The number of groups, by a file's number of rows
GROUPS = {1872: 1775, 2067: 6, 378: 201, 699: 645, 195: 49}
# file, options, (rows, features, categorical features, missing cells), classes
FILES = [
    ("wild/BreastTissue.xls", {"sheet": "Data", "label": "Class", "id": "Case #"}, (106, 9, 0, 0), TISSUES),
    ("wild/BreastTissue.xls", {"label": "Class"}, (106, 9, 0, 0), TISSUES),
    (
        "wild/BreastTissue_quoted_decimal_comma.csv",
        {"label": "Class", "id": "Case #"},
        (106, 9, 0, 0),
        TISSUES,
    ),
    ("wild/BreastTissue_semicolon.csv", {"label": "Class"}, (106, 9, 0, 0), TISSUES),
    (
        "wild/CMMD_clinicaldata_revision.xlsx",
        {"label": "classification", "group": "ID1", "drop": ("subtype",)},
        (1872, 4, 2, 0),
        {"Malignant": 1316, "Benign": 556},
    ),
    (
        "wild/INbreast.csv",
        {"label": "ACR", "id": "File Name", "drop": ("Patient *", "Acquisition date")},
        (410, 3, 3, 0),
        {1: 136, 2: 146, 3: 99, 4: 28, None: 1},
    ),
    ("wild/breast-cancer.arff", {}, (286, 9, 9, 9), {"no-recurrence-events": 201, "recurrence-events": 85}),
    ("wild/cellprofiler_MyExpt_Image.csv", {"id": "ImageNumber", "drop": PROFILER}, (6, 5, 0, 0), {}),
    (
        "wild/cellprofiler_MyExpt_Nuclei.csv",
        {"group": "ImageNumber", "drop": ("ObjectNumber", "Number_Object_Number")},
        (2067, 3, 0, 0),
        {},
    ),
    ("wild/colon.mat", {"label": "Y"}, (62, 2000, 0, 0), {-1: 40, 1: 22}),
    ("wild/labor.arff", {}, (57, 16, 8, 326), {"good": 37, "bad": 20}),
    (
        "wild/mass_case_description_test_set.csv",
        {"label": "pathology", "group": "patient_id", "drop": ("*file path", "assessment", "abnormality id")},
        (378, 7, 5, 17),
        {"BENIGN": 194, "MALIGNANT": 147, "BENIGN_WITHOUT_CALLBACK": 37},
    ),
    (
        "wild/pyradiomics_busi.csv",
        {"id": "ID", "label": "ID", "label_pattern": r"^(\w+)"},
        (645, 102, 0, 0),
        {"benign": 437, "malignant": 208},
    ),
    (
        "wild/r_write_csv_biopsy.csv",
        {"label": "class", "group": "ID"},
        (699, 9, 0, 16),
        {"benign": 458, "malignant": 241},
    ),
    (
        "wild/radiomics_canine_lymph_nodes.csv",
        {"label": "metastatic", "group": "patient_id", "drop": ("ln_*",)},
        (195, 107, 0, 0),
        {0: 177, 1: 18},
    ),
    (
        "wild/sparse_medical-train.arff",
        {"label": "Class-4-753_0", "drop": ("Class-*",)},
        (333, 1449, 1449, 0),
        {0: 235, 1: 98},
    ),
    (
        "mammographic-masses/mammographic_masses.data",
        {
            "columns": ("birads", "age", "shape", "margin", "density", "label"),
            "drop": ("birads",),
            "categorical": ("shape", "margin"),
        },
        (961, 4, 2, 160),
        {0: 516, 1: 445},
    ),
    ("debrecen/messidor_features.arff", {"label": "19"}, (1151, 19, 0, 0), {0: 540, 1: 611}),
    ("svmguide/svmguide1", {}, (3089, 4, 0, 0), {1: 2000, 0: 1089}),
    ("svmguide/svmguide1.t", {}, (4000, 4, 0, 0), {1: 2000, 0: 2000}),
]


@pytest.mark.parametrize(("file", "options", "counts", "classes"), FILES, ids=[entry[0] for entry in FILES])
def test_a_real_file(shared_data, file, options, counts, classes):
    found = read(shared_data / file, **options)
    features = found.frame[found.names]
    assert (*features.shape, len(found.categories), features.isna().sum().sum()) == counts
    assert Counter(map(repr, found.get("label", []))) == {repr(name): rows for name, rows in classes.items()}
    assert len(set(found.get("group", []))) == GROUPS.get(counts[0], 0)
    if "BreastTissue" in file:
        assert found["I0"][0] == pytest.approx(524.794071957203, rel=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "options"),
    [pytest.param(*each[:2], id=each[0]) for each in FILES if each[3] and each[2][1] < 200],
)
def test_a_model_reads_a_real_file_as_training_did(shared_data, file, options):
    rows = read(shared_data / file, **options)
    model = train(shared_data / file, **options)
    found = predict(model, shared_data / file, columns=options.get("columns"))
    assert (found["id"], found["truth"]) == (rows.ids, rows["label"])
    assert found["p"] == predict(model, rows.frame[rows.names])["p"]


@pytest.mark.parametrize(
    ("file", "options", "need"),
    [
        ("wild/cellprofiler_MyExpt_Nuclei.csv", {}, "--label"),
        ("wild/INbreast.csv", {"label": "ACR", "group": "Patient ID"}, "group"),
        ("wild/pyradiomics_busi.csv", {"label": "ID"}, "--label"),
        ("faults/text/hash-id.csv", {}, "row 8|line 9"),
        ("faults/missing-codes/lod.csv", {}, "--missing"),
        ("faults/missing-codes/redcap.csv", {}, "--missing"),
        ("faults/cellprofiler-two-headers/Nuclei.csv", {}, "header"),
        ("faults/cellprofiler-two-headers/nodup.csv", {}, "header"),
        ("faults/repeated-header/d.csv", {}, "header"),
        ("faults/embedding-text-csv/e.csv", {}, "lists"),
    ],
)
def test_a_real_file_that_cannot_be_trained_on(shared_data, file, options, need):
    with refused(need):
        train(shared_data / file, **options)


TWO = {"benign", "malignant"}
# file, options, (rows, numeric features, categorical features), classes
AWKWARD = [
    ("decimal-ids/t.parquet", {}, (20, 1, 0), {"a", "b"}),
    ("text/cp1252-quotes.csv", {}, (20, 1, 0), {"“CAFÉ”", "tea"}),
    ("gbk-csv/gbk.csv", {"encoding": "gbk"}, (40, 3, 0), {"良性", "恶性"}),
    ("gbk-csv/sjis.csv", {"encoding": "cp932"}, (40, 3, 0), {"良性", "悪性"}),
    ("gbk-csv/cyr.csv", {"encoding": "cp1251"}, (40, 3, 0), {"норма", "опухоль"}),
    ("gbk-csv/pl.csv", {"encoding": "cp1250"}, (40, 3, 0), {"łagodny", "złośliwy"}),
    ("inform-percent/point.txt", {"label": "Phenotype"}, (40, 3, 0), TWO),
    ("inform-percent/comma.txt", {"label": "Phenotype"}, (40, 3, 0), TWO),
    ("polars-categorical-feather/cat_feature.arrow", {}, (40, 3, 1), TWO),
    ("polars-categorical-feather/plain.arrow", {}, (40, 3, 1), TWO),
    ("embedding-list-parquet/e.parquet", {}, (40, 8, 0), TWO),
    ("embedding-list-parquet/fixed.parquet", {}, (40, 8, 0), TWO),
    ("embedding-list-parquet/spark.parquet", {}, (40, 8, 0), {0, 1}),
    ("embedding-text-csv/age.csv", {}, (40, 1, 0), TWO),
    ("missing-codes/div.csv", {}, (40, 3, 0), TWO),
    ("missing-codes/spss.csv", {}, (40, 3, 0), TWO),
    ("missing-codes/redcap.csv", {"missing": "UNK,-999"}, (40, 3, 0), TWO),
    ("missing-codes/many.csv", {"missing": "UNK,-999"}, (40, 3, 0), TWO),
    ("missing-codes/score.csv", {"missing": "<0.1"}, (40, 4, 0), TWO),
    ("hf-minus-one/both", {"missing": -1}, (80, 3, 0), {0, 1, None}),
    ("../open-faults/json-lines/cases.jsonl", {}, (40, 2, 0), TWO),
    ("../open-faults/json-lines/cases.json", {}, (40, 2, 0), TWO),
    ("../open-faults/struct-column/cases.parquet", {}, (40, 3, 0), TWO),
    ("../open-faults/delta-vectors-on/table", {}, (40, 2, 0), TWO),
    ("../open-faults/statistics-files/cases.dta", {}, (40, 2, 0), TWO),
    ("../open-faults/null-partition/lake", {}, (60, 2, 0), {*TWO, None}),
    ("../open-faults/int96-far-dates/cases.parquet", {"where": "valid_to<2026-01-01"}, (10, 2, 0), TWO),
]


@pytest.mark.parametrize(
    ("file", "options", "counts", "classes"),
    [pytest.param(*each, id=each[0]) for each in AWKWARD],
)
def test_an_awkward_file(shared_data, file, options, counts, classes):
    found = read((shared_data / "faults" / file).resolve(), **options)
    assert (len(found.ids), len(found.names) - len(found.categories), len(found.categories)) == counts
    assert set(found["label"]) == classes


@pytest.mark.parametrize("name", ["gbk", "sjis", "cyr", "pl"])
def test_another_code_page_gets_a_message_that_names_the_option(shared_data, name):
    try:
        said = read(shared_data / f"faults/gbk-csv/{name}.csv").warnings
    except distclass.InputError as error:
        said = error
    assert "--encoding" in str(said)


def test_the_values_of_awkward_files(shared_data):
    faults = shared_data / "faults"
    assert read(faults / "decimal-ids/t.parquet").ids == list(
        pd.read_parquet(faults / "decimal-ids/t.parquet")["id"]
    )
    for name in ("group", "both"):
        found = read(faults / f"merged-cells/{name}.xlsx", label="diagnosis", group="patient")
        assert list(Counter(found["group"]).values()) == [2] * 20 and None not in found["label"]
    for first, second in [
        ("inform-percent/point.txt", "inform-percent/comma.txt"),
        ("polars-categorical-feather/cat_feature.arrow", "polars-categorical-feather/cat_feature.parquet"),
    ]:
        assert read(faults / first) == read(faults / second)


def test_models_of_awkward_files(shared_data):
    folder = shared_data / "faults/empty-feature-row"
    assert list(map(bool, predict(train(folder / "train.csv"), folder / "new.csv")["error"])) == [
        1,
        1,
        0,
        0,
        0,
        0,
    ]
    model = train((folder := shared_data / "faults/boolean-label") / "r.csv")
    for name in ("py.csv", "n.csv", "d.parquet"):
        found = predict(model, folder / name)
        assert sum(map(str.__eq__, found["label"], found["truth"])) >= 36
