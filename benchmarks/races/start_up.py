"""Small commands, which are mostly their start."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sklearn.datasets import load_digits

from benchmarks.races.race import Peer, Race, python
from benchmarks.scale import FIVE


def training(folder: Path, *options: str) -> Callable[..., str]:
    """Give a function that trains on 1,000 digits with some environment variables, and returns the model's id."""
    load_digits(as_frame=True).frame[:1000].to_csv(data := folder / "digits.csv", index=False)
    command = "-m", "distclass", "train", data, folder / "model", "--label", "target", "--overwrite", "--json"

    def train(**environment: Any) -> str:
        return str(json.loads(python(*command, *options, **environment))["model_id"])

    train()
    return train


def small_job(folder: Path) -> Iterator[Race]:
    imports = "import distributed, sklearn.svm, numba, zarr"
    yield Race(
        "the command `train`: five members, 1,000 digits",
        training(folder, "--members", FIVE),
        [Peer("importing distributed, scikit-learn, numba and zarr", lambda: python("-c", imports), 1 / 1.6)],
    )


def first_job(folder: Path) -> Iterator[Race]:
    train = training(folder)
    yield Race(
        "the very first `train`: the default members, no kernel compiled",
        lambda: train(NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder)),
        [Peer("the second", train, allowance=15)],
        lambda first, second: (first == second, "the same model"),
    )


RACES = small_job, first_job
