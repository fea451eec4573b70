"""`train`: tune, fit and fuse the members, and store the model."""

from collections.abc import Sequence
from typing import Any, Unpack

from distclass.inputs.source import open_data
from distclass.members.folds import check_folds
from distclass.model.cases import Cases
from distclass.model.files import save_model
from distclass.model.fitting import fit_model
from distclass.model.giveaways import warn_of_giveaways
from distclass.model.projection import training_steps
from distclass.model.recipe import Recipe
from distclass.options.parsing import PathLike
from distclass.pipeline.dry_run import plan
from distclass.pipeline.job import Job, Options
from distclass.store import model_files


def train(
    data: Any,
    model: PathLike,
    *,
    members: str | Sequence[str] | None = None,
    fusion: str = "learned",
    classes: str | Sequence[Any] | None = None,
    positive: Any | None = None,
    folds: int = 5,
    seed: int = 0,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Train on `data`, write the folder `model`, and return what `distclass train --json` prints."""
    with Job(model, options) as job:
        recipe = Recipe.parse(members, fusion, job.sections, folds, seed)
        folder = job.publishing(model_files.OUTPUT)
        dataset = open_data(job, data)
        cases = Cases.of(dataset, classes, positive)
        check_folds(cases.labels, cases.groups, cases.classes, recipe.folds)
        job.runner.require_visible(dataset.X.location)
        if job.dry_run:
            return plan(job, dataset, training_steps(cases, recipe, job.runner.budget))
        warn_of_giveaways(job.runner, cases)
        fitted = fit_model(job.runner, cases, recipe)
        return {
            "model": str(job.output),
            "model_id": save_model(fitted, folder, job.runner),
            **fitted.training,
        }
