"""A user's program, written for release 0.1.0 (commit e62d6cb). It is never adapted to later code.

It works in the current folder, and leaves there `seen.json`: each result, and the keys that were accepted.
"""

import json
import logging
import os
import pickle
import subprocess
import sys
import tomllib
import warnings
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from PIL import Image
from sklearn.base import clone

import distclass
from distclass import DistclassError, DistclassWarning, InputError, estimators
from distclass.images.decode import ImageError
from distclass.images.extractors import Extractor, Settings

SEEN = {"results": {}, "columns": {}, "job keys": [], "settings": []}
CLASSES = ["low", "mid", "high"]
ROLES = {"label": "grade", "id": "case", "group": "patient"}
SETTINGS = {
    "scale": "standard",
    "class_weight": "balanced",
    "tune_rows": 1000,
    "chunk_rows": 32,
    "knn.k": [3, 5],
    "knn.metric": "euclidean",
    "knn.weights": "uniform",
    "svm.kernel": "poly",
    "svm.C": [1, 10],
    "svm.gamma": 0.1,
    "svm.degree": 2,
    "svm.coef0": 1,
    "svm.max_rows": 1000,
    "nb.smoothing": 1e-9,
    "nb.alpha": 1,
    "bn.bins": 3,
    "bn.smoothing": 8,
    "c45.rounds": 2,
    "c45.confidence": 0.25,
    "c45.min_leaf": 2,
    "c45.max_rows": 1000,
}
SMALL = {"members": "nb", "folds": 2}


class BrightSettings(Settings):
    level: float = 0.5


class Bright(Extractor):
    name = "bright"
    version = 1
    settings_type = BrightSettings
    feature_names = ("bright_share",)

    def compute(self, pixels):
        if not pixels.any():
            raise ImageError("The picture is black.")
        return [(pixels > self.settings["level"]).mean()]


def keep(name, result):
    SEEN["results"][name] = result
    return result


def keep_file(name, path):
    return keep(name, json.loads(Path(path).read_text()))


def keep_columns(name, path):
    table = pq.read_table(path)
    SEEN["columns"][name] = table.column_names
    return table.to_pandas()


def settings(given):
    SEEN["settings"] += given
    return given


@contextmanager
def raising(kind):
    caught = []
    try:
        yield caught
    except kind as error:
        caught.append(error)
    assert caught, f"no {kind.__name__}"


def cases(seed):
    random, grade = np.random.default_rng(seed), np.arange(60) // 2 % 3
    return pd.DataFrame(
        {
            "case": [f"c{seed}-{row}" for row in range(60)],
            "patient": [f"p{seed}-{row // 2}" for row in range(60)],
            "size": (3 * (grade > 0) + random.normal(0, 0.6, 60)).round(3),
            "mass": (3 * (grade > 1) + random.normal(0, 0.6, 60)).round(3),
            "site": random.integers(1, 4, 60),
            "note": random.normal(size=60).round(3),
            "grade": np.array(CLASSES)[grade],
        }
    )


def write_inputs():
    table = cases(0)
    table.to_csv("cases.csv", index=False)
    cases(1).to_csv("new.csv", index=False)
    table.to_excel("cases.xlsx", sheet_name="cases", index=False)
    table.drop(columns=["patient", "grade"]).to_csv("bare.txt", index=False, header=False, sep=";")
    table[["case", "patient"]].assign(grade=table["grade"] + " (seen)").to_csv("labels.csv", index=False)
    random, listed = np.random.default_rng(0), []
    for label, level in (("dark", 70), ("light", 170)):
        Path("scans", label).mkdir(parents=True)
        for number in range(8):
            listed.append({"file": f"scans/{label}/{number}.png", "label": label})
            Image.fromarray(random.normal(level, 12, (8, 8)).astype(np.uint8)).save(listed[-1]["file"])
    pd.DataFrame(listed).to_csv("scans.csv", index=False)


def tables(client):
    shared = {"client": client, "scratch": "scratch", "quiet": True, "overwrite": True}
    reading = {**ROLES, "drop": ["no*"], "categorical": ["site"], "format": "csv"}
    training = {
        "members": ["knn", "svm", "nb", "bn", "c45"],
        "fusion": "learned",
        "classes": CLASSES,
        "positive": "high",
        "folds": 2,
        "seed": 3,
        "settings": settings(SETTINGS),
    }
    calls = {
        "ingest": {"data": "cases.csv", "store": "store", **reading},
        "train": {"data": "store", "model": "model", **training},
        "predict": {
            "model": "model",
            "data": "new.csv",
            "out": "out",
            "memberships": True,
            "per_group": "max",
        },
        "evaluate": {
            "data": "store",
            "report": "report",
            "outer_folds": 2,
            "repeats": 2,
            "per_group": "mean",
            "memberships": True,
            **training,
        },
    }
    for verb, given in calls.items():
        assert keep(f"{verb} dry run", getattr(distclass, verb)(**given, **shared, dry_run=True))["dry_run"]
        assert keep(verb, getattr(distclass, verb)(**given, **shared))["rows"] == 60
    results = SEEN["results"]
    assert results["ingest"]["columns"] == ["size", "mass", "site"]
    assert results["predict"]["accuracy"] > 0.8 and results["evaluate"]["fused"]["accuracy"] > 0.8
    assert keep_file("metrics.json", "report/metrics.json") == results["evaluate"]
    assert len(keep_columns("evaluate", "report/predictions")) == 120
    scored = keep_columns("predict", "out")

    tested = distclass.evaluate("cases.csv", "tested", test="new.csv", **SMALL, **reading, **shared)
    assert keep("evaluate on a test set", tested)["test"]["training_rows"] == 60

    for path, kind in (("store", "feature store"), ("model", "model"), ("out", "predictions")):
        assert keep(f"inspect {kind}", distclass.inspect(path=path, verify=True))["kind"] == kind
    keep("inspect explained", distclass.inspect("model", explain=["c45", "bn", "nb", "svm"]))

    model = distclass.load_model(path="model")
    assert model.model_id == results["train"]["model_id"]
    assert (model.classes, model.features) == (CLASSES, ["size", "mass", "site"])
    assert keep("load_model members", model.members).keys() == set(training["members"])
    assert model.predict(data=cases(1), client=client).tolist() == scored["label"].tolist()
    posteriors = model.predict_proba(data="new.csv", client=client, quiet=True)
    np.testing.assert_allclose(posteriors, scored[[f"p_{name}" for name in CLASSES]], atol=1e-6)
    assert distclass.predict(model, "store", "again", client=client)["model_id"] == model.model_id


def arrays(client):
    old, new = cases(0), cases(1)
    X, test = old[["size", "mass"]].to_numpy(), new[["size", "mass"]].to_numpy()
    known = {"y": old["grade"].to_numpy(), "groups": old["patient"].to_numpy(), "client": client}
    assert distclass.ingest(da.from_array(X, chunks=(25, 2)), Path("array-store"), **known)["rows"] == 60
    assert distclass.train(X, "array-model", fusion="bayes", **SMALL, **known)["fusion"] == "bayes"
    assert distclass.predict("array-model", X, "array-out", **known)["accuracy"] > 0.8
    held_out = {"test": test, "test_y": new["grade"].to_numpy(), "test_groups": new["patient"].to_numpy()}
    assert distclass.evaluate(X, "array-report", **held_out, **SMALL, **known)["fused"]["accuracy"] > 0.8


def other_files(client):
    bare = {"columns": ["case", "size", "mass", "site", "note"], "format": "semicolon"}
    labels = {"label_file": "labels.csv", "label_pattern": r"^(\w+)", **ROLES}
    for name, data, how in (
        ("a", "bare.txt", bare | labels),
        ("b", "cases.xlsx", {"sheet": "cases", **ROLES}),
    ):
        found = distclass.ingest(data, f"store-{name}", client=client, **how)
        assert found["classes"] == dict.fromkeys(CLASSES, 20)


def images(client):
    keys = {"pixels.size": 2, "pixels.colour": False, "images.max_pixels": 1000, "images.timeout": 100}
    how = {"extractor": "pixels", "client": client}
    found = distclass.ingest("scans", "scan-store", preview="sheet.png", settings=settings(keys), **how)
    assert keep("ingest images", found)["features"] == 4 and Path("sheet.png").exists()
    keep("inspect feature store of images", distclass.inspect("scan-store"))
    column = settings({"images.column": "file", "pixels.size": 2})
    assert distclass.train("scans.csv", "scan-model", settings=column, **SMALL, **how)["rows"] == 16
    keep("inspect model of images", distclass.inspect("scan-model"))
    assert distclass.predict("scan-model", "scans", "scan-out", client=client)["accuracy"] == 1
    oliver = {"extractor": "mammogram", "settings": settings({"mammogram.features": "oliver"})}
    plan = distclass.ingest("scans", "unmade", dry_run=True, client=client, **oliver)
    assert keep("ingest dry run on images", plan)["features"] == 226

    assert Bright(level=0.25).measure(np.eye(2, dtype=np.float32)).tolist() == [0.5]
    with raising(ImageError):
        Bright().measure(np.zeros((2, 2), np.float32))


def job(name, text):
    for table, keys in tomllib.loads(text).items():
        SEEN["job keys"] += [f"{table}.{key}" for key in keys]
    Path(f"{name}.toml").write_text(text)
    return f"{name}.toml"


def four_steps(name, reading, train="", evaluate="", predict="", rest=""):
    return job(
        name,
        f"""
        [ingest]
        store = "{name}/store"
        {reading}
        [train]
        model = "{name}/model"
        members = "nb"
        folds = 2
        {reading}
        {train}
        [evaluate]
        report = "{name}/report"
        members = ["nb"]
        folds = 2
        {reading}
        {evaluate}
        [predict]
        output = "{name}/scores"
        {reading}
        {predict}
        {rest}
        """,
    )


def jobs(client):
    """Some keys exclude others, so it takes three files to use them all."""
    roles = 'label = "grade"\nid = "case"\ngroup = "patient"\n'
    bare = r"""
        data = "bare.txt"
        format = "semicolon"
        columns = "case,size,mass,site,note"
        categorical = ["site"]
        drop = "no*"
        label_file = "labels.csv"
        label_pattern = '^(\w+)'
        settings = { chunk_rows = 32 }
    """
    training = (
        'fusion = "bayes"\nclasses = ["low", "mid", "high"]\npositive = "high"\nseed = 1\nnb.alpha = 2\n'
    )
    Path("scheduler.json").write_text(json.dumps({"address": client.scheduler.address}))
    files = [
        four_steps(
            "text",
            roles + bare,
            train=training,
            evaluate=training + 'outer_folds = 2\nrepeats = 2\nper_group = "max"\nmemberships = true',
            predict='model = "text/model"\nmemberships = true\nkeep_runs = 5\nlease = "5m"\nmetrics_file = "text.prom"',
            rest=f"""
            [gates]
            max_failed = "5%"
            max_removed = 0.5
            max_changed = false
            [cluster]
            scheduler = "{client.scheduler.address}"
            min_workers = 1
            timeout = "2m"
            scratch = "scratch"
            [storage]
            endpoint_url = "http://127.0.0.1:9"
            """,
        ),
        four_steps(
            "book",
            roles + 'data = "cases.xlsx"\nsheet = "cases"',
            evaluate="outer_folds = 2",
            rest='[cluster]\nscheduler_file = "scheduler.json"',
        ),
        four_steps(
            "pictures",
            'data = "scans"\nextractor = "pixels"\nsettings = { pixels.size = 2 }',
            evaluate='test = "scans"',
            rest='[cluster]\nworkers = 1\nthreads = 1\nmemory_limit = "4GB"',
        ),
    ]
    assert keep("run dry run", distclass.run(job_file=files[0], dry_run=True))["dry_run"]
    for file, rows in zip(files, (60, 60, 16), strict=True):
        result = keep(f"run {file}", distclass.run(file, quiet=True))
        assert (result["published"], result["scored"]) == (True, rows)
        assert [step["skipped"] for step in result["steps"].values()] == [False] * 3
        keep_file(f"run.json of {file}", Path(result["predictions"]).with_name("run.json"))
    assert "distclass_last_success_timestamp_seconds" in Path("text.prom").read_text()
    again = distclass.run(files[0], client=client)
    assert again["scored"] == 0 and all(step["skipped"] for step in again["steps"].values())
    only = job("only", '[ingest]\ndata = "cases.csv"\nstore = "only-store"\n' + roles)
    keep("run without predict", distclass.run(only, client=client))


def nights(client):
    file = job(
        "night", '[predict]\nmodel = "model"\ndata = "night.csv"\noutput = "scores"\n[gates]\nmax_changed = 0'
    )
    table = cases(1)
    table.to_csv("night.csv", index=False)
    first = distclass.run(file, client=client)
    table.loc[0, ["size", "mass"]] = 3
    table.loc[1, "size"] = np.inf
    table.drop(index=2).to_csv("night.csv", index=False)
    with raising(DistclassError) as caught:
        distclass.run(file, client=client)
    assert caught[0].exit_status == 3
    held = keep("run held back", caught[0].result)
    assert [held[key] for key in ("published", "changed", "removed", "failed")] == [False, 2, 1, 1]
    assert keep("run accepted", distclass.run(file, accept=held["run_id"]))["published"]
    assert not keep("run unpublished", distclass.run(file, no_publish=True, client=client))["published"]

    latest = keep_file("latest.json", "scores/latest.json")
    assert latest["run_id"] == held["run_id"]
    assert len(keep_columns("run", Path("scores", latest["predictions"]))) == 59
    keep_columns("run changes", held["changes"])
    keep_file("run.json", Path("scores/runs", latest["run_id"], "run.json"))
    assert len(keep("inspect job output", distclass.inspect("scores", verify=True))["runs"]) == 3
    sides = {"old": first["predictions"], "new": "scores"}
    assert (
        keep("diff", distclass.diff(**sides, out="changes.parquet", overwrite=True, quiet=True))["changed"]
        == 2
    )
    keep_columns("diff", "changes.parquet")


def clusters(client):
    for how in (
        {"scheduler": client.scheduler.address, "min_workers": 1, "timeout": "2m"},
        {"scheduler_file": "scheduler.json"},
        {"workers": 1, "threads": 1, "memory_limit": "4GB"},
        {},
    ):
        assert distclass.predict("model", "new.csv", "elsewhere", overwrite=True, **how)["rows"] == 60


def errors_and_messages(client):
    with raising(InputError) as caught:
        distclass.train("absent.csv", "unmade", client=client)
    assert isinstance(caught[0], ValueError) and isinstance(caught[0], DistclassError)
    assert (caught[0].exit_status, DistclassError("failed").exit_status) == (2, 1)
    with raising(InputError):
        distclass.ingest("cases.csv", "store", client=client)
    with raising(InputError):
        distclass.train("store", "unmade", settings={"svm.c0st": 1}, client=client)
    with raising(TypeError):
        distclass.train("store", "unmade", lable="grade")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        distclass.predict("model", cases(1).assign(site=9), "unseen", client=client)
    assert any(issubclass(each.category, DistclassWarning) for each in warned)

    notes, logger = [], logging.getLogger("distclass")
    handler = logging.Handler()
    handler.emit = notes.append
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    distclass.run("only.toml", client=client, quiet=True)
    assert not notes
    distclass.run("only.toml", client=client)
    assert notes
    logger.removeHandler(handler)


def scikit_learn(client):
    table = cases(0)
    X, y = table[["size", "mass"]].to_numpy(), table["grade"].to_numpy()
    mixed = {"categorical_features": None}
    knn, svm, *_, combined = every = [
        estimators.KNNClassifier(3, metric="manhattan", weights="distance"),
        estimators.SVMClassifier(
            C=2, kernel="rbf", gamma="auto", degree=2, coef0=0, class_weight="balanced", probability=True
        ),
        estimators.NaiveBayesClassifier(var_smoothing=1e-8, alpha=2, **mixed),
        estimators.BayesNetClassifier(n_bins=3, smoothing=4, **mixed),
        estimators.C45Classifier(2, min_samples_leaf=2, confidence=0.2, **mixed),
        estimators.CombinedBayesClassifier(
            ["knn", "nb"], fusion="bayes", settings={"knn.k": 3}, cv=2, class_weight=None, random_state=1
        ),
    ]
    with client.as_current():
        for each in every:
            assert clone(each).get_params() == each.get_params()
            copy = pickle.loads(pickle.dumps(each.fit(X=X, y=y, groups=table["patient"])))
            assert copy.score(X, y) > 0.8 and copy.classes_.tolist() == sorted(CLASSES)
            assert copy.predict_proba(X=X).shape == (60, 3)
            assert (
                copy.predict(da.from_array(X, chunks=(25, 2))).compute().tolist() == each.predict(X).tolist()
            )
        assert knn.kneighbors(X)[1][:, 0].tolist() == list(range(60))
        assert svm.decision_function(X).shape == (60, 3) and len(svm.support_)
        assert combined.members_["knn"]["params"]["k"] == 3
        assert combined.save("saved", overwrite=True) == distclass.load_model("saved").model_id


def command(line, status=0):
    done = subprocess.run([sys.executable, "-m", "distclass", *line.split()], capture_output=True, text=True)
    assert done.returncode == status, f"{line}\n{done.stderr}"
    return json.loads(done.stdout) if "--json" in line else done.stdout


def commands(client):
    shared = f"--scheduler {client.scheduler.address} --scratch scratch --json --quiet"
    reading = "--label grade --id case --group patient --drop note --drop si?e --categorical mass"
    training = "--members knn,nb --fusion bayes --classes low,mid,high --positive high --folds 2 --seed 1"
    training += " --set knn.k=[3,5] --set scale=minmax"
    assert distclass.__version__ in command("--version")
    assert command(f"ingest cases.csv cli-store {reading} {shared}")["columns"] == ["mass"]
    trained = command(f"train store cli-model {training} {shared}")
    assert (trained["scale"], trained["seed"], list(trained["members"])) == ("minmax", 1, ["knn", "nb"])
    scored = command(f"predict cli-model new.csv out --memberships --per-group mean --overwrite {shared}")
    assert (scored["model_id"], scored["per_group"]["groups"]) == (trained["model_id"], 30)
    assert (
        command(f"evaluate store cli-report --outer-folds 2 --repeats 2 {training} {shared}")["repeats"] == 2
    )
    assert command(f"run night.toml --no-publish {shared}")["scored"] == 0
    assert command("diff out elsewhere --out changes.parquet --overwrite --json")["removed"] == 0
    assert command("inspect model --verify --explain c45,bn --json")["explained"].keys() == {"c45", "bn"}
    assert Path(keep("demo command", command(f"demo cli-demo {shared}"))["report"]).exists()
    command("train absent.csv unmade --dry-run", status=2)


def demo(client):
    assert keep("demo", distclass.demo(folder="demo", client=client, quiet=True))["predict"]["accuracy"] > 0.9


def main():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    write_inputs()
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        preload=["distclass.pipeline.train", "distclass.pipeline.predict"],
        **loopback,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        for part in (tables, arrays, other_files, images, jobs, nights, clusters, errors_and_messages):
            part(client)
        for part in (scikit_learn, commands, demo):
            part(client)
    Path("seen.json").write_text(json.dumps(SEEN))


if __name__ == "__main__":
    main()
