"""`demo`: the main job on scikit-learn's bundled handwritten digits, as an archive of images."""

import io
import json
from typing import Any, Unpack

import numpy as np

from distclass.compute.workspace import Workspace
from distclass.evaluation import folder as evaluations
from distclass.messages import note
from distclass.options.declared import Cluster, DemoOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike, pick
from distclass.pipeline.evaluate import evaluate
from distclass.pipeline.ingest import ingest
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
    "report": evaluations.OUTPUT,
}


def _is_only_a_demo(folder: Location) -> bool:
    """Whatever a user has added, at any depth, makes the folder theirs."""
    images = read_json(folder / _MARKER)
    return isinstance(images, list) and all(_is_own(folder / name, images) for name in folder.children())


def _is_own(entry: Location, images: list[str]) -> bool:
    if entry.name == "images":
        return entry.is_dir() and set(entry.files()) <= set(images)
    if entry.name in _STEP_OUTPUTS:
        return entry.is_dir() and _STEP_OUTPUTS[entry.name].is_ours(entry)
    return entry.name.startswith(".distclass-")  # the marker, or what a killed step left


_OUTPUT = Output("a demo", _is_only_a_demo, _MARKER)


@verb
def demo(folder: PathLike = "demo-output", **options: Unpack[DemoOptions]) -> dict[str, Any]:
    """Write scikit-learn's handwritten digits as images, and run every step on them.

    Parameters
    ----------
    folder : path
        Where everything is written. An earlier demo there is replaced.
    **options
        The options of the cluster, and `quiet`. The demo chooses all others itself.

    Returns
    -------
    dict
        The result of each step under its name, and the path of the `report`.

    Examples
    --------
    >>> import distclass
    >>> distclass.demo("digits")["predict"]["accuracy"] > 0.95
    True
    """
    with Workspace(folder, pick(Cluster, options)) as workspace:
        # Only the images are staged: the steps run in place, so that their results name paths that last.
        with publishing(workspace.output, _OUTPUT, overwrite=True) as staging:
            shared = workspace.shared()
            _write_digits(staging / "images")
            (staging / _MARKER).write_bytes(json.dumps((staging / "images").files()).encode())
        return {
            **_run_steps(workspace.output, shared),
            "report": str(workspace.output / "report" / "report.html"),
        }


def _run_steps(folder: Location, shared: Any) -> dict[str, Any]:
    store, model, test = folder / "store", folder / "model", folder / "images" / "test"
    steps = {}
    note("1/4 ingest: images/train holds three quarters of the digits, in a folder for each class.")
    steps["ingest"] = ingest(
        folder / "images" / "train", store, extractor="pixels", settings={"pixels.size": 8}, **shared
    )
    note("2/4 train: tune the members on them, and fuse them.")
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
