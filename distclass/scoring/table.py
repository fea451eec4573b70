"""The columns of predictions: one schema, declared before any row is scored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.archives.views import left_out
from distclass.inputs.reader import Reader
from distclass.inputs.tables.columns import folded
from distclass.members.protocol import Arrays
from distclass.messages import warn
from distclass.model.cases import class_position
from distclass.model.decision import Decision
from distclass.model.fused import Model, Scores, nearest_member
from distclass.model.views import view_of
from distclass.scoring.per_group import MARKS, PATIENT
from distclass.store.columns import from_numpy
from distclass.store.predictions import own_columns


@dataclass(frozen=True)
class PredictionTable:
    schema: pa.Schema
    decision: Decision
    truth_of: dict[Any, Any]  # each label of the data, as it is written in `truth`
    model_id: str | None
    knn: str | None  # the member that gives `nearest` and `novelty`

    @classmethod
    def declare(cls, model: Model, reader: Reader, memberships: bool) -> "PredictionTable":
        """Derive the columns from the types of the data's own, and from its distinct labels."""
        types = {name: column.type for name, column in reader.empty.columns.items()}
        truth, truth_of = _truth(model.classes, reader.labels)
        fields = cls._fields(model, types, truth, memberships)
        _refuse_kept(list(reader.empty.kept), [name for name, _ in fields])
        fields += [(name, column.type) for name, column in reader.empty.kept.items()]
        knn = nearest_member(model.schema, model.members)
        return cls(pa.schema(fields), model.decision, truth_of, model.model_id, knn)

    @classmethod
    def refuse_as_kept(cls, names: Sequence[str], model: Model, memberships: bool) -> None:
        """Refuse before any row is read."""
        if not names:
            return
        own = [name for name, _ in cls._fields(model, {"id": pa.null()}, pa.null(), memberships)]
        own += [PATIENT, MARKS]
        own += ["source_version", *(f"group_{name}" for name in model.decision.types)]
        _refuse_kept(names, own)

    @staticmethod
    def _fields(
        model: Model, types: dict[str, pa.DataType], truth: pa.DataType, memberships: bool
    ) -> list[tuple[str, pa.DataType]]:
        _warn_of_case_twins(model.classes)
        label = model.decision.class_array.type
        per_class = [(f"p_{name}", pa.float64()) for name in model.classes]
        fields = [
            ("id", types["id"]),
            ("group", types.get("group", pa.string())),
            *model.decision.types.items(),
            *((f"{member}_label", label) for member in model.members),
        ]
        if memberships:
            fields += [(f"{member}_{name}", kind) for member in model.members for name, kind in per_class]
        if model.case_ids is not None:
            fields += [("nearest", pa.list_(from_numpy(model.case_ids[:1]).type))]
        if nearest_member(model.schema, model.members):
            fields += [("novelty", pa.float64())]
        texts = [
            "unfamiliar",
            "error",
            *(["warning"] if "warning" in types or len(model.schema.views) > 1 else []),
            "model_id",
        ]
        return [*fields, ("truth", truth), *((name, pa.string()) for name in texts)]

    def build(
        self,
        scores: Scores,
        unfamiliar: pa.Array,
        source: dict[str, pa.Array],
        kept: dict[str, pa.Array],
        case_ids: Arrays,
        errors: dict[int, str],
    ) -> pa.Table:
        """Make the table of a block. `source` holds these rows of the data set's columns; `errors` adds to its own."""
        rows = len(scores.posteriors)
        error = _errors(source.get("error"), errors, rows)
        answers = self._answers(scores, unfamiliar, case_ids)
        if "warning" in self.schema.names:
            answers["warning"] = _warnings(source.get("warning"), scores.present, rows)
        if error.null_count < rows:
            answers = _only(answers, error.is_null().to_numpy(zero_copy_only=False))
        columns = {
            **answers,
            **kept,
            "id": source["id"],
            "group": source.get("group", pa.nulls(rows, pa.string())),
            "truth": self.truth_column(source.get("label"), rows),
            "error": error,
            "model_id": pa.repeat(pa.scalar(self.model_id, pa.string()), rows),
        }
        return pa.table([columns[name] for name in self.schema.names], schema=self.schema)

    def _answers(self, scores: Scores, unfamiliar: pa.Array, case_ids: Arrays) -> dict[str, pa.Array]:
        is_unfamiliar = unfamiliar.null_count < len(unfamiliar) and np.asarray(unfamiliar.is_valid())
        answers = self.decision.columns(scores.posteriors, "", is_unfamiliar) | {"unfamiliar": unfamiliar}
        for member, verdict in scores.verdicts.items():
            own = {f"{member}_label": self.decision.class_array.take(verdict.labels)}
            if f"{member}_p_{self.decision.classes[0]}" in self.schema.names:
                own |= self.decision.per_class(verdict.memberships, f"{member}_")
            if member == self.knn:
                own["novelty"] = pa.array(verdict.extras["novelty"])
            if member == self.knn and "nearest" in own_columns(self.schema):
                nearest = verdict.extras["nearest"]
                offsets = np.arange(len(nearest) + 1, dtype=np.int32) * nearest.shape[1]
                own["nearest"] = pa.ListArray.from_arrays(
                    offsets, from_numpy(case_ids["id"][nearest.ravel()])
                )
            answers |= _only(own, scores.present[view_of(member)]) if scores.present else own
        return answers

    def truth_column(self, labels: pa.Array | None, rows: int) -> pa.Array:
        kind = self.schema.field("truth").type
        if labels is None:
            return pa.nulls(rows, kind)
        encoded = labels.dictionary_encode()
        return pa.array([self.truth_of[label] for label in encoded.dictionary.to_pylist()], kind).take(
            encoded.indices
        )


def _refuse_kept(names: Sequence[str], own: Sequence[str]) -> None:
    """Letter case does not count, as it does not for DuckDB and Spark."""
    if taken := [name for name in names if folded(name) in set(map(folded, own))]:
        raise InputError(
            f"--keep {quoted(taken)}: the predictions have a column of that name. "
            "The id, the group and the label (as `truth`) are copied anyway; rename any other in the source."
        )


def _only(columns: dict[str, pa.Array], rows: np.ndarray) -> dict[str, pa.Array]:
    """Make all other rows null."""
    places = pa.array(np.arange(len(rows)), mask=~rows)
    return {name: column.take(places) for name, column in columns.items()}


def _warnings(stored: pa.Array | None, present: dict[str, np.ndarray], rows: int) -> pa.Array:
    """Name each view that a row lacks, unless the row says already why it does."""
    texts = [None] * rows if stored is None else stored.to_pylist()
    for view, is_present in present.items():
        for row in np.flatnonzero(~is_present):
            if left_out(view, "") not in (said := texts[row] or ""):
                texts[row] = f"{said} The view {view!r} has no values, so it is left out.".lstrip()
    return pa.array(texts, pa.string())


def _errors(stored: pa.Array | None, added: dict[int, str], rows: int) -> pa.Array:
    column = pa.nulls(rows, pa.string()) if stored is None else stored
    if not added:
        return column
    return pa.array([text or added.get(row) for row, text in enumerate(column.to_pylist())], pa.string())


def _truth(classes: tuple[Any, ...], labels: list[Any]) -> tuple[pa.DataType, dict[Any, Any]]:
    """Known labels are written in the classes' type; as text if one of them has no such form."""
    known = {name: place for place, name in enumerate(classes)}
    places = {label: known[label] if label in known else class_position(label, classes) for label in labels}
    truth_of = {label: label if place < 0 else classes[place] for label, place in places.items()}
    unknown = [label for label, place in places.items() if place < 0]
    if unknown:
        warn(
            f"The data has labels that are not classes of the model, and they count as wrong: {quoted(unknown)}."
        )
    kind = type(classes[0])
    if all(type(label) is kind or (kind, type(label)) == (float, int) for label in unknown):
        return pa.array(classes).type, {label: kind(value) for label, value in truth_of.items()}
    return pa.string(), {label: str(value) for label, value in truth_of.items()}


def _warn_of_case_twins(classes: tuple[Any, ...]) -> None:
    uses = Counter(str(name).casefold() for name in classes)
    if twins := [name for name in classes if uses[str(name).casefold()] > 1]:
        warn(
            f"The classes {quoted(twins)} differ only by case, so DuckDB and Spark will confuse their p_ columns."
        )
