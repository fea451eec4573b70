"""Has a run's model and the published one meet the rows of [validate]."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.evaluation.folder import PREDICTIONS
from distclass.evaluation.paired import clear_difference
from distclass.evaluation.planning import plan_validation
from distclass.evaluation.trials import run_trials
from distclass.messages import about, note, unheard, warn
from distclass.model.decision import Decision
from distclass.model.files import open_model
from distclass.model.fused import Model
from distclass.model.recipe import parse_settings
from distclass.nightly.job_file import Step
from distclass.store.formats import Json
from distclass.store.location import Location
from distclass.store.predictions import Predictions
from distclass.store.targets import of_target, targets_in


def compare_models(
    workspace: Workspace, validate: Step, published: Location, model: Model
) -> dict[str, Json]:
    """Give what `clear_difference` finds for each target; but warn of one for which a model cannot be measured."""
    note("Comparing the model with the published one")
    sides: list[dict[str, tuple[pa.Table, Decision]]] = []
    with _or_warning():
        sides = [_validated(workspace, validate, each) for each in (open_model(published), model)]
    found = {}
    for name, own in model.by_target().items() if sides else ():
        with about(name), _or_warning():
            # A lone label may have become a target, or the reverse.
            old = sides[0].get(name) or sides[0].get(own.schema.label or "")
            if old is None or name not in sides[1]:
                raise InputError("The published model, or the validation set, lacks this label.")
            found[name] = clear_difference(old, sides[1][name])
    return found


@contextmanager
def _or_warning() -> Iterator[None]:
    try:
        with unheard():  # [validate] has said what there is to say of these rows
            yield
    except InputError as error:
        warn(f"The model cannot be compared with the published one, so `worse_model` is not judged. {error}")


def _validated(workspace: Workspace, validate: Step, model: Model) -> dict[str, tuple[pa.Table, Decision]]:
    """Give each target's predictions of the rows, and its decision. A lone label has its column's name too."""
    found = {
        name: (table, model.by_target()[name].decision)
        for name, table in _predicted(workspace, validate, model)
    }
    return found | ({model.schema.label or "": found[""]} if "" in found else {})


def _predicted(workspace: Workspace, validate: Step, model: Model) -> list[tuple[str, pa.Table]]:
    """Take the predictions from the step's report, if that is of this model."""
    with suppress(InputError):
        if (stored := Predictions.open(validate.target / PREDICTIONS)).model_id == model.model_id:
            table, targets = pa.concat_tables(stored.tables()), targets_in(stored.schema())
            return [(name, of_target(table, name, targets)) for name in targets]
    options = validate.options | {
        "by": (),
        "prevalence": None,
        "positive": None,
        "per_group": None,
        "targets": (),
    }
    options |= {"label": None, "label_pattern": None} if model.schema.targets else {}
    settings = parse_settings(options, trains=False)
    studies = plan_validation(workspace, model, validate.inputs["data"], options, settings)
    return [(name, run_trials(workspace.runner, study, None).tables[0]) for name, study in studies.items()]
