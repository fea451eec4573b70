"""The projected cost of each member's training, from the shape of the data alone."""

from dataclasses import replace

import numpy as np

from distclass.compute.plan import Budget, Cost
from distclass.members.protocol import Member
from distclass.model.cases import Cases
from distclass.model.fusing import fusion_cost
from distclass.model.preprocess import Preprocessor
from distclass.model.recipe import Recipe
from distclass.model.training import Casting, Prepared, cases_by_view
from distclass.model.views import subsets, view_of

SHARED = "read and fuse"
_SECONDS_A_FIT, _READ_SECONDS_A_CELL = 0.3, 9e-8
_PROBED_ROWS = 5000  # that the fitting of a model's limits scores


class Costs:
    """Projects recipes for the same cases, which may differ in their cuts."""

    def __init__(self, cases: Cases, budget: Budget | None = None) -> None:
        """The workers' `budget` bears on memory alone."""
        self.cases, self._budget = cases, budget or Budget()
        self.prepared = {
            name: Prepared(own, Preprocessor.assumed(own.schema), "standard", np.ones(own.matrix.rows, bool))
            for name, own in cases_by_view(cases).items()
        }
        self._castings: dict[tuple[int | None, bool], Casting] = {}
        self._known: dict[object, Cost] = {}

    def __call__(self, recipe: Recipe) -> dict[str, Cost]:
        """Give the cost of each member, and under `SHARED` that of all else."""
        members, casting = recipe.members(self.cases.schema), self.casting(recipe)
        fusing = fusion_cost(casting.widest.select(casting.roles.judged), len(members))
        fusions = len(subsets(list(self.prepared))) + recipe.lean * len(members)
        cells = sum(data.table.rows * data.dense.width for data in casting.wholes.values())
        shared = _SECONDS_A_FIT + _READ_SECONDS_A_CELL * cells + fusions * fusing.seconds
        costs = {name: self._of_member(name, member, recipe, casting) for name, member in members.items()}
        return costs | {SHARED: Cost(shared, fusing.memory)}

    def casting(self, recipe: Recipe) -> Casting:
        if (key := (recipe.tune_rows, len(recipe.members(self.cases.schema)) > 1)) not in self._castings:
            self._castings[key] = Casting(self.cases, recipe, self.prepared, self._budget)
        return self._castings[key]

    def _of_member(self, name: str, member: Member, recipe: Recipe, casting: Casting) -> Cost:
        if (key := (name, recipe.cut(name), casting)) not in self._known:
            own = casting.drawn(view_of(name), recipe.cut(name).rows)
            scored = _PROBED_ROWS + len(casting.roles.held_out)
            cost = member.training_cost(own.data, own.sample)
            scoring = (scored + recipe.tested_rows) * member.likely_seconds_per_row(own.data)
            self._known[key] = replace(cost, seconds=cost.seconds + scoring)
        return self._known[key]
