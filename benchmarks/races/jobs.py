"""Whole jobs, from files to files, on running workers in processes of their own."""

import json
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from distributed import Client
from sklearn.model_selection import train_test_split

import distclass
from benchmarks import fashion
from benchmarks.bulk import FEATURES, ROWS, write_lake
from benchmarks.processes import cluster
from benchmarks.races.members import MACHINE, on_all_cores
from benchmarks.races.race import Peer, Race, Timed, Verdict, library, python, real_data, same_labels
from benchmarks.scale import synthetic
from distclass.compute.clusters import local_client
from distclass.compute.graph import Graph, each
from distclass.compute.runner import Runner
from distclass.model.files import open_model
from distclass.model.views import kind_of
from distclass.store.location import Location

ADULT_COPIES = 20


@contextmanager
def two_workers() -> Iterator[dict[str, Any]]:
    """Give the options that make a verb run on them. Dask's collections do so too."""
    with cluster(workers=2, threads=1) as (address, _), Client(address) as client:
        yield {"client": client, "overwrite": True, "quiet": True}


def predicted(model: Path, data: Path, **options: Any) -> Path:
    distclass.predict(model, data, out := model.with_suffix(".out"), **options)
    return out


def labels_in(folder: Path, column: str = "label") -> np.ndarray:
    return pd.read_parquet(folder, columns=["id", column]).sort_values("id")[column].to_numpy()


def with_dask_dataframe(predict: Callable[[Any], np.ndarray], data: Path, out: Path) -> Path:
    def score(part: pd.DataFrame) -> pd.DataFrame:
        posteriors = predict(part[FEATURES])
        table = pd.DataFrame(posteriors, part.index).add_prefix("p_")
        return table.assign(id=part["id"], label=posteriors.argmax(axis=1))

    frame = library("dask.dataframe.read_parquet")(data)
    meta = score(pd.DataFrame(0, [0], frame.columns).astype(frame.dtypes))
    frame.map_partitions(score, meta=meta).to_parquet(out, write_index=False, overwrite=True)
    return out


def parquet_races(folder: Path, member: str, peer: str, target: float, files: list[int]) -> Iterator[Race]:
    X, y = synthetic(20_000, seed=0)
    frame, model = pd.DataFrame(X, columns=FEATURES), folder / "model"
    with two_workers() as how:
        distclass.train(frame, model, y=y, members=member, **how)
        if member == "nb":
            predict = library("sklearn.naive_bayes.GaussianNB")().fit(frame, y).predict_proba
        else:  # the very trees that we have
            text = open_model(Location.of(model)).members[member].arrays["text"].tobytes().decode()
            predict = partial(library("lightgbm.Booster")(model_str=text).predict, num_threads=1)
        for count in files:
            data = write_lake(folder / f"{count}-files", ROWS, count)
            theirs = partial(with_dask_dataframe, predict, data, folder / "theirs")
            yield Race(
                f"Parquet to Parquet with `{member}`, {count} file{'s' * (count > 1)}: {ROWS:,} × 32, two workers",
                partial(predicted, model, data, **how),
                [Peer(f"dask.dataframe, {peer}", theirs, target)],
                lambda ours, theirs: same_labels(labels_in(ours, f"{member}_label"), labels_in(theirs)),
            )


def parquet_nb(folder: Path) -> Iterator[Race]:
    return parquet_races(folder, "nb", "`GaussianNB`", 2, [40, 1])


def parquet_gbm(folder: Path) -> Iterator[Race]:
    return parquet_races(folder, "gbm", "LightGBM", 1.2, [40])


def members_alone(location: Path, store: Path, first: int) -> Callable[[], dict[str, np.ndarray]]:
    """Give a function that has each member label rows which are in memory and preprocessed, on plain threads."""
    model, runner, graph = open_model(Location.of(location)), Runner(), Graph()
    table = np.asarray(zarr.open_array(store / "X", mode="r")[first:], model.dtype)
    verdicts: dict[str, list[Any]] = {name: [] for name in model.members}
    for rows in model.blocks(len(table), runner.budget):
        own = table[rows.start : rows.stop]
        forms = {
            "table": graph.constant("rows", own),
            "dense": graph.constant("rows", model.preprocessors[""](own)),
        }
        for name, fitted in model.members.items():
            kind = kind_of(name)
            verdicts[name].append(kind.predict(graph, fitted, forms[kind.takes], runner.budget, rows.start))

    def labels() -> dict[str, np.ndarray]:
        with library("dask.config.set")(scheduler="threads"):
            found = runner.compute(graph, [each(nodes) for nodes in verdicts.values()])
        return {
            name: np.concatenate([v.labels for v in own]) for name, own in zip(verdicts, found, strict=True)
        }

    return labels


def adult(folder: Path) -> Iterator[Race]:
    known, new = train_test_split(
        pd.read_csv(real_data("tables/adult.csv.gz")), test_size=1 / 3, random_state=0
    )
    new = pd.concat([new] * ADULT_COPIES, ignore_index=True)
    truth, data = new.pop("label").to_numpy(), folder / "new.parquet"
    new.to_parquet(data, row_group_size=len(new) // ADULT_COPIES)

    def as_accurate(lean: Path, full: Path) -> Verdict:
        ours, theirs = (np.mean(labels_in(out) == truth) for out in (lean, full))
        return ours >= theirs - 0.005, f"accuracy {ours:.2%} and {theirs:.2%}"

    def same_members(ours: Path, theirs: dict[str, np.ndarray]) -> Verdict:
        classes = np.unique(truth)
        found = [labels_in(ours, f"{name}_label") for name in theirs]
        return same_labels(np.array(found), classes[np.array(list(theirs.values()))])

    with two_workers() as how:
        distclass.train(known, folder / "lean", lean=True, **how)
        distclass.train(known, folder / "full", **how)
        lean, full = (partial(predicted, folder / name, data, **how) for name in ("lean", "full"))
        title = f"adult's test third {ADULT_COPIES} times, Parquet to Parquet"
        yield Race(
            f"scoring after `train --lean`: {title}", lean, [Peer("the full model", full, 5)], as_accurate
        )
        # The training rows go first, so that the store has the model's codes for the categories.
        distclass.ingest(pd.concat([known.drop(columns="label"), new]), folder / "store", **how)
        kernels = members_alone(folder / "full", folder / "store", len(known))
        yield Race(
            "scoring with the default model: the same",
            full,
            [Peer("its members' kernels", kernels, 1 / 1.15)],
            same_members,
        )


def one_row(folder: Path) -> Iterator[Race]:
    """With 1,000 calls, the seconds are the milliseconds of one."""
    X = pd.read_csv(real_data("tables/adult.csv.gz"))
    y = X.pop("label").to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    known, new, labels, truth = train_test_split(X, y, test_size=1000, random_state=0)
    rows = [new[at : at + 1] for at in range(len(new))]

    def accuracy(model: Any) -> float:
        # A row with a gap has a column that is empty throughout.
        with warnings.catch_warnings(action="ignore", category=distclass.DistclassWarning):
            posteriors = np.vstack([model.predict_proba(row) for row in rows])
        return float(np.mean(np.unique(y)[posteriors.argmax(axis=1)] == truth))

    for members, title, target in (("gbm", "`gbm`", 0.5), (None, "the default members", None)):
        distclass.train(known, folder / "model", y=labels, members=members, overwrite=True, quiet=True)
        model = distclass.load_model(folder / "model")
        trees = model.members["gbm"]["params"]
        peer = library("lightgbm.LGBMClassifier")(
            n_estimators=trees["rounds"], num_leaves=trees["leaves"], verbose=-1
        ).fit(known, labels)
        yield Race(
            f"a loaded model, {title}: 1,000 DataFrames of one row of adult",
            partial(accuracy, model),
            [Peer("`LGBMClassifier`", partial(accuracy, peer), target)],
            lambda ours, theirs: (ours >= theirs - 0.015, f"accuracy {ours:.1%} and {theirs:.1%}"),
        )


def validate_by(folder: Path) -> Iterator[Race]:
    """We draw 2,000 resamples for all metrics and members, and write a report. The peer does a small part of that."""
    table, model, by = pd.read_csv(real_data("tables/adult.csv.gz")), folder / "model", ["sex", "race"]
    new = table[3000:].sample(100_000, replace=True, random_state=0, ignore_index=True)
    new["fnlwgt"] += new.index  # so that no row is a copy
    new.to_parquet(data := folder / "new.parquet")
    distclass.train(table[:3000], model)

    def ours() -> list[float]:
        found = distclass.validate(model, data, folder / "report", by=by, overwrite=True)
        return sorted(level["auc"] for name in by for level in found["by"][name].values())

    def by_hand() -> list[float]:
        scores, area = (
            distclass.read(predicted(model, data, overwrite=True)),
            library("sklearn.metrics.roc_auc_score"),
        )
        found = []
        for _, own in (level for name in by for level in scores.groupby(new[name])):
            pair = (own["truth"] == ">50K").to_numpy(), own["p_>50K"].to_numpy()
            library("scipy.stats.bootstrap")(pair, area, n_resamples=200, paired=True, method="percentile")
            found.append(area(*pair))
        return sorted(found)

    peer = Peer("`predict`, and SciPy's bootstrap of each subgroup's AUC, 200 times", by_hand, 1)
    yield Race(
        "`validate --by`: 100,000 rows of adult, two columns",
        ours,
        [peer],
        lambda a, b: (np.allclose(a, b), "the same AUC"),
    )


def diff(folder: Path) -> Iterator[Race]:
    data, sides = pd.read_parquet(write_lake(folder / "data", 500_000, 1)), []
    for seed in range(2):
        X, y = synthetic(2000, seed)
        distclass.train(
            pd.DataFrame(X, columns=FEATURES), model := folder / f"model-{seed}", y=y, members="nb"
        )
        sides.append(predicted(model, data.sample(frac=0.99, random_state=seed)))
    query = "select count(*) from '{}/*.parquet' a join '{}/*.parquet' b using (id) where a.label != b.label"

    def cpu_of(*arguments: Any) -> Timed:
        started, printed = sum(os.times()[2:4]), python(*arguments)
        return Timed(sum(os.times()[2:4]) - started, json.loads(printed))

    count = f"import duckdb; print(duckdb.sql({query.format(*sides)!r}).fetchall()[0][0])"
    yield Race(
        "the command `diff`: 500,000 rows with UUIDs, in another order; CPU time",
        partial(cpu_of, "-m", "distclass", "diff", *sides, "--json"),
        [Peer("DuckDB's count of the changes", partial(cpu_of, "-c", count), 0.2)],
        lambda ours, theirs: (ours["changed"] == theirs, "the same count"),
    )


def two_against_one(folder: Path) -> Iterator[Race]:
    X, y = fashion.pixels()
    small, reference, queries = folder / "small", folder / "reference", folder / "queries"
    knn = {"members": "knn", "settings": {"knn.k": 10, "knn.metric": "euclidean", "tune_rows": 500}}

    def scored(model: str, **how: Any) -> Any:
        return distclass.predict(folder / model, queries, folder / "out", **how)["predicted"]

    def measured(**how: Any) -> Any:
        distclass.ingest(real_data("mini-mias"), folder / "store", extractor="mammogram", **how)
        return np.asarray(zarr.open_array(folder / "store" / "X", mode="r")[:]).tobytes()

    jobs: dict[str, Callable[..., Any]] = {
        "`predict`: the default members, 40,000 Fashion-MNIST rows": partial(scored, "all"),
        "kNN: 40,000 × 30,000": partial(scored, "knn"),
        "the SVM's default grid: 5,000 rows": lambda **how: distclass.train(
            small, folder / "svm", members="svm", **how
        )["model_id"],
        "`ingest`: 322 mammograms": measured,
    }
    with local_client(workers=1, threads=1) as one, local_client(workers=2, threads=1) as two:
        slow, fast = ({"client": client, "overwrite": True, "quiet": True} for client in (one, two))
        for store, rows in ((small, slice(5000)), (reference, slice(30_000)), (queries, slice(30_000, None))):
            distclass.ingest(X[rows], store, y=y[rows], **fast)
        distclass.train(reference, folder / "knn", **knn, **fast)
        distclass.train(small, folder / "all", **fast)
        for title, job in jobs.items():
            job(**fast)  # compiles its kernels
            peer = Peer("one worker", partial(job, **slow), 1.8)
            yield Race(
                f"two workers, {title}", partial(job, **fast), [peer], lambda a, b: (a == b, "the same")
            )
        alone, both = (
            lambda client=client: client.gather(client.map(bare_task, range(16), pure=False))
            for client in (one, two)
        )
        yield Race(
            "two workers, for comparison: 16 equal tasks of plain NumPy", both, [Peer("one worker", alone)]
        )


def bare_task(seed: int) -> int:
    rows = np.random.default_rng(seed).standard_normal((8000, 784), np.float32)
    return int((rows @ rows[:4000].T).argmax(axis=1).sum())


def headline(folder: Path) -> Iterator[Race]:
    (images, y), cut = fashion.pixels(), fashion.TRAINING_ROWS
    np.savez(known := folder / "train.npz", X=images[:cut], y=y[:cut])
    np.savez(new := folder / "test.npz", X=images[cut:])

    def ours() -> float:
        python("-m", "distclass", "train", known, folder / "model", "--overwrite")
        python("-m", "distclass", "predict", folder / "model", new, folder / "out", "--overwrite")
        return float(np.mean(labels_in(folder / "out") == y[cut:]))

    def one_machine() -> float:
        X, labels, test, truth = fashion.standardised()
        machine = library("sklearn.svm.SVC")(**MACHINE, cache_size=2000).fit(X, labels)
        return float(np.mean(on_all_cores(machine.predict, test) == truth))

    yield Race(
        "the commands `train` and `predict`: all of Fashion-MNIST, all defaults",
        ours,
        [Peer("one `SVC`", one_machine, 2)],
        lambda ours, theirs: (ours >= 0.902, f"accuracy {ours:.2%} and {theirs:.2%}"),
    )


RACES = parquet_nb, parquet_gbm, adult, one_row, validate_by, diff, two_against_one, headline
