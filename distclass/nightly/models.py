"""A job output's own copies of the models that its runs name."""

import re
from collections.abc import Collection

from distclass.errors import InputError
from distclass.nightly.attempt import Attempt
from distclass.nightly.output import JobOutput
from distclass.store import publish
from distclass.store.location import Location
from distclass.store.model_files import OUTPUT, OWN_FILES, ModelFiles

_MODEL_ID = re.compile(r"[0-9a-f]{16}")
_MODEL_FILES = re.compile(OWN_FILES)


def keep_model(attempt: Attempt, source: Location) -> Location:
    """A verified copy of the model, which stays the same whatever happens to `source` during the run."""
    source = source.resolved()
    files = ModelFiles.open(source)
    kept = attempt.output.models / files.model_id
    if _is_whole(kept, files.model_id):
        return kept
    files.verify()
    _remove(kept)
    with publish.publishing(kept, OUTPUT, work=attempt.work) as folder:
        publish.copy_files(source, folder, filter(_MODEL_FILES.fullmatch, source.files()), OUTPUT)
        if not _is_whole(folder, files.model_id):
            raise InputError(f"{source!r} was replaced while it was being read. Run the job again.")
    return kept


def require_model(output: JobOutput, model_id: str) -> None:
    """A published run can always be traced to its model."""
    if not _is_whole(output.models / model_id, model_id):
        raise InputError(
            f"The run's model, {output.models / model_id!r}, is gone or damaged. Restore it, or make a new run."
        )


def prune_models(output: JobOutput, named: Collection[str]) -> None:
    for model_id in filter(_MODEL_ID.fullmatch, publish.names_in(output.models)):
        if model_id not in named:
            _remove(output.models / model_id)


def _is_whole(location: Location, model_id: str) -> bool:
    try:
        files = ModelFiles.open(location)
        files.verify()
    except InputError:
        return False
    return files.model_id == model_id


def _remove(model: Location) -> None:
    publish.remove_ours(model, _MODEL_FILES)
