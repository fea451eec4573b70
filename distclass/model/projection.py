"""What training and scoring would cost. Tasks are counted in the real graphs; each member projects its own."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from distclass.compute.graph import Graph
from distclass.compute.plan import MB, Budget, Cost, Step
from distclass.compute.runner import ClusterRunner, Runner
from distclass.compute.workspace import Workspace
from distclass.members import MEMBERS
from distclass.messages import about, unheard
from distclass.model.cases import Cases
from distclass.model.fitting import Prepared, cases_by_view, training_graph
from distclass.model.fused import Model
from distclass.model.fusing import fusion_cost
from distclass.model.preprocess import Preprocessor
from distclass.model.recipe import Recipe
from distclass.model.targets import recipe_for
from distclass.model.views import kind_of, view_of

SHARED = "read and fuse"
_SMALL_CHANGE = 4 * MB  # what any task may hold beyond its arrays
_CHUNK_BUFFERS = 32 * MB
_READ_SECONDS_A_CELL = 2e-8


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
        cost = Cost(before.cost.seconds + step.cost.seconds, max(before.cost.memory, step.cost.memory))
        steps[step.name] = Step(step.name, before.tasks + step.tasks, cost)
    return sorted(steps.values(), key=lambda step: step.name == SHARED)


def _training_steps(cases: Cases, recipe: Recipe, budget: Budget, times: int) -> list[Step]:
    prepared = {
        name: Prepared(own, Preprocessor.assumed(own.schema), "standard", np.ones(own.matrix.rows, bool))
        for name, own in cases_by_view(cases).items()
    }
    work = training_graph(cases, recipe, prepared, budget)
    costs = {
        name: member.training_cost(work.views[view_of(name)].data, work.views[view_of(name)].sample)
        for name, member in work.members.items()
    }
    # A member's rows are read and preprocessed in tasks of their own: the source, its copy in floats, and the result.
    sets = [view.data for view in work.views.values()]
    rows = min(
        max(data.table.rows * (2 * data.table.row_bytes + data.dense.row_bytes) for data in sets),
        max(c.memory for c in costs.values()),
    )
    fusing = fusion_cost(work.fuser.judged, len(costs))
    fusions = work.fuser.fit_all(work.graph, work.answers, list(work.members))
    cells = sum(data.table.rows * data.dense.width for data in sets)
    costs[SHARED] = Cost(
        _READ_SECONDS_A_CELL * cells + len(fusions) * fusing.seconds,
        max(rows + _CHUNK_BUFFERS, fusing.memory),
    )
    return _steps(work.graph, costs, times, times)


def runner_for_training(workspace: Workspace, cases: Cases, recipe: Recipe, times: int = 1) -> Runner:
    """Choose where to train so many models. Once there is a cluster, the projection is spared."""
    runner = workspace.runner
    if isinstance(runner, ClusterRunner):
        return runner
    with unheard():
        steps = training_steps(cases, recipe, Budget(runner.budget.threads), times)
    return workspace.runner_for(sum(step.cost.seconds for step in steps))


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
            Cost(times * sum(cost.seconds for cost in own), max(cost.memory for cost in own) + _SMALL_CHANGE),
        )
        for name, own in steps.items()
    ]
