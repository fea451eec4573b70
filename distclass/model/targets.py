"""`--targets`: a model for each of several labels, which take the same rows and are stored as one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

from distclass.messages import warn
from distclass.model.cases import Cases
from distclass.model.domain import Domain, Domains
from distclass.model.fused import Model
from distclass.model.recipe import Recipe
from distclass.store.schema import Schema


@dataclass(frozen=True, eq=False)
class Targets(Model):
    """Only the models of `by_target` answer. Its own fields are the largest one's, and stand for what all share."""

    models: Mapping[str, Model] = field(default_factory=dict)

    def by_target(self) -> dict[str, Model]:
        return dict(self.models)

    @cached_property
    def domain(self) -> Domain:
        each = [model.domain for model in self.models.values()]
        return Domains(**vars(each[0]), each=each)

    @cached_property
    def seconds_per_row(self) -> float:
        return sum(each.seconds_per_row for each in self.models.values())

    @cached_property
    def bytes_per_row(self) -> int:
        """The members answer in turn, and the answers of all are held."""
        models = self.models.values()
        return max(each.bytes_per_row for each in models) + sum(each.shared_bytes_per_row for each in models)

    @cached_property
    def bytes_in_memory(self) -> int:
        return sum(each.bytes_in_memory for each in self.models.values())


def together(schema: Schema, models: Mapping[str, Model]) -> Model:
    """Make one model of those of each target."""
    if "" in models:
        return models[""]
    largest = max(models.values(), key=lambda each: each.training.rows)
    shared = {each.name: getattr(largest, each.name) for each in fields(Model)}
    return replace(Targets(**shared, models=models), schema=schema, target="")


def recipe_for(recipe: Recipe, cases: Cases) -> Recipe:
    """Leave out the thresholds for a target that has no positive class."""
    if cases.positive is not None or not (goal := recipe.goal) or not (goal.sensitivity or goal.specificity):
        return recipe
    warn("It has no class that --positive names, so it gets no column `decision`.")
    return replace(recipe, goal=replace(goal, sensitivity=None, specificity=None) if goal.coverage else None)
