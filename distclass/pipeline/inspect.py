"""`inspect`: describe a feature store, a model, predictions or a job's output, and check every byte on request."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from distclass.errors import InputError, suggestion
from distclass.members import MEMBERS
from distclass.messages import progress
from distclass.model.files import open_model
from distclass.nightly.describe import describe_output
from distclass.options.parsing import PathLike
from distclass.options.settings import listed
from distclass.pipeline.ingest import summarise
from distclass.scoring.loop import counted, tally
from distclass.store import feature_store, model_files, predictions
from distclass.store.location import Location


def inspect(path: PathLike, *, verify: bool = False, explain: str | Sequence[str] = ()) -> dict[str, Any]:
    """What `distclass inspect --json` prints. `explain` names members of a model whose workings to show."""
    location, members = Location.of(path), listed(explain)
    if not location.exists():
        raise InputError(f"There is no such file or folder: {location!r}.")
    if model_files.is_model(location):
        found = _model(location, verify, members)
    elif members:
        raise InputError(f"--explain is for models, and {location!r} is not one.")
    elif feature_store.read_manifest(location) is not None:
        found = _store(location, verify)
    elif (location / predictions.SUCCESS).exists() or (location / predictions.part_name(0)).exists():
        found = _predictions(location, verify)
    elif described := describe_output(location, verify):
        found = described
    else:
        raise InputError(
            f"{location!r} is not a feature store, a model, predictions or a job's output, or it is damaged."
        )
    return {"path": str(location), **found, "verified": verify}


def _store(location: Location, verify: bool) -> dict[str, Any]:
    dataset = feature_store.open_store(location)
    if verify:
        chunks = [(array, rows) for array in feature_store.stored_arrays(dataset) for rows in array.chunks]
        with progress("Verifying", len(chunks)) as advance:
            for array, rows in chunks:
                array.read(rows)
                advance(1)
    layout = {
        "dtype": dataset.X.dtype.name,
        "chunk_rows": dataset.X.chunk_rows,
        "extractor": dataset.schema.extractor,
    }
    return {"kind": feature_store.KIND, **summarise(dataset), **layout}


def _model(location: Location, verify: bool, members: list[str]) -> dict[str, Any]:
    model = open_model(location)
    if verify:
        model_files.ModelFiles.open(location).verify()
    for name in members:
        if name not in model.members:
            raise InputError(f"The model has no member {name!r}. {suggestion(name, model.members)}")
    explained = {
        name: MEMBERS[name].explain(model.members[name], model.schema, model.classes) for name in members
    }
    described = {"model_id": model.model_id, **model.training, "extractor": model.schema.extractor}
    return {"kind": model_files.KIND, **described, **({"explained": explained} if explained else {})}


def _predictions(location: Location, verify: bool) -> dict[str, Any]:
    stored = predictions.Predictions.open(location)
    first = predictions.read_part(location, 0, stored.parts)
    counts: Counter[str] = Counter()
    with progress("Verifying" if verify else None, stored.parts) as advance:
        for table in stored.tables(None if verify else ["label", "truth", "error"]):
            if verify and not table.schema.equals(first.schema):
                raise InputError(
                    f"The parts of {location!r} do not share one schema: they come from different runs."
                )
            counts += tally(table)
            advance(1)
    classes = [name.removeprefix("p_") for name in first.column_names if name.startswith("p_")]
    return {
        "kind": predictions.KIND,
        "model_id": stored.model_id,
        "parts": stored.parts,
        "columns": first.column_names,
        **counted(counts, classes),
    }
