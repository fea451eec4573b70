"""`evaluate`: estimate how a model trained on this data does on new cases, and write a report."""

from dataclasses import replace
from typing import Any, Unpack

from distclass.compute.workspace import Workspace
from distclass.evaluation.folder import OUTPUT, write_evaluation
from distclass.evaluation.planning import plan_evaluation, refuse_mixed_designs, report_step
from distclass.evaluation.targets import examine_all
from distclass.model.projection import training_seconds, training_steps
from distclass.model.recipe import Recipe, parse_settings
from distclass.options.declared import EvaluateOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike
from distclass.report.targets import report_files


@verb
def evaluate(data: Any, report: PathLike, **options: Unpack[EvaluateOptions]) -> dict[str, Any]:
    """Estimate how a model of `data` does on new cases: run all of `train` in each outer fold, or against `test`.

    Parameters
    ----------
    data : path, DataFrame or array
        Labelled cases, in any form that `ingest` reads.
    report : path
        The folder to write: report.html with its figures and tables, which name no patient; and cases.html,
        metrics.json and the held-out predictions, which do.
    **options
        The options of `distclass evaluate`, such as `group`, `by`, `hold_out`, `test` and those of `train`.

    Returns
    -------
    dict
        What `--json` prints: the metrics with their intervals under `fused`, `members` and `baseline`.
        With `targets`, each has such a result under `targets`, and `mean` averages them.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = distclass.evaluate(X, "report", y=y, members="nb", outer_folds=3)
    >>> result["rows"], result["fused"]["accuracy"] > 0.9
    (178, True)
    """
    with Workspace(report, options) as workspace:
        settings = parse_settings(options)
        recipe = Recipe.of(options, settings)
        refuse_mixed_designs(options)
        folder = workspace.publishing(OUTPUT, options["overwrite"])
        studies, cases, dataset, recipe = plan_evaluation(workspace, data, options, settings, recipe)
        fits = len(next(iter(studies.values())).design.splits)
        if workspace.dry_run:
            steps = training_steps(cases, recipe, workspace.runner.budget, fits)
            return workspace.plan(dataset.rows, cases.schema, [*steps, report_step(studies)])
        seconds = training_seconds(cases, recipe, fits)
        each = seconds / len(studies) / workspace.runner_for(seconds).budget.threads
        found = examine_all(workspace, {name: replace(own, seconds=each) for name, own in studies.items()})
        return write_evaluation(folder, found.result, found.table, report_files(found))
