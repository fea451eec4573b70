"""`predict`: score data with a stored model, into a folder of Parquet parts."""

from typing import Any, Unpack

from distclass.compute.workspace import Workspace
from distclass.inputs.opening import open_source
from distclass.model.files import open_model
from distclass.model.projection import scoring_steps
from distclass.model.recipe import parse_settings
from distclass.options.declared import PredictOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike
from distclass.scoring.loop import Scoring
from distclass.scoring.per_group import GroupRule, add_verdicts
from distclass.store import predictions
from distclass.store.location import Location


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
        What `--json` prints: `rows`, `failed`, `predicted`, and `accuracy` if labels are known.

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
        settings, fitted = parse_settings(options, trains=False), open_model(Location.of(model))
        folder = workspace.publishing(predictions.OUTPUT, options["overwrite"])
        dataset = open_source(workspace, data, options, settings, fitted.schema, fitted.classes).dataset
        rule = (
            None
            if options["per_group"] is None
            else GroupRule.of(options["per_group"], fitted.decision, dataset)
        )
        scoring, chunk_rows = Scoring.of(fitted, dataset, options["memberships"]), settings[""].chunk_rows
        runner, scored = workspace.runner, folder if rule is None else workspace.scratch()
        runner.require_visible(Location.of(model), dataset.X.location)
        for written in dict.fromkeys([folder, scored]):
            runner.require_writable(written)
        if workspace.dry_run:
            blocks = scoring.spans(runner.budget, chunk_rows, dataset.rows)
            return workspace.plan(dataset, scoring_steps(fitted, blocks, runner.budget)).to_json()
        tally = scoring.write(runner, scored, chunk_rows)
        result = {
            "predictions": str(workspace.output),
            "model_id": fitted.model_id,
            **tally.to_json(fitted.classes),
        }
        if rule is not None:
            result["per_group"] = add_verdicts(
                runner, rule, scored, dataset.rows, workspace.scratch(), folder
            ).to_json()
        tally.warn()
        return result
