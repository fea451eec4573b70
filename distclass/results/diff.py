"""`diff`: what changed between two sets of predictions."""

from typing import Any, Unpack

from distclass.errors import InputError, quoted
from distclass.evaluation.folder import StoredEvaluation
from distclass.messages import about, announcing, progress, warn
from distclass.nightly.comparison import Comparison, Side, suit_row_numbers
from distclass.nightly.output import find_predictions
from distclass.nightly.record import Record
from distclass.options.declared import DiffOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike, warn_unused
from distclass.store.location import Location
from distclass.store.predictions import CHANGES_OUTPUT, Predictions, write_changes
from distclass.store.publish import check_target
from distclass.store.targets import by_target, targets_in


@verb
def diff(old: PathLike, new: PathLike, **options: Unpack[DiffOptions]) -> dict[str, Any]:
    """Compare two sets of predictions by id, or the runs of a table without ids by content.

    Parameters
    ----------
    old, new : path
        Each a folder of predictions, an evaluation, a run's folder, or a job's output (its latest run).
    **options
        `out` is a Parquet file for every change, and `overwrite` replaces an earlier one.

    Returns
    -------
    dict
        What `--json` prints: the rows `added`, `removed`, `changed` and `unchanged`, with `causes` and `examples`;
        `changed_decisions`; and for two evaluations of the same cases, the differences of their metrics under `paired`.
        Each target has such a result under `targets`.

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
    found = [Predictions.open(find_predictions(Location.of(path))) for path in (old, new)]
    target = None if options["out"] is None else Location.of(options["out"])
    if target is not None:
        _check_target(target, found, options["overwrite"])
    elif options["overwrite"]:
        warn_unused(["--overwrite"], "without --out")
    _warn_of_other_targets(found)
    with progress("Comparing", None):
        evaluations = list(map(StoredEvaluation.around, found))
        firsts = [
            len(each.tables[0]) if each else None for each in evaluations
        ]  # the rows of the first repeat
        sides = Side.with_unique_ids(found, firsts)
        comparison = _by_content(found, sides) or Comparison.between(sides[0], sides[1])
        changes, paired = comparison.counts.targets, dict[str, Any]()
        for name in {"": None} | changes:
            pair = [each and each.of_target(name) for each in evaluations]
            paired[name] = None
            if pair[0] and pair[1]:
                from distclass.evaluation.paired import paired_differences  # which is slow to import

                with about(name):
                    paired[name] = paired_differences(pair[0], pair[1])
    if target is not None:
        target.parent.make_dir()
        with announcing(target):
            write_changes(target, comparison.table)
    before, after = (
        {"predictions": str(predictions.location), "model_id": side.model_id, "rows": len(side.table)}
        for predictions, side in zip(found, sides, strict=True)
    )
    result = {
        "old": before,
        "new": after,
        **comparison.counts.to_json(),
        "examples": comparison.examples(),
        "paired": paired[""],
        "changes": target and str(target),
    }
    own = {
        name: each.to_json() | {"examples": comparison.examples(name), "paired": paired[name]}
        for name, each in changes.items()
        if name
    }
    return by_target(result, own)


def _warn_of_other_targets(found: list[Predictions]) -> None:
    before, after = (set(targets_in(each.schema())) for each in found)
    for side, names in (("old", before - after), ("new", after - before)):
        if names:
            what = "a single label" if names == {""} else f"the target {quoted(sorted(names))}"
            warn(f"Only the {side} predictions have {what}, so every row counts as changed.")


def _by_content(found: list[Predictions], sides: list[Side]) -> Comparison | None:
    """Compare as `run` does, if either side is a run whose ids are row numbers."""
    records = [Record.read(each.location.parent) for each in found]
    if not any(each and each.has_row_numbers for each in records):
        return None
    old, new = sides
    if old.table["source_version"].null_count or new.table["source_version"].null_count:
        return None
    comparison = Comparison.between(old, new, "source_version")
    is_by_number = suit_row_numbers(
        comparison.counts, comparison.marked["shifted"], old.model_id, new.model_id
    )
    return None if is_by_number else comparison


def _check_target(target: Location, compared: list[Predictions], overwrite: bool) -> None:
    if any(str(target.parent) == str(predictions.location) for predictions in compared):
        raise InputError(
            f"{target!r} would lie among the parts, and be read as predictions. Choose another path."
        )
    check_target(target, CHANGES_OUTPUT, overwrite)
