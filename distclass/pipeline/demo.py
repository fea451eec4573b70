"""`demo`: the main job on scikit-learn's bundled handwritten digits, as an archive of images."""

import io
import json
from typing import Any, Unpack

import numpy as np

from distclass.evaluation import files as evaluation_files
from distclass.messages import note
from distclass.options.parsing import PathLike
from distclass.pipeline.evaluate import evaluate
from distclass.pipeline.ingest import ingest
from distclass.pipeline.job import Job, Options
from distclass.pipeline.predict import predict
from distclass.pipeline.train import train
from distclass.store import feature_store, model_files, predictions
from distclass.store.formats import read_json
from distclass.store.location import Location
from distclass.store.publish import Output, publishing

_MARKER = ".distclass-demo"  # lists the images that the demo wrote
_DARKEST = 16  # the digits count the ink in a cell from 0 to this
_STEP_OUTPUTS = {
    "store": feature_store.OUTPUT,
    "model": model_files.OUTPUT,
    "predictions": predictions.OUTPUT,
    "report": evaluation_files.OUTPUT,
}


def _files_in(folder: Location) -> list[str]:
    """Hidden ones too, which the listing of an archive leaves out."""
    return [path.removeprefix(f"{folder.path}/") for path in folder.fs.find(folder.path)]


def _is_only_a_demo(folder: Location) -> bool:
    """Whatever a user has added, at any depth, makes the folder theirs."""
    images = read_json(folder / _MARKER)
    return isinstance(images, list) and all(_is_own(folder / name, images) for name in folder.children())


def _is_own(entry: Location, images: list[str]) -> bool:
    if entry.name == "images":
        return entry.is_dir() and set(_files_in(entry)) <= set(images)
    if entry.name in _STEP_OUTPUTS:
        return entry.is_dir() and _STEP_OUTPUTS[entry.name].is_ours(entry)
    return entry.name.startswith(".distclass-")  # the marker, or what a killed step left


_OUTPUT = Output("a demo", _is_only_a_demo, _MARKER)


def demo(folder: PathLike = "demo-output", **options: Unpack[Options]) -> dict[str, Any]:
    """Write the digits to `folder` and run every step there. Returns each step's result, and the `report`."""
    with Job(folder, options) as job:
        # Only the images are staged: the steps run in place, so that the report names paths that last.
        with publishing(job.output, _OUTPUT, overwrite=True) as staging:
            shared = job.for_steps()
            _write_digits(staging / "images")
            (staging / _MARKER).write_bytes(json.dumps(_files_in(staging / "images")).encode())
        return {**_run_steps(job.output, shared), "report": str(job.output / "report" / "report.html")}


def _run_steps(folder: Location, shared: Options) -> dict[str, Any]:
    store, model, test = folder / "store", folder / "model", folder / "images" / "test"
    as_pixels: Options = {**shared, "extractor": "pixels", "settings": {"pixels.size": 8}}
    steps = {}
    note("1/4 ingest: images/train holds three quarters of the digits, in a folder for each class.")
    steps["ingest"] = ingest(folder / "images" / "train", store, **as_pixels)
    note("2/4 train: tune the five members on them, and fuse them.")
    steps["train"] = train(store, model, **shared)
    note("3/4 predict: score the other quarter, in images/test.")
    steps["predict"] = predict(model, test, folder / "predictions", **shared)
    note("4/4 evaluate: compare the members on that quarter, and write a report.")
    steps["evaluate"] = evaluate(store, folder / "report", test=test, **shared)
    return steps


def _write_digits(folder: Location) -> None:
    from PIL import Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    pictures = np.rint(digits.images * 255 / _DARKEST).astype(np.uint8)
    for number, (picture, digit) in enumerate(zip(pictures, digits.target, strict=True)):
        encoded = io.BytesIO()
        Image.fromarray(picture).save(encoded, "PNG")
        place = folder / ("train" if number % 4 else "test") / str(digit)
        place.make_dir()
        (place / f"{number:04}.png").write_bytes(encoded.getvalue())
