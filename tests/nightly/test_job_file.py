"""Job files are read as people save them, and all that is wrong is found before any work."""

import contextlib
import re

import fsspec.config
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distclass
from distclass import InputError
from distclass.compute.workspace import Workspace
from distclass.inputs.archives import files
from distclass.nightly.job_file import Step, read_job_file
from distclass.nightly.steps import digest_of_inputs
from distclass.pipeline.run import run
from tests.nightly.nights import files_under, png, put, work

JOB = """\
[ingest]
data = "données.csv"
store = "store"
format = "csv"

[train]
model = "../model"
members = ["knn", "nb"]
fusion = "bayes"
settings = { knn.k = [1, 3] }

[predict]
data = "s3://bucket/new"
output = "/srv/scores"
keep_runs = 3

[gates]
max_changed = 0.2

[cluster]
scheduler = "tcp://127.0.0.1:1"
timeout = "5m"
"""
PREDICT = '[predict]\nmodel = "model"\ndata = "data"\noutput = "scores"\n'
TRAIN = '[train]\ndata = "data"\nmodel = "new"\n'


def read(folder, content):
    (folder / "job.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_job_file(folder / "job.toml")


def test_paths_start_from_the_file_and_steps_feed_each_other(tmp_path):
    job = read(tmp_path, JOB).resolved()
    assert job["train"]["data"] == job["ingest"]["store"] == str(tmp_path / "store")
    assert job["predict"]["model"] == str(tmp_path.parent / "model")
    assert (job["predict"]["data"], job["predict"]["output"]) == ("s3://bucket/new", "/srv/scores")
    assert job["gates"] == {"max_failed": 0.05, "max_removed": 0.5, "max_changed": 0.2}
    assert (job["cluster"]["timeout"], job["train"]["settings"]) == (300, {"knn.k": [1, 3]})


@pytest.mark.parametrize(
    "variant",
    [
        *(JOB.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        JOB.replace("\n", "\r\n"),
        JOB.replace("\n", "\r"),
        re.sub(r'"(csv|knn|bayes|5m)"', lambda found: found[0].upper(), JOB),
        JOB.replace("[predict]", "[Predict]").replace("keep_runs", "Keep-Runs"),
        JOB.replace('["knn", "nb"]', '"knn, nb"').replace("0.2", '"20%"').replace('"5m"', "300"),
        JOB.replace("settings = { knn.k = [1, 3] }", "knn.k = [1, 3]"),
        JOB.replace("settings = { knn.k = [1, 3] }", '[train.set]\n"knn.k" = [1, 3]'),
    ],
    ids=range(11),
)
def test_another_spelling_is_the_same_job(tmp_path, variant):
    assert read(tmp_path, variant).resolved() == read(tmp_path, JOB).resolved()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "nothing to do"),
        (PREDICT + "keep_run = 3", r"\[predict\] has no key 'keep_run'. Did you mean 'keep_runs'"),
        (PREDICT + "max_failed = 0.1", r"It belongs in \[gates\]"),
        (PREDICT + "[gate]", r"no table \[gate\]. Did you mean 'gates'"),
        (PREDICT + "[gates]\nmax_failed = 5", r"\[gates\] max_failed cannot be 5"),
        (PREDICT + "[gates]\nmax_failed = nan", "max_failed cannot be nan"),
        (PREDICT + "[gates]\nmax_failed = true", "max_failed cannot be True"),
        (PREDICT + "keep_runs = 0", "keep_runs cannot be 0"),
        (PREDICT + 'lease = "soon"', "lease cannot be 'soon': it should be a time"),
        (PREDICT + "Output = 'x'", "given twice"),
        (PREDICT + "settings = 3", "should be a table"),
        (PREDICT + "[cluster]\nworkers = 2\nscheduler = 'tcp://127.0.0.1:1'", "different clusters"),
        (PREDICT + "label_file = 'absent.csv'", r"label_file is '.*absent.csv', and there is no such"),
        (PREDICT.replace('"scores"', '"data/scores"'), "lies within data"),
        (PREDICT.replace('"scores"', "3"), "output cannot be 3"),
        (PREDICT.replace('"scores"', "scores"), r"line 4.*Text needs quotes"),
        (PREDICT.replace('"scores"', "“scores”"), "straight quotes"),
        (PREDICT.replace('"scores"', r'"C:\scores"'), "single quotes"),
        (PREDICT.replace('output = "scores"', ""), "needs the key 'output'"),
        (PREDICT.replace("[predict]", ""), "'model' is outside any table"),
        (TRAIN + "members = ['svn']\n" + PREDICT, r"\[train\]: There is no member 'svn'. Did you mean 'svm'"),
        (TRAIN + "svm.gama = 1\n" + PREDICT, "Did you mean 'svm.gamma'"),
        (TRAIN + "extractor = 'pixel'\n" + PREDICT, "Did you mean 'pixels'"),
        (TRAIN + PREDICT.replace('"scores"', '"new/scores"'), "a folder outside the other's"),
        (TRAIN + PREDICT.replace('"data"', '"absent"'), r"\[predict\]: data is '.*absent'"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_fault_is_named_before_anything_is_written(tmp_path, content, message):
    for name in ("data", "model"):
        (tmp_path / name).mkdir()
    (tmp_path / "job.toml").write_text(content)
    with pytest.raises(InputError, match=message) as refused:
        run(tmp_path / "job.toml")
    assert str(refused.value).startswith(str(tmp_path / "job.toml"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["data", "job.toml", "model"]


_VALUES = [
    "1",
    "-1",
    "1e999",
    "true",
    '""',
    '"\\u0000"',
    "[]",
    "[[1]]",
    "{}",
    "{a = 1}",
    "2026-01-01",
    '"%"',
    '"s3://"',
]


@settings(max_examples=150)
@given(st.integers(0, len(JOB) - 1), st.binary(max_size=3), st.integers(0, 12), st.sampled_from(_VALUES))
def test_a_mangled_file_is_read_or_refused(tmp_path, place, noise, key, value):
    old = re.findall(r"(?m)^\w+ = (.*)$", JOB)[key]
    for content in (JOB.encode()[:place] + noise + JOB.encode()[place + 1 :], JOB.replace(old, value)):
        with contextlib.suppress(InputError):
            assert read(tmp_path, content).all_steps


def test_the_callers_cluster_replaces_the_files(tmp_path):
    job = read(tmp_path, JOB)
    assert job.cluster_options({"workers": 2, "scheduler": None}) == {"workers": 2, "timeout": 300}
    assert job.cluster_options({"timeout": 1}) == {"scheduler": "tcp://127.0.0.1:1", "timeout": 1}


def test_storage_options_hold_only_while_the_job_runs(tmp_path):
    job = read(tmp_path, JOB + "[storage]\nendpoint_url = 'http://127.0.0.1:1'\n[storage.s3]\nanon = true")
    before = dict(fsspec.config.conf)
    with job.storage_configured():
        assert fsspec.config.conf["s3"] == {"endpoint_url": "http://127.0.0.1:1", "anon": True}
    assert fsspec.config.conf == before


def digest(step):
    return digest_of_inputs(step, Workspace("unused", {}))


def skipped(result):
    return [name for name, step in result["steps"].items() if step["skipped"]]


def test_a_step_runs_again_only_if_its_data_settings_seed_or_output_changed(desk, cases):
    labelled = cases.assign(label=np.repeat(["small", "large"], 10))
    labelled.to_csv(desk.folder / "known.csv", index=False)
    del desk.tables["predict"]["model"]
    desk.configure("ingest", data="known.csv", store="store")
    desk.configure("train", model="model", members="nb", folds=2)
    first = desk.run()
    assert (skipped(first), first["model_id"]) == ([], first["steps"]["train"]["model_id"])

    labelled.to_csv(desk.folder / "known.csv", index=False)
    again = desk.run()
    assert (skipped(again), work(again)) == (["ingest", "train"], (0, 0))

    del desk.tables["predict"]
    desk.configure("train", seed=1)
    assert skipped(desk.run()) == ["ingest"]
    next((desk.folder / "model").rglob("c.0")).unlink()
    assert skipped(desk.run()) == ["ingest"]
    labelled[1:].to_csv(desk.folder / "known.csv", index=False)
    assert skipped(desk.run()) == []


@pytest.mark.slow
def test_a_step_on_a_table_of_paths_notices_a_replaced_image(site):
    (site.folder / "paths.csv").write_text("path\narchive/dark/0.png\narchive/light/0.png\n")
    del site.tables["predict"]
    site.configure("ingest", data="paths.csv", store="store", extractor="pixels", **{"images.column": "path"})
    assert (skipped(site.run()), skipped(site.run())) == ([], ["ingest"])
    put(site.archive / "dark/0.png", png(90, 0))
    assert skipped(site.run()) == []


@pytest.mark.parametrize("data", ["archive", "store"])
def test_the_images_of_a_test_table_are_among_a_steps_inputs(site, data):
    if data == "store":
        distclass.ingest(site.archive, site.folder / "store", extractor="pixels", client=site.client)
    (table := site.folder / "test.csv").write_text("path,label\nnew.png,dark\n")
    step = Step(
        "evaluate",
        {"data": str(site.folder / data), "test": str(table), "report": str(site.folder / "report")},
    )
    put(site.folder / "new.png", png(70, 0))
    before = digest(step)
    assert digest(step) == before
    put(site.folder / "new.png", png(170, 0))
    assert digest(step) != before


@pytest.mark.parametrize("cure", ["version", "os.access"])
def test_what_could_cure_a_failed_image_is_among_a_steps_inputs(tmp_path, monkeypatch, cure):
    put(tmp_path / "images/a.png", png(70, 0))
    step = Step("ingest", {"data": str(tmp_path / "images"), "store": str(tmp_path / "store")})
    cured = digest(step)
    monkeypatch.setattr(f"{files.__name__}.{cure}", lambda *_: False)
    assert digest(step) != cured


def test_a_dry_run_plans_each_table_whose_input_exists_and_writes_nothing(desk, cases):
    desk.save(cases.assign(label=np.repeat(["small", "large"], 10)))
    del desk.tables["predict"]["model"]
    desk.configure("train", data="cases.csv", model="model", members="nb", folds=2)

    def planned():
        before = files_under(desk.folder), set(desk.folder.rglob("*"))
        plan = desk.run(dry_run=True)
        assert (files_under(desk.folder), set(desk.folder.rglob("*"))) == before
        assert (plan["dry_run"], plan["rows"]) == (True, 20)
        assert plan["tasks"] == sum(step["tasks"] for step in plan["steps"])
        return {step["name"].split()[0] for step in plan["steps"]}, plan["unplanned"]

    assert planned() == ({"[train]"}, ["predict"])
    run_id = desk.run()["run_id"]
    assert planned() == ({"[train]", "[predict]"}, [])
    with pytest.raises(InputError, match="--dry-run does not"):
        desk.run(dry_run=True, accept=run_id)
