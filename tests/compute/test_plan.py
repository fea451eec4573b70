"""`--dry-run`, and its memory figures against what tasks really hold."""

import dataclasses
import tracemalloc
from collections import Counter
from functools import partial

import dask
import numpy as np
import pytest
from dask.task_spec import Task, TaskRef

import distclass
from distclass.compute.graph import Graph
from distclass.compute.plan import MB, Budget
from distclass.compute.runner import Runner
from distclass.compute.workspace import Workspace
from distclass.inputs.reader import stored_reader
from distclass.linking.linked import linked
from distclass.model.cases import Cases
from distclass.model.domain_fitting import with_limits
from distclass.model.files import open_model, save_model
from distclass.model.fitting import fit_model
from distclass.model.fused import Model
from distclass.model.projection import scoring_steps, step_of, training_steps
from distclass.model.recipe import SECTIONS, Recipe
from distclass.options.settings import parse_sections
from distclass.scoring.loop import Scoring
from distclass.scoring.parts import write_parts
from distclass.store.feature_store import open_store
from distclass.store.location import Location
from tests.samples import blobs, cases


def array_bytes(value, seen):
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, np.ndarray):
        return value.nbytes
    parts = vars(value) if dataclasses.is_dataclass(value) else value
    parts = parts.values() if isinstance(parts, dict) else parts if isinstance(parts, list | tuple) else ()
    return sum(array_bytes(part, seen) for part in parts)


class Measuring(Runner):
    """Runs one task at a time, and keeps for each step the most that a task held: its inputs, and its own peak."""

    budget = Budget(threads=2, task_memory=128 * MB)

    def __init__(self):
        self.peaks = Counter()

    def compute(self, graph: Graph, nodes, description=None):
        keys = [graph.key_of(node) for node in nodes]

        def measured(task, *inputs):
            tracemalloc.start()
            result = task(dict(zip(task.dependencies, inputs, strict=True)))
            held = tracemalloc.get_traced_memory()[1] + array_bytes(inputs, set())
            tracemalloc.stop()
            self.peaks[step_of(task.key)] = max(held, self.peaks[step_of(task.key)])
            return result

        tasks = {
            key: Task(key, partial(measured, task), *map(TaskRef, task.dependencies))
            for key, task in graph.needed_for(keys).items()
        }
        return list(dask.get(tasks, keys))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "width", "classes", "dtype"),
    [(30_000, 16, 2, np.float64), (6000, 500, 4, np.float32), (3000, 12, 25, np.float64)],
    ids=["long", "wide", "many classes"],
)
def test_projected_memory_covers_the_measured_peak_and_is_near_it(
    rows, width, classes, dtype, tmp_path, monkeypatch
):
    X, y = blobs(rows, width, classes, spread=3 / width**0.5)
    distclass.ingest(X.astype(dtype), tmp_path / "store", y=y)
    dataset, folder = open_store(Location.of(tmp_path / "store")), Location.of(tmp_path / "model")
    settings = {"tune_rows": 2500, "svm.C": [1, 4], "c45.rounds": 2, "gbm.rounds": 2}
    order = list(range(classes))
    recipe, labelled = (
        Recipe.of({"classes": order}, parse_sections(settings, SECTIONS)),
        Cases.of(dataset, order),
    )
    labelled = linked(Runner(), labelled, recipe.folds, "training")
    warm = fit_model(Runner(), labelled.select(np.arange(400)), recipe)  # compiling takes memory too
    graph = Graph()
    Runner().compute(graph, [Scoring.of(warm, stored_reader(dataset)).answer(graph, range(9), Budget())])

    def assert_covered(steps, peaks):
        projected = {step.name: step.cost.memory for step in steps if step.tasks}
        figures = str({name: (peaks[name] // MB, projected[name] // MB) for name in projected})
        assert projected.keys() == peaks.keys(), figures
        assert all(0 < peaks[name] <= projected[name] for name in projected), figures
        assert max(projected.values()) <= 4 * max(peaks.values()), figures

    training, budget = Measuring(), Measuring.budget
    save_model(with_limits(training, fit_model(training, labelled, recipe), labelled), folder, training)
    assert_covered(training_steps(labelled, recipe, budget), training.peaks)
    for stays in (True, False):
        monkeypatch.setattr(Model, "stays_on_workers", lambda *_, stays=stays: stays)
        model, workspace = open_model(folder), Workspace(tmp_path / str(stays), {})
        workspace.output.make_dir()
        scoring = Measuring()
        monkeypatch.setattr(workspace, "runner_for", lambda *_, scoring=scoring, **__: scoring)
        write_parts(workspace, Scoring.of(model, stored_reader(dataset)), workspace.output, None)
        assert_covered(scoring_steps(model, model.blocks(rows, budget), budget), scoring.peaks)


def test_a_dry_run_plans_each_verb_and_writes_nothing(client, tmp_path):
    distclass.train(cases(), tmp_path / "model", members="knn,nb", client=client)
    how = {"dry_run": True, "client": client}
    ingest = distclass.ingest(cases(), tmp_path / "new" / "store", **how)
    train = distclass.train(cases(), tmp_path / "new" / "model", members="svm,nb", **how)
    evaluate = distclass.evaluate(
        cases(), tmp_path / "new" / "report", members="svm,nb", outer_folds=4, **how
    )
    predict = distclass.predict(
        tmp_path / "model", cases(), tmp_path / "new" / "out", settings={"chunk_rows": 10}, **how
    )
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert {(plan["rows"], plan["features"]) for plan in (ingest, train, evaluate, predict)} == {(90, 4)}
    assert [step["name"] for step in train["steps"]] == ["svm", "nb", "read and fuse"]
    assert evaluate["tasks"] > 3 * train["tasks"]
    assert {step["name"]: step["tasks"] for step in predict["steps"]} == {
        "knn": 0,
        "nb": 0,
        "read and fuse": 9,
    }
    with pytest.raises(distclass.InputError, match="already exists"):
        distclass.train(cases(), tmp_path / "model", **how)


def test_tasks_are_cut_to_the_smallest_worker_and_what_cannot_be_cut_is_refused():
    budget = Budget.of_workers([(1, 4000 * MB), (4, 1000 * MB)])
    assert (budget.threads, budget.task_memory, budget.room) == (5, 100 * MB, 200 * MB)
    assert max(map(len, budget.row_blocks(10**6, 0, MB))) <= 25
    with pytest.raises(
        distclass.InputError, match="It needs 300 MB in one task, and these workers allow 200"
    ):
        budget.require(300 * MB, "It")


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_blocks_that_memory_limits_keep_every_thread_busy_to_the_end(threads):
    budget = Budget(threads, task_memory=4000)
    blocks = budget.row_blocks(44_100, 0, 1)
    assert len(blocks) % threads == 0 and 45 <= len(blocks) < 45 + threads
    assert max(map(len, budget.row_blocks(44_100, 0, 1, least=5000))) in range(980, 1001)
