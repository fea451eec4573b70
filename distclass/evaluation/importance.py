"""Permutation importance: what held-out answers lose when some columns are taken from other cases."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distclass.compute.graph import Graph, Node
from distclass.compute.matrix import spans
from distclass.compute.plan import MB
from distclass.compute.runner import Runner
from distclass.evaluation.bootstrap import Resamples
from distclass.evaluation.labelled import LabelledPredictions
from distclass.evaluation.metrics import losses
from distclass.evaluation.study import Study
from distclass.images.glossary import term_of
from distclass.model.alignment import Alignment
from distclass.model.fused import Scores
from distclass.model.rules import Ratio
from distclass.scoring.loop import Scoring
from distclass.scoring.per_group import positions_of
from distclass.store.arrays import StoredArray
from distclass.store.feature_store import Dataset
from distclass.store.formats import Json
from distclass.store.schema import Feature, Schema, View

_KINDS = ("views", "families", "columns")
_MOST_PARTS = 100  # of one kind in a view
_MOST_ROWS, _FEWEST_ROWS, _MOST_BYTES = 5000, 200, 32 * MB
_MOST_SHUFFLES, _SHUFFLED_ROWS = 5, 2500  # few rows are shuffled several times
# Each cuts more off a name: tex_12 is of tex, original_glcm_Contrast of original_glcm, and then of original.
_STEMS = (r"[\W_]*\d+\]?$", r"[\W_]+[^\W_]+$", r"(?<=[^\W_])[\W_].*")


class Part(NamedTuple):
    kind: str
    name: str
    columns: list[int]
    meaning: str | None = None


@dataclass(frozen=True, eq=False)
class Shuffling:
    parts: list[Part]
    rows: np.ndarray  # of the tested data set, ascending
    truth: np.ndarray
    donors: np.ndarray  # shuffles × rows: whose values each gets. Of all folds, as a fold may be one row

    @classmethod
    def of(cls, study: Study) -> "Shuffling":
        schema, classes, tested = study.learnt.schema, study.learnt.decision.classes, study.tested.dataset
        truth = positions_of(pa.chunked_array([tested.column("label")]), classes)[0]
        errors = tested.column("error")
        is_usable = (truth >= 0) & (truth < len(classes)) & (errors is None or np.asarray(errors.is_null()))
        tested_rows = study.tested.rows
        rows, random = tested_rows[is_usable[tested_rows]], np.random.default_rng(study.options["seed"])
        most = np.clip(_MOST_BYTES // (8 * tested.X.shape[1]), _FEWEST_ROWS, _MOST_ROWS)
        rows = np.sort(random.permutation(rows)[:most])
        shuffles = np.clip(_SHUFFLED_ROWS // max(1, len(rows)), 1, _MOST_SHUFFLES)
        donors = np.array([random.permutation(len(rows)) for _ in range(shuffles)])
        return cls(
            [part for view in schema.views for part in parts_of(schema, view)], rows, truth[rows], donors
        )

    def losses(
        self, runner: Runner, scoring: Scoring, tested: Dataset, held_out: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the places of the held-out among the rows, and their loss: (log loss, accuracy) × places × parts."""
        places, model = np.flatnonzero(np.isin(self.rows, held_out)), scoring.model
        shape = 1 + len(self.parts), len(self.donors), len(places)  # the first part is no column at all

        def score(graph: Graph, span: range) -> Node:
            read = _aligned, tested.X, self.rows, scoring.form.alignment
            table = graph.once((self, "rows"), lambda: graph.add("read", *read))
            own = graph.shared("shuffling", self)
            block = graph.add("shuffle", Shuffling._block, own, table, places, span)
            scores = model.score(graph, block, runner.budget, span.start)
            return graph.add("losses", Shuffling._losses, own, scores, places, span)

        blocks = model.blocks(int(np.prod(shape)), runner.budget) if len(places) else []
        found = (
            np.hstack([np.empty((2, 0)), *runner.map(score, blocks, "Shuffling")])
            .reshape(2, *shape)
            .mean(axis=2)
        )
        return places, np.nan_to_num(found[:, 1:] - found[:, :1]).transpose(0, 2, 1)

    def together(self, splits: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        total = np.zeros((2, len(self.rows), len(self.parts)))
        for places, found in splits:
            total[:, places] += found
        return total

    def to_json(self, lost: np.ndarray, study: Study, labelled: LabelledPredictions) -> Json:
        """Average what each row lost, with intervals. The parts of each kind come in the order of their loss."""
        _, places, cases = np.intersect1d(self.rows, study.tested.rows[labelled.rows], return_indices=True)
        found: Json = {"rows": len(cases), "shuffles": len(self.donors)} | {kind: {} for kind in _KINDS}
        if not len(cases):
            return found
        ones = np.ones((len(cases), 1))
        rates = {"log_loss": Ratio(lost[0, places], ones), "accuracy": Ratio(lost[1, places], ones)}
        numbers = list(map(str, range(len(self.parts))))
        mean = Resamples(labelled.select(cases), study.options["seed"]).estimate(numbers, [rates]).to_json()
        for number in sorted(numbers, key=lambda number: -mean["log_loss"][number]):
            part = self.parts[int(number)]
            found[part.kind][part.name] = {
                **{key: mean[key][number] for key in rates},
                "intervals": {key: mean["intervals"][key][number] for key in rates},
                "features": len(part.columns),
                **({"meaning": part.meaning} if part.meaning else {}),
            }
        return found

    def _block(self, table: np.ndarray, places: np.ndarray, span: range) -> np.ndarray:
        """Make a span of all the rows that are scored: part by part, shuffle by shuffle."""
        parts, shuffles, at = np.unravel_index(span, (1 + len(self.parts), len(self.donors), len(places)))
        block, donors = table[places[at]], self.donors[shuffles, places[at]]
        for part in np.unique(parts[parts > 0]):
            rows, columns = np.flatnonzero(parts == part), self.parts[part - 1].columns
            block[np.ix_(rows, columns)] = table[np.ix_(donors[rows], columns)]
        return block

    def _losses(self, scores: Scores, places: np.ndarray, span: range) -> np.ndarray:
        truth = self.truth[places[np.asarray(span) % len(places)]]
        found = np.array([losses(truth, scores.posteriors), scores.labels != truth])
        return np.where(np.isnan(scores.posteriors[:, 0]), np.nan, found)  # a wrapped model may refuse a row


def _aligned(X: StoredArray, rows: np.ndarray, alignment: Alignment) -> np.ndarray:
    return alignment(X.read(rows)).table


def parts_of(schema: Schema, view: View) -> list[Part]:
    """List a view, its families, and its columns where they are few and are not of images."""
    places = list(range(view.columns.start, view.columns.stop))
    names, prefix = [schema.features[at].name for at in places], f"{view.name}: " if view.name else ""
    terms = [term_of(schema.features[at], schema) for at in places]
    meanings = {prefix + term.family: term.meaning for term in terms if term}
    if meanings:
        families = _grouped([prefix + (term.family if term else "other") for term in terms], places)
    else:
        families = _families([_unpooled(schema.features[at], schema) for at in places], places)
    is_short, found = not meanings and len(places) <= _MOST_PARTS, []
    if len(families) > 1:
        listed = {name: own for name, own in families.items() if len(own) > 1 or not is_short}
        found = [Part("families", name, own, meanings.get(name)) for name, own in listed.items()]
    if is_short:
        found += [Part("columns", name, [at]) for name, at in zip(names, places, strict=True)]
    if view.name or not found:
        first = next(iter(families))
        found.insert(0, Part("views", view.name or first, places, None if found else meanings.get(first)))
    return found


def _unpooled(feature: Feature, schema: Schema) -> str:
    """Name a mean or a maximum after the feature that was pooled, so that the two are of one family."""
    if not schema.slices or schema.is_column(feature):
        return feature.name
    return re.sub(rf"^({re.escape(f'{feature.view}.')})?(?:mean|max)\.", r"\1", feature.name)


def _families(names: list[str], places: list[int]) -> dict[str, list[int]]:
    """Gather columns by the stem of their names. Many that have none in common go in runs."""
    for cut in _STEMS:
        found = _grouped([re.sub(cut, "", name) or name for name in names], places)
        if 1 < len(found) <= min(_MOST_PARTS, len(names) - 1):
            return {
                f"{stem}*" if len(own) > 1 else names[own[0] - places[0]]: own for stem, own in found.items()
            }
    runs = spans(len(names), len(names) if len(names) <= _MOST_PARTS else -(-len(names) // _MOST_PARTS))
    return _grouped(
        [" to ".join(dict.fromkeys((names[run[0]], names[run[-1]]))) for run in runs for _ in run], places
    )


def _grouped(keys: list[str], places: list[int]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for key, place in zip(keys, places, strict=True):
        found[key].append(place)
    return found
