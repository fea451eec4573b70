"""`train`: tune, fit and fuse the members, and store the model."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from distclass.compute.runner import Runner
from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.inputs.opening import open_rows
from distclass.linking.copies import hashes_of
from distclass.linking.linked import linked, planned, runner_for_linking
from distclass.messages import about, unheard, warn
from distclass.model.budgeting import per_fit
from distclass.model.cases import Cases
from distclass.model.domain_fitting import with_limits
from distclass.model.files import refuse_to_store, save_model
from distclass.model.fitting import fit_model
from distclass.model.fused import Model
from distclass.model.projection import training_seconds, training_steps
from distclass.model.recipe import Recipe, parse_settings
from distclass.model.targets import recipe_for, together
from distclass.model.views import view_of
from distclass.options.declared import TrainOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike, warn_unused
from distclass.store import model_files
from distclass.store.targets import by_target


@verb
def train(data: Any, model: PathLike, **options: Unpack[TrainOptions]) -> dict[str, Any]:
    """Tune, fit and fuse the members on `data`, and store the model.

    Parameters
    ----------
    data : path, DataFrame or array
        Labelled cases, in any form that `ingest` reads.
    model : path
        The folder to write.
    **options
        The options of `distclass train`, such as `label`, `group`, `members` and `settings`.

    Returns
    -------
    dict
        What `--json` prints: `model_id`, and under `members` the settings that won. With `targets`, each has
        such a result under `targets`.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = distclass.train(X, "model", y=y, members=["knn", "nb"], settings={"knn.k": 3})
    >>> result["members"]["knn"]["params"]["k"]
    3
    """
    with Workspace(model, options) as workspace:
        settings = parse_settings(options)
        recipe = Recipe.of(options, settings)
        refuse_to_store(recipe.foreign)
        folder = workspace.publishing(model_files.OUTPUT, options["overwrite"])
        dataset = open_rows(workspace, data, options, settings).dataset
        cases = Cases.of(dataset, options["classes"], options["positive"])
        with unheard():  # its warnings are for the linked cases, and its refusals need not wait for a cluster
            cases.check_folds(recipe.folds)
        if not recipe.goal and options["per_group"]:
            warn_unused(["--per-group"], "on training without --sensitivity, --specificity or --coverage")
        recipe = per_fit(recipe, cases)
        runner = runner_for_linking(workspace, dataset)
        if workspace.dry_run:
            steps = training_steps(planned(cases), recipe, runner.budget)
            return workspace.plan(dataset.rows, dataset.schema, steps)
        cases = linked(runner, cases, recipe.folds, "training", options["ungrouped"])
        cases.check_folds(recipe.folds)
        runner = workspace.runner_for(training_seconds(cases, recipe))
        models = {}
        for name, own in cases.by_target().items():
            with about(name):
                models[name] = fit_model(runner, own, recipe_for(recipe, own)).trimmed()
        cases, models = _without_idle_views(runner, cases, models)
        models = {name: with_limits(runner, models[name], own) for name, own in cases.by_target().items()}
        model_id = save_model(together(cases.schema, models), folder, runner)
        trained = {
            name: {key: value for key, value in each.training.to_json().items() if key != "versions"}
            for name, each in models.items()
        }
        shared = {"model": str(workspace.output), "model_id": model_id, "rows": len(cases.labels)}
        return by_target(shared | cases.schema.count_views(), trained)


def _without_idle_views(
    runner: Runner, cases: Cases, models: dict[str, Model]
) -> tuple[Cases, dict[str, Model]]:
    """Leave out the views in which --lean left no target a member, so that scoring never extracts them."""
    used = {view_of(name) for each in models.values() for name in each.members}
    views = [view for view in cases.schema.views if view.name in used]
    if not (
        idle := {view.name: "left out by --lean" for view in cases.schema.views if view.name not in used}
    ):
        return cases, models
    try:
        cases = cases.with_columns(np.r_[*(view.columns for view in views)], idle)
    except InputError as error:
        warn(f"The view {quoted(idle)} adds nothing, but is still extracted. {error}")
        return cases, models
    hashes = hashes_of(runner, cases, cases.matrix.width)
    return cases, {
        name: replace(each, seen=each.seen and each.seen.with_rows(hashes)).narrowed(
            cases.schema.of_target(name), [view.name for view in views]
        )
        for name, each in models.items()
    }
