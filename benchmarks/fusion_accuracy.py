"""The default fusion against its members and against scikit-learn's ensembles, on the same outer folds.

    python benchmarks/fusion_accuracy.py --debrecen messidor_features.arff --cache peers/

Exits 1 if the fusion misses a target. No setting is special to a data set, on either side.
"""

import argparse
import hashlib
import inspect
import json
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn import datasets, ensemble, metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from distclass.cli.summaries import table
from distclass.compute.clusters import local_client
from distclass.pipeline.evaluate import evaluate
from distclass.pipeline.ingest import ingest
from distclass.store.feature_store import open_store
from distclass.store.location import Location

WEKA_SETS = (
    "breast-cancer",
    "credit-g",
    "diabetes",
    "glass",
    "ionosphere",
    "segment-challenge",
    "soybean",
    "vote",
)
SKLEARN_SETS = ("breast_cancer", "digits", "wine")
TO_BEAT = ("stacking", "soft vote", "boosting")
PEERS = (*TO_BEAT, "forest")
OUTER_FOLDS = 5
MOST_BEHIND = 0.01  # the best member, on any one set
DEBRECEN_ACCURACY = 0.74

Scores = dict[str, dict[str, float]]  # classifier → accuracy and log_loss


@dataclass(frozen=True)
class Run:
    """Our result on a data set, and what the peers need to face the same folds."""

    result: dict[str, Any]
    X: np.ndarray  # categories as codes, missing as NaN
    categorical: np.ndarray
    y: np.ndarray
    folds: np.ndarray

    @property
    def best_member(self) -> tuple[str, float]:
        name, best = max(self.result["members"].items(), key=lambda item: item[1]["accuracy"])
        return name, best["accuracy"]

    @property
    def gap(self) -> float:
        return self.result["fused"]["accuracy"] - self.best_member[1]


def run_ours(name: str, data: Any, y: Any, client: Any) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        store, report = Path(folder, "store"), Path(folder, "report")
        ingest(data, store, y=y, client=client)
        result = evaluate(store, report, outer_folds=OUTER_FOLDS, client=client)
        dataset, predictions = open_store(Location.of(store)), pd.read_parquet(report / "predictions")
        X = np.asarray(dataset.X.read(range(dataset.rows)), np.float64)
    labels = np.unique(predictions["truth"], return_inverse=True)[1]
    run = Run(result, X, np.array(dataset.schema.levels) > 0, labels, predictions["fold"].to_numpy())
    print(
        f"{name}: {result['fused']['accuracy']:.1%}, {100 * run.gap:+.1f} on its best member", file=sys.stderr
    )
    return run


def peer_posteriors(run: Run, train: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
    encode = ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), ~run.categorical),
            ("categories", OneHotEncoder(handle_unknown="ignore", sparse_output=False), run.categorical),
        ]
    )
    X, y, unseen = encode.fit_transform(run.X[train]), run.y[train], encode.transform(run.X[test])
    inner = StratifiedKFold(5, shuffle=True, random_state=0)
    knn_grid = {"n_neighbors": [1, 3, 5, 7, 11, 15, 21, 31], "p": [1, 2]}
    svm_grid = {"C": [0.25, 1, 4, 16, 64], "gamma": np.array([1 / 16, 1 / 4, 1, 4]) / X.var(axis=0).sum()}
    knn = GridSearchCV(KNeighborsClassifier(weights="distance"), knn_grid, cv=inner).fit(X, y).best_estimator_
    svm = GridSearchCV(SVC(), svm_grid, cv=inner).fit(X, y).best_estimator_
    tree = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2)
    members = [
        ("knn", knn),
        ("svm", CalibratedClassifierCV(svm, ensemble=False)),
        ("nb", GaussianNB()),
        ("trees", ensemble.AdaBoostClassifier(tree, n_estimators=50, random_state=0)),
    ]
    stack = ensemble.StackingClassifier(members, LogisticRegression(max_iter=1000), cv=inner).fit(X, y)
    boosting = ensemble.HistGradientBoostingClassifier(categorical_features=run.categorical, random_state=0)
    return {
        "stacking": stack.predict_proba(unseen),
        # What VotingClassifier(voting="soft") computes, from the members that the stack has fitted already.
        "soft vote": np.mean([member.predict_proba(unseen) for member in stack.estimators_], axis=0),
        "boosting": boosting.fit(run.X[train], y).predict_proba(run.X[test]),
        "forest": ensemble.RandomForestClassifier(300, random_state=0).fit(X, y).predict_proba(unseen),
    }


def score_peers(run: Run) -> Scores:
    pooled = {name: np.zeros((len(run.y), run.y.max() + 1)) for name in PEERS}
    for fold in np.unique(run.folds):
        # The warnings are of classes with fewer rows than there are inner folds.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
            found = peer_posteriors(run, run.folds != fold, run.folds == fold)
        for name, posteriors in found.items():
            pooled[name][run.folds == fold] = posteriors
    return {
        name: {
            "accuracy": metrics.accuracy_score(run.y, posteriors.argmax(axis=1)),
            "log_loss": metrics.log_loss(run.y, np.minimum(posteriors, 1)),
        }
        for name, posteriors in pooled.items()
    }


def cached_peers(name: str, run: Run, cache: Path | None) -> Scores:
    """Kept under all that they depend on: the data, the folds, the peers' code and scikit-learn's version."""
    if cache is None:
        return score_peers(run)
    key = hashlib.sha256((sklearn.__version__ + inspect.getsource(peer_posteriors)).encode())
    for array in (run.X, run.categorical, run.y, run.folds):
        key.update(array.tobytes())
    file = cache / f"{name}-{key.hexdigest()[:16]}.json"
    if not file.exists():
        cache.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(score_peers(run)))
    return json.loads(file.read_text())


def mean_scores(scores: list[Scores]) -> Scores:
    return {
        name: {key: float(np.mean([each[name][key] for each in scores])) for key in ("accuracy", "log_loss")}
        for name in ("fused", *PEERS)
    }


def print_table(runs: dict[str, Run], scores: dict[str, Scores], means: Scores) -> None:
    def cells(found: Scores) -> list[str]:
        return [f"{100 * found[name]['accuracy']:.2f} / {found[name]['log_loss']:.3f}" for name in means]

    rows = [
        (
            name,
            f"{run.best_member[0]} {100 * run.best_member[1]:.2f}",
            f"{100 * run.gap:+.2f}",
            *cells(scores[name]),
        )
        for name, run in runs.items()
    ]
    best = np.mean([run.best_member[1] for run in runs.values()])
    mean = ("mean", f"{100 * best:.2f}", f"{100 * (means['fused']['accuracy'] - best):+.2f}", *cells(means))
    print("\n".join(table([("accuracy, % / log loss", "best member", "gap", *means), *rows, mean])))


def misses(runs: dict[str, Run], means: Scores, debrecen: float) -> list[str]:
    fused = means["fused"]
    found = [
        f"accuracy is not above {name}" for name in TO_BEAT if fused["accuracy"] <= means[name]["accuracy"]
    ]
    found += [
        f"log loss is not below {name}" for name in TO_BEAT if fused["log_loss"] >= means[name]["log_loss"]
    ]
    found += [
        f"{-100 * run.gap:.2f} points behind {run.best_member[0]} on {name}"
        for name, run in runs.items()
        if round(run.gap, 9) < -MOST_BEHIND
    ]
    return found + ([f"Debrecen is under {DEBRECEN_ACCURACY:.0%}"] if debrecen < DEBRECEN_ACCURACY else [])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--debrecen", type=Path, required=True, help="UCI's messidor_features.arff")
    parser.add_argument(
        "--weka", type=Path, default="/usr/share/doc/weka/examples", help="Weka's example sets"
    )
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' results between runs")
    given = parser.parse_args()
    for file in (given.debrecen, *(given.weka / f"{name}.arff" for name in WEKA_SETS)):
        if not file.exists():
            parser.error(f"there is no {file}")
    return given


def main() -> int:
    given = parse_arguments()
    sources = {name: (given.weka / f"{name}.arff", None) for name in WEKA_SETS}
    sources |= {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in SKLEARN_SETS}
    with local_client() as client:
        runs = {name: run_ours(name, data, y, client) for name, (data, y) in sources.items()}
        debrecen = run_ours("debrecen", given.debrecen, None, client).result["fused"]["accuracy"]
    scores = {
        name: {"fused": run.result["fused"], **cached_peers(name, run, given.cache)}
        for name, run in runs.items()
    }
    means = mean_scores(list(scores.values()))
    print_table(runs, scores, means)
    print(f"Debrecen: {debrecen:.2%}")
    missed = misses(runs, means, debrecen)
    print("\n".join(f"MISS: {text}" for text in missed) or "Every target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
