"""Ten rounds of boosted C4.5 against Weka's AdaBoostM1 with J48: the time to fit, and accuracy on test rows.

    python -m benchmarks.c45_weka [--letter letter.csv] [--fashion-rows N] [--repeats N]

Both sides use one core and start with the rows in memory. Ours is the member's graph for the final fit, with
the ranking of the columns; Weka's is the time that it reports for building the model.
"""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import fashion
from distclass.members.c45 import C45
from tests.members import weka
from tests.members.harness import predict, train, training_set

PARAMS = {"rounds": 10, "confidence": 0.25, "min_leaf": 2}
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
        data = training_set(split.X, split.y)
        start = time.perf_counter()
        _, fitted = train(C45(), data, PARAMS)
        seconds.append(time.perf_counter() - start)
    return median(seconds), float(np.mean(predict(C45, fitted, split.test_X).labels == split.test_y))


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


def compare(name: str, split: Split, repeats: int) -> dict[str, object]:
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
    train(C45(), training_set(np.arange(20.0)[:, None], np.arange(20) // 10), PARAMS)  # compiles the kernels
    for name, split in [
        ("letter", letter(options.letter)),
        ("fashion-mnist", fashion_split(options.fashion_rows)),
    ]:
        print(json.dumps(compare(name, split, options.repeats)), flush=True)


if __name__ == "__main__":
    main()
