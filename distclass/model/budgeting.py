"""`--budget`: cut a recipe until its projected CPU time fits. No clock is read, so the model is repeatable."""

import math
from collections.abc import Iterator
from dataclasses import replace

from distclass.messages import note, warn
from distclass.model.cases import Cases
from distclass.model.costs import SHARED, Costs
from distclass.model.recipe import Recipe
from distclass.model.views import kind_of

_START_SECONDS = 4  # for imports and a cluster
_INTAKE_SECONDS_A_CELL, _INTAKE_SECONDS_A_ROW = 6e-8, 2e-6  # to read the source, link its rows and plan
_LEAST_SHARE = 1 / 3  # of the budget, for the fits, however long the rest takes
_OVERRUN = 0.2  # the share of the budget that a member may add by converging slowly
_GOOD_SAVING, _LEAST_SAVING = 0.25, 0.05  # of a member's cost
_TRIFLE = 0.02  # of the total: a member that costs less is left alone
_KEYS_OF_ROWS = {"max_rows", "k"}  # settings that fewer rows would override
_FEWEST_TUNE_ROWS, _FEWEST_TUNE_ROWS_A_CLASS = 600, 10


def per_fit(recipe: Recipe, cases: Cases, fits: int = 1, reserved: float = 0) -> Recipe:
    """Share out a job's budget, less its start and what is `reserved`, among so many fits of each target."""
    if not recipe.budget:
        return recipe
    a_row = _INTAKE_SECONDS_A_ROW + _INTAKE_SECONDS_A_CELL * cases.matrix.width
    reserved += _START_SECONDS + a_row * cases.matrix.rows
    left = max(recipe.budget - reserved, _LEAST_SHARE * recipe.budget)
    return replace(recipe, budget=left / fits / (len(cases.targets) or 1))


def within_budget(costs_of: Costs, recipe: Recipe) -> Recipe:
    """Cut the member that costs most for its worth, again and again. One that can be cut no further is left out.

    The others then start afresh, since they were cut to make room for it.
    """
    budget, uncut, settled = recipe.budget or 0, recipe, {SHARED}
    while (total := sum((costs := _charges(costs_of, recipe)).values())) > budget:
        if not (names := [name for name in costs if name not in settled and costs[name] > _TRIFLE * total]):
            if total > (1 + _OVERRUN) * budget:
                warn(
                    "--budget is too short for this job, which runs with the cheapest settings that it may have."
                )
            break
        name = max(names, key=lambda name: costs[name] / kind_of(name).worth)
        if cut := cheaper(costs_of, recipe, name):
            recipe = cut
        elif recipe.may_leave_out(name):
            recipe = uncut = replace(uncut, left_out=(*uncut.left_out, name))
            settled = {SHARED}
        else:
            settled.add(name)
    announce_cuts(recipe, "To fit the budget")
    return recipe


def cheaper(costs_of: Costs, recipe: Recipe, name: str, alone: bool = False) -> Recipe | None:
    """Give the most harmless cut that saves a member much time, or else a little. `alone` spares the other members."""
    now = _charges(costs_of, recipe)[name]
    for least in (_GOOD_SAVING, _LEAST_SAVING):
        for cut in _cuts(costs_of, recipe, name, alone):
            if _charges(costs_of, cut)[name] <= (1 - least) * now:
                return cut
    return None


def _charges(costs_of: Costs, recipe: Recipe) -> dict[str, float]:
    """Give each cost in seconds, with as much of its overrun as a budget could not bear."""
    borne = _OVERRUN * (recipe.budget or math.inf)
    return {name: cost.seconds + max(0, cost.overrun - borne) for name, cost in costs_of(recipe).items()}


def _cuts(costs_of: Costs, recipe: Recipe, name: str, alone: bool) -> Iterator[Recipe]:
    """List the next cuts that a member could take, the most harmless first. Thrift and fewer rows take turns."""
    cases, roles, now = costs_of.cases, costs_of.casting(recipe).roles, recipe.cut(name)
    rows, sampled = now.rows or len(cases.labels) - len(roles.held_out), len(roles.sampled)
    given = recipe.members(cases.schema)[name].settings.model_fields_set
    # Further halvings are for an SVM in clusters, which gains nothing until they are one.
    halvings = () if given & _KEYS_OF_ROWS else range(1, (rows // sampled).bit_length() + 1)
    fewer = [recipe.with_cut(name, now._replace(rows=max(sampled, rows >> each))) for each in halvings]
    thriftier = recipe.with_cut(name, now._replace(thrift=now.thrift + 1))
    if 2**now.thrift * rows <= 4 * len(cases.labels):
        yield thriftier
    # A decision rule needs all the rows that it can get.
    fewest = max(_FEWEST_TUNE_ROWS, _FEWEST_TUNE_ROWS_A_CLASS * len(cases.classes))
    if sampled // 2 >= fewest and not (alone or recipe.goal):
        yield replace(recipe, tune_rows=sampled // 2)
    yield from (*fewer[:1], thriftier, *fewer[1:])


def announce_cuts(recipe: Recipe, reason: str) -> None:
    parts = {
        "smaller searches or fewer rounds for": [name for name, cut in recipe.cuts.items() if cut.thrift],
        "samples for": [f"{name} (about {cut.rows:,} rows)" for name, cut in recipe.cuts.items() if cut.rows],
        "no": recipe.left_out,
    }
    if said := [f"{what} {', '.join(names)}" for what, names in parts.items() if names]:
        note(f"{reason}: {'; '.join(said)}.")
