"""Members through the public API, on a running local cluster. Inputs are in memory on both sides."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import StratifiedKFold

import distclass
from benchmarks import fashion
from benchmarks.races.race import CORES, Peer, Race, library, real_data, same_labels
from distclass.compute.clusters import local_client
from distclass.estimators import C45Classifier, KNNClassifier, NaiveBayesClassifier, SVMClassifier

MACHINE = {"C": 10, "gamma": 1 / 784}
GRID = {"C": [1, 10, 100], "gamma": [0.25 / 784, 1 / 784, 4 / 784]}
K, LETTER_ROWS = 10, 16_000


@contextmanager
def running_cluster() -> Iterator[None]:
    with local_client() as client, client.as_current():
        warm_up()
        yield


def letter() -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_csv(real_data("letter/letter.csv"))
    y = pd.factorize(table.pop("label"), sort=True)[0]
    return np.ascontiguousarray(table, np.float32), y


def warm_up() -> None:
    """Compile and import, on other data than any that is timed."""
    random = np.random.default_rng(1)
    for width in (16, 200):
        X, y = random.standard_normal((2100, width), np.float32), np.arange(2100) % 2
        X[:, 0] += y
        for model in (
            KNNClassifier(),
            KNNClassifier(metric="manhattan"),
            SVMClassifier(),
            NaiveBayesClassifier(),
            C45Classifier(),
        ):
            model.fit(X, y).predict(X[:99])
        our_grid(X[:200], y[:200])


def same_distances(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
    """Peers rank in float32 and break ties freely, so distances are compared rather than rows."""
    worst = float(np.max(np.abs(ours - theirs) / ours.mean()))
    return worst < 1e-2, f"distances within {worst:.0e}"


def same_scores(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
    worst = float(np.abs(ours - theirs).max())
    return worst <= 0.002, f"scores within {worst:.4f}"


def knn_race(
    title: str, X: np.ndarray, queries: np.ndarray, metric: str, targets: dict[str, float], chunk: int = 0
) -> Race:
    """With a `chunk`, we get the queries as a Dask array of so many rows a chunk."""
    y, given = np.arange(len(X)) % 2, da.from_array(queries, (chunk, -1)).persist() if chunk else queries

    def nearest(package: str, algorithm: str = "brute") -> np.ndarray:
        model = library(f"{package}.neighbors.KNeighborsClassifier")(
            K, metric=metric, algorithm=algorithm, n_jobs=CORES
        )
        return model.fit(X, y).kneighbors(queries)[0]

    def faiss() -> np.ndarray:
        index = library("faiss.IndexFlat")(
            X.shape[1], library(f"faiss.METRIC_L{2 if metric == 'euclidean' else 1}")
        )
        index.add(X)
        found = index.search(queries, K)[0]
        return np.sqrt(np.maximum(found, 0)) if metric == "euclidean" else found

    ways = {
        "scikit-learn": partial(nearest, "sklearn"),
        "FAISS": faiss,
        "intelex": partial(nearest, "sklearnex"),
    }
    return Race(
        title,
        lambda: np.asarray(KNNClassifier(K, metric=metric).fit(X, y).kneighbors(given)[0]),
        [Peer(name, ways[name], target) for name, target in targets.items()],
        same_distances,
    )


def knn() -> Race:
    X, _, queries, _ = fashion.standardised()
    targets = {"scikit-learn": 2, "FAISS": 3, "intelex": 1.5}
    return knn_race("Euclidean kNN: 10,000 × 60,000, k = 10, fit included", X, queries, "euclidean", targets)


def knn_dask(_: Path) -> Iterator[Race]:
    """A cluster must first be sent the 188 MB of training rows."""
    X, _labels, queries, _truth = fashion.standardised()
    for where, context in (("Dask's threads", nullcontext), ("a cluster", running_cluster)):
        with context():
            title = f"Euclidean kNN, with the queries in a Dask array, on {where}"
            yield knn_race(title, X, queries, "euclidean", {"FAISS": 3}, chunk=1000)


def knn_noise() -> Race:
    rows = np.random.default_rng(0).standard_normal((70_000, 784), np.float32)
    return knn_race(
        "kNN on noise: Gaussian, the same shape",
        rows[:60_000],
        rows[60_000:],
        "euclidean",
        {"FAISS": 0.9, "intelex": 0.9},
    )


def knn_letter() -> Race:
    rows, _ = letter()
    targets = dict.fromkeys(("scikit-learn", "FAISS", "intelex"), 0.9)
    return knn_race(
        "kNN on letter: 4,000 × 16,000, 16 features",
        rows[:LETTER_ROWS],
        rows[LETTER_ROWS:],
        "euclidean",
        targets,
    )


def knn_manhattan() -> Race:
    X, _, queries, _ = fashion.standardised()
    targets = {"scikit-learn": 20, "intelex": 1.2}
    return knn_race("Manhattan kNN: 2,000 × 60,000", X, queries[:2000], "manhattan", targets)


def our_grid(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    settings = {"scale": "none", "svm.kernel": "rbf", "svm.C": GRID["C"], "svm.gamma": GRID["gamma"]}
    with tempfile.TemporaryDirectory() as folder:
        grid = distclass.train(X, f"{folder}/model", y=y, members="svm", settings=settings)["members"]["svm"][
            "grid"
        ]
    return np.array([entry["cv_accuracy"] for entry in sorted(grid, key=lambda entry: entry["params"]["C"])])


def svm_grid() -> Race:
    X, y = (part[:4000] for part in fashion.standardised()[:2])
    folds = StratifiedKFold(5, shuffle=True, random_state=0)  # the same as ours

    def search(searcher: str, machine: str, **how: Any) -> np.ndarray:
        return (
            library(searcher)(library(machine)(), GRID, cv=folds, **how)
            .fit(X, y)
            .cv_results_["mean_test_score"]
        )

    plain = "sklearn.model_selection.GridSearchCV"
    peers = [
        Peer("`GridSearchCV`", partial(search, plain, "sklearn.svm.SVC", n_jobs=CORES), 30),
        Peer("dask-ml", partial(search, "dask_ml.model_selection.GridSearchCV", "sklearn.svm.SVC"), 30),
        Peer("intelex", partial(search, plain, "sklearnex.svm.SVC"), 15),
    ]
    return Race(
        "RBF grid: 4,000 rows, 3 × 3 × 5 folds, as a whole `train`",
        partial(our_grid, X, y),
        peers,
        same_scores,
    )


_fitted: dict[str, Any] = {}


def fit_machine(kind: str) -> Any:
    X, y = (part[:20_000] for part in fashion.standardised()[:2])
    machine = (
        SVMClassifier(**MACHINE)
        if kind == "distclass"
        else library(f"{kind}.svm.SVC")(**MACHINE, cache_size=2000)
    )
    _fitted[kind] = machine.fit(X, y)
    return machine


def svm_fit() -> Race:
    probes = fashion.standardised()[2][:2000]
    peers = [
        Peer("scikit-learn", partial(fit_machine, "sklearn"), 5),
        Peer("intelex", partial(fit_machine, "sklearnex"), 1.5),
    ]
    return Race(
        "SVM fit: 20,000 rows",
        partial(fit_machine, "distclass"),
        peers,
        lambda ours, theirs: same_labels(ours.predict(probes), theirs.predict(probes)),
    )


def svm_predict() -> Race:
    X = fashion.standardised()[0]
    ours, libsvm, intelex = (
        _fitted.get(kind) or fit_machine(kind) for kind in ("distclass", "sklearn", "sklearnex")
    )
    peers = [
        Peer("scikit-learn", partial(on_all_cores, libsvm.predict, X), 15),
        Peer("intelex", partial(intelex.predict, X), 2),
    ]
    return Race("SVM predict: 60,000 rows, with that model", partial(ours.predict, X), peers, same_labels)


def on_all_cores(predict: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
    return np.concatenate(
        Parallel(CORES, prefer="threads")(delayed(predict)(part) for part in np.array_split(X, CORES))
    )


def naive_bayes() -> Race:
    X, y = (np.concatenate([part] * 10) for part in fashion.standardised()[:2])

    def dask_ml() -> np.ndarray:
        lazy, labels = da.from_array(X, (20_000, -1), name=False), da.from_array(y, 20_000)
        with dask.config.set(scheduler="threads"):  # on a cluster, the rows would travel inside the graph
            model = library("dask_ml.naive_bayes.GaussianNB")(classes=np.arange(10)).fit(lazy, labels)
            return model.predict(lazy).compute()

    @cache
    def exact() -> np.ndarray:
        rows = X[: fashion.TRAINING_ROWS].astype(np.float64)
        return np.tile(
            library("sklearn.naive_bayes.GaussianNB")().fit(rows, y[: len(rows)]).predict(rows), 10
        )

    def compare(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
        """The peers sum in float32, and dask-ml does not smooth, so ours is held to GaussianNB in float64."""
        same, how = same_labels(ours, exact())
        return same, f"{how} as in float64; {np.mean(ours == theirs):.1%} with its float32"

    peers = [
        Peer(
            "scikit-learn",
            lambda: on_all_cores(library("sklearn.naive_bayes.GaussianNB")().fit(X, y).predict, X),
            3,
        ),
        Peer("dask-ml", dask_ml, 1),
    ]
    return Race(
        "naive Bayes: fit and predict, 600,000 rows",
        lambda: NaiveBayesClassifier().fit(X, y).predict(X),
        peers,
        compare,
    )


def on_the_cluster(build: Callable[[], Race]) -> Callable[[Path], Iterator[Race]]:
    def races(_: Path) -> Iterator[Race]:
        with running_cluster():
            yield build()

    races.__name__ = build.__name__
    return races


RACES = (
    knn_dask,
    *map(
        on_the_cluster,
        (knn, knn_noise, knn_letter, knn_manhattan, svm_grid, svm_fit, svm_predict, naive_bayes),
    ),
)
