"""Plan the study of `evaluate` or of `validate`. Refusals and warnings of leaks come now, before any fitting."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from distclass.compute.plan import Cost, Step
from distclass.compute.runner import Runner
from distclass.compute.workspace import Workspace
from distclass.errors import InputError, quoted
from distclass.evaluation import splits
from distclass.evaluation.factors import MISSING, Asked, Factor
from distclass.evaluation.study import Learnt, Study
from distclass.evaluation.tested import Tested, separate_rows, warn_of_shared_ids
from distclass.inputs.archives.pictures import Gallery
from distclass.inputs.opening import open_rows
from distclass.inputs.rows import Rows
from distclass.inputs.tables.columns import Names
from distclass.linking.linked import Purpose, linked, planned, runner_for_linking
from distclass.messages import about, either, unheard, warn
from distclass.model.alignment import Alignment
from distclass.model.budgeting import per_fit
from distclass.model.cases import Cases, find_positives
from distclass.model.domain_fitting import with_limits
from distclass.model.fitting import fit_model
from distclass.model.fused import Model, nearest_member
from distclass.model.group_rule import GroupRule, check_groups
from distclass.model.preprocess import working_dtype
from distclass.model.recipe import Recipe
from distclass.model.rule_fitting import check_goal
from distclass.model.seen import Recogniser, Seen
from distclass.model.targets import recipe_for
from distclass.options.declared import EvaluateOptions, Reading, Reporting, ValidateOptions
from distclass.options.parsing import flag, holding_unused, warn_unused
from distclass.options.settings import Settings
from distclass.scoring.per_group import positions_of, warn_of_other_units
from distclass.store.feature_store import Dataset
from distclass.store.schema import Schema

# Groups that are left out one by one are sites, if so few and so large.
_MOST_SITES, _FEWEST_ROWS_A_SITE = 20, 10


def refuse_mixed_designs(options: EvaluateOptions) -> None:
    given: Any = options
    ways = [name for name in ("outer_folds", "hold_out", "test") if given[name] is not None]
    if len(ways) > 1:
        raise InputError(
            f"{flag(ways[0])} {given[ways[0]]} and {flag(ways[1])} are two ways to hold cases out. Give one of them."
        )
    if options["test"] is None and (options["test_y"] is not None or options["test_groups"] is not None):
        raise InputError("test_y= and test_groups= describe a test set, and there is none. Pass test= too.")
    _require_positive(options["prevalence"], options["positive"])
    if options["other_patients"] and options["test"] is None:
        warn_unused(["--other-patients"], "without --test")


def plan_evaluation(
    workspace: Workspace, data: Any, options: EvaluateOptions, settings: Settings, recipe: Recipe
) -> tuple[dict[str, Study], Cases, Dataset, Recipe]:
    """Plan the study of each target. Also give the cases to learn from, their data set, and the recipe of one fit."""
    asked, test = Asked.of(options["by"], options["hold_out"]), options["test"]
    with holding_unused() as unused:
        source = test_source = open_rows(
            workspace, data, options, settings, more=asked.reading if test is None else None
        )
        dataset = source.dataset
    cases, per_group = Cases.of(dataset, options["classes"], options["positive"]), options["per_group"]
    with unheard():  # its warnings are for the linked cases, and its refusals need not wait for a cluster
        cases.check_folds(2 if test is None else recipe.folds)
    runner = runner_for_linking(workspace, dataset)
    folds = min(recipe.folds, options["outer_folds"] or recipe.folds)
    purpose: Purpose = "cross-validation" if test is None else "training"
    cases = (
        planned(cases) if workspace.dry_run else linked(runner, cases, folds, purpose, options["ungrouped"])
    )
    if test is None:
        tested = Tested.of(dataset, cases.rows, cases, bool(per_group))
    else:
        cases.check_folds(recipe.folds)
        of_test = options | {"y": options["test_y"], "groups": options["test_groups"]}
        with holding_unused() as unused_in_test:
            test_source = _open_test(workspace, test, of_test, settings, cases.schema, cases.classes, asked)
            tested = _test_rows(
                workspace,
                test_source,
                cases.schema,
                cases.matrix.dtype,
                cases.seen,
                options,
                per_group,
                "test_y",
            )
        unused = {option: where for option, where in unused.items() if option in unused_in_test}
        if not workspace.dry_run:
            warn_of_shared_ids(cases, tested)
    factors = asked.factors(tested.dataset, tested.rows)
    designs, sites = _designs(cases, options, factors, recipe)
    if per_group:
        check_groups(per_group, None, tested.dataset, tested.links.patient_key)
    for option, where in unused.items():
        warn_unused([option], where)
    if sites and sites.name not in (each.name for each in factors):
        factors = [sites, *factors]
    design = next(iter(designs.values()))
    fits, tested_rows = len(design.splits), len(tested.rows) * design.repeats
    reporting = len(designs) * _report_seconds(tested_rows, len(cases.classes))
    recipe = replace(per_fit(recipe, cases, fits, reporting), tested_rows=tested_rows // fits)
    studies, by_target, galleries = {}, cases.by_target(), (_gallery(source), _gallery(test_source))
    for name, own_tested in _by_target(tested, list(by_target)).items():
        own = by_target[name]
        with about(name):
            chosen = recipe_for(recipe, own)
            for split in designs[name].splits if test is None else ():
                if chosen.goal:
                    check_goal(chosen.goal, split.training(own), "the training side of an outer fold has")
        known = own.counts, _group_counts(per_group, own), own.ids, own.labels, galleries[0]
        training = {"data": tested.dataset.name, "training_rows": len(own.labels), **own.links.to_json()}
        described = {
            "data": dataset.name,
            "grouped_by": own.grouped_by,
            "test": None if test is None else training,
            "lean": recipe.lean,
            **({"budget": options["budget"]} if recipe.budget else {}),
            "scale": recipe.general.scale,
            "rows_without_group": _without_group(dataset.of_target(name))
            + (0 if test is None else _without_group(own_tested.dataset)),
        }
        studies[name] = Study(
            tested=own_tested,
            gallery=galleries[1],
            learnt=Learnt(own.schema, own.decision, chosen.goal, list(recipe.members(own.schema)), *known),
            design=designs[name],
            # The predictions of folds list every training id anyway.
            model_of=partial(_fitted, own, replace(chosen, nearest=recipe.nearest or test is None)),
            factors=factors,
            sites=sites,
            per_group=per_group,
            options=options,
            settings=settings,
            described=described,
        )
    return studies, cases, dataset, recipe


def report_step(studies: dict[str, Study]) -> Step:
    """Project the measuring of the answers, and the drawing of the reports."""
    sizes = [(len(own.tested.rows) * own.design.repeats, len(own.learnt.counts)) for own in studies.values()]
    return Step("report", 1, Cost(sum(_report_seconds(*size) for size in sizes), 0))


def _report_seconds(rows: int, classes: int) -> float:
    return 3 + min(rows, 20_000) * (1e-4 + 1e-5 * classes) + 1e-5 * rows


def _fitted(cases: Cases, recipe: Recipe, runner: Runner, split: splits.Split) -> Model:
    own = split.training(cases)
    return with_limits(runner, fit_model(runner, own, replace(recipe, seed=split.seed), is_tested=True), own)


def _stored(model: Model, _runner: Runner, _split: splits.Split) -> Model:
    return model


def plan_validation(
    workspace: Workspace, model: Model, data: Any, options: ValidateOptions, settings: Settings
) -> dict[str, Study]:
    """Plan the study of each target that the data has labels for."""
    models, asked = _with_positives(model, options["positive"]), Asked.of(options["by"])
    positives = (own.positive for own in models.values() if own.positive is not None)
    _require_positive(options["prevalence"], next(positives, None))
    source = _open_test(workspace, data, options, settings, model.schema, model.classes, asked)
    per_group = options["per_group"] or model.per_group
    tested = _test_rows(workspace, source, model.schema, model.dtype, model.seen, options, per_group, "y")
    if options["per_group"]:
        check_groups(options["per_group"], model.per_group, tested.dataset, tested.links.patient_key)
    elif not (tested.dataset.grouped_by or tested.links.patient_key):
        per_group = None
    factors = asked.factors(tested.dataset, tested.rows)
    warn_of_other_units(model, per_group)
    workspace.runner_for(tested.dataset.rows * model.seconds_per_row, reads=filter(None, [model.location]))
    studies, wanted = {}, Names("the model", models).one_each(options["targets"]).values() or models
    for name, own in _by_target(tested, list(wanted)).items():
        training = models[name].training
        links = {"linked": training.linked, "linked_by": training.linked_by}
        described = {
            "data": source.dataset.name,
            "model": str(model.location),
            "model_id": model.model_id,
            "grouped_by": tested.dataset.grouped_by,
            "test": {"data": tested.dataset.name, "training_rows": training.rows, **links},
            "lean": bool(training.left_out),
            "left_out": training.left_out,
            "scale": training.scale,
            "rows_without_group": _without_group(own.dataset),
        }
        studies[name] = Study(
            tested=own,
            gallery=_gallery(source),
            learnt=_learnt_by(models[name], own.dataset),
            design=splits.separate_test(1, options["seed"], "validation"),
            model_of=partial(_stored, models[name]),
            factors=factors,
            sites=None,
            per_group=per_group,
            options=options,
            settings=settings,
            described=described,
        )
    return studies


def _by_target(tested: Tested, targets: list[str]) -> dict[str, Tested]:
    """Give the tested rows of each target, and warn of those that have no label there."""
    if targets == [""]:
        return {"": tested.of_target("")}
    labelled = {name for name, _ in tested.dataset.census().of_targets}
    found = {
        name: tested.of_target(own)
        for name, own in Names(tested.dataset.name, labelled).one_each(targets).items()
    }
    found = {
        name: own
        for name, own in found.items()
        if len(Cases.of_test_set(own.dataset).rows) > (own.known or 0)
    }
    if lacking := [name for name in targets if name not in found]:
        warn(
            f"{tested.dataset.name!r} has no labels of {quoted(lacking, most=12)} in rows that can be tested, "
            "so no figures are given for that."
        )
    return {name: found[name] for name in targets if name in found}


def _open_test(
    workspace: Workspace,
    data: Any,
    options: Reading,
    settings: Settings,
    schema: Schema,
    classes: Sequence[Any],
    asked: Asked,
) -> Rows:
    more = asked.reading | {"finds_keys": True}
    return open_rows(workspace, data, options, settings, schema, classes, more=more)


def _test_rows(
    workspace: Workspace,
    source: Rows,
    schema: Schema,
    dtype: np.dtype,
    seen: Seen | None,
    options: Reporting,
    per_group: str | None,
    keyword: str,
) -> Tested:
    """Read and check a test set now, so that a wrong file does not cost the training."""
    dataset = source.dataset
    alignment = Alignment.between(dataset.schema, schema, working_dtype(dtype), dataset.name)
    if not ((census := dataset.census()).labels or census.of_targets):
        raise InputError(
            f"The test set {dataset.name!r} has no labelled rows. Give it the label column of the training data "
            f"(from Python, or pass {keyword}=); to score it without labels, use `predict`."
        )
    runner = runner_for_linking(workspace, dataset)
    if workspace.dry_run:
        return Tested(dataset, np.arange(dataset.rows), planned(Cases.of_test_set(dataset)).links)
    recogniser = Recogniser(seen, schema, dataset.schema, options["other_patients"]) if seen else None
    return separate_rows(runner, dataset, recogniser, alignment, bool(per_group), options["ungrouped"])


def _without_group(dataset: Dataset) -> int:
    """Count the labelled rows of grouped data that have no group."""
    groups, labels = dataset.column("group"), dataset.column("label")
    return 0 if groups is None or labels is None else int(groups.filter(labels.is_valid()).null_count)


def _learnt_by(model: Model, tested: Dataset) -> Learnt:
    """Describe a stored model. For a wrapped one, the shares of the tested classes stand for those of training."""
    counts, knn = np.array(list(model.training.classes.values())), nearest_member(model.schema, model.members)
    if model.is_wrapped:
        truth = positions_of(pa.chunked_array([tested.column("label")]), model.classes)[0]
        counts = np.bincount(truth[truth >= 0], minlength=len(counts))[: len(counts)].clip(1)
    ids, labels = np.empty((2, 0), int)
    if knn and model.case_ids is not None:
        ids, labels = model.case_ids, model.members[knn].arrays["labels"]
    seen, goal = model.seen, model.rule.goal if model.rule else None
    gallery = Gallery(seen.images, model.schema, seen.arrays()["files"]) if seen and seen.images else None
    return Learnt(
        model.schema, model.decision, goal, list(model.members), counts, counts, ids, labels, gallery
    )


def _designs(
    cases: Cases, options: EvaluateOptions, factors: list[Factor], recipe: Recipe
) -> tuple[dict[str, splits.Design], Factor | None]:
    """Choose each target's splits, and name the sites if each is an outer fold."""
    designs, repeats = {}, options["repeats"]
    if options["test"] is not None:
        return dict.fromkeys(cases.schema.label_columns, splits.separate_test(repeats, recipe.seed)), None
    if options["hold_out"]:
        if MISSING in (sites := factors[0]).levels:
            lacking = np.count_nonzero(sites.codes == sites.levels.index(MISSING))
            raise InputError(
                f"--hold-out {sites.name!r} is empty in {lacking:,} labelled rows, which might be of any site. "
                "Fill it in, or leave them out with --where."
            )
        for name, own in cases.by_target().items():
            with about(name):
                places = cases.places_of(name)
                designs[name] = splits.by_site(
                    own, sites.name, sites.codes, sites.levels, repeats, recipe.seed, places
                )
        return designs, sites
    designs = splits.cross_validation(cases, options["outer_folds"], repeats, recipe.seed)
    design = next(iter(designs.values()))
    are_sites = (design.outer_folds or 0) <= min(_MOST_SITES, len(cases.labels) / _FEWEST_ROWS_A_SITE)
    are_sites &= design.method == "leave-one-group-out" and not cases.links.by_name
    if are_sites and cases.group_names is not None:
        firsts = np.unique(cases.groups, return_index=True)[1]  # type: ignore[call-overload]
        return designs, Factor.of(
            str(cases.grouped_by), cases.group_names.take(firsts[cases.groups]), "--group"
        )
    return designs, None


def _group_counts(per_group: str | None, cases: Cases) -> np.ndarray:
    if not per_group or cases.patients is None:
        return cases.counts
    truth = GroupRule(per_group, cases.decision).truth(cases.patients, cases.labels)
    return np.bincount(truth, minlength=len(cases.classes))


def _gallery(source: Rows) -> Gallery | None:
    images = source.archive if source.listing else source.dataset.images
    return None if images is None else Gallery(images, source.dataset.schema, source.dataset.file_hashes())


def _with_positives(model: Model, given: Any) -> dict[str, Model]:
    """Give the model of each target, with the positive classes that are given in place of its own."""
    models = model.by_target()
    for name, positive in find_positives(given, model.class_names).items():
        own = models[name]
        is_bound = own.rule and (own.rule.positive_from is not None or own.rule.goal.per_group)
        if positive is not None and is_bound and own.positive not in (None, positive):
            with about(name):
                bound = either(list(map(repr, own.decision.positives)))
                raise InputError(
                    f"--positive {given!r}: the model's decision rule is about {bound}. Leave it out."
                )
        models[name] = own if positive is None else replace(own, positive=positive)
    return models


def _require_positive(prevalence: float | None, positive: Any) -> None:
    if prevalence and positive is None:
        raise InputError("--prevalence needs --positive, to name the class that is so common.")
