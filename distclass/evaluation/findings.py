"""Run a study, and measure its answers: the content of metrics.json, and what the report shows beside it."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distclass.compute.workspace import Workspace
from distclass.evaluation.decisions import at_prevalence, at_share, decision_curve, fitted_rule, rule_rates
from distclass.evaluation.folder import FORMAT
from distclass.evaluation.importance import Shuffling
from distclass.evaluation.labelled import FUSED, Answer, LabelledPredictions, verdict_groups
from distclass.evaluation.mistakes import (
    Mistake,
    doubtful_labels,
    explained_mistakes,
    failed_rows,
    worst_mistakes,
)
from distclass.evaluation.scores import Scorecard, tuning
from distclass.evaluation.study import Study
from distclass.evaluation.subgroups import Aliases, Verdicts, aliases_of, cohort, subgroups_of, within_auc
from distclass.evaluation.trials import Trials, run_trials
from distclass.inputs.tables.columns import folded
from distclass.messages import counted, gathered_warnings, progress, warn
from distclass.model.fitting import warn_of_ignored
from distclass.model.group_rule import GroupRule, mixed_groups
from distclass.model.rules import Positive, is_among
from distclass.scoring.per_group import positions_of
from distclass.store.columns import with_columns
from distclass.store.formats import Json

_POOR_RECALL, _RARE_SHARE, _FEW_UNITS = 0.5, 0.5, 20
_MISLEADING_POOL = 0.05  # of AUC


@dataclass(frozen=True)
class Findings:
    result: Json
    table: pa.Table  # the held-out predictions, repeat after repeat
    rows: np.ndarray  # those of a repeat that are judged
    scores: Scorecard  # that the report leads with: of the groups if they have verdicts, else of the rows
    # Whose curves stand beside the fusion's: its members, or else each view alone
    rivals: LabelledPredictions
    groups: pa.Table | None  # a row for each group's verdict
    cohort: list[Json]
    doubtful: pa.Table
    mistakes: list[Mistake]
    explanations: list[Json]  # of those, with --explain
    failures: pa.Table
    aliases: Aliases
    columns: list[str]  # the names of those in the data


def examine(workspace: Workspace, study: Study) -> Findings:
    shuffling = Shuffling.of(study) if study.options["importance"] else None
    trials = run_trials(workspace.runner, study, shuffling)
    left_out = [
        name for name in study.learnt.members if any(name not in each.members for each in trials.trainings)
    ]
    learnt = replace(study.learnt, members=[name for name in study.learnt.members if name not in left_out])
    study, seed = replace(study, learnt=learnt), study.options["seed"]
    labelled = LabelledPredictions.read(trials.tables, learnt.decision, learnt.goal)
    members = {
        name: [Answer.read(table, learnt.decision, f"{name}_")[labelled.rows] for table in trials.tables]
        for name in learnt.members
    }
    rivals = labelled = labelled.with_others(members, learnt.counts)
    scores = Scorecard.of(labelled, seed, "Drawing intervals")
    result = _heading(study, trials, labelled) | scores.to_json()
    result["left_out"] = result.get("left_out", left_out)  # a stored model knows its own
    result["cut"] = [name for name in learnt.members if any(name in each.cuts for each in trials.trainings)]
    for name, entry in result["members"].items():
        entry |= tuning([each.members[name] for each in trials.trainings])
    if trials.by_views:
        result["views"], rivals = _views(study, trials, labelled)
    decided, leading, verdicts, groups = scores, scores, None, None
    if study.per_group:
        result["per_group"], of_groups = _groups(study, trials, labelled, study.per_group)
        leading, rivals, groups = of_groups, of_groups.labelled, _group_table(trials, of_groups.labelled)
        if learnt.goal and learnt.goal.per_group == study.per_group:
            codes = verdict_groups(trials.tables[0])
            places = pc.index_in(codes[labelled.rows], pa.array(codes[of_groups.labelled.rows])).fill_null(-1)
            decided, verdicts = of_groups, Verdicts(of_groups.labelled, places.to_numpy())
    result |= _decisions(study, trials, scores, decided)
    if labelled.positive is not None:
        counts = learnt.group_counts if study.per_group else learnt.counts
        result.get("per_group", result)["at_share"] = at_share(
            leading.labelled, leading.resamples, _prior(trials, counts, labelled.positive)
        )
    _add_subgroups(result, study, labelled, verdicts)
    if shuffling and trials.shuffled is not None:
        result["importance"] = shuffling.to_json(trials.shuffled, study, labelled)
    doubtful = doubtful_labels(labelled, trials.tables[0])
    mistakes = worst_mistakes(workspace, study, doubtful)
    explanations = explained_mistakes(workspace, study, trials, doubtful) if study.options["explain"] else []
    shown = (case for each in mistakes for case in (each.case, *each.nearest))
    _warn_of_weak_figures(result, labelled, learnt.decision.classes)
    result |= {"thumbnails": sum(case.picture is not None for case in shown), "warnings": gathered_warnings()}
    schema = study.tested.dataset.schema
    aliases = aliases_of(labelled, study.factors, schema)
    columns = [*learnt.schema.names, *schema.names, *schema.keys, *schema.set_aside, *result["set_aside"]]
    columns += filter(
        None, [schema.label, schema.id, schema.group, *result.get("by", ()), *result.get("views", ())]
    )
    return Findings(
        result=FORMAT.stamped(report=str(workspace.output), **result),
        table=_predictions(study, trials),
        rows=labelled.rows,
        scores=leading,
        rivals=rivals,
        groups=groups,
        cohort=cohort(labelled, study.factors, study.tested.is_grouped, aliases),
        doubtful=doubtful,
        mistakes=mistakes,
        explanations=explanations,
        failures=failed_rows(study, trials.tables[0]),
        aliases=aliases,
        columns=columns,
    )


def _heading(study: Study, trials: Trials, labelled: LabelledPredictions) -> Json:
    schema, decision, trainings = study.learnt.schema, study.learnt.decision, trials.trainings
    tested, positives = study.tested, list(map(str, decision.positives))
    pooling = {
        "case": schema.case or schema.case_pattern,
        "slices": schema.slices,
        "window": list(schema.window),
    }
    return study.described | {
        "rows": len(labelled.truth),
        "skipped": tested.dataset.rows - len(labelled.truth) - (tested.known or 0),
        "known": tested.known,
        "groups": labelled.n_units if tested.is_grouped else None,
        **tested.links.to_json(),
        "features": len(schema.features),
        "set_aside": trainings[0].set_aside,
        "extractor": schema.extractor,
        **{key: value for key, value in pooling.items() if value},
        "positive": positives if len(positives) > 1 else next(iter(positives), None),
        "ordinal": decision.ordinal,
        "method": study.design.method,
        "outer_folds": study.design.outer_folds,
        "sites": study.sites and study.sites.name,
        "repeats": study.design.repeats,
        "rebalanced": study.design.rebalanced,
        "folds": max(each.folds for each in trainings),
        "tune_rows": max((each.tune_rows for each in trainings if each.tune_rows < each.rows), default=None),
        "held_out_rows": max(each.held_out_rows for each in trainings),
        "seed": study.options["seed"],
        "scaled": list(dict.fromkeys(scale for each in trainings for scale in each.scale.split(","))),
        "class_weight": trainings[0].class_weight,
        "fusion": trainings[0].fusion,
    }


def _views(study: Study, trials: Trials, labelled: LabelledPredictions) -> tuple[Json, LabelledPredictions]:
    """Measure each view alone, and what the fusion loses without it. Also give the answers of each alone."""
    learnt, names = study.learnt, [views[0] for views in trials.by_views if len(views) == 1]
    answers = {
        repr(views): [Answer.decided(learnt.decision, each[labelled.rows]) for each in repeats]
        for views, repeats in trials.by_views.items()
    }
    together = labelled.with_others(answers, learnt.counts)
    found = Scorecard.of(together, study.options["seed"], "Drawing intervals for the views").others()
    views = {
        name: learnt.schema.count_views()["views"][name]
        | {
            "alone": found[repr((name,))],
            "without": found[repr(tuple(each for each in names if each != name))],
        }
        for name in names
    }
    return views, labelled.with_others({name: answers[repr((name,))] for name in names}, learnt.counts)


def _groups(study: Study, trials: Trials, labelled: LabelledPredictions, name: str) -> tuple[Json, Scorecard]:
    learnt, first = study.learnt, trials.tables[0]
    rule = GroupRule(name, learnt.decision)
    judged = labelled.of_groups(trials.tables, rule, learnt.goal, learnt.members, learnt.group_counts)
    scores = Scorecard.of(judged, study.options["seed"], "Drawing intervals for the groups")
    mixed = mixed_groups(verdict_groups(first), positions_of(first["truth"], learnt.decision.classes)[0])
    found = {"rule": name, "groups": len(judged.truth), "mixed": mixed, **scores.to_json()}
    return found | (
        {"decision": rule_rates(judged, scores.resamples).to_json()} if learnt.goal else {}
    ), scores


def _group_table(trials: Trials, judged: LabelledPredictions) -> pa.Table:
    """Give each group's verdict in each repeat, beside the id of its first row."""
    first, tables = trials.tables[0], []
    sizes = np.bincount(codes := verdict_groups(first))[codes[judged.rows]]
    verdict = [name for name in first.column_names if name.startswith("group_")]
    for table in trials.tables:
        own = table.take(judged.rows)
        columns = {"group": own["group"], "first_id": own["id"], "rows": sizes}
        columns |= {"truth": pa.array(judged.names).take(judged.truth)}
        columns |= {name.removeprefix("group_"): own[name] for name in (*verdict, "fold", "repeat")}
        tables.append(pa.table(columns))
    return pa.concat_tables(tables)


def _prior(trials: Trials, counts: np.ndarray, positive: Positive | None) -> float:
    """Give the share of the positive class that the posteriors assume."""
    weights = counts if trials.trainings[0].class_weight == "none" else np.ones(len(counts))
    return float(weights[is_among(np.arange(len(weights)), positive)].sum() / weights.sum())


def _decisions(study: Study, trials: Trials, scores: Scorecard, decided: Scorecard) -> Json:
    """Give the rates of the rule, on the rows or groups that are `decided`, and all that --prevalence asks for."""
    learnt, prevalence, found = study.learnt, study.options["prevalence"], {}
    if prevalence and learnt.decision.positive is None:
        warn("It has no class that --positive names, so --prevalence has no effect on it.")
    elif prevalence:
        prior = _prior(trials, learnt.counts, learnt.decision.positive)
        curve = decision_curve(scores.labelled.pooled(), prevalence, prior)
        of_label = at_prevalence(scores.estimates[FUSED], prevalence)
        found["prevalence"] = {"prevalence": prevalence, **of_label, "decision_curve": curve}
    if learnt.goal:
        rates = rule_rates(decided.labelled, decided.resamples)
        about = {"of": "rows" if decided is scores else "groups", "cases": len(decided.labelled.truth)}
        found["decision"] = fitted_rule(trials.trainings) | about | rates.to_json()
        if "prevalence" in found and "sensitivity" in rates.point:
            found["prevalence"]["decision"] = at_prevalence(rates, found["prevalence"]["prevalence"])
    return found


def _add_subgroups(
    result: Json, study: Study, labelled: LabelledPredictions, verdicts: Verdicts | None
) -> None:
    with progress("Measuring the subgroups" if study.factors else None, len(study.factors)) as advance:
        for factor in study.factors:
            codes, has_rule = factor.codes[labelled.rows], "decision" in result
            levels = subgroups_of(codes, labelled, study.options["seed"], has_rule, verdicts)
            result.setdefault("by", {})[factor.name] = {
                factor.levels[code]: level.to_json(result["groups"] is not None)
                for code, level in levels.items()
            }
            if study.sites and factor.name == study.sites.name:
                within = within_auc(levels.values()).to_json()
                result[FUSED]["intervals"] |= within.pop("intervals")
                result[FUSED] |= within
            advance(1)


def _predictions(study: Study, trials: Trials) -> pa.Table:
    """Join the repeats. The columns of --by come along, unless the predictions have such a name."""
    table, learnt = pa.concat_tables(trials.tables), study.learnt
    taken = set(map(folded, table.column_names))
    if not study.options["memberships"]:
        table = table.drop_columns(
            [f"{member}_p_{name}" for member in learnt.members for name in learnt.decision.classes]
        )
    repeats = len(trials.tables)
    added = {
        each.name: pa.chunked_array([each.values] * repeats)
        for each in study.factors
        if folded(each.name) not in taken
    }
    return with_columns(table, added)


def _warn_of_weak_figures(result: Json, labelled: LabelledPredictions, classes: tuple[Any, ...]) -> None:
    """Say what the headline figure hides."""
    counts, fused = result["classes"], result[FUSED]
    has_threshold = "sensitivity" in result.get("decision", ())
    if not has_threshold:
        matrix = np.array(fused["confusion"])
        is_ignored = matrix.any(axis=1) & ~matrix.any(axis=0)
        warn_of_ignored(list(compress(classes, np.atleast_1d(is_ignored))), result["class_weight"])
    recall = list(fused["recall"].items())[
        : labelled.n_classes
    ]  # a label that is no class has its own warning
    rare_below = _RARE_SHARE * len(labelled.truth) / len(counts)
    rare = {name: rate for name, rate in recall if rate is not None and counts[name] < rare_below}
    missed = min(rare, key=rare.__getitem__, default=None)
    is_set_by_rule = has_threshold and missed in np.atleast_1d(result["positive"])
    if missed is not None and rare[missed] < _POOR_RECALL and not is_set_by_rule:
        cure = " --set class_weight=balanced trades accuracy for the recall of rare classes."
        warn(
            f"The recall of “{missed}” is only {rare[missed]:.1%}, on {counted(counts[missed], 'case')}."
            + (cure if result["class_weight"] == "none" else "")
        )
    if labelled.n_units < _FEW_UNITS:
        warn(
            f"With only {counted(labelled.n_units, 'group' if result['groups'] else 'case')}, the intervals are rough."
        )
    pooled, within = fused.get("positive_auc", fused["auc"]), fused.get("within_auc")
    if pooled is not None and within is not None and abs(pooled - within) > _MISLEADING_POOL:
        warn(
            f"The pooled AUC is {pooled:.3f}, and the mean within each {result['sites']} {within:.3f}. "
            "Quote the latter: pooling ranks the answers of different models against each other."
        )
