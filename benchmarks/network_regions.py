"""Compare what DINOv2 could be shown of a mammogram or a retina: the region, the size, tiles, flips, a larger network.

    python -m benchmarks.network_regions DATA_FOLDER {mammogram,fundus}

Each way is scored by ridge logistic regression, alone and then with the extractor's own features, by the mean of their
log probabilities. Choices are made on two thirds of the patients, by 5 folds grouped by patient, twice. The other
third, every third patient in sorted order, is scored by a model of those two thirds.
"""

import argparse
import copy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler

from distclass.errors import InputError
from distclass.images.decode import decode
from distclass.images.extractors import Extractor, get_extractor
from distclass.images.extractors.network import NetworkExtractor
from distclass.messages import unheard

Way = Callable[[np.ndarray], np.ndarray]
STUDIES = {  # the sheet, a row's file, and its class
    "mammogram": ("mini-mias/labels.csv", "mini-mias/images/{id}.png", "tissue"),
    "fundus": ("fundus/labels.csv", "fundus/{file}", "label"),
}


def dinov2(**settings: object) -> Way:
    network = get_extractor("dinov2", settings)
    assert isinstance(network, NetworkExtractor)
    network.load(network.fetch())
    return network.measure


def ways(extractor: Extractor) -> dict[str, Way]:
    [(name, width)] = extractor._regions.items()
    small, large = dinov2(), dinov2(size=448)

    def region(pixels: np.ndarray, side: int = 224, factor: float = 1) -> np.ndarray:
        finder = copy.copy(extractor)
        vars(finder)["_regions"] = {name: round(factor * width)}
        return finder._region(name, pixels, side)

    def tiles(picture: np.ndarray) -> list[np.ndarray]:
        return [tile.copy() for half in np.vsplit(picture, 2) for tile in np.hsplit(half, 2)]

    found: dict[str, Way] = {
        "own features": extractor.measure,
        "whole picture": small,
        "region": lambda pixels: small(region(pixels)),
        "0.7 times as wide": lambda pixels: small(region(pixels, factor=0.7)),
        "1.5 times as wide": lambda pixels: small(region(pixels, factor=1.5)),
        "size 448": lambda pixels: large(region(pixels, 448)),
        "4 tiles": lambda pixels: np.mean([small(tile) for tile in tiles(region(pixels, 448))], axis=0),
        "flipped too": lambda pixels: (small(seen := region(pixels)) + small(seen[:, ::-1].copy())) / 2,
    }
    try:
        base = dinov2(model="facebook/dinov2-base")
        found["base model"] = lambda pixels: base(region(pixels))
    except InputError as error:
        print(f"The base model is left out. {error}")
    return found


def log_probabilities(X: np.ndarray, y: np.ndarray, patients: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Give them for all rows, from a model of the rows `train`."""
    X = StandardScaler().fit(X[train]).transform(X.astype(float))
    X = X @ np.linalg.svd(X[train], full_matrices=False)[2].T  # the same ridge, on fewer columns
    folds = list(GroupKFold(4).split(train, groups=patients[train]))
    grid = {"C": np.logspace(-4, 0, 9)}
    model = GridSearchCV(LogisticRegression(max_iter=1000), grid, cv=folds, scoring="neg_log_loss")
    return model.fit(X[train], y[train]).predict_log_proba(X)


def summary(logs: np.ndarray, y: np.ndarray) -> str:
    return f"{np.mean(logs.argmax(axis=1) == y):6.1%} {log_loss(y, softmax(logs, axis=1)):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("extractor", choices=STUDIES)
    given = parser.parse_args()
    sheet, file, label = STUDIES[given.extractor]
    rows = pd.read_csv(given.folder / sheet, dtype=str)
    files = [given.folder / file.format(**row) for row in rows.to_dict("records")]
    y, patients = pd.factorize(rows[label])[0], rows["patient"].to_numpy(str)
    is_untouched = np.isin(patients, sorted(set(patients))[2::3])
    design, untouched = np.flatnonzero(~is_untouched), np.flatnonzero(is_untouched)
    splits = [
        (design[train], design[test])
        for seed in (0, 1)
        for train, test in StratifiedGroupKFold(5, shuffle=True, random_state=seed).split(
            design, y[design], patients[design]
        )
    ]
    parts, own = [splits, [(design, untouched)]], None
    truths = [np.concatenate([y[test] for _, test in part]) for part in parts]
    print(
        "Accuracy and log loss: two thirds alone, with own features; the other third alone, with own features"
    )
    for name, measure in ways(get_extractor(given.extractor)).items():
        with unheard():
            X = np.array([measure(decode(each.read_bytes()).pixels) for each in files])
        logs = [
            np.concatenate([log_probabilities(X, y, patients, train)[test] for train, test in part])
            for part in parts
        ]
        own = own or logs
        cells = (
            f"{summary(a, t)} {summary((a + b) / 2, t)}" for a, b, t in zip(logs, own, truths, strict=True)
        )
        print(f"{name:18}", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
