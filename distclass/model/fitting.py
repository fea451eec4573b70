"""Training: preprocess, tune and fit every member in one graph, then fit the fusion on their held-out answers."""

from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version

import numpy as np

from distclass.compute.graph import Graph, Node, each
from distclass.compute.plan import MB, Budget, logical_blocks
from distclass.compute.runner import Runner
from distclass.errors import InputError, quoted
from distclass.kernels.fusion import Fusion
from distclass.kernels.jit import is_cached
from distclass.kernels.moments import accumulate
from distclass.members.folds import assign_folds, stratified_sample, units_per_class
from distclass.members.protocol import Fitted, Member, State, TrainingSet, Tuned
from distclass.messages import note, warn
from distclass.model.cases import Cases
from distclass.model.fused import MemberRecord, Model, TrainingRecord, nearest_member
from distclass.model.fusing import fit_fusion
from distclass.model.preprocess import Preprocessor, as_table, suitable_scale, survey, working_dtype
from distclass.model.recipe import Recipe
from distclass.model.views import Fusions, Views, is_present, subsets, view_of

_TUNE_ROWS = 10_000
_TUNE_PAIR_ROWS = 5_000  # of the two largest classes together, whose Gram matrix the SVM's search holds
_TUNE_BYTES = 96 * MB
_LEAST_TUNE_ROWS = 500


@dataclass(frozen=True)
class Prepared:
    """What a first pass over a view's rows finds."""

    cases: Cases  # with this view's columns
    preprocessor: Preprocessor
    scale: str
    present: np.ndarray  # the cases that have the view


@dataclass(frozen=True)
class ViewRows:
    """What a view's members learn from. `data` and `sample` are one object where no sample is needed."""

    rows: np.ndarray  # the cases that are in `data`
    data: TrainingSet
    sample: TrainingSet


@dataclass(frozen=True)
class TrainingGraph:
    """Everything that training computes once the preprocessing is known."""

    graph: Graph
    members: dict[str, Member]
    fusions: dict[Views, Node]  # each a `FusionFit`
    fits: dict[str, Node]  # for each member, its `Tuned` and its `State`
    views: dict[str, ViewRows]
    sample: TrainingSet  # the labels and folds of all views together


def fit_model(runner: Runner, cases: Cases, recipe: Recipe) -> Model:
    if not is_cached(accumulate):
        note("Compiling the numeric kernels. This happens once, and takes under a minute.")
    prepared = _prepare(runner, cases, recipe)
    work = training_graph(cases, recipe, prepared, runner.budget)
    if (tune_rows := len(work.sample.labels)) < len(cases.labels):
        note(
            f"Settings are searched on a sample of {tune_rows:,} of the {len(cases.labels):,} rows "
            "(tune_rows), and the winners are fitted on all."
        )
    found = runner.compute(work.graph, [*work.fits.values(), *work.fusions.values()], "Tuning and fitting")
    results, fused = dict(zip(work.fits, found, strict=False)), found[len(work.fits) :]
    for name, (tuned, state) in results.items():
        for text in (*tuned.warnings, *state.warnings):
            warn(f"In the view {view_of(name)!r}: {text}" if view_of(name) else text)
    fusion, fused_accuracy, ignored = fused[0]
    if len(ignored) and recipe.general.class_weight == "none":
        warn(
            f"No held-out row was given the class {quoted(cases.classes[label] for label in ignored)}. "
            "If finding it matters more than accuracy does, use --set class_weight=balanced."
        )
    record = TrainingRecord(
        rows=len(cases.labels),
        features=len(cases.schema.features),
        classes={str(name): int(count) for name, count in zip(cases.classes, cases.counts, strict=True)},
        grouped_by=cases.grouped_by,
        columns=cases.schema.names,
        set_aside=cases.schema.set_aside,
        tune_rows=tune_rows,
        folds=work.sample.n_folds,
        seed=recipe.seed,
        class_weight=recipe.general.class_weight,
        fusion=recipe.fusion,
        members={
            name: MemberRecord(state.params, tuned.cv_accuracy, float(weight), tuned.grid)
            for (name, (tuned, state)), weight in zip(results.items(), fusion.weights, strict=True)
        },
        scale=",".join(dict.fromkeys(view.scale for view in prepared.values())),
        cv_accuracy=fused_accuracy,
        versions=_library_versions(),
    )
    knn = nearest_member(cases.schema, results)
    return Model(
        schema=cases.schema,
        dtype=working_dtype(cases.matrix.dtype),
        classes=cases.classes,
        ordinal=cases.ordinal,
        positive=cases.positive,
        preprocessors={name: view.preprocessor for name, view in prepared.items()},
        members={
            name: _fitted(state, work.views[view_of(name)].data) for name, (_, state) in results.items()
        },
        fusions=Fusions(
            list(results), {views: fit.fusion for views, fit in zip(work.fusions, fused, strict=True)}
        ),
        case_ids=None if knn is None else cases.ids[work.views[view_of(knn)].rows],
        training=record,
    )


def cases_by_view(cases: Cases) -> dict[str, Cases]:
    return {view.name: cases.of_view(view) for view in cases.schema.views}


def _prepare(runner: Runner, cases: Cases, recipe: Recipe) -> dict[str, Prepared]:
    """Fit the preprocessing of each view, and find the rows that lack one."""
    graph, views, nodes = Graph(), cases_by_view(cases), []
    for name, own in views.items():
        table = as_table(own.matrix)
        blocks = logical_blocks(table.rows, table.width) if name else ()
        marks = [graph.add("present", is_present, table.take(graph, rows)) for rows in blocks]
        nodes.append(each([survey(graph, table, np.array(own.schema.levels, np.int64)), each(marks)]))
    prepared = {}
    for (name, own), (found, marks) in zip(views.items(), runner.compute(graph, nodes), strict=True):
        present = np.concatenate(marks) if name else np.ones(own.matrix.rows, bool)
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
    sampled, folds = _tuning_rows(cases, recipe, widest.dense.row_bytes)
    views = {name: _view_rows(wholes[name], view.present, sampled, folds) for name, view in prepared.items()}
    sample, mass = replace(widest.select(sampled), folds=folds), cases.counts * widest.class_weights
    prior, answers, fits = mass / mass.sum(), {}, dict[str, Node]()
    for name, member in members.items():
        own, present = views[view_of(name)], prepared[view_of(name)].present
        tuned = answers[name] = member.tune(graph, own.sample)
        fits[name] = each([graph.add("summarise", _without_rows, tuned), member.fit(graph, own.data, tuned)])
        if not present[sampled].all():
            silence = prior if member.gives_posteriors else np.full(len(prior), 1 / len(prior))
            is_tuned = np.isin(sampled, own.rows)
            answers[name] = graph.add("fusion-rows", _on_all_rows, tuned, is_tuned, present[sampled], silence)

    def fused(chosen: Views) -> Node:
        names = [name for name in members if view_of(name) in chosen]
        fixed = Fusion.bayes(prior, [members[name].gives_posteriors for name in names])
        return fit_fusion(
            graph, [answers[name] for name in names], sample, fixed, recipe.fusion, cases.decision
        )

    return TrainingGraph(
        graph, members, {chosen: fused(chosen) for chosen in subsets(list(views))}, fits, views, sample
    )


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


def _tuning_rows(cases: Cases, recipe: Recipe, row_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose the rows to tune on, and their folds. All views share them, so that their answers can be fused."""
    size = recipe.general.tune_rows or _default_tune_rows(cases.counts, row_bytes)
    rows = stratified_sample(cases.labels, cases.groups, size, recipe.seed)
    labels, groups = cases.labels[rows], None if cases.groups is None else cases.groups[rows]
    folds = assign_folds(labels, groups, recipe.folds, recipe.seed)
    if not folds.any():
        raise InputError("All training rows are in one group, so none can be held out to choose settings.")
    return rows, folds


def _view_rows(data: TrainingSet, present: np.ndarray, sampled: np.ndarray, folds: np.ndarray) -> ViewRows:
    """Leave out the rows that lack the view, unless their class would then be too rare to fold."""
    rows = np.arange(len(present))
    if not present.all():
        seen = present[sampled]
        is_rare = units_per_class(data.labels[sampled][seen], folds[seen], data.n_classes) < 2
        rows = np.flatnonzero(present | is_rare[data.labels])
        stays = np.isin(sampled, rows)
        sampled, folds = (
            np.searchsorted(rows, sampled[stays]),
            np.unique_inverse(folds[stays])[1].astype(np.int32),
        )
        data = replace(data.select(rows), origin=None)
    if len(sampled) < len(rows):
        return ViewRows(rows, data, replace(data.select(sampled), folds=folds))
    data = replace(data, folds=folds)
    return ViewRows(rows, data, data)


def _on_all_rows(tuned: Tuned, is_tuned: np.ndarray, present: np.ndarray, silence: np.ndarray) -> Tuned:
    """Give the rows that lack a member's view the memberships that say nothing."""
    memberships = np.tile(silence, (len(present), 1))
    memberships[present] = np.asarray(tuned.memberships)[present[is_tuned]]
    return Tuned(tuned.params, memberships=memberships)


def _default_tune_rows(counts: np.ndarray, row_bytes: int) -> int:
    pair_share = np.sort(counts)[-2:].sum() / counts.sum()
    return max(_LEAST_TUNE_ROWS, int(min(_TUNE_ROWS, _TUNE_PAIR_ROWS / pair_share, _TUNE_BYTES / row_bytes)))


def _without_rows(tuned: Tuned) -> Tuned:
    return replace(tuned, memberships=None, learnt={})


def _fitted(state: State, data: TrainingSet) -> Fitted:
    return Fitted(
        state.params, state.arrays, None if state.kept_rows is None else data.dense.select(state.kept_rows)
    )


@cache
def _library_versions() -> dict[str, str]:
    return {
        name: version(name)
        for name in ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy", "zarr")
    }
