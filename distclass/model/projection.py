"""What training and scoring would cost. Tasks are counted in the real graphs; each member projects its own."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import chain
from math import inf

from distclass.compute.graph import Graph
from distclass.compute.plan import MB, Budget, Cost, Step
from distclass.errors import quoted
from distclass.members import MEMBERS
from distclass.messages import about, note, unheard
from distclass.model.audition import contestants
from distclass.model.budgeting import within_budget
from distclass.model.cases import Cases
from distclass.model.costs import SHARED, Costs
from distclass.model.fused import Model
from distclass.model.recipe import Recipe
from distclass.model.targets import recipe_for
from distclass.model.training import training_graph
from distclass.model.views import kind_of

_SMALL_CHANGE = 4 * MB  # what any task may hold beyond its arrays
_CHUNK_BUFFERS = 32 * MB


def step_of(key: tuple[str, int], kinds: Container[str] = MEMBERS) -> str:
    member = key[0].partition("-")[0]
    return member if member in kinds else SHARED


def training_steps(cases: Cases, recipe: Recipe, budget: Budget, times: int = 1) -> list[Step]:
    plans = []
    for name, own in cases.by_target().items():
        with about(name):
            plans.append(_training_steps(own, recipe_for(recipe, own), budget, times))
    return _in_turn(plans)


def _in_turn(plans: Sequence[list[Step]]) -> list[Step]:
    """Add up the plans of several targets."""
    steps: dict[str, Step] = {}
    for step in chain.from_iterable(plans):
        before = steps.get(step.name, Step(step.name, 0, Cost(0, 0)))
        both = before.cost, step.cost
        cost = Cost(sum(c.seconds for c in both), max(c.memory for c in both), sum(c.serial for c in both))
        steps[step.name] = Step(step.name, before.tasks + step.tasks, cost)
    return sorted(steps.values(), key=lambda step: step.name == SHARED)


def _training_steps(cases: Cases, recipe: Recipe, budget: Budget, times: int) -> list[Step]:
    costs_of = Costs(cases)
    if recipe.budget:
        recipe = within_budget(costs_of, recipe)
    elif contested := contestants(costs_of(recipe), recipe):
        note(f"The job may be much shorter: {quoted(contested)} must first prove useful on small samples.")
    work, costs = training_graph(cases, recipe, costs_of.prepared, budget), Costs(cases, budget)(recipe)
    # A member's rows are read and preprocessed in tasks of their own: the source, its copy in floats, and the result.
    rows = min(
        max(
            data.table.rows * (2 * data.table.row_bytes + data.dense.row_bytes)
            for data in work.casting.wholes.values()
        ),
        max(costs[name].memory for name in work.members),
    )
    costs[SHARED] = replace(costs[SHARED], memory=max(rows + _CHUNK_BUFFERS, costs[SHARED].memory))
    work.fuser.fit_all(work.graph, work.answers, list(work.members))
    return _steps(work.graph, costs, times, times)


def training_seconds(cases: Cases, recipe: Recipe, times: int = 1) -> float:
    """Project the CPU time of training so many models. The cuts of a budget are taken to fill it."""
    with unheard():
        steps = training_steps(cases, replace(recipe, budget=None), Budget(), times)
    return min(
        sum(step.cost.seconds for step in steps), (recipe.budget or inf) * times * (len(cases.targets) or 1)
    )


def scoring_steps(model: Model, blocks: list[range], budget: Budget) -> list[Step]:
    is_one_task = model.stays_on_workers(budget)
    *members, whole = _in_turn(
        [_scoring_steps(each, blocks, budget, is_one_task) for each in model.by_target().values()]
    )
    return [*members, replace(whole, tasks=len(blocks)) if is_one_task else whole]


def _scoring_steps(model: Model, blocks: list[range], budget: Budget, is_one_task: bool) -> list[Step]:
    graph, rows = Graph(), blocks[-1].stop
    graph.key_of(model.score(graph, graph.constant("block", None), budget))
    block = max(map(len, blocks))
    costs = {
        name: Cost(
            rows * kind_of(name).seconds_per_row(fitted),
            block * model.member_bytes_per_row(name) + kind_of(name).scoring_memory(fitted, budget),
        )
        for name, fitted in model.members.items()
    }
    chunk = min(_CHUNK_BUFFERS, 3 * 8 * rows * len(model.schema.features))
    ids = 0 if model.case_ids is None else 8 * model.case_ids.nbytes
    reading = rows * model.seconds_per_row - sum(cost.seconds for cost in costs.values())
    shared = block * model.shared_bytes_per_row + ids + chunk
    if is_one_task:
        shared += max(cost.memory for cost in costs.values())
    return _steps(graph, costs | {SHARED: Cost(reading, shared)}, 0 if is_one_task else len(blocks), 1)


def _steps(graph: Graph, costs: dict[str, Cost], copies: int, times: int) -> list[Step]:
    """A step is a kind of member, in all views together."""
    steps = defaultdict(list)
    for name, cost in costs.items():
        steps[name.rpartition(".")[2]].append(cost)
    tasks = Counter(step_of(key, steps) for key in graph.tasks)
    return [
        Step(
            name,
            copies * tasks[name],
            Cost(
                times * sum(cost.seconds for cost in own),
                max(cost.memory for cost in own) + _SMALL_CHANGE,
                max(cost.serial for cost in own),
            ),
        )
        for name, own in steps.items()
    ]
