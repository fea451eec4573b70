"""`validate`: measure a stored model on labelled data, and write the report that `evaluate` does."""

from typing import Any, Unpack

from distclass.compute.workspace import Workspace
from distclass.evaluation.folder import OUTPUT, write_evaluation
from distclass.evaluation.planning import plan_validation
from distclass.evaluation.targets import examine_all
from distclass.model.files import open_model
from distclass.model.projection import scoring_steps
from distclass.model.recipe import parse_settings
from distclass.options.declared import ValidateOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike
from distclass.report.targets import report_files


@verb
def validate(
    model: PathLike, data: Any, report: PathLike, **options: Unpack[ValidateOptions]
) -> dict[str, Any]:
    """Measure a stored model, as it is, on labelled data that it was not trained on.

    Parameters
    ----------
    model : path
        A folder that `train` wrote, or what `load_model` returned.
    data : path, DataFrame or array
        Labelled cases, with the model's columns.
    report : path
        The folder to write, as `evaluate` does.
    **options
        The options of `distclass validate`, such as `by`, `prevalence` and `importance`.

    Returns
    -------
    dict
        What `--json` prints: the keys of `evaluate`, with `model` and `model_id`.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> _ = distclass.train(X[::2], "model", y=y[::2], members="nb")
    >>> result = distclass.validate("model", X[1::2], "report", y=y[1::2])
    >>> result["rows"], result["fused"]["accuracy"] > 0.9
    (89, True)
    """
    with Workspace(report, options) as workspace:
        settings, fitted = parse_settings(options, trains=False), open_model(model)
        folder = workspace.publishing(OUTPUT, options["overwrite"])
        studies = plan_validation(workspace, fitted, data, options, settings)
        if workspace.dry_run:
            budget, tested = workspace.runner.budget, next(iter(studies.values())).tested.dataset
            steps = scoring_steps(fitted, fitted.blocks(tested.rows, budget), budget)
            return workspace.plan(tested.rows, tested.schema, steps)
        found = examine_all(workspace, studies)
        return write_evaluation(folder, found.result, found.table, report_files(found))
