"""`demo`: the main job on scikit-learn's bundled handwritten digits."""

from typing import Any, Unpack

import numpy as np

from distclass.messages import note
from distclass.pipeline.ingest import ingest
from distclass.pipeline.job import Job, Options
from distclass.pipeline.predict import predict
from distclass.pipeline.train import train
from distclass.storage.location import Location, PathLike
from distclass.storage.publish import Output

_MARKER = ".distclass-demo"
_CONTENTS = {_MARKER, "train.csv", "test.csv", "store", "model", "predictions"}
_OUTPUT = Output("a demo", lambda at: (at / _MARKER).exists() and set(at.children()) <= _CONTENTS, _MARKER)


def demo(folder: PathLike = "demo-output", **options: Unpack[Options]) -> dict[str, Any]:
    """Write the digits to `folder`, ingest, train and predict there, and return each step's result."""
    with Job(folder, {**options, "overwrite": True}) as job:
        staging = job.publishing(_OUTPUT)
        (staging / _MARKER).write_bytes(b"")
        _write_digits(staging)
        shared = job.for_steps()
        note("Ingesting three quarters of the digits, training on them, and predicting the rest.")
        steps = {
            "ingest": ingest(staging / "train.csv", staging / "store", **shared),
            "train": train(staging / "store", staging / "model", **shared),
            "predict": predict(staging / "model", staging / "test.csv", staging / "predictions", **shared),
        }
    for step, name in (("ingest", "store"), ("train", "model"), ("predict", "predictions")):
        steps[step][name] = str(job.output / name)
    return steps


def _write_digits(folder: Location) -> None:
    from sklearn.datasets import load_digits

    digits = load_digits()
    header = ",".join(["id", *digits.feature_names, "label"])
    rows = np.column_stack([np.arange(len(digits.target)), digits.data, digits.target]).astype(int)
    for name, part in (("train.csv", rows[rows[:, 0] % 4 > 0]), ("test.csv", rows[rows[:, 0] % 4 == 0])):
        (folder / name).write_bytes(
            "\n".join([header, *(",".join(map(str, row)) for row in part), ""]).encode()
        )
