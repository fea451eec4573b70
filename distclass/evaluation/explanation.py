"""Occlusion: how far the log odds of an answer fall when one part of its case is replaced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import Rows, spans
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.evaluation.importance import Part, parts_of
from distclass.images.volume import spread
from distclass.inputs.archives.archive import Archive
from distclass.inputs.archives.pictures import Gallery
from distclass.inputs.archives.variants import Occluder
from distclass.inputs.reader import Block, Reader
from distclass.messages import warn
from distclass.model.alignment import Aligned, Alignment
from distclass.model.domain import is_of_pictures
from distclass.model.fused import Model, Scores
from distclass.options.declared import Reading
from distclass.options.settings import Settings
from distclass.scoring.loop import NO_SCORES, errors_of
from distclass.store.formats import Json
from distclass.store.hashes import file_hashes
from distclass.store.schema import Feature

_SECONDS_A_MAP = 2  # a guess, about that of DINOv2
_SAMPLED_BLOCKS, _SAMPLED_ROWS, _FEW_ROWS = 16, 64, 20  # for the medians
_NO_CHANCE = 1e-8  # stands for a posterior of 0, as float32 or a forest's votes give it
Variants = tuple[
    list[list[Json]], np.ndarray
]  # for each case, itself and then its parts; and a row for each of those


@dataclass(frozen=True, eq=False)
class _Cases:
    features: Sequence[Feature]
    ids: list[Any]
    errors: list[str | None]
    X: np.ndarray
    parts: list[Part]  # those that are columns
    occluder: Occluder | None

    def variants(self, rows: range, usual: np.ndarray) -> Variants:
        described, tables = zip(*(self._variants(row, usual) for row in rows), strict=True)
        return list(described), np.vstack(tables)

    def _variants(self, row: int, usual: np.ndarray) -> tuple[list[Json], np.ndarray]:
        (case, *parts), measured = self.occluder(row) if self.occluder else ([{}], np.empty((1, 0)))
        X, width = np.tile(self.X[row], (len(measured) + len(self.parts), 1)), measured.shape[1]
        X[:, :width], X[: len(measured), :width] = measured[0], measured
        # A gap stays one: to fill it could bring in a view that the case lacks.
        usual = np.where(np.isnan(X[0]), np.nan, usual)
        for own, part in zip(X[len(measured) :], self.parts, strict=True):
            own[part.columns], at = usual[part.columns], part.columns[0]
            values = [_spelled(self.features[at], each[at]) for each in (X[0], usual)]
            parts.append({"part": part.name, "cell": values if len(part.columns) == 1 else None})
        return [{"id": self.ids[row], "error": self.errors[row]} | case, *parts], X


def explain_rows(
    workspace: Workspace,
    models: Sequence[Model],
    reader: Reader,
    rows: Rows,
    images: Archive | str | None,
    options: Reading,
    settings: Settings,
    reference: Callable[[], Reader],
) -> list[Json]:
    """Explain each of some rows by its model, for each target.

    An explanation has the case's `id`, `error` and perhaps `picture`; the `target`, with its `label` and
    `confidence`; and its `parts`, each with its `effect`, the greatest first.
    A wrapped model takes its usual values from the `reference`.
    """
    if not models:
        return []
    model, occluder = models[0], None
    runner = workspace.runner_for(
        len(rows) * (100 * model.seconds_per_row + _SECONDS_A_MAP * bool(images)),
        filter(None, [model.location, getattr(images, "root", None)]),
    )
    block, aligned = _read(workspace, model, reader, [rows])
    ids = block.columns["id"].to_pylist()
    try:
        if images and model.schema.extractor:
            gallery = Gallery(
                images, reader.schema, file_hashes(block.columns["id"], block.columns["source_version"])
            )
            occluder = Occluder.of(workspace, gallery, ids, model.schema, options["extractor"], settings)
    except InputError as error:
        if isinstance(images, Archive):
            raise
        warn(str(error))
    if model.schema.extractor and not occluder:
        warn("The pictures are not at hand, so families of their features are explained in place of squares.")
    parts = []
    for view in model.views:
        if not (occluder and is_of_pictures(model.schema, view)):
            found = parts_of(model.schema, view)
            parts += [part for part in found if part.kind == found[-1].kind]
    failed = errors_of(aligned, [])
    stored = block.columns["error"].to_pylist() if "error" in block.columns else [None] * len(ids)
    errors = [text or failed.get(row) for row, text in enumerate(stored)]
    cases = _Cases(model.schema.features, ids, errors, aligned.table, parts, occluder)
    medians = _medians(workspace, model, reference()) if model.is_wrapped and parts else None

    def explain(graph: Graph, span: range) -> Node:
        own = models[span.start]
        usual = _means(own) if medians is None else medians
        made = graph.add("replace", _Cases.variants, graph.shared("cases", cases), span, usual)
        scores = [
            one.score(graph, inline(itemgetter(1), made), runner.budget) for one in own.by_target().values()
        ]
        return graph.add("effects", _explained, inline(itemgetter(0), made), own.class_names, each(scores))

    most = len(model.blocks(len(ids) * (1 + len(parts)), runner.budget)[0]) // (1 + len(parts))
    blocks = spans(len(ids), 1 if occluder or len(set(models)) > 1 else max(1, most))
    return list(chain.from_iterable(runner.map(explain, blocks, "Explaining")))


def _read(
    workspace: Workspace, model: Model, reader: Reader, blocks: Sequence[Rows]
) -> tuple[Block, Aligned]:
    """Bring some rows to the client, also in the model's form. A manifest lacks the features of its pictures."""
    alignment = Alignment.between(reader.schema, model.schema, model.dtype, reader.name)
    block = Block.joined(list(reader.each(workspace, "read", lambda _, block: block, blocks)))
    return block, alignment(np.pad(block.X, [(0, 0), (len(reader.schema.features) - block.X.shape[1], 0)]))


def _means(model: Model) -> np.ndarray:
    """Give each feature's mean in training. A category has none, and becomes a gap."""
    fitted = [model.preprocessors[view.name] for view in model.views]
    return np.concatenate([np.where(own.levels, np.nan, own.standardising[0]) for own in fitted])


def _medians(workspace: Workspace, model: Model, reader: Reader) -> np.ndarray:
    """Give each feature's median over rows from all of the data. It is a value that occurs, so any model takes it."""
    blocks = reader.every(_SAMPLED_ROWS)
    X = _read(workspace, model, reader, [blocks[at] for at in spread(len(blocks), _SAMPLED_BLOCKS)])[1].table
    if len(X) < _FEW_ROWS:
        warn(
            f"A wrapped model knows no usual values, and {reader.name!r} has too few rows to show them ({len(X)}). "
            "Give more, and choose the cases with --where."
        )
    return np.sort(X, axis=0)[np.isfinite(X).sum(axis=0) // 2, np.arange(X.shape[1])]


def _spelled(feature: Feature, value: float) -> str:
    if np.isnan(value):
        return "missing"
    return feature.categories[int(value)] if feature.categories else f"{value:.5g}"


def _explained(
    described: list[list[Json]], classes: dict[str, Sequence[Any]], scores: list[Scores]
) -> list[Json]:
    found, start = [], 0
    for case, *parts in described:
        for target, own in zip(classes, scores, strict=True):
            posteriors, label = own.posteriors[start : start + 1 + len(parts)], own.labels[start]
            shares = np.where(posteriors == 0, _NO_CHANCE, posteriors)
            odds = np.log(shares[:, label]) - np.log(np.delete(shares, label, axis=1).sum(axis=1))
            effects = (odds[0] - odds[1:]).tolist()
            scored = [
                part | {"effect": effect}
                for part, effect in zip(parts, effects, strict=True)
                if effect == effect
            ]
            found.append(
                case
                | {
                    "error": case["error"] or (NO_SCORES if np.isnan(odds[0]) else None),
                    "target": target,
                    "label": classes[target][label],
                    "confidence": posteriors[0, label],
                    "parts": sorted(scored, key=itemgetter("effect"), reverse=True),
                }
            )
        start += 1 + len(parts)
    return found
