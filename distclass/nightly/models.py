"""Has a run's model and the published one meet the rows of [validate]."""

from contextlib import suppress

import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.evaluation.folder import PREDICTIONS
from distclass.evaluation.paired import clear_difference
from distclass.evaluation.planning import plan_validation
from distclass.evaluation.trials import run_trials
from distclass.messages import note, unheard, warn
from distclass.model.files import open_model
from distclass.model.fused import Model
from distclass.model.recipe import parse_settings
from distclass.nightly.job_file import Step
from distclass.store.formats import Json
from distclass.store.location import Location
from distclass.store.predictions import Predictions


def compare_models(workspace: Workspace, validate: Step, published: Location, model: Model) -> Json | None:
    """Give what `clear_difference` finds; or warn, and give None, if either model cannot be measured."""
    note("Comparing the model with the published one")
    try:
        with unheard():  # [validate] has said what there is to say of these rows
            old = open_model(published)
            sides = [(_validated(workspace, validate, each), each.decision) for each in (old, model)]
            return clear_difference(*sides)
    except InputError as error:
        warn(f"The model cannot be compared with the published one, so `worse_model` is not judged. {error}")
        return None


def _validated(workspace: Workspace, validate: Step, model: Model) -> pa.Table:
    """Give a model's predictions of the rows: those in the step's report, if it is of this model."""
    with suppress(InputError):
        if (stored := Predictions.open(validate.target / PREDICTIONS)).model_id == model.model_id:
            return pa.concat_tables(stored.tables())
    options = validate.options | {"by": (), "prevalence": None, "positive": None, "per_group": None}
    settings = parse_settings(options, trains=False)
    study = plan_validation(workspace, model, validate.inputs["data"], options, settings)
    return run_trials(workspace.runner, study, None).tables[0]
