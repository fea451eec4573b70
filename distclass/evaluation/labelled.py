"""The true class of each tested case beside every classifier's answers, read from tables of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.errors import InputError
from distclass.evaluation.tested import KNOWN, UNIT
from distclass.messages import either
from distclass.model.decision import Decision
from distclass.model.group_rule import GroupRule
from distclass.model.rules import Goal, Positive, is_among, score_of
from distclass.scoring.per_group import groups_of, positions_of, posteriors_of

FUSED, BASELINE = "fused", "baseline"


@dataclass(frozen=True, eq=False)
class Answer:
    """What one classifier answered in one repeat."""

    labels: np.ndarray
    posteriors: np.ndarray
    calls: np.ndarray | None = None  # these two as a `Rule` gives them
    plausible: np.ndarray | None = None

    @classmethod
    def decided(cls, decision: Decision, posteriors: np.ndarray) -> "Answer":
        return cls(decision.decide(posteriors), posteriors)

    @classmethod
    def read(cls, table: pa.Table, decision: Decision, prefix: str, goal: Goal | None = None) -> "Answer":
        """Read the columns that begin with `prefix`. Those of a rule are as each fold's own model wrote them."""
        classes, calls, plausible = decision.classes, None, None
        if goal and (goal.sensitivity or goal.specificity):
            calls = (
                pc.index_in(table[f"{prefix}decision"], pa.array(decision.call_names))
                .fill_null(-1)
                .to_numpy()
            )
        if goal and goal.coverage:
            sets, plausible = table[f"{prefix}plausible"], np.zeros((len(table), len(classes)), bool)
            plausible[
                pc.list_parent_indices(sets).to_numpy(), positions_of(pc.list_flatten(sets), classes)[0]
            ] = True
        labels, _ = positions_of(table[f"{prefix}label"], classes)
        return cls(labels, posteriors_of(table, classes, prefix), calls, plausible)

    def __getitem__(self, rows: np.ndarray) -> "Answer":
        return Answer(*(None if values is None else values[rows] for values in vars(self).values()))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class LabelledPredictions:
    """Labels are positions among `names`."""

    names: list[str]  # the classes, then any labels of a test set that are no class
    n_classes: int
    positive: Positive | None
    ordinal: bool
    rows: np.ndarray  # where each case is in the tables of predictions
    truth: np.ndarray
    units: np.ndarray  # what the bootstrap draws, numbered from 0 without gaps: groups, else rows
    answers: dict[str, list[Answer]]  # for each classifier: one a repeat

    @classmethod
    def read(cls, tables: Sequence[pa.Table], decision: Decision, goal: Goal | None) -> "LabelledPredictions":
        """Take the fusion's answers, from a table a repeat, for the new rows that have a label and a prediction."""
        truth, unknown_labels = positions_of(tables[0]["truth"], decision.classes)
        rows = np.flatnonzero((truth >= 0) & tables[0]["error"].is_null().to_numpy() & ~known_rows(tables[0]))
        if not len(rows):
            raise InputError("None of the labelled test rows could be scored. `distclass predict` shows why.")
        return cls(
            names=[str(name) for name in (*decision.classes, *unknown_labels)],
            n_classes=len(decision.classes),
            positive=decision.positive,
            ordinal=decision.ordinal,
            rows=rows,
            truth=truth[rows],
            units=_renumbered(_units(tables[0])[rows]),
            answers={FUSED: [Answer.read(table, decision, "", goal)[rows] for table in tables]},
        )

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @property
    def focus(self) -> Positive | None:
        """The class that curves are about, or the positive ones together, if there is any."""
        return 1 if self.positive is None and len(self.names) == 2 else self.positive

    def name_of(self, classes: Positive) -> str:
        return either([self.names[at] for at in np.atleast_1d(classes)])

    def ranked(self, classes: Positive | None) -> tuple[np.ndarray, np.ndarray]:
        """Mark the cases of some classes, and give the fusion's score for those, in the first repeat."""
        return is_among(self.truth, classes), score_of(self.answers[FUSED][0].posteriors, classes)

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self.names, np.bincount(self.truth, minlength=len(self.names)).tolist(), strict=True))

    def select(self, cases: np.ndarray) -> "LabelledPredictions":
        """Keep some cases, with the fusion's answers alone."""
        fused = [answer[cases] for answer in self.answers[FUSED]]
        units = _renumbered(self.units[cases])
        return replace(
            self, rows=self.rows[cases], truth=self.truth[cases], units=units, answers={FUSED: fused}
        )

    def pooled(self, name: str = FUSED) -> "LabelledPredictions":
        """Put one classifier's repeats end to end, for the curves."""
        answers = self.answers[name]
        joined = Answer(
            *(np.concatenate([getattr(each, key) for each in answers]) for key in ("labels", "posteriors"))
        )
        tiled = {key: np.tile(getattr(self, key), len(answers)) for key in ("rows", "truth", "units")}
        return replace(self, **tiled, answers={FUSED: [joined]})  # type: ignore[arg-type]

    def with_others(self, others: dict[str, list[Answer]], counts: np.ndarray) -> "LabelledPredictions":
        """Add other classifiers, and the baseline of classes that were learnt in these `counts`.

        It answers alike in all folds: the majority of a training side tends to be the minority of its test side.
        Where a case lacks a member's view, that member counts as answering as the baseline does.
        """
        shares = np.broadcast_to(counts / counts.sum(), (len(self.truth), len(counts)))
        majority = Answer(np.full(len(shares), counts.argmax()), shares)

        def filled(answer: Answer) -> Answer:
            lacks = np.isnan(answer.posteriors[:, 0])
            labels = np.where(lacks, majority.labels, answer.labels)
            return Answer(labels, np.where(lacks[:, None], shares, answer.posteriors))

        added = {name: list(map(filled, answers)) for name, answers in others.items()}
        return replace(self, answers={FUSED: self.answers[FUSED], **added, BASELINE: [majority]})

    def of_groups(
        self,
        tables: Sequence[pa.Table],
        rule: GroupRule,
        goal: Goal | None,
        members: Sequence[str],
        counts: np.ndarray,
    ) -> "LabelledPredictions":
        """Judge these rows' groups. Unlabelled rows count for a verdict too, and failed rows for the true class.

        A group that has a row which the model knows is left out.
        """
        decision, groups = rule.decision, verdict_groups(tables[0])
        judged, firsts = np.unique(groups[self.rows], return_index=True)
        is_new = ~np.isin(judged, groups[known_rows(tables[0])])
        if not is_new.any():
            raise InputError("Every group has a row that the model was trained on. Leave out --per-group.")
        judged, firsts = judged[is_new], firsts[is_new]
        rows, (labels, _) = self.rows[firsts], positions_of(tables[0]["truth"], decision.classes)

        def answer(table: pa.Table, member: str) -> Answer:
            posteriors = rule.posteriors(groups, posteriors_of(table, decision.classes, f"{member}_"))
            return Answer.decided(decision, posteriors[judged])

        fused = [Answer.read(table, decision, "group_", goal)[rows] for table in tables]
        found = replace(self.select(firsts), truth=rule.truth(groups, labels)[judged], answers={FUSED: fused})
        return found.with_others(
            {name: [answer(table, name) for table in tables] for name in members}, counts
        )


def verdict_groups(table: pa.Table) -> np.ndarray:
    """Number the groups. One that two held-out sites share has a verdict at each."""
    folds = table["fold"].to_numpy()
    return _renumbered(groups_of(table) * (int(folds.max()) + 1) + folds)


def known_rows(table: pa.Table) -> np.ndarray:
    """Mark the rows of an evaluation's predictions that the model was trained on, or on whose patients."""
    return np.asarray(table[KNOWN]) if KNOWN in table.column_names else np.zeros(len(table), bool)


def _units(table: pa.Table) -> np.ndarray:
    return np.asarray(table[UNIT]) if UNIT in table.column_names else groups_of(table)  # as in format 1


def _renumbered(codes: np.ndarray) -> np.ndarray:
    return np.unique_inverse(codes)[1]
