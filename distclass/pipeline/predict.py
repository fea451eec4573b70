"""`predict`: score data with a stored model, into a folder of Parquet parts."""

from typing import Any, Unpack

from distclass.compute.workspace import Workspace
from distclass.errors import DistclassError
from distclass.inputs.opening import open_rows
from distclass.inputs.tables.columns import ReadOptions
from distclass.messages import WRAPPED, note, warn
from distclass.model.domain import describe_causes
from distclass.model.files import open_model
from distclass.model.fused import Model
from distclass.model.projection import scoring_steps
from distclass.model.recipe import parse_settings
from distclass.options.declared import PredictOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike, options_of
from distclass.scoring.loop import Scoring
from distclass.scoring.parts import write_parts
from distclass.scoring.per_group import add_verdicts, warn_of_other_units
from distclass.scoring.table import PredictionTable
from distclass.scoring.tally import FEWEST_OFFENDING, Tally
from distclass.store import predictions
from distclass.store.location import Location
from distclass.store.targets import by_target


@verb
def predict(model: PathLike, data: Any, out: PathLike, **options: Unpack[PredictOptions]) -> dict[str, Any]:
    """Score `data` with a stored model, into a folder of Parquet parts.

    Parameters
    ----------
    model : path
        A folder that `train` wrote, or what `load_model` returned.
    data : path, DataFrame or array
        The cases to score, with the model's columns.
    out : path
        The folder to write.
    **options
        The options of `distclass predict`, such as `memberships`, `per_group` and `workers`.

    Returns
    -------
    dict
        What `--json` prints: `rows`, `failed`, `unfamiliar`, `predicted`, `resumed`, and with labels `accuracy`
        and `known`. For a model with targets, each has such a result under `targets`.

    Raises
    ------
    DistclassError
        With `exit_status` 3 if more than `max_unfamiliar` of the rows are unlike the training rows.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> _ = distclass.train(X[::2], "model", y=y[::2], members="nb")
    >>> result = distclass.predict("model", X[1::2], "scores", y=y[1::2])
    >>> result["rows"], result["accuracy"] > 0.9
    (89, True)
    """
    with Workspace(out, options) as workspace:
        settings, fitted = parse_settings(options, trains=False), open_model(model)
        PredictionTable.refuse_as_kept(options["keep"], fitted, options["memberships"])
        folder = workspace.publishing(predictions.OUTPUT, options["overwrite"])
        per_group = options["per_group"] or fitted.per_group
        more = ReadOptions(finds_keys=bool(per_group))
        source = open_rows(workspace, data, options, settings, fitted.schema, fitted.classes, False, more)
        with source.watching():
            reader, chunk_rows = source.reader, settings[""].chunk_rows
            scoring, rules = Scoring.of(fitted, reader, options["memberships"]).per_group(per_group)
            scoring = scoring.recognising(options["other_patients"])
            warn_of_other_units(fitted, per_group)
            budget = workspace.runner_for(
                scoring.seconds, [Location.of(model), *(reader.places or ())], [folder]
            ).budget
            if workspace.dry_run:
                blocks = scoring.blocks(budget, chunk_rows)
                steps = [*reader.planned(blocks), *scoring_steps(fitted, blocks, budget)]
                return workspace.plan(reader.rows, reader.schema, steps)
            scored = folder / "ungrouped" if rules else folder  # within the output, to be resumed
            scored.make_dir()
            asked = [options["memberships"], per_group, options["other_patients"]]
            key = source.identity and [source.identity, fitted.model_id, *asked]
            tally, resumed = write_parts(workspace, scoring, scored, chunk_rows, key)
        shared = {"predictions": str(workspace.output), "model_id": fitted.model_id, **tally.totals()}
        shared |= {"resumed": resumed} | (source.archive.counts() if source.archive is not None else {})
        counts = tally.by_target(fitted.class_names)
        if fitted.is_wrapped:
            note(WRAPPED)
            shared["unfamiliar"] = counts[""]["unfamiliar"] = None
        _require_familiar(
            tally, fitted, options["max_unfamiliar"], by_target(shared | {"predictions": None}, counts)
        )
        if rules:
            for name, groups in add_verdicts(workspace, rules, scored, tally, folder).items():
                counts[name]["per_group"] = groups
            scored.remove()
        tally.warn()
        if not tally.rows:
            warn(f"{reader.name!r} has no rows, so the predictions have none.")
        return by_target(shared, counts)


class TooUnfamiliar(DistclassError):
    """All rows were scored, and nothing was published. `result` has their counts."""

    exit_status = 3
    result: dict[str, Any]


def _require_familiar(tally: Tally, model: Model, limit: float | None, result: dict[str, Any]) -> None:
    excess = model.domain.excess(tally.shifts, tally.rows)
    rows = max([tally.unfamiliar, *excess.values()])
    least = FEWEST_OFFENDING if limit == options_of(PredictOptions)["max_unfamiliar"].default else 1
    if limit is not None and rows >= least and rows > limit * tally.rows:
        error = TooUnfamiliar(
            f"Nothing was published: {rows:,} of the {tally.rows:,} rows are unlike the training rows "
            f"({rows / tally.rows:.1%}, and --max-unfamiliar is {limit:g}): {describe_causes(tally.causes | excess)}. "
            "Check the data's source and units. To have these predictions anyway, add --max-unfamiliar false."
        )
        error.result = result
        raise error
