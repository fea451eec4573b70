"""The columns of predictions: one schema, declared before any row is scored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError, quoted
from distclass.inputs.archives.views import left_out
from distclass.inputs.reader import Reader
from distclass.inputs.tables.columns import Names, folded
from distclass.members.protocol import Arrays
from distclass.messages import about, warn
from distclass.model.cases import class_position
from distclass.model.decision import Decision
from distclass.model.fused import Model, Scores, nearest_member
from distclass.model.views import view_of
from distclass.scoring.per_group import MARKS, PATIENT
from distclass.scoring.tally import warn_of_unknown
from distclass.store.columns import from_numpy
from distclass.store.predictions import own_columns
from distclass.store.targets import column_of, split_column


@dataclass(frozen=True)
class _Answers:
    """How the columns of one target are made."""

    decision: Decision
    names: list[str]  # as a single model has them
    knn: str | None  # the member that gives `nearest` and `novelty`
    source: str  # the column of its labels in a block
    truth: pa.DataType

    def columns(self, scores: Scores, unfamiliar: pa.Array, case_ids: Arrays) -> dict[str, pa.Array]:
        is_unfamiliar = unfamiliar.null_count < len(unfamiliar) and np.asarray(unfamiliar.is_valid())
        answers = self.decision.columns(scores.posteriors, "", is_unfamiliar) | {"unfamiliar": unfamiliar}
        for member, verdict in scores.verdicts.items():
            own = {f"{member}_label": self.decision.class_array.take(verdict.labels)}
            if f"{member}_p_{self.decision.classes[0]}" in self.names:
                own |= self.decision.per_class(verdict.memberships, f"{member}_")
            if member == self.knn:
                own["novelty"] = pa.array(verdict.extras["novelty"])
            if member == self.knn and "nearest" in self.names:
                nearest = verdict.extras["nearest"]
                offsets = np.arange(len(nearest) + 1, dtype=np.int32) * nearest.shape[1]
                own["nearest"] = pa.ListArray.from_arrays(
                    offsets, from_numpy(case_ids["id"][nearest.ravel()])
                )
            answers |= _only(own, scores.present[view_of(member)]) if scores.present else own
        return answers

    def truth_column(self, labels: pa.Array | None, rows: int) -> pa.Array:
        """Write each label as its class is written."""
        if labels is None:
            return pa.nulls(rows, self.truth)
        encoded, classes = labels.dictionary_encode(), self.decision.classes
        kind = str if self.truth == pa.string() else type(classes[0])
        places = _places(encoded.dictionary.to_pylist(), classes)
        values = [kind(label if place < 0 else classes[place]) for label, place in places.items()]
        return pa.array(values, self.truth).take(encoded.indices)


@dataclass(frozen=True)
class PredictionTable:
    schema: pa.Schema
    model_id: str | None
    targets: dict[str, _Answers]

    @classmethod
    def declare(cls, model: Model, reader: Reader, memberships: bool) -> "PredictionTable":
        """Derive the columns from the types of the data's own, and from its distinct labels."""
        types = {name: column.type for name, column in reader.empty.columns.items()}
        found = Names(reader.name, reader.schema.targets).one_each(model.schema.targets)
        sources = {name: reader.schema.label_columns[own] for name, own in found.items()}
        table = cls._of(model, types, sources or {"": "label"}, reader.labels, memberships)
        _refuse_kept(list(reader.empty.kept), table.schema.names)
        kept = [pa.field(name, column.type) for name, column in reader.empty.kept.items()]
        return replace(table, schema=pa.schema([*table.schema, *kept]))

    @classmethod
    def refuse_as_kept(cls, names: Sequence[str], model: Model, memberships: bool) -> None:
        """Refuse before any row is read."""
        if not names:
            return
        table = cls._of(model, {"id": pa.null()}, {}, [], memberships)
        own = [*table.schema.names, PATIENT, MARKS, "source_version"]
        for target, answers in table.targets.items():
            verdicts = [f"group_{name}" for name in answers.decision.types]
            own += [*answers.names, *verdicts, *(column_of(target, name) for name in verdicts)]
        _refuse_kept(names, own)

    @classmethod
    def _of(
        cls,
        model: Model,
        types: dict[str, pa.DataType],
        sources: dict[str, str],
        labels: list[Any],
        memberships: bool,
    ) -> "PredictionTable":
        """`sources` has the column of each target's labels. Only those of a lone one are known beforehand."""
        fields, targets = [("id", types["id"]), ("group", types.get("group", pa.string()))], {}
        for target, own in (models := model.by_target()).items():
            source = sources.get(target, "")
            with about(target):
                kind = _truth_of_type(own, types.get(source)) if target else _truth_of_labels(own, labels)
                answers = [*_fields(own, memberships), ("truth", kind), ("unfamiliar", pa.string())]
            names, knn = [name for name, _ in answers], nearest_member(own.schema, own.members)
            targets[target] = _Answers(own.decision, names, knn, source, kind)
            fields += [(column_of(target, name), each) for name, each in answers]
            for name in (column_of(target, name) for name in names):
                if (other := split_column(name, models)[0]) != target:
                    raise InputError(
                        f"The column {name!r} could be of the target {other!r} too. Rename that one."
                    )
        _warn_of_case_twins(model.schema.targets, "targets", "columns")
        has_warnings = "warning" in types or len(model.schema.views) > 1
        texts = [*["unfamiliar"] * ("" not in models), "error", *["warning"] * has_warnings, "model_id"]
        return cls(pa.schema([*fields, *((name, pa.string()) for name in texts)]), model.model_id, targets)

    def build(
        self,
        answered: Mapping[str, tuple[Scores, pa.Array, Arrays]],
        unfamiliar: pa.Array,
        source: dict[str, pa.Array],
        kept: dict[str, pa.Array],
        errors: dict[int, str],
    ) -> pa.Table:
        """Make the table of a block, from each target's scores, `unfamiliar` and training ids.

        `source` holds these rows of the data set's columns; `errors` adds to its own.
        """
        rows, answers = len(unfamiliar), {"unfamiliar": unfamiliar}
        error = with_errors(source.get("error"), errors, rows)
        for target, own in answered.items():
            answers |= {
                column_of(target, name): each for name, each in self.targets[target].columns(*own).items()
            }
        if "warning" in own_columns(self.schema):
            answers["warning"] = _warnings(source.get("warning"), own[0].present, rows)
        if error.null_count < rows:
            answers = _only(answers, error.is_null().to_numpy(zero_copy_only=False))
        columns = {
            **answers,
            **kept,
            "id": source["id"],
            "group": source.get("group", pa.nulls(rows, pa.string())),
            **self.truth_columns(source, rows),
            "error": error,
            "model_id": pa.repeat(pa.scalar(self.model_id, pa.string()), rows),
        }
        return pa.table([columns[name] for name in self.schema.names], schema=self.schema)

    def truth_columns(self, source: Mapping[str, pa.Array], rows: int) -> dict[str, pa.Array]:
        return {
            column_of(target, "truth"): own.truth_column(source.get(own.source), rows)
            for target, own in self.targets.items()
        }


def _fields(model: Model, memberships: bool) -> list[tuple[str, pa.DataType]]:
    _warn_of_case_twins(model.classes, "classes", "p_ columns")
    label = model.decision.class_array.type
    per_class = [(f"p_{name}", pa.float64()) for name in model.classes]
    fields = [*model.decision.types.items(), *((f"{member}_label", label) for member in model.members)]
    if memberships:
        fields += [(f"{member}_{name}", kind) for member in model.members for name, kind in per_class]
    if model.case_ids is not None:
        fields += [("nearest", pa.list_(from_numpy(model.case_ids[:1]).type))]
    if nearest_member(model.schema, model.members):
        fields += [("novelty", pa.float64())]
    return fields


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


def with_errors(stored: pa.Array | None, added: dict[int, str], rows: int) -> pa.Array:
    column = pa.nulls(rows, pa.string()) if stored is None else stored
    if not added:
        return column
    return pa.array([text or added.get(row) for row, text in enumerate(column.to_pylist())], pa.string())


def _places(labels: list[Any], classes: tuple[Any, ...]) -> dict[Any, int]:
    known = {name: place for place, name in enumerate(classes)}
    return {label: known[label] if label in known else class_position(label, classes) for label in labels}


def _truth_of_labels(model: Model, labels: list[Any]) -> pa.DataType:
    """Choose the type of `truth`: that of the classes, or text if one of the labels has no such form."""
    unknown = [label for label, at in _places(labels, model.classes).items() if at < 0]
    kind = type(model.classes[0])
    warn_of_unknown(unknown)
    fits = all(type(label) is kind or (kind, type(label)) == (float, int) for label in unknown)
    return model.decision.class_array.type if fits else pa.string()


def _truth_of_type(model: Model, labels: pa.DataType | None) -> pa.DataType:
    """Do the same by the type of the labels, which costs no pass over them."""
    own = model.decision.class_array.type
    return own if labels in (None, own) or (own, labels) == (pa.float64(), pa.int64()) else pa.string()


def _warn_of_case_twins(names: Sequence[Any], what: str, columns: str) -> None:
    uses = Counter(str(name).casefold() for name in names)
    if twins := [name for name in names if uses[str(name).casefold()] > 1]:
        warn(
            f"The {what} {quoted(twins)} differ only by case, so DuckDB and Spark will confuse their {columns}."
        )
