"""What `benchmarks.speed` times. Each peer gets all cores, and its fastest way that we know."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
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
from distclass.estimators import KNNClassifier, NaiveBayesClassifier, SVMClassifier

CORES = len(os.sched_getaffinity(0))
LETTER = Path(
    os.environ.get("LETTER_CSV", Path(__file__).resolve().parents[2] / "shared/data/letter/letter.csv")
)
MACHINE = {"C": 10, "gamma": 1 / 784}
GRID = {"C": [1, 10, 100], "gamma": [0.25 / 784, 1 / 784, 4 / 784]}
K = 10


@dataclass(frozen=True)
class Peer:
    name: str
    work: Callable[[], Any]
    target: float


@dataclass(frozen=True)
class Race:
    title: str
    ours: Callable[[], Any]
    peers: list[Peer]
    compare: Callable[[Any, Any], tuple[bool, str]]  # whether two answers agree, and how well


def library(name: str) -> Any:
    """A peer is imported when its turn comes, so a race can be run without the others' packages."""
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(module), attribute)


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
        ):
            model.fit(X, y).predict(X[:99])
        our_grid(X[:200], y[:200])


def same_distances(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
    """Peers rank in float32 and break ties freely, so distances are compared rather than rows."""
    worst = float(np.max(np.abs(ours - theirs) / ours.mean()))
    return worst < 1e-2, f"distances within {worst:.0e} of their mean"


def same_labels(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
    share = float(np.mean(ours == theirs))
    return share >= 0.999, f"{share:.2%} of labels agree"


def same_scores(ours: np.ndarray, theirs: np.ndarray) -> tuple[bool, str]:
    worst = float(np.abs(ours - theirs).max())
    return worst <= 0.002, f"scores within {worst:.4f}"


def knn_race(title: str, X: np.ndarray, queries: np.ndarray, metric: str, targets: dict[str, float]) -> Race:
    y = np.arange(len(X)) % 2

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
        lambda: KNNClassifier(K, metric=metric).fit(X, y).kneighbors(queries)[0],
        [Peer(name, ways[name], target) for name, target in targets.items()],
        same_distances,
    )


def knn() -> Race:
    X, _, queries, _ = fashion.standardised()
    targets = {"scikit-learn": 2, "FAISS": 2.5, "intelex": 1.5}
    return knn_race("Euclidean kNN, 10,000 × 60,000", X, queries, "euclidean", targets)


def knn_noise() -> Race:
    rows = np.random.default_rng(0).standard_normal((70_000, 784), np.float32)
    return knn_race(
        "the same on noise", rows[:60_000], rows[60_000:], "euclidean", {"FAISS": 0.9, "intelex": 0.9}
    )


def knn_letter() -> Race:
    rows = np.ascontiguousarray(pd.read_csv(LETTER).drop(columns="label"), np.float32)
    targets = dict.fromkeys(("scikit-learn", "FAISS", "intelex"), 0.9)
    return knn_race(
        "Euclidean kNN on letter, 4,000 × 16,000", rows[:16_000], rows[16_000:], "euclidean", targets
    )


def knn_manhattan() -> Race:
    X, _, queries, _ = fashion.standardised()
    targets = {"scikit-learn": 20, "intelex": 1.2}
    return knn_race("Manhattan kNN, 2,000 × 60,000", X, queries[:2000], "manhattan", targets)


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
        Peer("scikit-learn", partial(search, plain, "sklearn.svm.SVC", n_jobs=CORES), 30),
        Peer("dask-ml", partial(search, "dask_ml.model_selection.GridSearchCV", "sklearn.svm.SVC"), 30),
        Peer("intelex", partial(search, plain, "sklearnex.svm.SVC"), 15),
    ]
    return Race(
        "RBF grid, 4,000 rows, 3 × 3 × 5 folds, as a whole train", partial(our_grid, X, y), peers, same_scores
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
        "one SVM fit, 20,000 rows",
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
    return Race("SVM predict, 60,000 rows", partial(ours.predict, X), peers, same_labels)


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
        return same, f"{how} with float64 GaussianNB, {np.mean(ours == theirs):.2%} with this peer"

    peers = [
        Peer(
            "scikit-learn",
            lambda: on_all_cores(library("sklearn.naive_bayes.GaussianNB")().fit(X, y).predict, X),
            3,
        ),
        Peer("dask-ml", dask_ml, 1),
    ]
    return Race(
        "naive Bayes, fit and predict, 600,000 rows",
        lambda: NaiveBayesClassifier().fit(X, y).predict(X),
        peers,
        compare,
    )


def command(*arguments: Any, cwd: str) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def small_job() -> Race:
    from sklearn.datasets import load_digits

    folder = tempfile.TemporaryDirectory()
    load_digits(as_frame=True).frame[:1000].to_csv(f"{folder.name}/digits.csv", index=False)
    train = ["-m", "distclass", "train", "digits.csv", "model", "--label", "target", "--overwrite", "--quiet"]
    train += ["--members", "knn,svm,nb,bn,c45"]
    imports = Peer(
        "imports alone",
        lambda: command("-c", "import distributed, sklearn.svm, numba, zarr", cwd=folder.name),
        1 / 3,
    )
    title = "the command `train` with five members on 1,000 digits"
    return Race(
        title, lambda: command(*train, cwd=folder.name), [imports], lambda *_: (True, "nothing to compare")
    )


def headline() -> Race:
    (images, y), cut, folder = fashion.pixels(), fashion.TRAINING_ROWS, tempfile.TemporaryDirectory()
    np.savez(f"{folder.name}/train.npz", X=images[:cut], y=y[:cut])
    np.savez(f"{folder.name}/test.npz", X=images[cut:])

    def ours() -> float:
        command("-m", "distclass", "train", "train.npz", "model", "--overwrite", cwd=folder.name)
        command("-m", "distclass", "predict", "model", "test.npz", "out", "--overwrite", cwd=folder.name)
        return float(np.mean(pd.read_parquet(f"{folder.name}/out")["label"] == y[cut:]))

    def one_machine() -> float:
        X, labels, test, truth = fashion.standardised()
        machine = library("sklearn.svm.SVC")(**MACHINE, cache_size=2000).fit(X, labels)
        return float(np.mean(on_all_cores(machine.predict, test) == truth))

    return Race(
        "the commands `train` on 60,000 rows and `predict` on 10,000, all defaults",
        ours,
        [Peer("one SVC", one_machine, 2)],
        lambda ours, theirs: (ours >= 0.902, f"accuracy {ours:.2%} (target 90.2%) against {theirs:.2%}"),
    )


RACES: dict[str, Callable[[], Race]] = {
    race.__name__.replace("_", "-"): race
    for race in (
        knn,
        knn_noise,
        knn_letter,
        knn_manhattan,
        svm_grid,
        svm_fit,
        svm_predict,
        naive_bayes,
        small_job,
        headline,
    )
}
