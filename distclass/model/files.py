"""A model to and from its folder."""

import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import Matrix, Stored
from distclass.compute.runner import Runner
from distclass.errors import DistclassError, InputError, quoted
from distclass.kernels.fusion import Fusion
from distclass.members.foreign import Foreign
from distclass.members.protocol import Fitted
from distclass.model.domain import Limits
from distclass.model.fused import Model, TrainingRecord
from distclass.model.preprocess import Preprocessor
from distclass.model.rules import Rule
from distclass.model.seen import Seen
from distclass.model.views import Fusions, kind_of, member_name, subsets, view_of
from distclass.store.arrays import default_chunk_rows
from distclass.store.location import Location
from distclass.store.model_files import ModelFiles, ModelWriter, write_chunk
from distclass.store.networks import copy_networks
from distclass.store.schema import Description, Schema


def save_model(model: Model, folder: Location, runner: Runner) -> str:
    """Write into an empty folder, and return the model's id. Workers copy the rows that members keep."""
    refuse_to_store(model.members)
    writer = ModelWriter(folder)
    for view, preprocessor in model.preprocessors.items():
        writer.save(_array_name(model.schema, member_name(view, "preprocessing")), preprocessor.arrays)
    for number, fusion in enumerate(model.fusions.by_views.values()):
        writer.save(f"fusion{number or ''}", asdict(fusion))
    assert model.limits is not None
    writer.save("limits", model.limits.arrays)
    copy_networks(model.schema, folder)
    if model.case_ids is not None:
        writer.save("cases", {"id": model.case_ids})
    for name, fitted in model.members.items():
        writer.save(_array_name(model.schema, name), fitted.arrays)
        if fitted.kept is not None:
            _save_rows(writer, _array_name(model.schema, name), fitted.kept, runner)
    schema = replace(
        model.schema, extractor=model.schema.extractor and _without_paths(model.schema.extractor)
    )
    definition = {
        "schema": replace(schema, set_aside={}, keys={}, order=(), categorical=()).to_json(),
        "dtype": model.dtype.name,
        "classes": model.classes,
        "ordinal": model.ordinal,
        "positive": model.positive,
        "members": [{"name": name, "params": fitted.params} for name, fitted in model.members.items()],
    }
    if model.rule:  # or a model without one would get another id than it had in format 1
        definition["rule"] = model.rule.to_json()
    assert model.seen is not None
    seen = model.seen.shortened()
    return writer.finish(definition, model.training.to_json(), seen.arrays(), seen.to_json())


def _without_paths(extractor: Description) -> Description:
    """Keep of a network's path only the last name. A name on the hub stays whole."""
    if "views" in extractor:
        return extractor | {
            "views": {name: _without_paths(each) for name, each in extractor["views"].items()}
        }
    if "network" not in extractor or not (source := extractor["settings"]["model"]):
        return extractor
    is_on_hub = (
        extractor["name"] == "dinov2"
        and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
        and not Path(source).exists()
    )
    return extractor | {
        "settings": extractor["settings"] | {"model": source if is_on_hub else Path(source).name}
    }


def refuse_to_store(members: Iterable[str]) -> None:
    if foreign := [name for name in members if kind_of(name) is Foreign]:
        raise InputError(
            f"A model with the member {quoted(foreign)} cannot be stored: a scikit-learn object would need a pickle, "
            "and a model folder holds no code. Use it in `evaluate` or CombinedBayesClassifier, or leave it out."
        )


def open_model(location: Location) -> Model:
    files = ModelFiles.open(location)
    try:
        return replace(_assembled(files), location=location)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{location!r} is not a model that this distclass can read ({error!r}).") from error


def reopen_model(location: Location | None, model_id: str | None) -> Model:
    """Open a job's stored model in a task."""
    assert location is not None
    model = open_model(location)
    if model.model_id != model_id:
        raise DistclassError(f"The model at {location!r} was replaced while it was in use. Run again.")
    return model


def _save_rows(writer: ModelWriter, member: str, kept: Matrix, runner: Runner) -> None:
    name = f"{member}_rows"
    array = writer.declare(name, (kept.rows, kept.width), kept.dtype, default_chunk_rows(kept.row_bytes))

    runner.require(writes=[array.location])

    def write(graph: Graph, rows: range) -> Node:
        return graph.add("save-rows", write_chunk, array, rows.start, kept.take(graph, rows))

    writer.digests[name] = runner.map(write, array.chunks)


def _assembled(files: ModelFiles) -> Model:
    definition, schema, cases = files.definition, files.schema, files.arrays("cases")
    members = {entry["name"]: _member(files, schema, entry) for entry in definition["members"]}
    if unknown := [name for name in members if kind_of(name) is Foreign]:
        raise KeyError(unknown[0])
    views = list(dict.fromkeys(map(view_of, members)))
    fusions = {
        chosen: Fusion(**files.arrays(f"fusion{number or ''}").read())
        for number, chosen in enumerate(subsets(views))
    }
    facts = {key: value for key, value in (files.seen or {}).items() if key != "digests"}
    seen = Seen(files.arrays("seen"), **facts) if facts else None
    ranking = [
        name for name in definition["classes"] if definition["ordinal"] or name == definition["positive"]
    ]
    return Model(
        schema=replace(
            schema,
            keys=dict(seen.keys or {}) if seen else {},
            set_aside=files.training["set_aside"],
            ranking=ranking,
        ),
        dtype=np.dtype(definition["dtype"]),
        classes=tuple(definition["classes"]),
        ordinal=definition["ordinal"],
        positive=definition["positive"],
        preprocessors={
            view: Preprocessor(**files.arrays(_array_name(schema, member_name(view, "preprocessing"))).read())
            for view in views
        },
        members=members,
        fusions=Fusions(list(members), fusions),
        case_ids=cases.read().get("id"),
        training=TrainingRecord.from_json(files.training),
        rule=Rule.from_json(definition["rule"]) if "rule" in definition else None,
        limits=Limits(**limits) if (limits := files.arrays("limits").read()) else None,
        seen=seen,
        model_id=files.model_id,
        read_case_ids=cases,
    )


def _array_name(schema: Schema, name: str) -> str:
    """Put a view's number for its name, which may be any text."""
    view, _, own = name.rpartition(".")
    return f"view{[each.name for each in schema.views].index(view)}_{own}" if view else own


def _member(files: ModelFiles, schema: Schema, entry: dict[str, Any]) -> Fitted:
    name = _array_name(schema, entry["name"])
    arrays, rows = files.arrays(name), f"{name}_rows"
    kept = Stored(files.array(rows), cached=True) if rows in files.digests else None
    return Fitted(entry["params"], arrays.read(), kept, read_arrays=arrays)
