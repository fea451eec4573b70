"""Files as their authors published them, with counts worked out independently."""

from collections import Counter

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::distclass.errors.DistclassWarning")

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
def test_a_real_file(read, shared_data, file, options, counts, classes):
    found = read(shared_data / file, **options)
    assert (*found.X.shape, np.count_nonzero(found.levels), np.isnan(found.X).sum()) == counts
    assert Counter(map(repr, found.labels or [])) == {repr(name): rows for name, rows in classes.items()}
    if "BreastTissue" in file:
        assert found.columns["I0"][0] == pytest.approx(524.794071957203, rel=1e-14)
    if counts[1] < 200:
        again = read(shared_data / file, model_schema=found.schema, columns=options.get("columns", ()))
        assert again.content == found.content
