"""`inspect`: describe a feature store, a model, predictions or a job's output, and check every byte on request."""

from collections.abc import Sequence
from typing import Any, Unpack

import pyarrow as pa

from distclass.errors import InputError, suggestion
from distclass.evaluation.labelled import known_rows
from distclass.evaluation.tested import KNOWN, UNIT
from distclass.messages import progress
from distclass.model.files import open_model
from distclass.model.fused import Model
from distclass.model.seen import KNOWN_PATIENT, Marks
from distclass.model.views import kind_of, view_of
from distclass.nightly.monitoring import describe_output
from distclass.options.declared import InspectOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike
from distclass.scoring.tally import Tally
from distclass.store import feature_store, model_files, predictions
from distclass.store.arrays import verify_arrays
from distclass.store.formats import read_footer
from distclass.store.location import Location
from distclass.store.networks import verify_networks
from distclass.store.targets import by_target, split_column, targets_in

_COUNTED = ("label", "confidence", "truth", "error", "decision", "unfamiliar")


@verb
def inspect(path: PathLike, **options: Unpack[InspectOptions]) -> dict[str, Any]:
    """Describe a feature store, a model, predictions or a job's output.

    Parameters
    ----------
    path : path
        The folder to describe.
    **options
        `verify` reads every byte, and `explain` names members of a model whose workings to show.

    Returns
    -------
    dict
        What `--json` prints: the `kind`, and the counts and settings that the writing verb gave.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> _ = distclass.ingest(X, "store", y=y)
    >>> found = distclass.inspect("store", verify=True)
    >>> found["kind"], found["rows"]
    ('feature store', 178)
    """
    location, verify, members = Location.of(path), options["verify"], options["explain"]
    if not location.exists():
        raise InputError(f"There is no such file or folder: {location!r}.")
    if model_files.is_model(location):
        found = _model(location, verify, members)
    elif members:
        raise InputError(f"--explain is for models, and {location!r} is not one.")
    elif feature_store.read_manifest(location) is not None:
        found = _store(location, verify)
    elif predictions.looks_like_predictions(location):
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
        verify_arrays(feature_store.stored_arrays(dataset), "Verifying")
        verify_networks(dataset.schema)
        for rows in dataset.X.chunks if dataset.kept else ():
            dataset.kept.read(rows)  # type: ignore[union-attr]
    layout = {
        "dtype": dataset.X.dtype.name,
        "chunk_rows": dataset.X.chunk_rows,
        "extractor": dataset.schema.extractor,
    }
    return dataset.summary(dataset.census(), kind=feature_store.FORMAT.kind, **layout)


def _model(location: Location, verify: bool, members: Sequence[str]) -> dict[str, Any]:
    model = open_model(location)
    if verify:
        model_files.ModelFiles.open(location).verify()
    shared = {
        "kind": model_files.FORMAT.kind,
        "model_id": model.model_id,
        "extractor": model.schema.extractor,
    }
    own = {
        name: each.training.to_json() | _explained(each, members) for name, each in model.by_target().items()
    }
    return by_target(shared | model.schema.count_views(), own)


def _explained(model: Model, members: Sequence[str]) -> dict[str, Any]:
    explained, schemas = {}, {view.name: model.schema.of_view(view) for view in model.views}
    for asked in members:
        names = [name for name in model.members if asked in (name, kind_of(name).name)]
        if not names and asked not in model.training.left_out * bool(model.target):
            raise InputError(f"The model has no member {asked!r}. {suggestion(asked, model.members)}")
        for name in names:
            explained[name] = kind_of(name).explain(
                model.members[name], schemas[view_of(name)], model.classes
            )
    return {"explained": explained} if explained else {}


def _tally(table: pa.Table, footer: dict[str, Any]) -> Tally:
    """Count a part. An evaluation marks the rows that its model knew, and the other verbs count them in the footer."""
    if UNIT in table.column_names and (KNOWN in table.column_names or footer["model_id"] is None):
        return Tally.of(table).marked(table, Marks(KNOWN_PATIENT * known_rows(table)))
    return Tally.of(table).with_seen(footer.get("seen"))


def _predictions(location: Location, verify: bool) -> dict[str, Any]:
    stored = predictions.Predictions.open(location)
    first = stored.part(0)
    own, tally = predictions.own_columns(first.schema), Tally()
    targets = targets_in(first.schema)
    names = {column: split_column(column, targets) for column in own}
    counted = [column for column, (_, name) in names.items() if name in _COUNTED] + [UNIT, KNOWN]
    with progress("Verifying" if verify else None, stored.parts) as advance:
        for number, table in enumerate(stored.tables(None if verify else counted)):
            if verify and not table.schema.equals(first.schema):
                raise InputError(
                    f"The parts of {location!r} do not share one schema: they come from different runs."
                )
            tally += _tally(table, read_footer(location / predictions.part_name(number)))
            advance(1)
    classes = {
        target: [
            name.removeprefix("p_")
            for owner, name in names.values()
            if owner == target and name.startswith("p_")
        ]
        for target in targets
    }
    shared = {"kind": predictions.FORMAT.kind, "model_id": stored.model_id, "parts": stored.parts}
    return by_target(shared | {"columns": first.column_names} | tally.totals(), tally.by_target(classes))
