"""Plan an evaluation, run it, and write its folder: report.html, metrics.json and predictions/."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.compute.matrix import spans
from distclass.compute.runner import Runner
from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.evaluation import splits
from distclass.evaluation.metrics import BASELINE, FUSED, Answer, LabelledPredictions
from distclass.evaluation.scores import Scorecard, Tuning
from distclass.evaluation.trials import run_trials
from distclass.inputs.opening import open_source
from distclass.members.folds import check_folds
from distclass.messages import gathered_warnings, warn
from distclass.model.alignment import Alignment
from distclass.model.cases import Cases, warn_of_giveaways, warn_of_ungrouped
from distclass.model.fused import TrainingRecord
from distclass.model.recipe import Recipe
from distclass.model.views import Views
from distclass.options.declared import EvaluateOptions
from distclass.options.parsing import holding_unused, warn_unused
from distclass.options.settings import Settings
from distclass.scoring.per_group import (
    GroupRule,
    groups_of,
    mixed_groups,
    positions_of,
    posteriors_of,
    with_columns,
)
from distclass.store import predictions
from distclass.store.feature_store import Dataset
from distclass.store.formats import Format, Json, as_json, read_json
from distclass.store.location import Location
from distclass.store.publish import Output

FORMAT = Format("evaluation", 1)
METRICS, PAGE, PREDICTIONS = "metrics.json", "report.html", "predictions"
_PART_CELLS = 2**23
_POOR_RECALL, _RARE_SHARE, _FEW_UNITS = 0.5, 0.5, 20


def refuse_mixed_designs(options: EvaluateOptions) -> None:
    if options["test"] is not None and (folds := options["outer_folds"]) is not None:
        raise InputError(
            f"--outer-folds {folds} and --test are two ways to hold cases out. Give one of them."
        )
    if options["test"] is None and (options["test_y"] is not None or options["test_groups"] is not None):
        raise InputError("test_y= and test_groups= describe a test set, and there is none. Pass test= too.")


@dataclass(frozen=True)
class Study:
    """What is evaluated, and how."""

    dataset: Dataset
    tested: Dataset  # the same object, unless there is a separate test set
    cases: Cases
    recipe: Recipe
    design: splits.Design
    rule: GroupRule | None
    rows_without_group: int

    @classmethod
    def open(
        cls, workspace: Workspace, data: Any, options: EvaluateOptions, settings: Settings, recipe: Recipe
    ) -> "Study":
        """Read the data and choose the splits. Refusals and warnings of leaks come now, before any fitting."""
        with holding_unused() as unused:
            dataset = open_source(workspace, data, options, settings).dataset
        cases, test = Cases.of(dataset, options["classes"], options["positive"]), options["test"]
        if test is None:
            design = splits.cross_validation(cases, options["outer_folds"], options["repeats"], recipe.seed)
            tested, leaks = dataset, []
        else:
            check_folds(cases.labels, cases.groups, cases.classes, recipe.folds)
            design = splits.separate_test(options["repeats"], recipe.seed)
            of_test = options | {"y": options["test_y"], "groups": options["test_groups"]}
            with holding_unused() as unused_in_test:
                tested = open_source(workspace, test, of_test, settings, cases.schema, cases.classes).dataset
            unused = {option: where for option, where in unused.items() if option in unused_in_test}
            _check_test(cases, tested)
            leaks = splits.check_test_set(dataset, cases, tested)
        for option, where in unused.items():
            warn_unused([option], where)
        per_group = options["per_group"]
        rule = None if per_group is None else GroupRule.of(per_group, cases.decision, tested)
        for text in leaks or splits.ungrouped_warnings(cases):
            warn(text)
        if ungrouped := splits.rows_without_group(dataset, cases, tested):
            warn_of_ungrouped(ungrouped)
        return cls(dataset, tested, cases, recipe, design, rule, ungrouped)

    def run(self, runner: Runner, memberships: bool) -> "Evaluation":
        """Train and test on every split, and measure the answers."""
        warn_of_giveaways(runner, self.cases)
        trials = run_trials(runner, self.design, self.cases, self.tested, self.recipe)
        labelled = self._labelled_rows(trials.tables)
        scores = Scorecard.of(labelled, self.recipe.seed, "Drawing intervals")
        per_group = None if self.rule is None else self._score_groups(labelled, trials.tables, self.rule)
        views = self._score_views(labelled, trials.by_views) if trials.by_views else {}
        alone = {
            key[0]: [each[labelled.rows] for each in found]
            for key, found in trials.by_views.items()
            if len(key) == 1
        }
        self._warn_of_weak_figures(labelled, scores)
        table = pa.concat_tables(map(self._with_verdicts, trials.tables))
        if not memberships:
            classes = self.cases.classes
            table = table.drop_columns([f"{member}_p_{name}" for member in self.members for name in classes])
        return Evaluation(self, trials.trainings, table, labelled, scores, per_group, views, alone)

    @property
    def members(self) -> list[str]:
        return list(self.recipe.members(self.cases.schema))

    @property
    def _prefixes(self) -> dict[str, str]:
        """How each classifier's columns of predictions begin."""
        return {FUSED: ""} | {name: f"{name}_" for name in self.members}

    def _labelled_rows(self, tables: list[pa.Table]) -> LabelledPredictions:
        """Pick the rows that have both a label and a prediction."""
        first, classes = tables[0], self.cases.classes
        truth, unknown_labels = positions_of(first["truth"], classes)
        rows = np.flatnonzero((truth >= 0) & first["error"].is_null().to_numpy())
        if not len(rows):
            raise InputError("None of the labelled test rows could be scored. `distclass predict` shows why.")

        def answer(table: pa.Table, prefix: str) -> Answer:
            labels, _ = positions_of(table[f"{prefix}label"], classes)
            return self._filled(Answer(labels[rows], posteriors_of(table, classes, prefix)[rows]))

        answers = {name: [answer(each, prefix) for each in tables] for name, prefix in self._prefixes.items()}
        return LabelledPredictions(
            names=[str(name) for name in (*classes, *unknown_labels)],
            n_classes=len(classes),
            positive=self.cases.decision.positive,
            ordinal=self.cases.ordinal,
            rows=rows,
            truth=truth[rows],
            units=np.unique(groups_of(first)[rows], return_inverse=True)[1],
            answers=answers | {BASELINE: [self._majority(self.cases.counts, len(rows))]},
        )

    def _score_groups(
        self, labelled: LabelledPredictions, tables: list[pa.Table], rule: GroupRule
    ) -> "GroupScores":
        """Judge these rows' groups. Unlabelled rows count for a verdict too, and failed rows for the true class."""
        cases, groups = self.cases, groups_of(tables[0])
        labels, _ = positions_of(tables[0]["truth"], cases.classes)
        judged, firsts = np.unique(groups[labelled.rows], return_index=True)

        def answer(table: pa.Table, prefix: str) -> Answer:
            posteriors = rule.posteriors(groups, posteriors_of(table, cases.classes, prefix))
            return self._filled(Answer.decided(rule.decision, posteriors[judged]))

        answers = {name: [answer(each, prefix) for each in tables] for name, prefix in self._prefixes.items()}
        learnt = cases.labels if cases.groups is None else rule.truth(cases.groups, cases.labels)
        counts = np.bincount(learnt[learnt >= 0], minlength=labelled.n_classes)
        of_groups = replace(
            labelled,
            rows=labelled.rows[firsts],
            truth=rule.truth(groups, labels)[judged],
            units=np.arange(len(judged)),
            answers=answers | {BASELINE: [self._majority(counts, len(judged))]},
        )
        scores = Scorecard.of(of_groups, self.recipe.seed, "Drawing intervals for the groups")
        return GroupScores(rule.name, len(judged), mixed_groups(groups, labels), scores)

    def _score_views(self, labelled: LabelledPredictions, by_views: dict[Views, list[np.ndarray]]) -> Json:
        """Measure each view alone, and what the fusion loses without it."""
        decision, names = self.cases.decision, [views[0] for views in by_views if len(views) == 1]
        answers = {
            repr(views): [Answer.decided(decision, each[labelled.rows]) for each in repeats]
            for views, repeats in by_views.items()
        }
        answers |= {name: labelled.answers[name] for name in (FUSED, BASELINE)}
        scores = Scorecard.of(
            replace(labelled, answers=answers), self.recipe.seed, "Drawing intervals for the views"
        )
        found, counts = scores.to_json()["members"], self.cases.schema.count_views()["views"]
        return {
            name: counts[name]
            | {
                "alone": found[repr((name,))],
                "without": found[repr(tuple(each for each in names if each != name))],
            }
            for name in names
        }

    def _filled(self, answer: Answer) -> Answer:
        """Where a case lacks a member's view, the member counts as answering with the majority."""
        lacks, majority = (
            np.isnan(answer.posteriors[:, 0]),
            self._majority(self.cases.counts, len(answer.labels)),
        )
        return Answer(
            np.where(lacks, majority.labels, answer.labels),
            np.where(lacks[:, None], majority.posteriors, answer.posteriors),
        )

    def _majority(self, counts: np.ndarray, rows: int) -> Answer:
        """Answer alike in all folds: the majority of a training side tends to be the minority of its test side."""
        return Answer.decided(
            self.cases.decision, np.broadcast_to(counts / counts.sum(), (rows, len(counts)))
        )

    def _with_verdicts(self, table: pa.Table) -> pa.Table:
        if self.rule is None:
            return table
        groups = groups_of(table)
        posteriors = self.rule.posteriors(groups, posteriors_of(table, self.cases.classes))
        return with_columns(table, self.rule.decision.columns(posteriors[groups], "group_"))

    def _warn_of_weak_figures(self, labelled: LabelledPredictions, scores: Scorecard) -> None:
        """Say what the headline figure hides."""
        counts, recall = scores.classes, scores.estimates[FUSED].recall
        rare_below = _RARE_SHARE * len(labelled.truth) / len(counts)
        rare = {name: rate for name, rate in recall.items() if rate is not None and counts[name] < rare_below}
        missed = min(rare, key=rare.__getitem__, default=None)
        if missed is not None and rare[missed] < _POOR_RECALL:
            cure = " --set class_weight=balanced trades accuracy for the recall of rare classes."
            warn(
                f"The recall of “{missed}” is only {rare[missed]:.1%}, on {counted(counts[missed], 'case')}."
                + (cure if self.recipe.general.class_weight == "none" else "")
            )
        if labelled.n_units < _FEW_UNITS:
            unit = "case" if self.tested.grouped_by is None else "group"
            warn(f"With only {counted(labelled.n_units, unit)}, the intervals are rough.")


@dataclass(frozen=True)
class GroupScores:
    rule: str
    groups: int
    mixed: int  # groups whose rows' labels disagree
    scores: Scorecard

    def to_json(self) -> Json:
        return {"rule": self.rule, "groups": self.groups, "mixed": self.mixed, **self.scores.to_json()}


@dataclass(frozen=True)
class Evaluation:
    """What a study found."""

    study: Study
    trainings: list[TrainingRecord]  # one a split
    table: pa.Table  # the held-out predictions, repeat after repeat
    labelled: LabelledPredictions
    scores: Scorecard
    per_group: GroupScores | None
    views: Json  # empty unless there are several
    alone: dict[str, list[np.ndarray]]  # each view's posteriors of the labelled rows, by repeat

    def to_json(self, report: Location) -> Json:
        """Give the content of metrics.json."""
        study, cases, recipe = self.study, self.study.cases, self.study.recipe
        rows, scores = len(self.labelled.truth), self.scores.to_json()
        for name, entry in scores["members"].items():
            entry |= Tuning.of([each.members[name] for each in self.trainings]).to_json()
        test = {"data": study.tested.name, "training_rows": len(cases.labels)}
        sampled = [each.tune_rows for each in self.trainings if each.tune_rows < each.rows]
        return FORMAT.stamped(
            report=str(report),
            data=study.dataset.name,
            rows=rows,
            skipped=study.tested.rows - rows,
            grouped_by=cases.grouped_by,
            groups=None if study.tested.grouped_by is None else self.labelled.n_units,
            features=len(cases.schema.features),
            set_aside=cases.schema.set_aside,
            extractor=cases.schema.extractor,
            positive=None if cases.positive is None else str(cases.positive),
            ordinal=cases.ordinal,
            test=None if study.tested is study.dataset else test,
            method=study.design.method,
            outer_folds=study.design.outer_folds,
            repeats=study.design.repeats,
            folds=max(each.folds for each in self.trainings),
            tune_rows=max(sampled, default=None),
            held_out_rows=max(each.held_out_rows for each in self.trainings),
            lean=recipe.lean,
            seed=recipe.seed,
            scale=recipe.general.scale,
            class_weight=recipe.general.class_weight,
            fusion=recipe.fusion,
            **scores,
            **({"views": self.views} if self.views else {}),
            **({} if self.per_group is None else {"per_group": self.per_group.to_json()}),
            rows_without_group=study.rows_without_group,
            warnings=gathered_warnings(),
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _check_test(cases: Cases, dataset: Dataset) -> None:
    """Check the test set now, so that a wrong file does not cost the training."""
    Alignment.between(dataset.schema, cases.schema, cases.matrix.dtype, dataset.name)
    if not dataset.census().labels:
        raise InputError(
            f"The test set {dataset.name!r} has no labelled rows. Give it the label column of the training data "
            "(from Python, or pass test_y=); to score it without labels, use `predict`."
        )


def write_evaluation(folder: Location, result: Json, page: bytes, table: pa.Table) -> None:
    parts, blocks = folder / PREDICTIONS, spans(len(table), _PART_CELLS // table.num_columns)
    parts.make_dir()
    for number, rows in enumerate(blocks):
        predictions.write_part(parts, number, len(blocks), table.slice(rows.start, len(rows)), None)
    predictions.mark_complete(parts, len(blocks))
    (folder / PAGE).write_bytes(page)
    (folder / METRICS).write_bytes(as_json(result))


def _is_only_an_evaluation(folder: Location) -> bool:
    names = set(folder.children())
    return (
        names <= {METRICS, PAGE, PREDICTIONS}
        and FORMAT.is_on(read_json(folder / METRICS))
        and (PREDICTIONS not in names or predictions.OUTPUT.is_ours(folder / PREDICTIONS))
    )


OUTPUT = Output("an evaluation", _is_only_an_evaluation, METRICS)
