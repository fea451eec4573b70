"""Fitting a model: choose what there is time for, train the members, and fit the fusion and the rule."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from distclass.compute.graph import Graph
from distclass.compute.plan import wall_seconds
from distclass.compute.runner import Runner
from distclass.errors import quoted
from distclass.messages import timed_progress, warn
from distclass.model.audition import auditioned
from distclass.model.budgeting import within_budget
from distclass.model.cases import Cases
from distclass.model.compiling import compile_members
from distclass.model.costs import Costs
from distclass.model.fused import MemberRecord, Model, TrainingRecord, nearest_member
from distclass.model.preprocess import working_dtype
from distclass.model.recipe import Recipe
from distclass.model.rule_fitting import fit_rule
from distclass.model.training import compute_parts, train_members
from distclass.model.views import Fusions, kind_of, slowest_views


def fit_model(runner: Runner, cases: Cases, recipe: Recipe, is_tested: bool = False) -> Model:
    """Tune, fit and fuse the members. One that `is_tested` leaves it to that test to say which classes are missed.

    With `lean`, the members that were left out are still there, outside the fusion: see `Model.trimmed`.
    """
    dtype, every = working_dtype(cases.matrix.dtype), list(recipe.members(cases.schema))
    recipe, seconds = _afforded(runner, cases, recipe)
    # The fusion is part of the members' graph, unless it has to wait for what only the fitted members can tell.
    with timed_progress("Tuning and fitting", seconds):
        trained = train_members(runner, cases, recipe, fuses=not (recipe.lean or recipe.goal))
    work, members, answers = trained.work, trained.members, trained.answers
    prepared, roles, names, kept = work.casting.prepared, work.casting.roles, list(members), list(members)
    if recipe.lean:
        costs = {name: kind_of(name).seconds_per_row(fitted) for name, fitted in members.items()}
        kept = work.fuser.lean(
            runner, answers, costs, recipe.general.lean_tolerance, slowest_views(cases.schema)
        )

    def fused_anew(chosen: list[str]) -> dict[Any, Any]:
        graph = Graph()
        given = {name: graph.constant("answers", answers[name]) for name in chosen}
        return compute_parts(runner, graph, work.fuser.fit_all(graph, given, chosen))[0]

    fused = trained.fused or fused_anew(kept)
    whole = next(iter(fused.values()))
    if not is_tested:
        warn_of_ignored([cases.classes[label] for label in whole.ignored], recipe.general.class_weight)
    compares = is_tested and recipe.lean and len(prepared) > 1
    fusions = Fusions.of(kept, fused, Fusions.of(names, fused_anew(names)) if compares else None)
    rule, reached = None, None
    if recipe.goal:
        present = {name: view.present[roles.judged] for name, view in prepared.items() if name}
        judged = cases.select(roles.judged)
        rule, reached = fit_rule(recipe.goal, judged, fusions.posteriors(answers, present))
    weights = dict(zip(kept, whole.fusion.weights.tolist(), strict=True))
    record = TrainingRecord(
        rows=len(cases.labels),
        features=len(cases.schema.features),
        classes={str(name): int(count) for name, count in zip(cases.classes, cases.counts, strict=True)},
        grouped_by=cases.grouped_by,
        columns=cases.schema.names,
        set_aside=cases.schema.set_aside,
        tune_rows=len(roles.sampled),
        folds=int(roles.folds.max()) + 1,
        seed=recipe.seed,
        class_weight=recipe.general.class_weight,
        fusion=recipe.fusion,
        members={
            name: MemberRecord(state.params, trained.scores[name], weights.get(name, 0.0), tuned.grid)
            for name, (tuned, state) in trained.fits.items()
        },
        scale=",".join(dict.fromkeys(view.scale for view in prepared.values())),
        cv_accuracy=whole.cv_accuracy,
        versions=_library_versions(),
        held_out_rows=len(roles.held_out),
        left_out=[name for name in every if name not in kept],
        cuts={name: cut._asdict() for name, cut in recipe.cuts.items()},
        decision=reached,
        **cases.links.to_json(),
    )
    knn = nearest_member(cases.schema, names if is_tested else kept) if recipe.nearest else None
    if recipe.nearest and not knn and nearest_member(cases.schema, names):
        warn("--lean left out knn, so --nearest has no effect.")
    seen = cases.seen
    if knn and seen and cases.images and cases.files is not None:
        seen = seen.with_images(cases.images, cases.files)
    known = None if knn is None else work.casting.rows_of(knn, recipe, holds_out=False)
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


def _afforded(runner: Runner, cases: Cases, recipe: Recipe) -> tuple[Recipe, float]:
    """Cut the recipe to its budget, or else try its slowest members. Also project the time of what is left."""
    costs_of = Costs(cases)
    if recipe.budget:
        recipe = within_budget(costs_of, recipe)
    if runner.is_local:
        kinds = [kind_of(name).name for name in recipe.members(cases.schema)]
        compile_members(kinds, working_dtype(cases.matrix.dtype), runner.budget.threads)
    if not recipe.budget:
        recipe = auditioned(runner, costs_of, recipe)
    return recipe, wall_seconds(costs_of(recipe).values(), runner.budget.threads)


def warn_of_ignored(classes: Sequence[Any], class_weight: str) -> None:
    if classes and class_weight == "none":
        warn(
            f"No held-out row was given the class {quoted(classes)}. "
            "If finding it matters more than accuracy does, use --set class_weight=balanced."
        )


@cache
def _library_versions() -> dict[str, str]:
    return {
        name: version(name)
        for name in ("dask", "distributed", "lightgbm", "numba", "numpy", "scikit-learn", "scipy", "zarr")
    }
