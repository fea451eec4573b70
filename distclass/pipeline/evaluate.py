"""`evaluate`: estimate how a model trained on this data does on new cases, and write a report."""

from dataclasses import dataclass
from typing import Any, Unpack

import pyarrow as pa

from distclass.compute.workspace import Workspace
from distclass.errors import InputError
from distclass.evaluation import files, leaks, splits, summary
from distclass.evaluation.answers import BASELINE, Exam, exam_of_groups, exam_of_rows
from distclass.evaluation.trials import Trials, run_trials
from distclass.inputs.source import open_source
from distclass.members.folds import check_folds
from distclass.messages import gathered_warnings, warn
from distclass.model.alignment import Alignment
from distclass.model.cases import Cases, warn_of_giveaways
from distclass.model.projection import training_steps
from distclass.model.recipe import Recipe, parse_settings
from distclass.options.declared import EvaluateOptions
from distclass.options.keywords import verb
from distclass.options.parsing import PathLike
from distclass.report.evaluation import Evidence, evaluation_page
from distclass.scoring.per_group import (
    GroupRule,
    groups_of,
    mixed_groups,
    positions_of,
    posteriors_of,
    with_columns,
)
from distclass.store.feature_store import Dataset


@verb
def evaluate(data: Any, report: PathLike, **options: Unpack[EvaluateOptions]) -> dict[str, Any]:
    """Estimate how a model of `data` does on new cases: run all of `train` in each outer fold, or against `test`.

    Parameters
    ----------
    data : path, DataFrame or array
        Labelled cases, in any form that `ingest` reads.
    report : path
        The folder to write: report.html, metrics.json and the held-out predictions.
    **options
        The options of `distclass evaluate`, such as `group`, `outer_folds`, `test` and those of `train`.

    Returns
    -------
    dict
        What `--json` prints: the metrics with their intervals under `fused`, `members` and `baseline`.

    Examples
    --------
    >>> import distclass
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = distclass.evaluate(X, "report", y=y, members="nb", outer_folds=3)
    >>> result["rows"], result["fused"]["accuracy"] > 0.9
    (178, True)
    """
    with Workspace(report, options) as workspace:
        settings, test = parse_settings(options), options["test"]
        recipe = Recipe.of(options, settings)
        _refuse_mixed_designs(options["outer_folds"], test, options["test_y"], options["test_groups"])
        folder = workspace.publishing(files.OUTPUT, options["overwrite"])
        dataset = open_source(workspace, data, options, settings).dataset
        cases = Cases.of(dataset, options["classes"], options["positive"])
        if test is None:
            design = splits.cross_validation(cases, options["outer_folds"], options["repeats"], recipe.seed)
            tested, cautions = dataset, leaks.ungrouped_warnings(cases)
        else:
            check_folds(cases.labels, cases.groups, cases.classes, recipe.folds)
            design = splits.separate_test(options["repeats"], recipe.seed)
            of_test = options | {"y": options["test_y"], "groups": options["test_groups"]}
            tested = open_source(workspace, test, of_test, settings, cases.schema, cases.classes).dataset
            _check_test(cases, tested)
            cautions = leaks.check_test_set(dataset, cases, tested) or leaks.ungrouped_warnings(cases)
        rule = (
            None
            if options["per_group"] is None
            else GroupRule.of(options["per_group"], cases.decision, tested)
        )
        ungrouped = leaks.rows_without_group(dataset, cases, tested)
        for text in cautions + leaks.missing_group_warnings(ungrouped):
            warn(text)
        runner = workspace.runner
        runner.require_visible(dataset.X.location, tested.X.location)
        if workspace.dry_run:
            return workspace.plan(
                dataset, training_steps(cases, recipe, runner.budget, len(design.splits))
            ).to_json()

        warn_of_giveaways(runner, cases)
        study = _Study(dataset, tested, cases, recipe, design, rule)
        trials = run_trials(runner, design, cases, tested, recipe)
        exam = exam_of_rows(trials.tables, cases, study.members)
        result = files.FORMAT.stamped(
            report=str(workspace.output),
            **study.result(trials, exam),
            rows_without_group=ungrouped,
            warnings=gathered_warnings(),
        )
        page = evaluation_page(result, _evidence(exam, trials.tables[0]))
        files.write_evaluation(folder, result, page, study.predictions(trials, options["memberships"]))
        return result


def _refuse_mixed_designs(outer_folds: int | None, test: Any, test_y: Any, test_groups: Any) -> None:
    if test is not None and outer_folds is not None:
        raise InputError(
            f"--outer-folds {outer_folds} and --test are two ways to hold cases out. Give one of them."
        )
    if test is None and (test_y is not None or test_groups is not None):
        raise InputError("test_y= and test_groups= describe a test set, and there is none. Pass test= too.")


def _check_test(cases: Cases, dataset: Dataset) -> None:
    """Check the test set now, so that a wrong file does not cost the training."""
    Alignment.between(dataset.schema, cases.schema, cases.matrix.dtype, dataset.name)
    if not dataset.value_counts("label"):
        raise InputError(
            f"The test set {dataset.name!r} has no labelled rows. Give it the label column of the training data "
            "(from Python, or pass test_y=); to score it without labels, use `predict`."
        )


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
        sampled = [each.tune_rows for each in trials.trainings if each.tune_rows < each.rows]
        return {
            "method": self.design.method,
            "outer_folds": self.design.outer_folds,
            "repeats": self.design.repeats,
            "folds": max(each.folds for each in trials.trainings),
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
            "mixed": mixed_groups(groups_of(first), positions_of(first["truth"], rule.decision.classes)[0]),
            **summary.scores(groups, self.recipe.seed, "Drawing intervals for the groups"),
        }

    def _with_verdicts(self, table: pa.Table) -> pa.Table:
        if self.rule is None:
            return table
        groups = groups_of(table)
        posteriors = self.rule.posteriors(groups, posteriors_of(table, self.rule.decision.classes))
        return with_columns(table, self.rule.decision.columns(posteriors[groups], "group_"))
