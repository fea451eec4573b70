"""Occlusion: how far the log odds of an answer fall when one part of its case is replaced.

A column is replaced by its mean in training, and a category by a gap. Of more than 100 columns, families are
replaced, and so they are for a store whose pictures are gone. For the map of one picture of a pooled case, give
that picture alone as DATA, with `--case-pattern '.*'`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import mode
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import Rows, spans
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.evaluation.importance import Part, parts_of
from distclass.inputs.archives.variants import Occluder
from distclass.inputs.reader import Block, Reader
from distclass.messages import warn
from distclass.model.alignment import Aligned, Alignment
from distclass.model.domain import is_of_pictures
from distclass.model.fused import Model, Scores
from distclass.scoring.loop import NO_SCORES, errors_of
from distclass.scoring.table import with_errors
from distclass.store.formats import Json

_SECONDS_A_CASE = 2  # of pictures: a guess, about that of DINOv2
_SAMPLED_BLOCKS, _SAMPLED_ROWS, _FEW_ROWS = 16, 64, 20  # for the medians
# Stands for a posterior of 0, as float32 or a forest's votes give it, unless a smaller one occurs
_NO_CHANCE = 1e-8


@dataclass(frozen=True, eq=False)
class _Cases:
    features: Sequence[Any]
    described: list[Json]
    X: np.ndarray
    parts: list[Part]  # those that are columns
    occluder: Occluder | None

    def variants(self, rows: range, usual: np.ndarray) -> tuple[list[list[Json]], np.ndarray]:
        """Describe each case and then its parts, and give a row for each: the whole, or with that part replaced."""
        described, tables = [], []
        for row in rows:
            (case, *parts), measured = self.occluder(row) if self.occluder else ([{}], np.empty((1, 0)))
            whole = np.r_[measured[0], self.X[row, measured.shape[1] :]]
            X = np.tile(whole.astype(self.X.dtype), (len(measured) + len(self.parts), 1))
            X[: len(measured), : measured.shape[1]] = measured
            # A gap stays one: to fill it could bring in a view that the case lacks.
            filling = np.where(np.isnan(whole), np.nan, usual)
            for own, part in zip(X[len(measured) :], self.parts, strict=True):
                own[part.columns] = filling[part.columns]
                cell = [
                    (self.features[at], whole[at], usual[at]) for at in part.columns if len(part.columns) == 1
                ]
                parts.append({"part": part.name, "cell": cell})
            described.append([self.described[row] | case | {"features": whole}, *parts])
            tables.append(X)
        return described, np.vstack(tables)


def explain_rows(
    workspace: Workspace,
    models: Sequence[Model],
    reader: Reader,
    rows: Rows,
    images: Any,
    options: Any,
    settings: Any,
    reference: Callable[[], Reader],
) -> list[Json]:
    """Explain each of some rows by its model, for each target.

    `images` is as in a `Gallery`, or None. A wrapped model takes its usual values from the `reference`.
    An explanation has the case's `id`, `error`, and perhaps `picture` and `unfamiliar`; the `target`, with its
    `label` and `confidence`; and its `parts`, each with its `effect`, the greatest first.
    """
    if not models:
        return []
    model, occluder, parts = models[0], None, []
    seconds = 100 * model.seconds_per_row + _SECONDS_A_CASE * bool(images)
    workspace.runner_for(len(rows) * seconds, filter(None, [model.location, getattr(images, "root", None)]))
    block, aligned = _read(workspace, model, reader, [rows])
    try:
        if model.schema.extractor and images:
            occluder = Occluder.of(
                workspace, images, reader.schema, block, model.schema, options["extractor"], settings
            )
    except InputError as error:
        if not isinstance(images, str):  # only a store has features to fall back on
            raise
        warn(str(error))
    if model.schema.extractor and not occluder:
        warn("Families of features are explained, in place of the parts of the pictures.")
    for view in model.views:
        if not (occluder and is_of_pictures(model.schema, view)):
            own = parts_of(model.schema, view)
            parts += [part for part in own if part.kind == own[-1].kind]  # the finest
    errors = with_errors(block.columns.get("error"), errors_of(aligned, []), len(rows))
    described = [
        {"id": name.as_py(), "error": error.as_py()}
        for name, error in zip(block.columns["id"], errors, strict=True)
    ]
    cases = _Cases(model.schema.features, described, aligned.table, parts, occluder)
    medians = _medians(workspace, model, reference()) if model.is_wrapped and parts else None
    runner = workspace.runner

    def explain(graph: Graph, span: range) -> Node:
        own = models[span.start]
        usual = _means(own) if medians is None else medians
        made = graph.add("replace", _Cases.variants, graph.shared("cases", cases), span, usual)
        scores = [
            one.score(graph, inline(itemgetter(1), made), runner.budget) for one in own.by_target().values()
        ]
        return graph.add("effects", _explained, inline(itemgetter(0), made), own.class_names, each(scores))

    most = len(model.blocks(len(rows) * (1 + len(parts)), runner.budget)[0]) // (1 + len(parts))
    blocks = spans(len(rows), 1 if occluder or len(set(models)) > 1 else most or 1)
    found = [one for some in runner.map(explain, blocks, "Explaining") for one in some]
    step = len(model.class_names)
    table = np.array([one.pop("features") for one in found][::step], model.dtype)
    reasons = model.domain.judge(replace(aligned, table=table))[0] if len(set(models)) == 1 else []
    for one, reason in zip(found, np.repeat(reasons, step), strict=False):
        one["unfamiliar"] = reason
    return found


def _read(
    workspace: Workspace, model: Model, reader: Reader, blocks: Sequence[Rows]
) -> tuple[Block, Aligned]:
    """Bring some rows to the client, also in the model's form. A manifest lacks the features of its pictures."""
    alignment = Alignment.between(reader.schema, model.schema, model.dtype, reader.name)
    block = Block.joined(list(reader.each(workspace, "read", lambda _, block: block, blocks)))
    return block, alignment(np.pad(block.X, [(0, 0), (len(reader.schema.features) - block.X.shape[1], 0)]))


def _means(model: Model) -> np.ndarray:
    """Give each feature's mean in training. A category has none, and becomes a gap."""
    means = [model.preprocessors[view.name].standardising[0] for view in model.views]
    return np.where(model.schema.levels, np.nan, np.concatenate(means))


def _medians(workspace: Workspace, model: Model, reader: Reader) -> np.ndarray:
    """Give each feature's median, or commonest category, in all of the data. It occurs there, so any model takes it."""
    blocks = reader.every(_SAMPLED_ROWS)
    X = _read(workspace, model, reader, blocks[:: 1 + len(blocks) // _SAMPLED_BLOCKS])[1].table
    if len(X) < _FEW_ROWS:
        warn(
            f"A wrapped model knows no usual values, and {reader.name!r} has too few rows to show them. "
            "Give more, and choose the cases with --where."
        )
    medians = np.sort(X, axis=0)[np.isfinite(X).sum(axis=0) // 2, range(X.shape[1])]
    for at in np.flatnonzero(model.schema.levels):
        medians[at] = mode(X[:, at])  # no two gaps are equal
    return medians


def _explained(described: list[list[Json]], classes: Json, scores: list[Scores]) -> list[Json]:
    """Measure the effects. A part without which there is no answer is left out."""
    found, start = [], 0
    for case, *parts in described:
        for target, own in zip(classes, scores, strict=True):
            shares, label = own.posteriors[start : start + 1 + len(parts)], own.labels[start]
            answer = {"target": target, "label": str(classes[target][label]), "confidence": shares[0, label]}
            shares = shares.clip(shares[shares > 0].min(initial=_NO_CHANCE))
            whole, *odds = np.log(shares[:, label]) - np.log(np.delete(shares, label, axis=1).sum(axis=1))
            scored = [
                part | {"effect": whole - at} for part, at in zip(parts, odds, strict=True) if np.isfinite(at)
            ]
            if np.isnan(whole):
                answer["error"] = case["error"] or NO_SCORES
            found.append(case | answer | {"parts": sorted(scored, key=itemgetter("effect"), reverse=True)})
        start += 1 + len(parts)
    return found
