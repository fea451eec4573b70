"""Ten rounds of boosted C4.5 against Weka's AdaBoostM1 with J48: the time to fit, and accuracy on test rows.

    python -m benchmarks.c45_weka [--letter letter.csv] [--fashion-rows N] [--repeats N]

Both sides start with the rows in memory, and boosting is serial on both. Ours is `C45Classifier.fit` on a running
local cluster; Weka's is the time that it reports for building the model. The exit status is 1 if a target is missed.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks import fashion
from distclass.compute.clusters import local_client
from distclass.estimators import C45Classifier
from tests.members import weka

TARGET = 5
LETTER = Path(__file__).resolve().parents[2] / "shared" / "data" / "letter" / "letter.csv"
LETTER_TRAINING_ROWS = 16_000


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    test_X: np.ndarray
    test_y: np.ndarray


def letter(path: Path) -> Split:
    table = pd.read_csv(path)
    y = pd.factorize(table.pop("label"), sort=True)[0]
    X, cut = table.to_numpy(np.float64), LETTER_TRAINING_ROWS
    return Split(X[:cut], y[:cut], X[cut:], y[cut:])


def fashion_split(rows: int) -> Split:
    images, y = fashion.pixels()
    X, cut = images.astype(np.float32), fashion.TRAINING_ROWS
    return Split(X[:rows], y[:rows], X[cut:], y[cut:])


def ours(split: Split, repeats: int) -> tuple[float, float]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        model = C45Classifier(10).fit(split.X, split.y)
        seconds.append(time.perf_counter() - start)
    return median(seconds), model.score(split.test_X, split.test_y)


def theirs(split: Split, repeats: int) -> tuple[float, float]:
    name, *options = weka.BOOSTED_J48
    levels = [0] * split.X.shape[1]
    with tempfile.TemporaryDirectory() as folder:
        training = weka.write_arff(Path(folder, "train.arff"), split.X, split.y, levels)
        test = weka.write_arff(Path(folder, "test.arff"), split.test_X, split.test_y, levels)
        runs = [
            weka.run(name, "-t", training, "-T", test, "-o", *options, java_options=[])
            for _ in range(repeats)
        ]
    seconds = [float(re.findall(r"Time taken to build model: ([\d.]+)", printed)[0]) for printed in runs]
    right = int(re.findall(r"Correctly Classified Instances +(\d+)", runs[0])[-1])
    return median(seconds), right / len(split.test_y)


def compare(name: str, split: Split, repeats: int) -> dict[str, Any]:
    (our_time, our_accuracy), (their_time, their_accuracy) = ours(split, repeats), theirs(split, repeats)
    return {
        "data": name,
        "rows": len(split.y),
        "seconds": round(our_time, 3),
        "weka_seconds": their_time,
        "ratio": round(their_time / our_time, 1),
        "accuracy": our_accuracy,
        "weka_accuracy": their_accuracy,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--letter", type=Path, default=LETTER)
    parser.add_argument("--fashion-rows", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not weka.is_installed():
        parser.error("Weka is not installed: apt-get install weka")
    splits = {"letter": letter(options.letter), "fashion-mnist": fashion_split(options.fashion_rows)}
    with local_client() as client, client.as_current():
        for dtype in (np.float32, np.float64):  # compiles the kernels
            C45Classifier().fit(np.arange(20, dtype=dtype)[:, None], np.arange(20) // 10)
        results = [compare(name, split, options.repeats) for name, split in splits.items()]
    print(*map(json.dumps, results), sep="\n")
    sys.exit(any(result["ratio"] < TARGET for result in results))


if __name__ == "__main__":
    main()
