"""Ten rounds of boosted C4.5 against Weka's AdaBoostM1 with J48. Both are serial, and only the fit is timed."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import fashion
from benchmarks.races.members import LETTER_ROWS, letter, running_cluster
from benchmarks.races.race import Peer, Race, Timed
from distclass.estimators import C45Classifier
from tests.members import weka


def race(title: str, X: np.ndarray, y: np.ndarray, known: slice, new: slice, folder: Path) -> Race:
    name, *options = weka.BOOSTED_J48
    training, test = (
        weka.write_arff(folder / f"{rows.stop}.arff", X[rows], y[rows], [0] * X.shape[1])
        for rows in (known, new)
    )

    def ours() -> Timed:
        started = time.perf_counter()
        model = C45Classifier(10).fit(X[known], y[known])
        return Timed(time.perf_counter() - started, model.score(X[new], y[new]))

    def theirs() -> Timed:
        printed = weka.run(name, "-t", training, "-T", test, "-o", *options, java_options=[])
        seconds = float(re.findall(r"Time taken to build model: ([\d.]+)", printed)[0])
        return Timed(
            seconds, int(re.findall(r"Correctly Classified Instances +(\d+)", printed)[-1]) / len(y[new])
        )

    return Race(
        title, ours, [Peer("Weka", theirs, 5)], lambda a, b: (a >= b - 0.005, f"accuracy {a:.1%} and {b:.1%}")
    )


def c45(folder: Path) -> Iterator[Race]:
    if not weka.is_installed():
        raise SystemExit("Weka is not installed: apt-get install weka")
    (images, y), cut = fashion.pixels(), fashion.TRAINING_ROWS
    with running_cluster():
        yield race(
            "C4.5 on letter: 10 rounds of boosting",
            *letter(),
            slice(LETTER_ROWS),
            slice(LETTER_ROWS, None),
            folder,
        )
        yield race(
            "C4.5 on Fashion-MNIST: 10,000 rows",
            images.astype(np.float32),
            y,
            slice(10_000),
            slice(cut, None),
            folder,
        )


RACES = (c45,)
