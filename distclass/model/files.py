"""A model to and from its folder."""

import re
from collections.abc import Iterable, Sequence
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
from distclass.members.protocol import Fitted, Params
from distclass.model.decision import Decision
from distclass.model.domain import Limits
from distclass.model.fused import Model, TrainingRecord
from distclass.model.preprocess import Preprocessor
from distclass.model.rules import Rule
from distclass.model.seen import Seen
from distclass.model.targets import together
from distclass.model.views import Fusions, kind_of, member_name, subsets, view_of
from distclass.store.arrays import default_chunk_rows
from distclass.store.location import Location
from distclass.store.model_files import ArraySet, ModelFiles, ModelWriter, write_chunk
from distclass.store.networks import copy_networks
from distclass.store.schema import Description, Schema
from distclass.store.targets import by_target


def save_model(model: Model, folder: Location, runner: Runner) -> str:
    """Write into an empty folder, and return the model's id. Workers copy the rows that members keep."""
    writer, models = ModelWriter(folder), model.by_target()
    own = [_save_target(writer, _prefix(model.schema, name), each, runner) for name, each in models.items()]
    copy_networks(model.schema, folder)
    schema = replace(
        model.schema, extractor=model.schema.extractor and _without_paths(model.schema.extractor)
    )
    definition = {
        "schema": replace(schema, set_aside={}, keys={}, order=(), orders={}, categorical=()).to_json(),
        "dtype": model.dtype.name,
        **({"targets": own} if schema.targets else own[0]),
    }
    training = by_target({}, {name: each.training.to_json() for name, each in models.items()})
    seen = model.seen and model.seen.shortened()
    return writer.finish(definition, training, seen.arrays() if seen else {}, seen.to_json() if seen else {})


def _prefix(schema: Schema, target: str) -> str:
    """Begin the names of a target's arrays with its number, since its name may be any text."""
    return f"target{schema.targets.index(target)}_" if target else ""


def _save_target(writer: ModelWriter, prefix: str, model: Model, runner: Runner) -> dict[str, Any]:
    """Write the arrays of one label's model, and give its part of the definition."""
    refuse_to_store(model.members)
    for view, preprocessor in model.preprocessors.items():
        writer.save(
            prefix + _array_name(model.schema, member_name(view, "preprocessing")), asdict(preprocessor)
        )
    for number, fusion in enumerate(model.fusions.by_views.values()):
        arrays = {name: values for name, values in asdict(fusion).items() if values.size}
        writer.save(f"{prefix}fusion{number or ''}", arrays)
    assert model.limits is not None
    writer.save(f"{prefix}limits", asdict(model.limits))
    if model.case_ids is not None:
        writer.save(f"{prefix}cases", {"id": model.case_ids})
    for name, fitted in model.members.items():
        writer.save(prefix + _array_name(model.schema, name), fitted.arrays)
        if fitted.kept is not None:
            _save_rows(writer, prefix + _array_name(model.schema, name), fitted.kept, runner)
    definition = {
        "classes": model.classes,
        "ordinal": model.ordinal,
        "positive": model.positive,
        "members": [{"name": name, "params": fitted.params} for name, fitted in model.members.items()],
    }
    # A model without a rule must keep the id that it had in format 1.
    return definition | ({"rule": model.rule.to_json()} if model.rule else {})


def _without_paths(extractor: Description) -> Description:
    """Keep of a network's path only the last name. A name on the hub stays whole."""
    if "views" in extractor:
        return extractor | {
            "views": {name: _without_paths(each) for name, each in extractor["views"].items()}
        }
    if "network" not in extractor or not (source := extractor["settings"]["model"]):
        return extractor
    is_on_hub = (
        extractor["name"] != "onnx"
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


def open_model(path: Any) -> Model:
    files = ModelFiles.open(location := Location.of(path))
    try:
        return _assembled(files)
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
    schema = files.schema
    definitions = dict(
        zip(schema.label_columns, files.definition.get("targets", [files.definition]), strict=True)
    )
    trainings = files.training.get("targets", {"": files.training})
    facts = {key: value for key, value in (files.seen or {}).items() if key != "digests"}
    seen = Seen(files.arrays("seen"), **facts) if facts else None
    schema = replace(
        schema,
        keys=dict(seen.keys or {}) if seen else {},
        set_aside=next(iter(trainings.values()))["set_aside"],
        rankings={name: _rankings(each) for name, each in definitions.items()},
    )
    models = {
        name: _target(files, schema, name, each, trainings[name], seen) for name, each in definitions.items()
    }
    return together(schema, models)


def _rankings(definition: dict[str, Any]) -> list[Sequence[Any]]:
    decision = Decision.of(tuple(definition["classes"]), definition["ordinal"], definition["positive"])
    return [decision.classes] if decision.ordinal else [[name] for name in decision.positives[::-1]]


def _target(
    files: ModelFiles,
    schema: Schema,
    target: str,
    definition: dict[str, Any],
    training: dict[str, Any],
    seen: Seen | None,
) -> Model:
    prefix, positive = _prefix(schema, target), definition["positive"]

    def arrays(name: str) -> ArraySet:
        return files.arrays(prefix + _array_name(schema, name))

    members = {
        entry["name"]: _member(files, prefix + _array_name(schema, entry["name"]), entry["params"])
        for entry in definition["members"]
    }
    if unknown := [name for name in members if kind_of(name) is Foreign]:
        raise KeyError(unknown[0])
    views, cases = list(dict.fromkeys(map(view_of, members))), arrays("cases")
    fusions = {
        chosen: Fusion(**arrays(f"fusion{number or ''}").read())
        for number, chosen in enumerate(subsets(views))
    }
    return Model(
        schema=schema.of_target(target),
        dtype=np.dtype(files.definition["dtype"]),
        classes=tuple(definition["classes"]),
        ordinal=definition["ordinal"],
        positive=tuple(positive) if isinstance(positive, list) else positive,
        preprocessors={
            view.name: Preprocessor(**arrays(member_name(view.name, "preprocessing")).read())
            for view in schema.views
        },
        members=members,
        fusions=Fusions(list(members), fusions),
        case_ids=cases.read().get("id"),
        training=TrainingRecord.from_json(training),
        rule=Rule.from_json(definition["rule"]) if "rule" in definition else None,
        limits=Limits(**limits) if (limits := arrays("limits").read()) else None,
        seen=seen,
        model_id=files.model_id,
        read_case_ids=cases,
        location=files.location,
        target=target,
    )


def _array_name(schema: Schema, name: str) -> str:
    """Put a view's number for its name, which may be any text."""
    view, _, own = name.rpartition(".")
    return f"view{[each.name for each in schema.views].index(view)}_{own}" if view else own


def _member(files: ModelFiles, name: str, params: Params) -> Fitted:
    arrays, rows = files.arrays(name), f"{name}_rows"
    kept = Stored(files.array(rows), cached=True) if rows in files.digests else None
    return Fitted(params, arrays.read(), kept, read_arrays=arrays)
