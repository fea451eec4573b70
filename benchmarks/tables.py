"""Default settings against CatBoost, scikit-learn and AutoGluon, on nineteen tables and the same splits.

    python -m benchmarks.tables PEER ... [--tables TABLE ...]

Each contestant trains on two thirds of a table, on one thread. AutoGluon alone has every core, for four minutes, and
runs on the seven tables with the most rows. It pins old libraries, so AUTOGLUON_PYTHON names the Python of an
environment with `autogluon.tabular[catboost,fastai,lightgbm,xgboost]`. A missed target gives status 1.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import arff
from sklearn import datasets, ensemble, metrics
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from benchmarks.races.race import real_data

WEKA = Path("/usr/share/doc/weka/examples")
# Weka's credit-g is left out: it is the same data as credit_g.
WEKA_SETS = "segment-challenge", "diabetes", "soybean", "vote", "ionosphere", "breast-cancer", "glass"
SKLEARN_SETS = "digits", "breast_cancer", "wine"
LONG = "adult", "mammography", "phoneme", "spambase", "thyroid_sick", "digits", "segment-challenge"
WIDE = "genes_tox171", "radiomics_lgg"
TABLES = tuple(dict.fromkeys([*LONG, "credit_g", "heart_cleveland", *WEKA_SETS, *SKLEARN_SETS, *WIDE]))
TARGETS = {"catboost": 0.97, "autogluon": 1.0}  # our log loss over theirs
FEW_ROWS, FEW_CELLS = 1000, 500_000  # up to here each third is tested in turn, and beyond only one
AUTOGLUON_SECONDS = 240

Score = dict[str, float]


def read(table: str) -> pd.DataFrame:
    """Give a table with categorical columns for its text, and classes 0, 1, … in `label`."""
    if table in WEKA_SETS:
        text = (WEKA / f"{table}.arff").read_text().replace(", ", ",")  # scipy keeps such blanks
        frame = pd.DataFrame(arff.loadarff(io.StringIO(text))[0])
        frame = frame.map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)
    elif table in SKLEARN_SETS:
        frame = getattr(datasets, f"load_{table}")(as_frame=True).frame
    else:
        frame = pd.read_csv(real_data(f"tables/{table}.csv.gz"))
    labels, rows = pd.factorize(frame.iloc[:, -1], sort=True)[0], frame.iloc[:, :-1].replace("?", None)
    rows.columns = [f"x{place}" for place in range(rows.shape[1])]
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    return pd.concat([rows, pd.Series(labels, name="label")], axis=1)


@cache
def running_client() -> Any:
    from distributed import Client

    import distclass

    client = Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with tempfile.TemporaryDirectory() as folder:  # imports and loads the kernels, off the clock
        X, y = datasets.load_wine(return_X_y=True)
        distclass.train(X, f"{folder}/model", y=y, client=client, quiet=True)
    return client


def ours(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    import distclass

    with tempfile.TemporaryDirectory() as folder:
        distclass.train(train, f"{folder}/model", client=running_client(), quiet=True)
        distclass.predict(f"{folder}/model", test, f"{folder}/out", client=running_client(), quiet=True)
        shares = (
            train["label"].value_counts(normalize=True).add_prefix("p_")
        )  # for a row with no value at all
        return pd.read_parquet(f"{folder}/out").filter(regex="^p_").fillna(shares)


def catboost(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    from catboost import CatBoostClassifier

    text = list(test.select_dtypes("category"))
    X, unseen = (each.assign(**{name: each[name].cat.codes for name in text}) for each in (train, test))
    model = CatBoostClassifier(cat_features=text, thread_count=1, verbose=False, allow_writing_files=False)
    if train["label"].max() >= 10:  # its statistics of categories take over ten minutes a fit
        model.set_params(one_hot_max_size=255)
    return model.fit(X.drop(columns="label"), X["label"]).predict_proba(unseen)


def boosting(train: pd.DataFrame, test: pd.DataFrame) -> Any:
    model = ensemble.HistGradientBoostingClassifier(random_state=0)
    return model.fit(train.drop(columns="label"), train["label"]).predict_proba(test)


def autogluon(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, Any]:
    """Give the posteriors, the seconds on the clock, and how many neural networks were fitted."""
    if not (python := os.environ.get("AUTOGLUON_PYTHON")):
        raise SystemExit("Set AUTOGLUON_PYTHON to the Python of an environment that has AutoGluon.")
    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(f"{folder}/train.parquet")
        test.to_parquet(f"{folder}/test.parquet")
        script = Path(__file__).with_name("best_quality.py")
        subprocess.run([python, script, str(AUTOGLUON_SECONDS)], cwd=folder, check=True)
        return json.loads(Path(folder, "answer.json").read_text())


# From training rows with their `label`, and test rows, to the posteriors or a dict that has them
CONTESTANTS: dict[str, Callable[[pd.DataFrame, pd.DataFrame], Any]] = {
    "distclass": ours,
    "catboost": catboost,
    "boosting": boosting,
    "autogluon": autogluon,
}


def score(contestant: str, table: str) -> Score:
    """Give the accuracy and log loss on the test rows, and the CPU-seconds of one split."""
    frame, found, more = read(table), [], {}
    splits = list(StratifiedKFold(3, shuffle=True, random_state=0).split(frame, frame["label"]))
    splits = splits if len(frame) <= FEW_ROWS and frame.size <= FEW_CELLS else splits[:1]
    if contestant == "distclass":
        running_client()
    started = time.process_time()
    with threadpool_limits(1):
        for split in splits:
            train, test = (frame.iloc[rows].reset_index(drop=True) for rows in split)
            answer = CONTESTANTS[contestant](train, test.drop(columns="label"))
            more = answer if isinstance(answer, dict) else {"posteriors": answer}
            found.append(more.pop("posteriors"))
    seconds = (time.process_time() - started) / len(splits)
    truth, posteriors = np.concatenate([frame["label"][rows] for _, rows in splits]), np.vstack(found)
    return {
        "rows": len(frame),
        "accuracy": metrics.accuracy_score(truth, posteriors.argmax(axis=1)),
        "log_loss": metrics.log_loss(truth, posteriors / posteriors.sum(axis=1, keepdims=True)),
        "seconds": seconds,
    } | more


def compared(own: Sequence[Score], peer: Sequence[Score]) -> dict[str, Any]:
    """Sum up the scores of the same tables. `ratio` is the geometric mean of our log loss over the peer's."""
    sides = pd.DataFrame(own), pd.DataFrame(peer)
    ratios = sides[0]["log_loss"] / sides[1]["log_loss"]
    return {
        "tables": len(ratios),
        "wins": int((ratios < 1).sum()),
        "ratio": float(np.exp(np.log(ratios).mean())),
        "accuracy": [float(side["accuracy"].mean()) for side in sides],
        "seconds": [float(side["seconds"].sum()) for side in sides],
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peers", nargs="+", choices=list(CONTESTANTS)[1:])
    parser.add_argument("--tables", nargs="+", choices=TABLES, metavar="TABLE")
    given, met = parser.parse_args(), True

    @cache
    def shown(contestant: str, table: str) -> Score:
        print(table, contestant, found := score(contestant, table), flush=True)
        return found

    for peer in given.peers:
        tables = given.tables or (LONG if peer == "autogluon" else TABLES)
        summary = compared(*([shown(name, table) for table in tables] for name in ("distclass", peer)))
        print(f"against {peer}: {summary}; the target for the ratio is {TARGETS.get(peer)}")
        met &= summary["ratio"] <= TARGETS.get(peer, np.inf)
    sys.exit(not met)


if __name__ == "__main__":
    main()
