"""`evaluate`: estimate how a model trained on this data does on new cases, and write a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import pyarrow as pa

from distclass.errors import InputError
from distclass.evaluation import files, leaks, splits, summary
from distclass.evaluation.answers import BASELINE, Exam, exam_of_groups, exam_of_rows
from distclass.evaluation.trials import Trials, run_trials
from distclass.inputs.source import open_data
from distclass.members.folds import check_folds
from distclass.messages import warn
from distclass.model.alignment import Alignment
from distclass.model.cases import Cases
from distclass.model.giveaways import warn_of_giveaways
from distclass.model.projection import training_steps
from distclass.model.recipe import Recipe, whole_number
from distclass.options.parsing import PathLike
from distclass.pipeline.dry_run import plan
from distclass.pipeline.job import Job, Options
from distclass.report.evaluation import Evidence, evaluation_page
from distclass.scoring.loop import tally, warn_about
from distclass.scoring.per_group import (
    GroupRule,
    groups_of,
    mixed_groups,
    parse_rule,
    positions_of,
    posteriors_of,
    with_columns,
)
from distclass.store.feature_store import Dataset
from distclass.store.formats import stamp


def evaluate(
    data: Any,
    report: PathLike,
    *,
    outer_folds: int | None = None,
    test: Any = None,
    test_y: Any = None,
    test_groups: Any = None,
    repeats: int = 1,
    per_group: str | None = None,
    memberships: bool = False,
    members: str | Sequence[str] | None = None,
    fusion: str = "learned",
    classes: str | Sequence[Any] | None = None,
    positive: Any | None = None,
    folds: int = 5,
    seed: int = 0,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Run all of `train` in each outer fold of `data`, or once against `test`, and write the folder `report`.

    Returns what `distclass evaluate --json` prints. `test_y` and `test_groups` are to `test` what `y` and
    `groups` are to `data`.
    """
    with Job(report, options) as job:
        recipe = Recipe.parse(members, fusion, job.sections, folds, seed)
        repeats, rule_name = whole_number("--repeats", repeats, 1), parse_rule(per_group)
        outer_folds = None if outer_folds is None else whole_number("--outer-folds", outer_folds, 2)
        _refuse_mixed_designs(outer_folds, test, test_y, test_groups)
        folder = job.publishing(files.OUTPUT)
        dataset = open_data(job, data)
        cases = Cases.of(dataset, classes, positive)
        if test is None:
            design = splits.cross_validation(cases, outer_folds, repeats, recipe.seed)
            tested, cautions = dataset, leaks.ungrouped_warnings(cases)
        else:
            check_folds(cases.labels, cases.groups, cases.classes, recipe.folds)
            design = splits.separate_test(repeats, recipe.seed)
            tested = _open_test(job, cases, test, test_y, test_groups)
            cautions = leaks.check_test_set(dataset, cases, tested) or leaks.ungrouped_warnings(cases)
        rule = None if rule_name is None else GroupRule.of(rule_name, cases, tested)
        for text in cautions:
            warn(text)
        job.runner.require_visible(dataset.X.location, tested.X.location)
        if job.dry_run:
            return plan(job, dataset, training_steps(cases, recipe, job.runner.budget, len(design.splits)))
        warn_of_giveaways(job.runner, cases)
        study = _Study(dataset, tested, cases, recipe, design, rule)
        trials = run_trials(job.runner, design, cases, tested, recipe)
        if test is not None:
            warn_about(tally(trials.tables[0]))
        exam = exam_of_rows(trials.tables, cases, study.members)
        ungrouped = leaks.rows_without_group(dataset, cases, tested)
        result = {
            **stamp(files.KIND),
            "report": str(job.output),
            **study.result(trials, exam),
            "rows_without_group": ungrouped,
            "warnings": cautions + leaks.missing_group_warnings(ungrouped),
        }
        page = evaluation_page(result, _evidence(exam, trials.tables[0]))
        files.write_evaluation(folder, result, page, study.predictions(trials, memberships))
        return result


def _refuse_mixed_designs(outer_folds: int | None, test: Any, test_y: Any, test_groups: Any) -> None:
    if test is not None and outer_folds is not None:
        raise InputError(
            f"--outer-folds {outer_folds} and --test are two ways to hold cases out. Give one of them."
        )
    if test is None and (test_y is not None or test_groups is not None):
        raise InputError("test_y= and test_groups= describe a test set, and there is none. Pass test= too.")


def _open_test(job: Job, cases: Cases, test: Any, y: Any, groups: Any) -> Dataset:
    """Read as `predict` would, and checked now, so that a wrong file does not cost the training."""
    job.options = {**job.options, "y": y, "groups": groups}
    dataset = open_data(job, test, like=cases.schema, classes=cases.classes)
    Alignment.between(dataset.schema, cases.schema, cases.matrix.dtype, dataset.name)
    if not dataset.value_counts("label"):
        raise InputError(
            f"The test set {dataset.name!r} has no labelled rows. Give it the label column of the training data "
            "(from Python, or pass test_y=); to score it without labels, use `predict`."
        )
    return dataset


def _evidence(exam: Exam, table: pa.Table) -> Evidence:
    posteriors = {
        name: [answer.posteriors for answer in answers]
        for name, answers in exam.answers.items()
        if name != BASELINE
    }
    return Evidence(exam.truth, posteriors, table.select(["id", "group"]).take(exam.rows))


@dataclass(frozen=True)
class _Study:
    """What is evaluated, and how."""

    dataset: Dataset
    tested: Dataset
    cases: Cases
    recipe: Recipe
    design: splits.Design
    rule: GroupRule | None

    @property
    def members(self) -> list[str]:
        return [member.name for member in self.recipe.members]

    def result(self, trials: Trials, exam: Exam) -> dict[str, Any]:
        scores = summary.scores(exam, self.recipe.seed, "Drawing intervals")
        for name, entry in scores["members"].items():
            entry |= summary.tuning(trials.trainings, name)
        per_group = {} if self.rule is None else {"per_group": self._per_group(trials, exam, self.rule)}
        return {**self._data(exam), **self._method(trials), **scores, **per_group}

    def predictions(self, trials: Trials, memberships: bool) -> pa.Table:
        table = pa.concat_tables(map(self._with_verdicts, trials.tables))
        of_members = [f"{member}_p_{name}" for member in self.members for name in self.cases.classes]
        return table if memberships else table.drop_columns(of_members)

    def _data(self, exam: Exam) -> dict[str, Any]:
        cases, separate = self.cases, self.tested is not self.dataset
        return {
            "data": self.dataset.name,
            "rows": len(exam.truth),
            "skipped": self.tested.rows - len(exam.truth),
            "grouped_by": cases.grouped_by,
            "groups": None if self.tested.grouped_by is None else exam.n_units,
            "features": len(cases.schema.features),
            "set_aside": cases.schema.set_aside,
            "extractor": cases.schema.extractor,
            "positive": None if cases.positive is None else str(cases.positive),
            "ordinal": cases.ordinal,
            "test": {"data": self.tested.name, "training_rows": len(cases.labels)} if separate else None,
        }

    def _method(self, trials: Trials) -> dict[str, Any]:
        sampled = [each["tune_rows"] for each in trials.trainings if each["tune_rows"] < each["rows"]]
        return {
            "method": self.design.method,
            "outer_folds": self.design.outer_folds,
            "repeats": self.design.repeats,
            "folds": max(each["folds"] for each in trials.trainings),
            "tune_rows": max(sampled, default=None),
            "seed": self.recipe.seed,
            "scale": self.recipe.general.scale,
            "class_weight": self.recipe.general.class_weight,
            "fusion": self.recipe.fusion,
        }

    def _per_group(self, trials: Trials, exam: Exam, rule: GroupRule) -> dict[str, Any]:
        groups, first = exam_of_groups(exam, trials.tables, self.cases, rule), trials.tables[0]
        return {
            "rule": rule.name,
            "groups": len(groups.truth),
            "mixed": mixed_groups(groups_of(first), positions_of(first["truth"], rule.classes)[0]),
            **summary.scores(groups, self.recipe.seed, "Drawing intervals for the groups"),
        }

    def _with_verdicts(self, table: pa.Table) -> pa.Table:
        if self.rule is None:
            return table
        groups = groups_of(table)
        posteriors = self.rule.posteriors(groups, posteriors_of(table, self.rule.classes))
        return with_columns(table, self.rule.row_columns(groups, posteriors))
