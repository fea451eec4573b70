"""The members' training: preprocess, then tune and fit them all in one graph, and judge them on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distclass.compute.graph import Graph, Node, each, inline
from distclass.compute.matrix import Matrix
from distclass.compute.plan import Budget, logical_blocks
from distclass.compute.runner import Runner
from distclass.errors import InputError
from distclass.members.protocol import Arrays, Fitted, Member, State, TrainingSet, Tuned, accuracy
from distclass.messages import note, warn
from distclass.model.cases import Cases
from distclass.model.fusing import Fuser, FusionFit
from distclass.model.preprocess import Preprocessor, as_table, suitable_scale, survey
from distclass.model.recipe import Recipe
from distclass.model.roles import Roles, ViewRows
from distclass.model.rule_fitting import check_goal
from distclass.model.views import Views, is_present, kind_of, view_of


@dataclass(frozen=True)
class Prepared:
    """What a first pass over a view's rows finds."""

    cases: Cases  # with this view's columns
    preprocessor: Preprocessor
    scale: str
    present: np.ndarray  # the cases that have the view


class Casting:
    """The rows of each view in the forms that members take, and the roles that those rows play."""

    def __init__(self, cases: Cases, recipe: Recipe, prepared: dict[str, Prepared], budget: Budget) -> None:
        self.prepared = prepared
        self.wholes = {name: _training_set(view, recipe, budget) for name, view in prepared.items()}
        self.widest = max(self.wholes.values(), key=lambda data: data.dense.row_bytes)
        self.roles = Roles.of(cases, recipe, self.widest.dense.row_bytes, len(recipe.members(cases.schema)))
        self._rows: dict[Any, ViewRows] = {}

    def rows_of(self, member: str, recipe: Recipe, holds_out: bool = True) -> ViewRows:
        """Give the rows that a member learns from. Members that have the same share one object, and so its tasks."""
        if (key := (view_of(member), recipe.cut(member).rows, holds_out)) not in self._rows:
            self._rows[key] = self.drawn(*key)
        return self._rows[key]

    def drawn(self, view: str, most: int | None, holds_out: bool = True) -> ViewRows:
        """Draw at `most` so many rows of a view."""
        data = self.wholes[view]
        return self.roles.in_view(
            data, self.roles.at_most(most, self.prepared[view].present, data.seed), holds_out
        )


@dataclass(frozen=True)
class TrainingGraph:
    """Everything that training computes once the preprocessing is known."""

    graph: Graph
    members: dict[str, Member]
    casting: Casting
    fits: dict[str, Node]  # for each member, its `Tuned` and its `State`
    refits: dict[str, Node]  # the `State` of a member that takes the held-out rows too
    answers: dict[str, Node]  # for each member, its memberships out of fold
    fuser: Fuser


@dataclass(frozen=True)
class Trained:
    """The fitted members, and their answers for rows that they did not learn."""

    work: TrainingGraph
    fits: dict[str, tuple[Tuned, State]]
    members: dict[str, Fitted]
    scores: dict[str, float]  # the accuracy of those answers
    answers: Arrays  # either these,
    fused: dict[Views, FusionFit]  # or the fusions that were fitted on them


def train_members(runner: Runner, cases: Cases, recipe: Recipe, fuses: bool = False) -> Trained:
    """Tune, fit and judge the members. With `fuses`, the same graph fits the fusion, unless rows are held out."""
    work = training_graph(cases, recipe, _prepare(runner, cases, recipe), runner.budget)
    casting, is_judged = work.casting, len(work.casting.roles.held_out) > 0
    _announce(casting.roles, len(cases.labels), any(cut.rows for cut in recipe.cuts.values()))
    fits, refits, answers, fused = compute_parts(
        runner,
        work.graph,
        work.fits,
        work.refits,
        {} if is_judged or fuses else work.answers,
        work.fuser.fit_all(work.graph, work.answers, list(work.members)) if fuses and not is_judged else {},
    )
    for name, (tuned, state) in fits.items():
        for text in (*tuned.warnings, *state.warnings):
            warn(f"In the view {view_of(name)!r}: {text}" if view_of(name) else text)
    members = {name: _fitted(state, casting.rows_of(name, recipe)) for name, (_, state) in fits.items()}
    scores = {name: tuned.cv_accuracy for name, (tuned, _) in fits.items()}
    if is_judged:
        answers, scores = _judge(runner, work, members)
        members |= {
            name: _fitted(state, casting.rows_of(name, recipe, False)) for name, state in refits.items()
        }
    return Trained(work, fits, members, scores, answers, fused)


def _announce(roles: Roles, rows: int, is_cut: bool) -> None:
    if len(roles.sampled) < rows:
        rest = (
            f"all but {len(roles.held_out):,}, whose answers fit the fusion" if len(roles.held_out) else "all"
        )
        note(
            f"Settings are searched on a sample of {len(roles.sampled):,} of the {rows:,} rows "
            f"(tune_rows), and the {'uncut ' * is_cut}winners are fitted on {rest}."
        )


def compute_parts(runner: Runner, graph: Graph, *parts: Mapping[Any, Node]) -> list[dict[Any, Any]]:
    """Compute the nodes of several mappings together, and give their results under the same keys."""
    found = iter(runner.compute(graph, [node for part in parts for node in part.values()]))
    return [{key: next(found) for key in part} for part in parts]


def _judge(
    runner: Runner, work: TrainingGraph, members: dict[str, Fitted]
) -> tuple[Arrays, dict[str, float]]:
    """Give each member's memberships for the held-out rows, and its accuracy on them."""
    graph, budget, judged, rows = Graph(), runner.budget, work.fuser.judged, work.casting.roles.held_out
    prepared = work.casting.prepared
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
    for name, found in compute_parts(runner, graph, verdicts)[0].items():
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
    graph, members, casting = Graph(), recipe.members(cases.schema), Casting(cases, recipe, prepared, budget)
    roles, widest = casting.roles, casting.widest
    if recipe.goal:
        check_goal(recipe.goal, cases, "the data has")
        cure = f"Use --set tune_rows={len(cases.labels)}, so that all rows do"
        check_goal(
            recipe.goal, cases.select(roles.judged), "the part of the data that fits the rule has", cure
        )
    judged, mass = widest.select(roles.judged), cases.counts * widest.class_weights
    if len(roles.held_out):  # a rare class has more than its share of them
        weights = mass / np.bincount(judged.labels) * len(judged.labels) / len(cases.labels)
        judged = replace(judged, class_weights=weights)
    fuser = Fuser(judged, mass / mass.sum(), recipe.fusion, cases.decision)
    work = TrainingGraph(graph, members, casting, {}, {}, {}, fuser)
    for name, member in members.items():
        own, present = casting.rows_of(name, recipe), prepared[view_of(name)].present
        tuned, state = member.train(graph, own.data, own.sample)
        work.fits[name] = each([graph.add("summarise", _without_rows, tuned), state])
        work.answers[name] = inline(getattr, tuned, "memberships")
        if not present[roles.sampled].all():
            is_tuned, seen = np.isin(roles.sampled, own.rows), present[roles.sampled]
            work.answers[name] = graph.add(
                "fusion-rows", _on_all_rows, name, work.answers[name], is_tuned, seen, fuser.prior
            )
        if len(roles.held_out) and member.takes_held_out:
            work.refits[name] = member.fit(graph, casting.rows_of(name, recipe, False).data, tuned)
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
