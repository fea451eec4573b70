"""`diff`: what changed between two sets of predictions."""

from typing import Any, Unpack

from distclass.errors import InputError, quoted
from distclass.messages import progress
from distclass.nightly.comparison import Comparison, Side
from distclass.nightly.output import LATEST, PREDICTIONS, JobOutput
from distclass.options.declared import DiffOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike, warn_unused
from distclass.store.location import Location
from distclass.store.predictions import (
    CHANGES_OUTPUT,
    Predictions,
    looks_like_predictions,
    write_changes,
)
from distclass.store.publish import check_target


@verb
def diff(old: PathLike, new: PathLike, **options: Unpack[DiffOptions]) -> dict[str, Any]:
    """Compare two sets of predictions by id.

    Parameters
    ----------
    old, new : path
        Each a folder of predictions, a run's folder, or a job's output, which stands for its latest run.
    **options
        `out` is a Parquet file for every change, and `overwrite` replaces an earlier one.

    Returns
    -------
    dict
        What `--json` prints: the rows `added`, `removed`, `changed` and `unchanged`, with `causes` and `examples`.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> _ = distclass.train(X, "model", y=y, members="nb")
    >>> _ = distclass.predict("model", X[:100], "monday"), distclass.predict("model", X, "tuesday")
    >>> changes = distclass.diff("monday", "tuesday")
    >>> changes["added"], changes["changed"]
    (78, 0)
    """
    found = [Predictions.open(_predictions_at(Location.of(path))) for path in (old, new)]
    target = None if options["out"] is None else Location.of(options["out"])
    if target is not None:
        _check_target(target, found, options["overwrite"])
    elif options["overwrite"]:
        warn_unused(["--overwrite"], "without --out")
    with progress("Comparing", None):
        sides = [_side_of(predictions) for predictions in found]
        comparison = Comparison.between(*sides)
    if target is not None:
        target.parent.make_dir()
        write_changes(target, comparison.changes)
    described = [
        {"predictions": str(predictions.location), "model_id": side.model_id, "rows": len(side.table)}
        for predictions, side in zip(found, sides, strict=True)
    ]
    return {
        **dict(zip(("old", "new"), described, strict=True)),
        **comparison.counts,
        "examples": comparison.examples,
        "changes": target and str(target),
    }


def _side_of(predictions: Predictions) -> Side:
    side = Side.of(predictions)
    if repeated := side.repeated_ids():
        raise InputError(
            f"{predictions.location!r} has several rows for the ids {quoted(repeated, most=3)}, and rows are "
            "compared by id. If it is an evaluation, make it without --repeats."
        )
    return side


def _predictions_at(location: Location) -> Location:
    if not location.exists():
        raise InputError(f"There is no such file or folder: {location!r}.")
    folder = location.parent if location.name == LATEST else location
    if output := JobOutput.find(folder):
        if (latest := output.latest()) is None:
            raise InputError(f"{folder!r} has no published run. Name one of the folders in its runs/.")
        return output.run(latest["run_id"]) / PREDICTIONS
    for candidate in (location, location / PREDICTIONS):
        if looks_like_predictions(candidate):
            return candidate
    raise InputError(f"{location!r} is not a folder of predictions, a run or the output of a job.")


def _check_target(target: Location, compared: list[Predictions], overwrite: bool) -> None:
    if any(str(target.parent) == str(predictions.location) for predictions in compared):
        raise InputError(
            f"{target!r} would lie among the parts, and be read as predictions. Choose another path."
        )
    check_target(target, CHANGES_OUTPUT, overwrite)
