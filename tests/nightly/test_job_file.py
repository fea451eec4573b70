"""Reading a job file, and what is said of a faulty one."""

import contextlib
import re

import fsspec.config
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distclass import InputError
from distclass.nightly.job_file import read_job_file
from distclass.nightly.run import run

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
    assert job["gates"] == {
        "max_failed": 0.05,
        "max_failed_new": 0.25,
        "max_unfamiliar": 0.25,
        "max_removed": 0.5,
        "max_changed": 0.2,
        "empty_parts": True,
        "worse_model": True,
    }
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
