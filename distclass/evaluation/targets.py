"""Run the studies of several targets, and put their findings together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.evaluation.bootstrap import Estimates, Measures, Resamples
from distclass.evaluation.findings import Findings, examine
from distclass.evaluation.folder import FORMAT
from distclass.evaluation.labelled import FUSED
from distclass.evaluation.metrics import WeightedMeasure
from distclass.evaluation.study import Study
from distclass.evaluation.tested import KNOWN, UNIT
from distclass.messages import about, gathered_warnings
from distclass.model.domain import any_reason
from distclass.scoring.per_group import PATIENT
from distclass.store.formats import Json
from distclass.store.predictions import own_columns
from distclass.store.targets import column_of

AVERAGED = ("auc", "accuracy", "balanced_accuracy")
_SHARED_KEYS = (
    "data",
    "model",
    "model_id",
    "grouped_by",
    "features",
    "extractor",
    "case",
    "slices",
    "window",
    "method",
    "outer_folds",
    "sites",
    "repeats",
    "seed",
)
_SHARED_COLUMNS = ("error", "warning", "model_id", "fold", "repeat", UNIT, KNOWN, PATIENT)


@dataclass(frozen=True)
class Overview:
    result: Json  # the content of metrics.json
    table: pa.Table
    targets: dict[str, Findings]


def examine_all(workspace: Workspace, studies: Mapping[str, Study]) -> Overview:
    found = {}
    for name, study in studies.items():
        with about(name):
            found[name] = examine(workspace, study)
    if "" in found:
        return Overview(found[""].result, found[""].table, found)
    for name, own in found.items():
        result = own.result | {"target": name, "report": str(workspace.output / folder_of(name, found))}
        result["warnings"] = gathered_warnings(found.keys() - {name})
        found[name] = replace(own, result=result, columns=[*own.columns, *found])
    first, study = next(iter(found.values())).result, next(iter(studies.values()))
    shared = {key: first[key] for key in _SHARED_KEYS if key in first}
    result = FORMAT.stamped(
        report=str(workspace.output),
        **shared,
        rows=len(np.unique(np.concatenate([each.rows for each in found.values()]))),
        mean=_mean(list(found.values()), first["seed"]),
        targets={name: each.result for name, each in found.items()},
        warnings=gathered_warnings(),
    )
    return Overview(result, _joined(found, [each.name for each in study.factors]), found)


def folder_of(target: str, targets: Mapping[str, object]) -> str:
    """Name the folder of a target's report. Its number keeps apart the names that a file system would confuse."""
    plain = re.sub(r"[^a-z0-9]+", "-", target.lower())[:40]
    return f"targets/{list(targets).index(target) + 1}-{plain.strip('-')}".rstrip("-")


def _mean(found: list[Findings], seed: int) -> Json:
    """Average the targets' figures. Each resample draws the groups once for all targets, which share their cases."""
    cases = [each.scores.labelled for each in found]
    codes = [each.table[UNIT].to_numpy()[own.rows] for each, own in zip(found, cases, strict=True)]
    used, units = np.unique_inverse(np.concatenate(codes))
    resamples = Resamples(replace(cases[0], truth=units, units=units), seed)

    points, drawn = [], list[Measures]()
    for each, own, code in zip(found, cases, codes, strict=True):
        points.append(each.scores.estimates[FUSED].point)
        among_all = replace(own, units=np.searchsorted(used, code))
        drawn += [resamples.measure(WeightedMeasure(among_all, answer)) for answer in own.answers[FUSED]]
    point, resampled = (
        {key: np.mean([each[key] for each in some], axis=0) for key in AVERAGED} for some in (points, drawn)
    )
    return Estimates((), point, resampled).to_json()


def _joined(found: Mapping[str, Findings], factors: list[str]) -> pa.Table:
    """Put the targets' predictions side by side, as `predict` does. All have the same rows."""
    first, after = next(iter(found.values())).table, {}
    columns = {name: first[name] for name in ("id", "group")}
    for target, each in found.items():
        answers = own_columns(each.table.schema)
        for name in each.table.column_names:
            if name in _SHARED_COLUMNS or (name in factors and name not in answers):
                after[name] = each.table[name]
            elif name not in ("id", "group"):
                (columns if name in answers else after)[column_of(target, name)] = each.table[name]
    columns["unfamiliar"] = any_reason([each.table["unfamiliar"].combine_chunks() for each in found.values()])
    return pa.table(columns | {name: values for name, values in after.items() if name not in columns})
