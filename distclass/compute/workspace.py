"""What a job holds while it runs: a cluster, scratch space, and in a dry run the plan."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from contextvars import Context
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from dask.system import cpu_count
from distributed.system import MEMORY_LIMIT

from distclass._version import __version__
from distclass.compute.clusters import (
    check_cluster,
    connect,
    is_left_to_us,
    is_shaped,
    refuse_unguarded_script,
)
from distclass.compute.graph import Graph, Node, run_task
from distclass.compute.plan import Budget, Plan, Step, is_small
from distclass.compute.runner import ClusterRunner, OnThreads, Runner
from distclass.messages import unheard, warn
from distclass.options.declared import Cluster
from distclass.options.parsing import PathLike, parse, pick
from distclass.store import resuming
from distclass.store.cache import cache
from distclass.store.faults import name_if_full
from distclass.store.location import Location
from distclass.store.publish import Output, check_target, publishing, temporary_folder
from distclass.store.schema import Schema

T = TypeVar("T")
R = TypeVar("R")
# Items share a task once every thread has so many, since a task costs the scheduler and the client 3 ms.
_TASKS_A_THREAD, _MOST_ITEMS_A_TASK = 16, 8


class Workspace(ExitStack):
    """Runs a job's work: on threads while it is small, and on a cluster once one is asked for or needed.

    The cluster and the scratch folder are made when first needed, so that bad input fails before either.
    """

    def __init__(self, output: PathLike, options: Mapping[str, Any]) -> None:
        """Scratch lies beside `output` by default. Of `options`, those of the cluster and `dry_run` count."""
        super().__init__()
        refuse_unguarded_script()
        self.output, self.dry_run = Location.of(output), bool(options.get("dry_run"))
        self.planned: list[Step] = []  # in a dry run: the work that was left out so far
        self._cluster, self._folders = parse(Cluster, pick(Cluster, options)), count(1)
        self._reachable: set[tuple[str, bool]] = set()
        self._unseen: list[Location] = []
        self._packages: list[str] = []
        self._staging: Location | None = None
        check_cluster(self._cluster)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool | None:
        name_if_full(error, self.output)  # a library may have written there by itself
        return super().__exit__(kind, error, traceback)

    @property
    def is_connected(self) -> bool:
        return "_on_cluster" in vars(self)

    @property
    def runner(self) -> Runner:
        """Where work runs now: on the cluster that was asked for or started, and else on threads."""
        return self.runner_for(0)

    def runner_for(
        self, seconds: float, reads: Iterable[Location] | None = (), writes: Iterable[Location] = ()
    ) -> Runner:
        """Choose where work of so many CPU seconds runs, and fail now if workers cannot reach its places.

        Work that reads a place which `sees` has found to be out of their reach runs on threads.
        """
        if reads is None:  # the data is in this process
            return self._on_threads
        reads = list(reads)
        is_spared = not self.is_connected and is_small(seconds) and is_left_to_us(self._cluster)
        if is_spared or any(place in self._unseen for place in reads):
            return self._on_threads
        runner = self._on_cluster
        for place, is_written in [(place, False) for place in reads] + [(folder, True) for folder in writes]:
            if (str(place), is_written) not in self._reachable:
                (runner.require_writable if is_written else runner.require_visible)(place)
                self._reachable.add((str(place), is_written))
        return runner

    def map(
        self,
        name: str,
        function: Callable[[T], R],
        items: Sequence[T],
        description: str | None = None,
        *,
        seconds: float = 0,
        reads: Iterable[Location] | None = (),
        writes: Iterable[Location] = (),
    ) -> Iterator[R]:
        """Yield the function's result for each item, in order, and say the tasks' warnings.

        `seconds` is the projected CPU time of all items. The function is sent to the workers once.
        """

        def task(graph: Graph, some: Sequence[T]) -> Node:
            shared = graph.shared("function", function, runner.budget.is_few(len(items)))
            return graph.add(name, _heard, shared, some)

        if not items:
            return
        runner = self.runner_for(seconds, reads, writes)
        if len(items) == 1 and not isinstance(runner, ClusterRunner):
            # As on any other thread, the task sees none of the caller's context variables.
            answers: Iterable[tuple[list[R], list[str]]] = [Context().run(run_task, _heard, function, items)]
        else:
            step = min(_MOST_ITEMS_A_TASK, 1 + len(items) // (_TASKS_A_THREAD * runner.budget.threads))
            starts = range(0, len(items), step)
            answers = runner.stream(task, (items[at : at + step] for at in starts), description, len(starts))
        for results, warnings in answers:
            for text in warnings:
                warn(text)
            yield from results

    def require_packages(self, packages: Sequence[str]) -> None:
        """Fail if workers lack these optional packages: now, or once there is a cluster."""
        self._packages += packages
        if self.is_connected:
            self.runner.require_packages(packages)

    def sees(self, place: Location) -> bool:
        """Tell whether the workers reach a place. If not, work that `reads` it runs on threads from now on."""
        if place.is_local and is_shaped(self._cluster):
            return True
        runner = self.runner
        if (
            isinstance(runner, ClusterRunner)
            and False in runner.on_each_worker(Location.exists, place).values()
        ):
            self._unseen.append(place)
        return place not in self._unseen

    def shared(self) -> Cluster:
        """Give the options that make other verbs use this scratch space, and this cluster if there is one."""
        return {"client": getattr(self.runner, "client", None), "scratch": self._cluster["scratch"]}

    def publishing(self, kind: Output, overwrite: bool) -> Location:
        """Give an empty folder, which becomes the output if the job ends well."""
        if self.dry_run:
            check_target(self.output, kind, overwrite)
            return self.scratch()
        self._staging = self.enter_context(publishing(self.output, kind, overwrite))
        return self._staging

    def resume(self, folder: Location, key: Any, plan: Any) -> tuple[Location | None, Any]:
        """Find the counterpart of a folder of the output in a killed attempt with an equal key, and its plan.

        Without one, `plan` comes back. This attempt can be resumed in its turn, unless the key is None.
        """
        staging = self._staging
        if key is None or staging is None or not folder.is_within(staging):
            return None, plan
        digest = hashlib.sha256(
            json.dumps([__version__, key], sort_keys=True, default=str).encode()
        ).hexdigest()
        earlier = resuming.find_earlier(staging, digest)
        resuming.record(staging, digest, earlier.plan if earlier else plan)
        if earlier is None:
            return None, plan
        return earlier.folder if folder == staging else earlier.folder / folder.name, earlier.plan

    def scratch(self) -> Location:
        """Make an empty folder, which is removed at the end."""
        folder = self._scratch_root / str(next(self._folders))
        folder.make_dir()
        return folder

    def plan(self, rows: int, schema: Schema, steps: Sequence[Step] = ()) -> Plan:
        """Plan these steps, after those that reading the data left out."""
        return Plan(rows, len(schema.features), self.runner.budget.threads, [*self.planned, *steps])

    @cached_property
    def _on_threads(self) -> Runner:
        """Has the budget of the private cluster, so that work is cut alike on both."""
        runner = OnThreads(Budget.of_workers([(cpu_count(), MEMORY_LIMIT)]))
        cache.limit = runner.budget.cache_memory
        self.callback(cache.clear)
        return runner

    @cached_property
    def _on_cluster(self) -> ClusterRunner:
        runner = self.enter_context(connect(self._cluster))
        runner.require_packages(self._packages)
        return runner

    @cached_property
    def _scratch_root(self) -> Location:
        parent = self._cluster["scratch"]
        return self.enter_context(
            temporary_folder(self.output.parent if parent is None else Location.of(parent), "scratch")
        )


def _heard(function: Callable[[T], R], items: Sequence[T]) -> tuple[list[R], list[str]]:
    with unheard() as journal:
        return list(map(function, items)), journal.warnings
