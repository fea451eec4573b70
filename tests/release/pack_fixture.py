"""Packs what the installed release stores: `python -m tests.release.pack_fixture tests/fixtures/NAME.tar.gz`.

Run it once for each new format version. It makes three jobs after their first night, each with a store, a model, a
report and scores: `table` on `samples.cases`, and `slices` on DICOM files, both with patients and no groups; and, from
format 7, `series` on CT, with two targets, of which one is a grade. From format 8, `wrapped` has a job on a
wrapped model of a table, and one of pictures beside it.
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import distclass
from tests.images.networks import save_onnx, tiny_onnx
from tests.images.samples import dicom
from tests.images.volumes import volume, write_series
from tests.samples import cases

JOB = """
[ingest]
data = "{data}"
store = "store"
{ingest}

[train]
model = "model"
folds = 2
{train}

[evaluate]
report = "report"
members = "nb"
folds = 2
outer_folds = 2

[predict]
data = "{data}"
output = "scores"
memberships = true
"""


def write_table(folder):
    cases(60).assign(patient_id=100 + np.arange(60) % 30).to_csv(folder / "cases.csv", index=False)
    train = 'positive = "c"\nsensitivity = 0.9\nmembers = "knn,svm,nb,bn,c45,logistic,gbm"\ngbm.rounds = 3'
    (folder / "job.toml").write_text(JOB.format(data="cases.csv", ingest="", train=train))


def write_slices(folder):
    for row in range(24):
        pixels = np.random.default_rng(row).integers(0, 160, (8, 8), np.uint8) + 30 * (row % 2)
        file = folder / "images" / "ab"[row % 2] / f"{row:02}.dcm"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(dicom(pixels, 8, PatientID=f"P{row % 12}"))
    ingest, train = 'extractor = "pixels"\npixels.size = 2', 'members = "knn,nb"'
    (folder / "job.toml").write_text(JOB.format(data="images", ingest=ingest, train=train))


def write_scans(folder):
    rows = pd.DataFrame({"id": [f"1.{row}" for row in range(18)], "grade": np.arange(18) % 3})
    rows.assign(ill=rows.index % 2).to_csv(folder / "sheet.csv", index=False)
    for row, grade in rows["grade"].items():
        values = volume(row, (2, 4, 4), -200 + 150 * grade, 100 + 150 * grade)
        write_series(folder / "images", values, f"1.{row}", modality="CT")
    ingest = 'extractor = "pixels"\npixels.size = 2\ncase = "series"\nlabel_file = "sheet.csv"\ntargets = "grade,ill"'
    train = 'members = "nb,ordinal"\nclasses = "0,1,2"'
    (folder / "job.toml").write_text(JOB.format(data="images", ingest=ingest, train=train))


def write_wrapped(folder):
    table = cases(60).dropna()
    table.to_csv(folder / "cases.csv", index=False)
    X = table[["size", "shape"]].astype({"size": "float32"})
    columns = make_column_transformer((OneHotEncoder(), ["shape"]), remainder="passthrough")
    own = make_pipeline(columns, LogisticRegression()).fit(X, table["label"])
    distclass.wrap(save_onnx(folder / "own.onnx", to_onnx(own, X[:1])), folder / "model", classes="c,b,a")
    write_slices(folder)
    distclass.wrap(tiny_onnx(folder / "own.onnx"), folder / "network", classes="h,g,f,e,d,c,b,a")
    distclass.predict(folder / "network", folder / "images", folder / "pictures")
    distclass.ingest(folder / "cases.csv", folder / "store")
    (folder / "job.toml").write_text('[predict]\nmodel = "model"\ndata = "cases.csv"\noutput = "scores"\n')


def pack(archive):
    with tempfile.TemporaryDirectory(prefix="fixture") as root:
        jobs = {"table": write_table, "slices": write_slices, "series": write_scans, "wrapped": write_wrapped}
        for name, write in jobs.items():
            (folder := Path(root, name)).mkdir()
            write(folder)
            with contextlib.chdir(folder):
                distclass.run("job.toml")
                distclass.predict("model", "store", "predictions", memberships=True)
        # A file's version holds its time in nanoseconds, which this format keeps.
        how = ["--format=posix", "--numeric-owner", "--exclude=figures", "--exclude=*.html"]
        subprocess.run(["tar", "-czf", archive, *how, "-C", root, *jobs], check=True)


if __name__ == "__main__":
    pack(Path(sys.argv[1]).resolve())
