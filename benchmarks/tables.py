"""Default settings against CatBoost, AutoGluon and scikit-learn, on twenty tables and the same splits.

    python benchmarks/tables.py RESULTS --tables FOLDER distclass catboost boosting
    OTHER_PYTHON benchmarks/tables.py RESULTS autogluon

FOLDER holds CSV files with a column `label`; Weka's and scikit-learn's examples are added. Each contestant trains on
two thirds of a table, on one thread. RESULTS keeps the splits and every score, so that AutoGluon, which pins old
libraries, can run from an environment of its own. It gets five times our CPU time. A missed target gives status 1.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, metrics
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

WEKA = Path("/usr/share/doc/weka/examples")
WEKA_SETS = "breast-cancer credit-g diabetes glass ionosphere segment-challenge soybean vote"
SKLEARN_SETS = "breast_cancer digits wine"
TARGETS = {"catboost": 0.97, "autogluon": 1.0}  # our log loss over theirs
FEW_ROWS, FEW_CELLS = 2000, 500_000  # up to here each third is tested in turn, and beyond only one

# Training rows with their `label`, test rows, and our seconds for them, to the probabilities of classes 0, 1, …
Contestant = Callable[[pd.DataFrame, pd.DataFrame, float], Any]


def write_splits(tables: Path, results: Path) -> None:
    from scipy.io import arff

    frames = {file.name.partition(".")[0]: pd.read_csv(file) for file in sorted(tables.glob("*.csv*"))}
    for name in WEKA_SETS.split():
        text = (WEKA / f"{name}.arff").read_text().replace(", ", ",")  # scipy keeps such blanks
        with tempfile.TemporaryFile("w+") as file:
            file.write(text)
            file.seek(0)
            frame = pd.DataFrame(arff.loadarff(file)[0])
        frames[name] = frame.map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)
    for name in SKLEARN_SETS.split():
        frames[name] = getattr(datasets, f"load_{name}")(as_frame=True).frame
    for name, frame in frames.items():
        labels, rows = pd.factorize(frame.iloc[:, -1], sort=True)[0], frame.iloc[:, :-1].replace("?", None)
        rows.columns = [f"x{place}" for place in range(rows.shape[1])]
        folds = np.empty(len(rows), int)
        for fold, (_, test) in enumerate(
            StratifiedKFold(3, shuffle=True, random_state=0).split(rows, labels)
        ):
            folds[test] = fold
        rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
        roles = pd.DataFrame({"label": labels, "fold": folds})
        pd.concat([rows, roles], axis=1).to_parquet(results / f"{name}.parquet")


@cache
def running_client() -> Any:
    from distributed import Client

    import distclass

    client = Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with tempfile.TemporaryDirectory() as folder:  # imports and loads the kernels, off the clock
        X, y = datasets.load_wine(return_X_y=True)
        distclass.train(X, f"{folder}/model", y=y, client=client, quiet=True)
    return client


def ours(train: pd.DataFrame, test: pd.DataFrame, _: float) -> Any:
    import distclass

    with tempfile.TemporaryDirectory() as folder:
        distclass.train(train, f"{folder}/model", client=running_client(), quiet=True)
        distclass.predict(f"{folder}/model", test, f"{folder}/out", client=running_client(), quiet=True)
        shares = (
            train["label"].value_counts(normalize=True).add_prefix("p_")
        )  # for a row with no value at all
        return pd.read_parquet(f"{folder}/out").filter(regex="^p_").fillna(shares)


def catboost(train: pd.DataFrame, test: pd.DataFrame, _: float) -> Any:
    from catboost import CatBoostClassifier

    text = list(test.select_dtypes("category"))
    X, unseen = (each.assign(**{name: each[name].cat.codes for name in text}) for each in (train, test))
    model = CatBoostClassifier(cat_features=text, thread_count=1, verbose=False, allow_writing_files=False)
    if train["label"].max() >= 10:  # its statistics of categories take over ten minutes a fit
        model.set_params(one_hot_max_size=255)
    return model.fit(X.drop(columns="label"), X["label"]).predict_proba(unseen)


def autogluon(train: pd.DataFrame, test: pd.DataFrame, our_seconds: float) -> Any:
    from autogluon.tabular import TabularPredictor

    with tempfile.TemporaryDirectory() as folder:
        kind = "binary" if train["label"].max() == 1 else "multiclass"
        predictor = TabularPredictor(
            "label", kind, "log_loss", folder, verbosity=0, learner_kwargs={"label_count_threshold": 1}
        )
        predictor.fit(
            train,
            time_limit=5 * our_seconds,
            hyperparameters={"GBM": [{}, {"extra_trees": True}], "CAT": {}, "RF": {}, "XT": {}},
            num_bag_folds=5,
            num_cpus=1,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        return predictor.predict_proba(test).sort_index(axis=1)


def boosting(train: pd.DataFrame, test: pd.DataFrame, _: float) -> Any:
    model = ensemble.HistGradientBoostingClassifier(random_state=0)
    return model.fit(train.drop(columns="label"), train["label"]).predict_proba(test)


CONTESTANTS: dict[str, Contestant] = {
    "distclass": ours,
    "catboost": catboost,
    "autogluon": autogluon,
    "boosting": boosting,
}


def score(name: str, table: Path, our_seconds: float) -> dict[str, float]:
    frame = pd.read_parquet(table)
    folds, found = frame.pop("fold"), []
    is_small = len(frame) <= FEW_ROWS and frame.size <= FEW_CELLS
    tested = [folds == fold for fold in range(3 if is_small else 1)]
    if name == "distclass":
        running_client()
    started = time.process_time()
    with threadpool_limits(1):
        for rows in tested:
            train, test = frame[~rows].reset_index(drop=True), frame[rows].reset_index(drop=True)
            found.append(CONTESTANTS[name](train, test.drop(columns="label"), our_seconds))
    seconds = (time.process_time() - started) / len(tested)
    truth, posteriors = np.concatenate([frame["label"][rows] for rows in tested]), np.vstack(found)
    return {
        "accuracy": 100 * metrics.accuracy_score(truth, posteriors.argmax(axis=1)),
        "log_loss": metrics.log_loss(truth, posteriors / posteriors.sum(axis=1, keepdims=True)),
        "seconds": seconds,
    }


def report(results: Path) -> bool:
    """Print what the folder holds, and tell whether it meets every target."""
    scores = pd.DataFrame(
        {tuple(file.stem.split(".")): json.loads(file.read_text()) for file in results.glob("*.json")}
    ).T.unstack()
    print(scores.round(3).to_string())
    losses, met = scores["log_loss"], True
    for name in losses if "distclass" in losses else ():
        ratio = np.exp(np.log(losses["distclass"] / losses[name]).mean(skipna=False))
        accuracy, seconds = scores["accuracy", name].mean(), scores["seconds", name].sum()
        print(
            f"{name}: accuracy {accuracy:.2f}%, {seconds:.0f} CPU-seconds; our log loss is {ratio:.3f} of it"
        )
        met &= name not in TARGETS or ratio <= TARGETS[name]
    return bool(met) and set(TARGETS) <= set(losses)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("contestants", nargs="+", choices=CONTESTANTS)
    parser.add_argument("--tables", type=Path, help="write the splits of these tables first")
    given = parser.parse_args()
    if given.tables:
        given.results.mkdir(parents=True, exist_ok=True)
        write_splits(given.tables, given.results)
    for name in given.contestants:
        for table in sorted(given.results.glob("*.parquet")):
            if not (file := table.with_suffix(f".{name}.json")).exists():
                own = table.with_suffix(".distclass.json")
                seconds = json.loads(own.read_text())["seconds"] if name == "autogluon" else 0
                file.write_text(json.dumps(score(name, table, seconds)))
    sys.exit(not report(given.results))


if __name__ == "__main__":
    main()
