"""The trial on small samples by which a slow member earns its place in a long job that has no budget."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from distclass.compute.plan import Cost
from distclass.compute.runner import Runner
from distclass.members.folds import stratified_sample
from distclass.messages import timed_progress, unheard
from distclass.model.budgeting import announce_cuts, cheaper
from distclass.model.cases import Cases
from distclass.model.costs import SHARED, Costs
from distclass.model.recipe import Cut, Recipe
from distclass.model.training import Trained, train_members
from distclass.model.views import kind_of

_LONG_SECONDS = 300
_LARGE_SHARE = 1 / 4
_MOST_OF_THE_STAKE = 1 / 3  # that a trial may cost
_NOISE, _GAIN, _GREAT_GAIN = 0.003, 0.02, 0.1  # shares of the fused log loss
_LEAST_LOSS = 0.01  # below which a gain counts for less
_GROWTH = 4  # from the smaller sample to the larger, and at least from that to all rows
_FEWEST_ROWS, _FEWEST_ROWS_A_CLASS = 2000, 40  # of the larger sample
_POOL_ROWS = 40_000  # of which a tenth judge
_LEAST_MINORITY, _MINORITY_ROWS = 0.01, 1000  # outside the largest class: its share, and its rows in a sample
_FOLDS, _THRIFT = 3, 4


def contestants(costs: Mapping[str, Cost], recipe: Recipe) -> list[str]:
    """Name the slowest members of a long job, each of which takes a large share of what the slower ones leave."""
    left, found = sum(cost.seconds for cost in costs.values()), list[str]()
    for name in sorted(filter(recipe.may_leave_out, _members(costs)), key=lambda name: -costs[name].seconds):
        if left < _LONG_SECONDS / (1 + bool(found)) or costs[name].seconds < _LARGE_SHARE * left:
            break
        found.append(name)
        left -= costs[name].seconds
    return found


def auditioned(runner: Runner, costs_of: Costs, recipe: Recipe) -> Recipe:
    """Leave out each contestant that would hardly lower the fused log loss on all rows.

    Its gain there is extrapolated from two samples, so one whose loss still falls faster than the others' stays.
    One with a great gain runs in full. One with a modest gain is cut to a time in proportion to that gain.
    """
    costs, cases = costs_of(recipe), costs_of.cases
    contested = contestants(costs, recipe)
    if not (contested and (trial := _trial(cases, recipe, sum(costs[name].seconds for name in contested)))):
        return recipe
    (pool, rows, seconds), samples = trial, dict[int, Trained]()

    def losses(rows: int, *names: str) -> tuple[float, float]:
        """Give the fused log loss of a sample without these members, and how much they take off it."""
        if rows not in samples:
            samples[rows] = train_members(runner, pool, _on_sample(recipe, pool, rows))
        tried = partial(samples[rows].work.fuser.tried, runner, samples[rows].answers)
        members = list(recipe.members(pool.schema))
        without = tried([other for other in members if other not in names]).log_loss
        return max(without, _LEAST_LOSS), without - tried(members).log_loss

    modest = {}
    with timed_progress("Trying the slowest members", seconds / runner.budget.threads), unheard():
        # Of two that add the same, the later one stays.
        for name in sorted(contested, key=lambda name: kind_of(name).worth):
            loss, fall = losses(rows, name)
            if _NOISE < (gain := fall / loss) < _GREAT_GAIN:
                growth = fall / max(losses(rows // _GROWTH, name)[1], _NOISE * loss)
                if (gain := gain * growth ** math.log(len(cases.labels) / rows, _GROWTH)) >= _GAIN:
                    modest[name] = gain
            if gain < _GAIN:
                recipe = replace(recipe, left_out=(*recipe.left_out, name))
        if len(modest) > 1:
            loss, fall = losses(rows, *modest)
            modest = {} if fall >= _GREAT_GAIN * loss else modest  # they stand in for each other
    rest = sum(cost.seconds for name, cost in costs_of(recipe).items() if name not in modest)
    for name in modest:
        allowed = rest * modest[name] / _GREAT_GAIN
        while costs_of(recipe)[name].seconds > allowed and (
            cut := cheaper(costs_of, recipe, name, alone=True)
        ):
            recipe = cut
    announce_cuts(recipe, f"After a trial of the slowest members on {rows:,} rows (--members skips it)")
    return recipe


def _members(costs: Mapping[str, Cost]) -> list[str]:
    return [name for name in costs if name != SHARED]


def _trial(cases: Cases, recipe: Recipe, at_stake: float) -> tuple[Cases, int, float] | None:
    """Give the rows to draw from, the size of the larger sample and its cost; or None if no trial would pay.

    A trial may take the square root of half the seconds at stake, or more if its sample is the smallest that can tell.
    """
    minority, rows = 1 - cases.counts.max() / len(cases.labels), len(cases.labels) // _GROWTH
    fewest = max(_FEWEST_ROWS, _FEWEST_ROWS_A_CLASS * len(cases.classes), int(_MINORITY_ROWS / minority))
    while rows >= fewest and minority >= _LEAST_MINORITY:
        size = max(_POOL_ROWS, 2 * fewest) + rows
        pool = cases.select(stratified_sample(cases.labels, cases.groups, size, recipe.seed))
        seconds = sum(cost.seconds for cost in Costs(pool)(_on_sample(recipe, pool, rows)).values())
        if seconds <= (at_stake / 2) ** 0.5 or rows == fewest:
            return (pool, rows, seconds) if seconds < _MOST_OF_THE_STAKE * at_stake else None
        rows = max(fewest, rows // 2)
    return None


def _on_sample(recipe: Recipe, pool: Cases, rows: int) -> Recipe:
    """Make the recipe of a trial. Held-out rows judge it, or its folds where a class is too rare for that."""
    return replace(
        recipe,
        settings=recipe.settings | {"": recipe.general.model_copy(update={"tune_rows": None})},
        cuts=dict.fromkeys(recipe.members(pool.schema), Cut(_THRIFT, rows)),
        tune_rows=rows // 2,
        folds=_FOLDS,
        goal=None,
        lean=False,
        tested_rows=0,
    )
