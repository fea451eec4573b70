"""The job files in jobs/, unchanged, each on a small input."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from distclass.nightly.job_file import read_job_file
from distclass.nightly.run import run

JOBS = Path(__file__).resolve().parents[2] / "jobs"
pytestmark = pytest.mark.filterwarnings("ignore::distclass.DistclassWarning")


@pytest.fixture
def jobs(tmp_path):
    (tmp_path / "data").mkdir()
    for path in JOBS.glob("*.toml"):
        shutil.copy(path, tmp_path)
    return tmp_path


def copy_some(source, target, label, image_of):
    """One image each of six patients a class, with their rows of the label sheet."""
    with open(source / "labels.csv") as file:
        rows = pd.DataFrame(csv.DictReader(file)).drop_duplicates("patient").groupby(label).head(6)
    for _, row in rows.iterrows():
        (target / image_of(row)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / image_of(row), target / image_of(row))
    rows.to_csv(target / "labels.csv", index=False)


@pytest.fixture
def mias(jobs, shared_data):
    copy_some(
        shared_data / "mini-mias", jobs / "data/mini-mias", "tissue", lambda row: f"images/{row['id']}.png"
    )
    return jobs


def test_every_example_is_valid_and_has_a_test_here():
    read = {path.stem for path in JOBS.glob("*.toml") if read_job_file(path).all_steps}
    assert read == {"mias", "mias-oliver", "nightly", "retina", "table"}


@pytest.mark.slow
def test_mias_as_oliver_did_it(mias, client):
    steps = run(mias / "mias-oliver.toml", client=client)["steps"]
    assert (steps["ingest"]["features"], steps["train"]["fusion"]) == (226, "bayes")
    assert (set(steps["evaluate"]["members"]), steps["evaluate"]["grouped_by"]) == ({"knn", "c45"}, "patient")


@pytest.mark.slow
def test_mias_with_the_defaults_then_the_nightly_job_with_its_model(mias, client):
    steps = run(mias / "mias.toml", client=client)["steps"]
    assert (steps["evaluate"]["rows"], len(steps["train"]["members"])) == (18, 8)
    assert all(step["skipped"] for step in run(mias / "mias.toml", client=client)["steps"].values())
    shutil.copytree(mias / "data/mini-mias/images", mias / "data/archive")
    result = run(mias / "nightly.toml", client=client)
    assert (result["extracted"], result["published"], result["model_id"]) == (
        18,
        True,
        steps["train"]["model_id"],
    )


@pytest.mark.slow
def test_retinal_screening(jobs, shared_data, client):
    copy_some(shared_data / "fundus", jobs / "data/fundus", "label", lambda row: row["file"])
    shutil.copytree(jobs / "data/fundus/amd", jobs / "data/fundus-new")
    result = run(jobs / "retina.toml", client=client)
    assert (result["rows"], result["failed"], result["steps"]["evaluate"]["rows"]) == (6, 0, 12)


@pytest.mark.slow
def test_a_table(jobs, client):
    sick = np.arange(60) // 2 % 2
    values = np.random.default_rng(0).normal(4 * sick[:, None], 1, (60, 3))
    cases = pd.DataFrame(values, columns=["a", "b", "c"]).assign(
        case=range(100, 160), patient=np.arange(60) // 2
    )
    cases.assign(diagnosis=np.where(sick, "sick", "well")).to_csv(jobs / "data/cases.csv", index=False)
    cases[:8].to_csv(jobs / "data/new-cases.csv", index=False)
    assert run(jobs / "table.toml", client=client)["predicted"] == {"sick": 4, "well": 4}
