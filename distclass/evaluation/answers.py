"""What was asked and what each classifier answered, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.errors import InputError
from distclass.model.cases import Cases
from distclass.model.decision import Decision
from distclass.scoring.per_group import GroupRule, groups_of, positions_of, posteriors_of

FUSED, BASELINE = "fused", "baseline"


@dataclass(frozen=True, eq=False)
class Answer:
    """Of one classifier in one repeat."""

    labels: np.ndarray
    posteriors: np.ndarray

    @classmethod
    def decided(cls, decision: Decision, posteriors: np.ndarray) -> "Answer":
        return cls(decision.decide(posteriors), posteriors)


@dataclass(frozen=True, eq=False)
class Exam:
    """The cases that are judged. Labels are positions among `names`."""

    names: list[str]  # the classes, then any labels of a test set that are no class
    n_classes: int
    positive: int | None
    ordinal: bool
    rows: np.ndarray  # where each case is in the tables of predictions
    truth: np.ndarray
    units: np.ndarray  # what the bootstrap draws, numbered from 0 without gaps: groups, else rows
    answers: dict[str, list[Answer]]  # for the fusion, each member and the baseline: one a repeat

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1


def exam_of_rows(tables: list[pa.Table], cases: Cases, members: Sequence[str]) -> Exam:
    """The rows that have both a known label and a prediction."""
    first, classes = tables[0], cases.classes
    truth, strangers = positions_of(first["truth"], classes)
    rows = np.flatnonzero((truth >= 0) & first["error"].is_null().to_numpy())
    if not len(rows):
        raise InputError("None of the labelled test rows could be scored. `distclass predict` shows why.")
    answers = {
        name: [_answer(table, rows, classes, prefix) for table in tables]
        for name, prefix in _prefixes(members).items()
    }
    return Exam(
        names=[str(name) for name in (*classes, *strangers)],
        n_classes=len(classes),
        positive=None if cases.positive is None else classes.index(cases.positive),
        ordinal=cases.ordinal,
        rows=rows,
        truth=truth[rows],
        units=np.unique(groups_of(first)[rows], return_inverse=True)[1],
        answers=answers | {BASELINE: [_majority(cases.decision, cases.counts, len(rows))]},
    )


def exam_of_groups(exam: Exam, tables: list[pa.Table], cases: Cases, rule: GroupRule) -> Exam:
    """The groups of these rows. Unlabelled rows count for a verdict too, and failed rows for the true class."""
    groups = groups_of(tables[0])
    judged, firsts = np.unique(groups[exam.rows], return_index=True)
    members = [name for name in exam.answers if name not in (FUSED, BASELINE)]
    answers = {
        name: [
            Answer.decided(
                cases.decision, rule.posteriors(groups, posteriors_of(table, cases.classes, prefix))[judged]
            )
            for table in tables
        ]
        for name, prefix in _prefixes(members).items()
    }
    learnt = cases.labels if cases.groups is None else rule.truth(cases.groups, cases.labels)
    counts = np.bincount(learnt[learnt >= 0], minlength=exam.n_classes)
    return replace(
        exam,
        rows=exam.rows[firsts],
        truth=rule.truth(groups, positions_of(tables[0]["truth"], cases.classes)[0])[judged],
        units=np.arange(len(judged)),
        answers=answers | {BASELINE: [_majority(cases.decision, counts, len(judged))]},
    )


def _prefixes(members: Sequence[str]) -> dict[str, str]:
    return {FUSED: ""} | {name: f"{name}_" for name in members}


def _answer(table: pa.Table, rows: np.ndarray, classes: Sequence[Any], prefix: str) -> Answer:
    labels, _ = positions_of(table[f"{prefix}label"], classes)
    return Answer(labels[rows], posteriors_of(table, classes, prefix)[rows])


def _majority(decision: Decision, counts: np.ndarray, rows: int) -> Answer:
    """One answer for all folds: the majority of a training side tends to be the minority of its test side."""
    return Answer.decided(decision, np.broadcast_to(counts / counts.sum(), (rows, len(counts))))
