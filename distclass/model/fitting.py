"""Training: preprocess, tune and fit every member in one graph, then fit the fusion on their held-out answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import Matrix
from distclass.compute.plan import Budget, logical_blocks
from distclass.compute.runner import Runner
from distclass.errors import InputError, quoted
from distclass.members.protocol import Arrays, Fitted, Member, State, TrainingSet, Tuned, accuracy
from distclass.messages import note, warn
from distclass.model.cases import Cases
from distclass.model.compiling import compile_members
from distclass.model.fused import MemberRecord, Model, TrainingRecord, nearest_member
from distclass.model.fusing import Fuser
from distclass.model.preprocess import Preprocessor, as_table, suitable_scale, survey, working_dtype
from distclass.model.recipe import Recipe
from distclass.model.roles import Roles, ViewRows
from distclass.model.rule_fitting import check_goal, fit_rule
from distclass.model.views import Fusions, is_present, kind_of, slowest_views, view_of


@dataclass(frozen=True)
class Prepared:
    """What a first pass over a view's rows finds."""

    cases: Cases  # with this view's columns
    preprocessor: Preprocessor
    scale: str
    present: np.ndarray  # the cases that have the view


@dataclass(frozen=True)
class TrainingGraph:
    """Everything that training computes once the preprocessing is known."""

    graph: Graph
    members: dict[str, Member]
    roles: Roles
    views: dict[str, ViewRows]
    fits: dict[str, Node]  # for each member, its `Tuned` and its `State`
    refits: dict[str, tuple[ViewRows, Node]]  # the `State` of a member that takes the held-out rows too
    answers: dict[str, Node]  # for each member, its memberships out of fold
    fuser: Fuser


def fit_model(runner: Runner, cases: Cases, recipe: Recipe, is_tested: bool = False) -> Model:
    """Tune, fit and fuse the members. One that `is_tested` leaves it to that test to say which classes are missed.

    With `lean`, the members that were left out are still there, outside the fusion: see `Model.trimmed`.
    """
    prepared, dtype = _prepare(runner, cases, recipe), working_dtype(cases.matrix.dtype)
    work = training_graph(cases, recipe, prepared, runner.budget)
    if runner.is_local:
        compile_members([kind_of(name).name for name in work.members], dtype, runner.budget.threads)
    _announce(work.roles, len(cases.labels))
    names, held_out, graph = list(work.members), work.roles.held_out, work.graph
    # The fusion is part of the one graph, unless it has to wait for what only the fitted members can tell.
    waits = bool(len(held_out) or recipe.lean or recipe.goal)
    fits, refits, answers, fused = _compute(
        runner,
        graph,
        work.fits,
        {name: node for name, (_, node) in work.refits.items()},
        work.answers if waits and not len(held_out) else {},
        {} if waits else work.fuser.fit_all(graph, work.answers, names),
        description="Tuning and fitting",
    )
    for name, (tuned, state) in fits.items():
        for text in (*tuned.warnings, *state.warnings):
            warn(f"In the view {view_of(name)!r}: {text}" if view_of(name) else text)
    members = {name: _fitted(state, work.views[view_of(name)]) for name, (_, state) in fits.items()}
    scores, kept = {name: tuned.cv_accuracy for name, (tuned, _) in fits.items()}, names
    if len(held_out):
        answers, scores = _judge(runner, work, members, prepared)
        members |= {name: _fitted(state, work.refits[name][0]) for name, state in refits.items()}
    if recipe.lean:
        costs = {name: kind_of(name).seconds_per_row(fitted) for name, fitted in members.items()}
        kept = work.fuser.lean(
            runner, answers, costs, recipe.general.lean_tolerance, slowest_views(cases.schema)
        )

    def fused_anew(chosen: list[str]) -> dict[Any, Any]:
        graph = Graph()
        given = {name: graph.constant("answers", answers[name]) for name in chosen}
        return _compute(runner, graph, work.fuser.fit_all(graph, given, chosen))[0]

    fused = fused_anew(kept) if waits else fused
    whole = next(iter(fused.values()))
    if not is_tested:
        warn_of_ignored([cases.classes[label] for label in whole.ignored], recipe.general.class_weight)
    compares = is_tested and recipe.lean and len(prepared) > 1
    fusions = Fusions.of(kept, fused, Fusions.of(names, fused_anew(names)) if compares else None)
    rule, reached = None, None
    if recipe.goal:
        present = {name: view.present[work.roles.judged] for name, view in prepared.items() if name}
        judged = cases.select(work.roles.judged)
        rule, reached = fit_rule(recipe.goal, judged, fusions.posteriors(answers, present))
    weights = dict(zip(kept, whole.fusion.weights.tolist(), strict=True))
    record = TrainingRecord(
        rows=len(cases.labels),
        features=len(cases.schema.features),
        classes={str(name): int(count) for name, count in zip(cases.classes, cases.counts, strict=True)},
        grouped_by=cases.grouped_by,
        columns=cases.schema.names,
        set_aside=cases.schema.set_aside,
        tune_rows=len(work.roles.sampled),
        folds=int(work.roles.folds.max()) + 1,
        seed=recipe.seed,
        class_weight=recipe.general.class_weight,
        fusion=recipe.fusion,
        members={
            name: MemberRecord(state.params, scores[name], weights.get(name, 0.0), tuned.grid)
            for name, (tuned, state) in fits.items()
        },
        scale=",".join(dict.fromkeys(view.scale for view in prepared.values())),
        cv_accuracy=whole.cv_accuracy,
        versions=_library_versions(),
        held_out_rows=len(held_out),
        left_out=[name for name in names if name not in kept],
        decision=reached,
        **cases.links.to_json(),
    )
    knn, seen = nearest_member(cases.schema, names) if recipe.nearest else None, cases.seen
    if knn and seen and cases.images and cases.files is not None:
        seen = seen.with_images(cases.images, cases.files)
    known = None if knn is None else work.refits[knn][0] if knn in refits else work.views[view_of(knn)]
    return Model(
        schema=cases.schema,
        dtype=dtype,
        classes=cases.classes,
        ordinal=cases.ordinal,
        positive=cases.positive,
        preprocessors={name: view.preprocessor for name, view in prepared.items()},
        members=members,
        fusions=fusions,
        case_ids=None if known is None else cases.ids[known.rows],
        training=record,
        rule=rule,
        seen=seen,
    )


def warn_of_ignored(classes: Sequence[Any], class_weight: str) -> None:
    if classes and class_weight == "none":
        warn(
            f"No held-out row was given the class {quoted(classes)}. "
            "If finding it matters more than accuracy does, use --set class_weight=balanced."
        )


def _announce(roles: Roles, rows: int) -> None:
    if len(roles.sampled) < rows:
        rest = (
            f"all but {len(roles.held_out):,}, whose answers fit the fusion" if len(roles.held_out) else "all"
        )
        note(
            f"Settings are searched on a sample of {len(roles.sampled):,} of the {rows:,} rows "
            f"(tune_rows), and the winners are fitted on {rest}."
        )


def _compute(
    runner: Runner, graph: Graph, *parts: Mapping[Any, Node], description: str | None = None
) -> list[dict[Any, Any]]:
    found = iter(runner.compute(graph, [node for part in parts for node in part.values()], description))
    return [{key: next(found) for key in part} for part in parts]


def _judge(
    runner: Runner, work: TrainingGraph, members: dict[str, Fitted], prepared: dict[str, Prepared]
) -> tuple[Arrays, dict[str, float]]:
    """Give each member's memberships for the held-out rows, and its accuracy on them."""
    graph, budget, judged, rows = Graph(), runner.budget, work.fuser.judged, work.roles.held_out
    forms = {name: _forms(view, rows) for name, view in prepared.items()}
    verdicts = {}
    for name, fitted in members.items():
        kind = kind_of(name)
        matrix = forms[view_of(name)][kind.takes]
        sizes = kind.seconds_per_row(fitted), 2 * matrix.row_bytes + kind.bytes_per_row(fitted)
        blocks = budget.row_blocks(len(rows), *sizes, kind.least_block_rows(fitted, budget))
        verdicts[name] = each(
            [kind.predict(graph, fitted, matrix.take(graph, block), budget, block.start) for block in blocks]
        )
    answers, scores = {}, {}
    for name, found in _compute(runner, graph, verdicts, description="Judging the members")[0].items():
        present = prepared[view_of(name)].present[rows]
        memberships = np.vstack([each.memberships for each in found])
        answers[name] = _on_all_rows(name, memberships, np.ones_like(present), present, work.fuser.prior)
        labels = np.where(present, np.concatenate([each.labels for each in found]), work.fuser.prior.argmax())
        scores[name] = accuracy(judged.labels, labels, judged.class_weights)
    return answers, scores


def _forms(view: Prepared, rows: np.ndarray) -> dict[str, Matrix]:
    table = as_table(view.cases.matrix).select(rows)
    return {"table": table, "dense": view.preprocessor.dense(table)}


def cases_by_view(cases: Cases) -> dict[str, Cases]:
    return {view.name: cases.of_view(view) for view in cases.schema.views}


def _prepare(runner: Runner, cases: Cases, recipe: Recipe) -> dict[str, Prepared]:
    """Fit the preprocessing of each view, and find the rows that lack one."""
    graph, views, nodes = Graph(), cases_by_view(cases), []
    for name, own in views.items():
        table = as_table(own.matrix)
        blocks = logical_blocks(table.rows, table.width) if name else ()  # a lone view's empty rows count
        tasks = [graph.add("present", is_present, table.take(graph, rows)) for rows in blocks]
        nodes.append(each([survey(graph, table, np.array(own.schema.levels, np.int64)), each(tasks)]))
    prepared = {}
    for (name, own), (found, blocks) in zip(views.items(), runner.compute(graph, nodes), strict=True):
        present = np.concatenate(blocks) if name else np.ones(own.matrix.rows, bool)
        if not present.any():
            raise InputError(
                f"No training row has a value in the view {name!r}. Leave it out of --extractor or --with."
            )
        levels, asked = np.array(own.schema.levels, np.int64), recipe.general.scale
        scale = suitable_scale(found, levels) if asked == "auto" else asked
        prepared[name] = Prepared(
            own, Preprocessor.fit(found, int(present.sum()), own.schema, scale), scale, present
        )
    return prepared


def training_graph(
    cases: Cases, recipe: Recipe, prepared: dict[str, Prepared], budget: Budget
) -> TrainingGraph:
    graph, members = Graph(), recipe.members(cases.schema)
    wholes = {name: _training_set(view, recipe, budget) for name, view in prepared.items()}
    widest = max(wholes.values(), key=lambda data: data.dense.row_bytes)
    roles = Roles.of(cases, recipe, widest.dense.row_bytes, len(members))
    if recipe.goal:
        check_goal(recipe.goal, cases, "the data has")
        cure = f"Use --set tune_rows={len(cases.labels)}, so that all rows do"
        check_goal(
            recipe.goal, cases.select(roles.judged), "the part of the data that fits the rule has", cure
        )
    views = {name: roles.in_view(wholes[name], view.present) for name, view in prepared.items()}
    judged, mass = widest.select(roles.judged), cases.counts * widest.class_weights
    if len(roles.held_out):  # a rare class has more than its share of them
        weights = mass / np.bincount(judged.labels) * len(judged.labels) / len(cases.labels)
        judged = replace(judged, class_weights=weights)
    fuser = Fuser(judged, mass / mass.sum(), recipe.fusion, cases.decision)
    work = TrainingGraph(graph, members, roles, views, {}, {}, {}, fuser)
    for name, member in members.items():
        own, present = views[view_of(name)], prepared[view_of(name)].present
        tuned, state = member.train(graph, own.data, own.sample)
        work.fits[name] = each([graph.add("summarise", _without_rows, tuned), state])
        work.answers[name] = inline(getattr, tuned, "memberships")
        if not present[roles.sampled].all():
            is_tuned, seen = np.isin(roles.sampled, own.rows), present[roles.sampled]
            work.answers[name] = graph.add(
                "fusion-rows", _on_all_rows, name, work.answers[name], is_tuned, seen, fuser.prior
            )
        if len(roles.held_out) and member.takes_held_out:
            whole = roles.in_view(wholes[view_of(name)], present, holds_out=False)
            work.refits[name] = whole, member.fit(graph, whole.data, tuned)
    return work


def class_weights(counts: np.ndarray, rule: str) -> np.ndarray:
    return counts.sum() / (len(counts) * counts) if rule == "balanced" else np.ones(len(counts))


def _training_set(view: Prepared, recipe: Recipe, budget: Budget) -> TrainingSet:
    cases, preprocessor, table = view.cases, view.preprocessor, as_table(view.cases.matrix)
    return TrainingSet(
        table=table,
        dense=preprocessor.dense(table),
        levels=preprocessor.levels,
        spread=preprocessor.spread,
        labels=cases.labels,
        class_weights=class_weights(cases.counts, recipe.general.class_weight),
        groups=cases.groups,
        folds=np.zeros(table.rows, np.int32),
        seed=recipe.seed,
        budget=budget,
    )


def _on_all_rows(
    name: str, memberships: np.ndarray, answered: np.ndarray, present: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Give the rows that lack a member's view the memberships that say nothing."""
    silence = prior if kind_of(name).gives_posteriors else np.full(len(prior), 1 / len(prior))
    found = np.tile(silence, (len(present), 1))
    found[present] = memberships[present[answered]]
    return found


def _without_rows(tuned: Tuned) -> Tuned:
    return replace(tuned, memberships=None, learnt={})


def _fitted(state: State, view: ViewRows) -> Fitted:
    kept = None if state.kept_rows is None else view.data.dense.select(state.kept_rows)
    return Fitted(state.params, state.arrays, kept)


@cache
def _library_versions() -> dict[str, str]:
    return {
        name: version(name)
        for name in ("dask", "distributed", "lightgbm", "numba", "numpy", "scikit-learn", "scipy", "zarr")
    }
